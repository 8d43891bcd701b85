// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Where regions come from, and go to when a thread has more than it took.
#include "region.hpp"

#include <pthread.h>

#include <algorithm>

namespace pindown::preload {
namespace {

struct Block {
    Region regions[4000 / sizeof(Region)];
    Block *next;
};

std::atomic<Block *> blocks;
// Only ever taken whole, which needs no lock.
std::atomic<Region *> shared;

void leave_spares(void * /*unused*/) {
    Region *last = thread.spares;
    while (last != nullptr && last->next_spare != nullptr)
        last = last->next_spare;
    if (last != nullptr)
        share_spares(thread.spares, last);
    thread.spares = nullptr;
    thread.room = 0;
}

Region *new_block() {
    auto *block = new_for_good<Block>();
    if (block == nullptr)
        return nullptr;
    Region *first = nullptr;
    for (Region &region : block->regions) {
        region.mr.handle = no_handle;
        region.next_spare = first;
        first = &region;
    }
    block->next = blocks;
    while (!blocks.compare_exchange_weak(block->next, block)) {
    }
    return first;
}

} // namespace

bool find_spares() {
    static pthread_key_t key;
    static const bool have_key = pthread_key_create(&key, leave_spares) == 0;
    if (have_key)
        pthread_setspecific(key, &thread);
    thread.spares = shared.exchange(nullptr);
    if (thread.spares == nullptr)
        thread.spares = new_block();
    // A thread whose regions others free must not earn room without end.
    thread.room = std::min(thread.room, 64);
    return thread.spares != nullptr;
}

void share_spares(Region *first, Region *last) {
    last->next_spare = shared;
    while (!shared.compare_exchange_weak(last->next_spare, first)) {
    }
}

void for_each_region(void (*visit)(Region &region, void *argument), void *argument) {
    for (Block *block = blocks; block != nullptr; block = block->next)
        for (Region &region : block->regions)
            visit(region, argument);
}

} // namespace pindown::preload
