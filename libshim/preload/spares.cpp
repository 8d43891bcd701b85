// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Where regions come from, and go to when a thread ends or has many. They move in batches, so that
// one thread never has all while another makes more.
#include "base/base.hpp"
#include "region.hpp"

#include <pthread.h>

#include <utility>

namespace pindown::preload {

constinit Pool<Region> regions;

namespace {

constexpr int batch = 16, most_per_thread = 4 * batch;

constinit Mutex mutex;
Region *shared;

int move(Region *&from, Region *&to, int most) {
    const std::lock_guard lock(mutex);
    int moved = 0;
    for (; moved < most && from != nullptr; moved++) {
        Region *region = std::exchange(from, from->next_spare);
        region->next_spare = std::exchange(to, region);
    }
    return moved;
}

// Called whenever a thread has no spare region, since another thread-local destructor may register
// memory after ours has run.
void leave_spares_at_end() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static pthread_key_t key;
    static bool have_key;
    pthread_once(&once, [] {
        have_key = pthread_key_create(&key, [](void * /*unused*/) {
                       move(thread.spares, shared, INT32_MAX);
                       thread.room = 0;
                   }) == 0;
    });
    if (have_key)
        pthread_setspecific(key, &thread);
}

} // namespace

bool find_spares() {
    leave_spares_at_end();
    int found = move(shared, thread.spares, batch);
    if (found == 0)
        for (Region &region : regions.grow()) {
            region.mr.handle = no_handle;
            region.next_spare = std::exchange(thread.spares, &region);
            found++;
        }
    thread.room = most_per_thread - found;
    return found != 0;
}

void share_spare(Region *region) {
    leave_spares_at_end();
    thread.room = thread.spares == nullptr ? most_per_thread : move(thread.spares, shared, batch);
    delete_region(region);
}

void forget_shared_spares() {
    new (&mutex) Mutex;
    shared = nullptr;
}

} // namespace pindown::preload
