// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The thread of library mode and of fenced keys. It deregisters what the kernel retires, whatever
// the program is doing.
#include "base/base.hpp"
#include "cache.hpp"

#include <unistd.h>

namespace pindown {
namespace {

pid_t running_in; // under the lock of the caches; a child has no thread

// Gives the id of a cache to wait on, or 0 if the thread is to end.
uint32_t collect_round(bool last) {
    const std::lock_guard lock(caches_mutex);
    uint32_t id = 0;
    for (pindown_cache *cache = first_cache(); cache != nullptr; cache = cache->next) {
        collect(*cache);
        if (Windows &windows = cache->attachment.windows;
            windows.has_idle() && windows.is_long_unused())
            drop_idle_windows(*cache);
        if (cache->attached() && cache->has_library_mrs && !last)
            id = cache->id;
    }
    if (id == 0)
        running_in = 0;
    // A wait that raced with the last close has opened it again.
    if (first_cache() == nullptr)
        close_process_descriptor();
    return id;
}

// A process whose own threads have all called pthread_exit() ends when this one does.
void run() {
    pindown_ioc_wait wait{sizeof wait, 0, 0, 0};
    while ((wait.id = collect_round(wait.alone != 0)) != 0) {
        int error = process_ioctl(PINDOWN_IOC_WAIT, &wait);
        if (error != 0 && error != ESRCH)
            sleep(1); // the descriptor is lost, and none is free just now
    }
}

} // namespace

bool start_collector() {
    if (running_in != getpid() && !start_thread<run>())
        return false;
    running_in = getpid();
    return true;
}

} // namespace pindown
