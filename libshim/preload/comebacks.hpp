// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Which buffers have been deregistered lately. Only one that comes back is worth keeping pinned.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pindown::preload {

// Threads race here freely: a lost update costs one registration.
class Comeback {
public:
    // Takes the page faults of the table now, and not in a registration.
    static void prepare();

    static void remember(uint64_t domain_serial, const void *addr, size_t length);
    // Null if the buffer is new, or if it is to be registered this time all the same.
    static Comeback *find(uint64_t domain_serial, const void *addr, size_t length);

    // An allocator may give the same address with new pages each time, and pinning those ahead is
    // a loss. So after each such miss the buffer waits twice as long for another try.
    void note_hit();
    bool note_miss(); // whether to pin it

private:
    static Comeback *set_of(uint64_t hash);

    uint64_t word_;
};

} // namespace pindown::preload
