// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "hints.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace pindown {
namespace {

// Two hints for a slot then fill half of the cells, and stale ones another eighth at most. A
// sparser table would lose more in cache misses than it saved in probes.
constexpr uint32_t cells_per_slot = 4;

} // namespace

// A hint may lie a window's length past its home cell, so that many cells follow the last home.
size_t Hints::bytes_for(int bits) { return ((size_t{1} << bits) + window) * sizeof(uint32_t); }

// The cells never move or shrink, so a reader is safe with any shift that it has seen.
int Hints::open(char *at) {
    int error = mapping_.map(at, bytes_for(min_bits), PROT_READ | PROT_WRITE);
    cells_ = reinterpret_cast<uint32_t *>(mapping_.data());
    shift_ = 64 - min_bits;
    return error;
}

void Hints::close() {
    mapping_.unmap();
    cells_ = nullptr;
}

void Hints::insert(uint64_t hash, uint32_t hint) {
    uint32_t *first = home(hash);
    for (uint32_t *cell = first; cell != first + window; cell++) {
        uint32_t there = peek(*cell);
        if (there == hint)
            return;
        if (there == none) {
            poke(*cell, hint);
            filled_.fetch_add(1, std::memory_order_relaxed);
            return;
        }
    }
    // Counted as a fill, so that a window of stale hints leads to a rebuild. The count also makes
    // live ones take turns to be pushed out.
    poke(first[filled_.fetch_add(1, std::memory_order_relaxed) % window], hint);
}

void Hints::file(const Table &table, uint32_t slot) {
    const pindown_slot &entry = table.slots[slot];
    uint64_t start = peek(entry.start), end = peek(entry.end);
    uint32_t access = peek(entry.access);
    if ((table.word(slot) & PINDOWN_WORD_DEAD) != 0)
        return;
    if ((access & PINDOWN_ACCESS_EXACT) != 0) {
        uint64_t exact = hash(start, end - start, access);
        return insert(exact, tag(exact) | slot);
    }

    int order = std::min(static_cast<int>(std::bit_width(end - start - 1)), 63);
    if ((peek(granule_sizes_) >> order & 1) == 0) {
        uint64_t sizes = __atomic_or_fetch(&granule_sizes_, uint64_t{1} << order, __ATOMIC_RELAXED);
        poke(least_order_, std::countr_zero(sizes));
    }
    uint32_t first = step_of(start, order), last = step_of(end - 1, order);
    bool straddles = start >> order != (end - 1) >> order;
    insert(hash_granule(start, order, access), steps(first, straddles ? 63 : last) | slot);
    if (straddles)
        insert(hash_granule(end - 1, order, access), steps(0, last) | slot);
}

void Hints::rebuild(const Table &table) {
    uint32_t slots = peek(table.header().nr_slots);
    int bits = std::bit_width(slots * cells_per_slot - 1);
    if (bits > 64 - peek(shift_)) {
        if (!mapping_.grow_to(bytes_for(bits)))
            return poke(stuck_, true); // the cells stay full, and lost hints cost ioctls
        poke(shift_, 64 - bits);
    }

    for (size_t cell = 0; cell < (size_t{1} << (64 - peek(shift_))) + window; cell++)
        poke(cells_[cell], none);
    poke(granule_sizes_, uint64_t{0});
    filled_.store(0, std::memory_order_relaxed);
    for (uint32_t slot = 1; slot < slots; slot++)
        file(table, slot);
}

void Hints::learn(const Table &table, uint32_t slot) {
    file(table, slot);
    uint32_t cells = uint32_t{1} << (64 - peek(shift_));
    bool crowded =
        filled_.load(std::memory_order_relaxed) > cells / 8 * 5 || slot > cells / cells_per_slot;
    if (crowded && !peek(stuck_) && !rebuilding_.test_and_set(std::memory_order_acquire)) {
        rebuild(table);
        rebuilding_.clear(std::memory_order_release);
    }
}

} // namespace pindown
