// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// User space's half of the slot protocol in <linux/pindown.h>. All memory ordering is here.
#pragma once

#include <linux/pindown.h>
#include <pindown.h>

namespace pindown {

// For what the kernel may be writing just now.
template <typename T>
inline T peek(const T &shared) {
    return __atomic_load_n(&shared, __ATOMIC_RELAXED);
}

struct Request {
    uint64_t start;
    uint64_t end;
    uint64_t iova_offset;
    uint32_t access; // as in a slot
};

// A cached lease's token: its word's generation above its slot above a set bit. The token of an
// uncached one is its ibv_mr, whose address is even.
inline bool is_cached(uint64_t token) { return (token & 1) != 0; }
inline uint32_t slot_of(uint64_t token) { return (token >> 1) % PINDOWN_MAX_SLOTS; }
static_assert(((2 * PINDOWN_MAX_SLOTS - 1) & PINDOWN_WORD_GENERATION) == 0);

struct Table {
    const pindown_slot *slots; // null unless this process attached the cache
    pindown_word *words;

    [[nodiscard]] const pindown_header &header() const {
        return *reinterpret_cast<const pindown_header *>(slots);
    }

    [[nodiscard]] uint64_t word(uint32_t slot) const { return peek(words[slot].value); }

    template <bool exact>
    [[nodiscard]] bool matches(uint32_t index, const Request &request) const {
        const pindown_slot &slot = slots[index];
        return (exact ? peek(slot.start) == request.start && peek(slot.end) == request.end
                      : peek(slot.start) <= request.start && peek(slot.end) >= request.end) &&
               peek(slot.access) == request.access && peek(slot.iova_offset) == request.iova_offset;
    }

    // Adds a holder to a live slot, whatever entry is in it by now, and gives the word as it was.
    [[nodiscard]] bool hold(uint32_t slot, __u64 &was) const {
        was = word(slot);
        // Pairs with the release in the kernel's pindown_table_publish().
        while ((was & PINDOWN_WORD_SLOW) == 0)
            [[likely]] {
                if (__atomic_compare_exchange_n(&words[slot].value, &was,
                                                was + PINDOWN_WORD_HOLDER + PINDOWN_WORD_HIT, true,
                                                __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) [[likely]]
                    return true;
            }
        return false;
    }

    // Takes a holder away. True if the entry is dead and this was its last.
    [[nodiscard]] bool let_go(uint32_t slot) const {
        // Pairs with the acquire in the kernel's pindown_observe().
        uint64_t was =
            __atomic_fetch_sub(&words[slot].value, PINDOWN_WORD_HOLDER, __ATOMIC_RELEASE);
        return (was & (PINDOWN_WORD_DEAD | PINDOWN_WORD_HOLDERS)) ==
               (PINDOWN_WORD_DEAD | PINDOWN_WORD_HOLDER);
    }

    // For a slot that the caller holds.
    [[nodiscard]] pindown_lease lease(uint32_t slot, uint64_t word) const {
        return {peek(slots[slot].lkey), peek(slots[slot].rkey),
                (word & PINDOWN_WORD_GENERATION) | slot << 1 | 1};
    }

    // Catches a second release, unless the entry has other holders to mistake it for.
    [[nodiscard]] bool is_held(uint64_t token) const {
        uint64_t now = word(slot_of(token));
        return ((now ^ token) & PINDOWN_WORD_GENERATION) == 0 && (now & PINDOWN_WORD_HOLDERS) != 0;
    }
};

} // namespace pindown
