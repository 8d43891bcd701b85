// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Guesses at which slot serves a request. Each is checked against its slot, so threads may race
// here freely: a lost or wrong hint costs one ioctl.
//
// An exact entry is filed under its range. One that serves its parts is filed under the one or two
// granules that it touches, a granule being the power of two that its length rounds up to. A lookup
// tries the granule sizes in use, smallest first.
#pragma once

#include "mapping.hpp"
#include "table.hpp"

#include <atomic>
#include <bit>

namespace pindown {

class Hints {
public:
    static constexpr uint32_t none = 0; // slot 0 is the header

    // Zeroed memory is a valid Hints that is not open. Gives what GrowingMapping::map() does.
    int open(char *at);
    void close();

    // The likeliest slot, unchecked.
    [[nodiscard]] uint32_t guess_exact(const Request &request) const {
        return peek(*home(hash_exact(request))) & slot_mask;
    }

    [[nodiscard]] uint32_t guess_covering(const Request &request) const {
        // The smallest size usually fits, and x86 is slow to find the length's top bit.
        int order = peek(least_order_);
        if ((request.end - request.start - 1) >> order != 0) [[unlikely]]
            order = std::countr_zero(sizes_for(request) | uint64_t{1} << 63);
        const uint32_t *cell = home(hash_granule(request.start, order, request.access));
        // Two entries often share a granule. A branch between them would be mispredicted, and among
        // many entries only after a cache miss.
        uint32_t first = peek(cell[0]), second = peek(cell[1]);
        bool in_first = spans(first, step_of(request.start, order));
        return (__builtin_expect_with_probability(in_first, true, 0.5) ? first : second) &
               slot_mask;
    }

    // A slot that matches and is not dead, or none.
    [[nodiscard]] uint32_t find_exact(const Table &table, const Request &request) const {
        uint64_t hash = hash_exact(request);
        return probe<true>(table, request, hash,
                           [hash](uint32_t hint) { return (hint & ~slot_mask) == tag(hash); });
    }

    [[nodiscard]] uint32_t find_covering(const Table &table, const Request &request) const {
        for (uint64_t sizes = sizes_for(request); sizes != 0; sizes &= sizes - 1) {
            int order = std::countr_zero(sizes);
            uint32_t slot =
                probe<false>(table, request, hash_granule(request.start, order, request.access),
                             [step = step_of(request.start, order)](uint32_t hint) {
                                 return spans(hint, step);
                             });
            if (slot != none) [[likely]]
                return slot;
        }
        return none;
    }

    // Remembers a slot that the kernel gave.
    void learn(const Table &table, uint32_t slot);

private:
    static constexpr int min_bits = 10; // of a home
    static constexpr int window = 256;  // cells that a hint may lie from its home
    static constexpr uint32_t slot_mask = PINDOWN_MAX_SLOTS - 1;

    // The top bits give a home, and lower ones a tag that saves looking at most wrong slots.
    static uint64_t hash(uint64_t where, uint64_t size, uint32_t access) {
        return (where + (size + access) * 0x2545f491) * 0x9e3779b97f4a7c15;
    }
    static uint64_t hash_exact(const Request &request) {
        return hash(request.start, request.end - request.start, request.access);
    }
    static uint64_t hash_granule(uint64_t address, int order, uint32_t access) {
        return hash(address >> order, 0, access);
    }
    static uint32_t tag(uint64_t hash) { return static_cast<uint32_t>(hash >> 8) & ~slot_mask; }

    // In place of a tag, a granule's hint says which of its 64 steps the entry spans: the first,
    // above how many more. Both are rounded outwards.
    static uint32_t step_of(uint64_t address, int order) { return std::rotr(address, order) >> 58; }
    static uint32_t steps(uint32_t first, uint32_t last) {
        return first << 26 | (last - first) << 20;
    }
    static bool spans(uint32_t hint, uint32_t step) {
        return step - (hint >> 26) <= (hint >> 20 & 63);
    }

    [[nodiscard]] uint32_t *home(uint64_t hash) const { return cells_ + (hash >> peek(shift_)); }

    // The granule sizes in use that are large enough.
    [[nodiscard]] uint64_t sizes_for(const Request &request) const {
        int top = 63 ^ std::countl_zero((request.end - request.start - 1) | 1);
        return peek(granule_sizes_) & ~uint64_t{1} << top;
    }

    template <bool exact>
    [[nodiscard]] uint32_t probe(const Table &table, const Request &request, uint64_t hash,
                                 auto may_match) const {
        const uint32_t *cell = home(hash);
        for (const uint32_t *end = cell + window; cell != end; cell++) {
            uint32_t hint = peek(*cell), slot = hint & slot_mask;
            if (hint == none)
                break;
            if (may_match(hint) && table.matches<exact>(slot, request) &&
                (table.word(slot) & PINDOWN_WORD_DEAD) == 0) [[likely]]
                return slot;
        }
        return none;
    }

    static size_t bytes_for(int bits);
    void file(const Table &table, uint32_t slot);
    void insert(uint64_t hash, uint32_t hint);
    void rebuild(const Table &table);

    uint32_t *cells_;
    uint64_t granule_sizes_; // a bit for each
    int least_order_;        // the lowest of those bits
    int shift_;              // 64 less the bits of a home
    alignas(64) std::atomic<uint32_t> filled_;
    std::atomic_flag rebuilding_;
    bool stuck_; // another mapping keeps the cells from growing
    GrowingMapping mapping_;
};

} // namespace pindown
