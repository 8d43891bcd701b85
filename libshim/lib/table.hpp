// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The table that the kernel shares, by slot number. <pindown_inline.h> has its protocol.
#pragma once

#include "base/base.hpp"

#include <pindown_inline.h>

struct ibv_mr;

namespace pindown {

inline bool usually(bool condition) { return __builtin_expect(condition, true); }

struct Request {
    uint64_t start;
    uint64_t end;
    uint64_t iova_offset;
    uint32_t access; // as in a slot
};

constexpr size_t places_per_slot = PINDOWN_FRONT_PLACES / PINDOWN_MAX_SLOTS;

inline size_t place_of(size_t slot) { return slot * places_per_slot; }

struct Table {
    pindown_slot *slots; // null unless this process attached the cache

    [[nodiscard]] const pindown_header &header() const {
        return *reinterpret_cast<const pindown_header *>(slots);
    }

    [[nodiscard]] uint64_t *word_of(size_t slot) const {
        return reinterpret_cast<uint64_t *>(slots + slot) + PINDOWN_FRONT_PLACES;
    }

    [[nodiscard]] uint64_t word(size_t slot) const { return peek(*word_of(slot)); }

    [[nodiscard]] pindown_notes &notes() const {
        return *reinterpret_cast<pindown_notes *>(word_of(0));
    }

    // Of an entry for windows. The library writes it before COMMIT, and reads it as a holder.
    struct Note {
        ibv_mr *mr;
        uint64_t made_at;
    };

    [[nodiscard]] Note &note_of(size_t slot) const {
        return *reinterpret_cast<Note *>(word_of(slot) + 1); // in pindown_word.unused
    }

    // Only a guess unless the caller holds the slot, so a torn read does no harm, and plain reads
    // fold into the comparisons.
    template <bool exact>
    [[nodiscard]] bool matches(size_t index, const Request &request) const {
        const pindown_slot &slot = slots[index];
        return usually(exact ? slot.start == request.start : slot.start <= request.start) &&
               usually(exact ? slot.end == request.end : slot.end >= request.end) &&
               usually(exact || ((request.start - slot.start) | (slot.end - request.end)) >>
                                        (slot.margin & 63) ==
                                    0) &&
               usually(request.iova_offset == 0 ? slot.plain_access == request.access
                                                : slot.access == request.access &&
                                                      slot.iova_offset == request.iova_offset);
    }

    // For a slot that the caller holds.
    void fill(pindown_lease &lease, size_t slot, uint64_t word) const {
        static_assert(offsetof(pindown_slot, rkey) - offsetof(pindown_slot, lkey) ==
                      offsetof(pindown_lease, rkey));
        pindown_lease_fill(&lease, &slots[slot], place_of(slot), word);
    }
};

} // namespace pindown
