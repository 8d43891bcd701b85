// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "comebacks.hpp"

#include "base/base.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace pindown::preload {
namespace {

constexpr int set_bits = 10, ways = 4, longest_wait = 11;

// A word is a tag; whether the last miss was pinned; the logarithm of the next wait; and how many
// more registrations to pass on.
constexpr uint64_t tag_mask = ~uint64_t{0xffff}, was_pinned = 1 << 15, wait_mask = 0x7ff;
constexpr int patience_shift = 11;

std::array<Comeback, ways << set_bits> table;

uint64_t hash_of(uint64_t serial, const void *addr, size_t length) {
    uint64_t hash = 0;
    for (const uint64_t part : {serial, length, reinterpret_cast<uintptr_t>(addr)})
        hash = (std::rotl(hash, 29) ^ part) * 0x9e3779b97f4a7c15;
    return hash;
}

// The set's number is in the top bits, and need not be in the tag again.
uint64_t tag_of(uint64_t hash) { return hash << set_bits & tag_mask; }

} // namespace

Comeback *Comeback::set_of(uint64_t hash) { return &table[(hash >> (64 - set_bits)) * ways]; }

void Comeback::prepare() {
    for (size_t index = 0; index < table.size(); index += 4096 / sizeof(Comeback))
        __atomic_fetch_or(&table[index].word_, 0, __ATOMIC_RELAXED);
}

// The newest comes first, and pushes the oldest out.
void Comeback::remember(uint64_t domain_serial, const void *addr, size_t length) {
    const uint64_t hash = hash_of(domain_serial, addr, length);
    const std::span set(set_of(hash), ways);
    if (std::ranges::any_of(
            set, [&](auto &known) { return (peek(known.word_) & tag_mask) == tag_of(hash); }))
        return;
    for (size_t way = ways - 1; way > 0; way--)
        poke(set[way].word_, peek(set[way - 1].word_));
    poke(set[0].word_, tag_of(hash));
}

Comeback *Comeback::find(uint64_t domain_serial, const void *addr, size_t length) {
    const uint64_t hash = hash_of(domain_serial, addr, length);
    for (Comeback &known : std::span(set_of(hash), ways)) {
        const uint64_t word = peek(known.word_);
        if ((word & tag_mask) != tag_of(hash))
            continue;
        if ((word & wait_mask) == 0)
            return &known;
        poke(known.word_, word - 1);
    }
    return nullptr;
}

void Comeback::note_hit() {
    if (const uint64_t word = peek(word_); (word & ~tag_mask) != 0)
        poke(word_, word & tag_mask);
}

bool Comeback::note_miss() {
    const uint64_t word = peek(word_);
    if ((word & was_pinned) == 0) {
        poke(word_, word | was_pinned);
        return true;
    }
    const uint64_t patience = std::min<uint64_t>((word >> patience_shift & 15) + 1, longest_wait);
    poke(word_, (word & tag_mask) | patience << patience_shift | ((uint64_t{1} << patience) - 1));
    return false;
}

} // namespace pindown::preload
