// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// User space's half of the slot protocol in <linux/pindown.h>. All memory ordering is here.
#pragma once

#include <linux/pindown.h>
#include <pindown.h>

#include <cstring>

namespace pindown {

// For what the kernel may be writing just now.
template <typename T>
inline T peek(const T &shared) {
    return __atomic_load_n(&shared, __ATOMIC_RELAXED);
}

inline bool usually(bool condition) { return __builtin_expect(condition, true); }

struct Request {
    uint64_t start;
    uint64_t end;
    uint64_t iova_offset;
    uint32_t access; // as in a slot
};

// A cached lease's token: the low half of its word, above its word's offset in the table, above a
// set bit. The token of an uncached one is its ibv_mr, whose address is even.
inline bool is_cached(uint64_t token) { return (token & 1) != 0; }
inline uint32_t slot_of(uint64_t token) { return token / sizeof(pindown_word) % PINDOWN_MAX_SLOTS; }

struct Table {
    const pindown_slot *slots; // null unless this process attached the cache
    pindown_word *words;

    [[nodiscard]] const pindown_header &header() const {
        return *reinterpret_cast<const pindown_header *>(slots);
    }

    [[nodiscard]] uint64_t word(uint32_t slot) const { return peek(words[slot].value); }

    void prefetch(uint32_t slot) const {
        __builtin_prefetch(&slots[slot]);
        __builtin_prefetch(&words[slot]);
    }

    // Only a guess unless the caller holds the slot, so a torn read does no harm, and plain reads
    // fold into the comparisons.
    template <bool exact>
    [[nodiscard]] bool matches(uint32_t index, const Request &request) const {
        const pindown_slot &slot = slots[index];
        return usually(exact ? slot.start == request.start : slot.start <= request.start) &&
               usually(exact ? slot.end == request.end : slot.end >= request.end) &&
               usually(slot.access == request.access) &&
               usually(slot.iova_offset == request.iova_offset);
    }

    [[nodiscard]] bool contains(uint32_t index, uint64_t address) const {
        return address - slots[index].start < slots[index].end - slots[index].start;
    }

    // Adds a holder to a live slot, whatever entry is in it by now, and gives the word as it was.
    // Fails too if another thread changes the word meanwhile.
    [[nodiscard]] bool try_hold(uint32_t slot, __u64 &was) const {
        __u64 expected = was = word(slot);
        // Pairs with the release in the kernel's pindown_table_publish().
        return (was & PINDOWN_WORD_SLOW) == 0 &&
               __atomic_compare_exchange_n(&words[slot].value, &expected,
                                           was + PINDOWN_WORD_HOLDER + PINDOWN_WORD_HIT, false,
                                           __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
    }

    [[nodiscard]] bool hold(uint32_t slot, __u64 &was) const {
        while (!try_hold(slot, was))
            if ((was & PINDOWN_WORD_SLOW) != 0)
                return false;
        return true;
    }

    // Takes a holder away. True if the entry is dead and this was its last.
    [[nodiscard]] bool let_go(uint32_t slot) const {
        // Pairs with the acquire in the kernel's pindown_observe().
        uint64_t was =
            __atomic_fetch_sub(&words[slot].value, PINDOWN_WORD_HOLDER, __ATOMIC_RELEASE);
        return (was & (PINDOWN_WORD_DEAD | PINDOWN_WORD_HOLDERS)) ==
               (PINDOWN_WORD_DEAD | PINDOWN_WORD_HOLDER);
    }

    // For a slot that the caller holds. The keys go in one store, which one load can then take.
    void fill(pindown_lease &lease, uint32_t slot, uint64_t word) const {
        static_assert(offsetof(pindown_slot, rkey) - offsetof(pindown_slot, lkey) ==
                      offsetof(pindown_lease, rkey));
        memcpy(&lease, &slots[slot].lkey, sizeof lease.lkey + sizeof lease.rkey);
        lease.token = (word << 32) + slot * sizeof(pindown_word) + 1;
    }

    // Catches a second release, unless the entry has other holders to mistake it for.
    [[nodiscard]] bool is_held(uint64_t token) const {
        uint64_t now = word(slot_of(token));
        return ((now ^ token >> 32) & PINDOWN_WORD_GENERATION) == 0 &&
               (now & PINDOWN_WORD_HOLDERS) != 0;
    }
};

} // namespace pindown
