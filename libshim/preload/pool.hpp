// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Objects that are used again but never freed, so that threads can walk them with no lock. They are
// not on the heap, whose pages a child lacks if they are registered after ibv_fork_init().
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <new>
#include <span>

namespace pindown::preload {

template <typename Object>
class Pool {
public:
    // A page of new ones, or none.
    std::span<Object> grow() {
        void *memory = mmap(nullptr, sizeof(Block), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED)
            return {};
        auto *block = new (memory) Block{{}, blocks_};
        while (!blocks_.compare_exchange_weak(block->next, block)) {
        }
        return block->objects;
    }

    void for_each(auto visit) const {
        for (Block *block = blocks_; block != nullptr; block = block->next)
            for (Object &object : block->objects)
                visit(object);
    }

private:
    struct Block {
        Object objects[4088 / sizeof(Object)];
        Block *next;
    };

    std::atomic<Block *> blocks_;
};

} // namespace pindown::preload
