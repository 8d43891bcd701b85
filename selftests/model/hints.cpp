// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The table of hints, over slots that come and go. An entry that it cannot find costs a system
// call.
#include "lib/hints.hpp"

#include <sys/mman.h>

#include <cstdio>
#include <random>

using namespace pindown;

namespace {

// Scattered entries of many sizes. Gives how many lookups fail.
int lost_entries(uint32_t count, bool all_covering) {
    constexpr size_t table_bytes = 2 * PINDOWN_MAX_SLOTS * sizeof(pindown_slot);
    Table table{static_cast<pindown_slot *>(
        mmap(nullptr, table_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))};
    Hints hints{};
    if (table.slots == MAP_FAILED || hints.open(reinterpret_cast<char *>(0x40000000)) != 0)
        return -1;

    std::mt19937_64 random(count);
    // The second and third rounds reuse every slot, and so leave stale hints.
    for (uint32_t step = 0; step < 3 * count; step++) {
        uint32_t slot = 1 + step % count;
        pindown_slot &entry = table.slots[slot];
        entry.start = random() % (uint64_t{1} << 35) << 12;
        entry.end = entry.start + ((1 + random() % (1U << random() % 16)) << 12);
        entry.margin = 63;
        entry.plain_access = entry.access =
            all_covering || random() % 2 == 0 ? 1 : 7 | PINDOWN_ACCESS_EXACT;
        reinterpret_cast<pindown_header *>(table.slots)->nr_slots = 1 + std::min(step + 1, count);
        hints.learn(table, slot);
    }

    int lost = 0;
    for (uint32_t slot = 1; slot <= count; slot++) {
        const pindown_slot &entry = table.slots[slot];
        auto part = [&](uint64_t start, uint64_t end) {
            return Request{start, end, 0, entry.access};
        };
        uint64_t inside = entry.start + random() % (entry.end - entry.start);
        if ((entry.access & PINDOWN_ACCESS_EXACT) != 0)
            lost += hints.find_exact(table, part(entry.start, entry.end)) == Hints::none;
        else
            for (Request request :
                 {part(entry.start, entry.end), part(entry.start, entry.start + 1),
                  part(entry.end - 1, entry.end), part(inside, entry.end)})
                lost += hints.find_covering(table, request) == Hints::none;
    }
    hints.close();
    munmap(table.slots, table_bytes);
    return lost;
}

} // namespace

int main() {
    int tests = 0, failures = 0;
    // Just below a power of two the table is at its fullest.
    for (uint32_t count : {1, 255, 256, 4095, 131'000})
        for (bool all_covering : {false, true}) {
            int lost = lost_entries(count, all_covering);
            printf("%s %d every part of %u %s entries is found (%d are not)\n",
                   lost == 0 ? "ok" : "not ok", ++tests, count, all_covering ? "covering" : "mixed",
                   lost);
            failures += lost != 0;
        }
    printf("1..%d\n", tests);
    return failures == 0 ? 0 : 1;
}
