// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The hits that the front does not serve. They too take one atomic operation, and no lock,
// allocation or system call.
//
// Among many entries a hit waits for memory, and the CPU overlaps that with the next hit only if
// both are short. So the usual one tries a single hint and calls nothing, and every other way out
// is a tail call with the same arguments, which OUT_OF_LINE keeps gcc from changing.
#include "base/base.hpp"
#include "cache.hpp"
#include "error.hpp"

using namespace pindown;

namespace {

[[gnu::always_inline]] inline bool needs_exact(const Table &table, unsigned access) {
    return (access & PINDOWN_ACCESS_REMOTE) != 0 &&
           peek(table.header().policy) != PINDOWN_POLICY_COVERING;
}

template <bool exact>
[[gnu::always_inline]] inline Request request_for(const void *addr, size_t length, unsigned access,
                                                  uint64_t iova) {
    auto start = reinterpret_cast<uintptr_t>(addr);
    return {start, start + length, iova - start, access | (exact ? PINDOWN_ACCESS_EXACT : 0)};
}

// An entry's first hit goes to the front, and one in 64 after that: so requests that never come
// again, or two that share a cell, seldom write what other threads read. The golden ratio keeps
// the choice out of step with any loop.
[[gnu::always_inline]] inline bool is_turn_for_front(uint64_t word) {
    return static_cast<uint32_t>(word / PINDOWN_WORD_HIT - 1) * 0x9e3779b9U < UINT32_MAX / 64;
}

// Gives 0, for a tail call.
[[OUT_OF_LINE]] int put_in_front(pindown_cache &cache, uint64_t start, uint64_t end,
                                 unsigned access, uint32_t slot) {
    uint32_t serial = peek(cache.table().slots[slot].serial);
    if (serial == 0)
        return 0;
    uint64_t hash = pindown_front_hash(start, end - start, access & ~PINDOWN_ACCESS_EXACT);
    pindown_front_cell &cell = *pindown_front_cell_of(&cache.attachment.front, hash);
    poke(cell.place, static_cast<uint32_t>(place_of(slot)));
    poke(cell.serial, serial);
    poke(cell.hash, hash);
    return 0;
}

enum class Hit { missed, missed_but_held, done, done_and_due_in_front };

// The library's one copy of the hit. A slot is matched before its hold, which could put off another
// entry's deregistration, and again after it, since only a held slot stands still.
template <bool exact>
[[gnu::always_inline]] inline Hit hit(const Table &table, uint32_t slot, const Request &request,
                                      pindown_lease &lease) {
    if (!table.matches<exact>(slot, request) || (table.word(slot) & PINDOWN_WORD_SLOW) != 0)
        [[unlikely]]
        return Hit::missed;
    uint64_t word = pindown_word_hold(table.word_of(slot));
    if (!usually((word & PINDOWN_WORD_SLOW) == 0) || !table.matches<exact>(slot, request))
        [[unlikely]]
        return Hit::missed_but_held;
    table.fill(lease, slot, word);
    return usually(!is_turn_for_front(word)) ? Hit::done : Hit::done_and_due_in_front;
}

template <bool exact>
[[gnu::always_inline]] inline bool hit_by_any_hint(pindown_cache &cache, const Request &request,
                                                   pindown_lease &lease) {
    const Table table = cache.table();
    const Hints &hints = cache.attachment.hints;
    uint32_t slot = exact ? hints.find_exact(table, request) : hints.find_covering(table, request);
    Hit result = slot == Hints::none ? Hit::missed : hit<exact>(table, slot, request, lease);
    if (result == Hit::missed_but_held)
        undo_hold(cache, slot);
    if (result == Hit::done_and_due_in_front && request.iova_offset == 0)
        put_in_front(cache, request.start, request.end, request.access, slot);
    return result >= Hit::done;
}

// Tries every hint, and then the kernel. Under any policy, a part of a large entry may have an
// exact one of its own.
template <OnMiss on_miss>
[[OUT_OF_LINE]] int search(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                           pindown_lease *lease, uint64_t iova) {
    if (cache == nullptr || lease == nullptr) [[unlikely]]
        return fail(EINVAL, "the cache or the lease is null");
    const Table table = cache->table();
    Request request = request_for<false>(addr, length, access, iova);
    if (table.slots != nullptr && request.end > request.start &&
        (access & ~PINDOWN_ACCESS_CACHEABLE) == 0 &&
        ((!needs_exact(table, access) && hit_by_any_hint<false>(*cache, request, *lease)) ||
         hit_by_any_hint<true>(*cache, request_for<true>(addr, length, access, iova), *lease)))
        return 0;
    return acquire_slowly(*cache, {addr, length, iova, access}, on_miss, lease);
}

template <OnMiss on_miss>
[[OUT_OF_LINE, gnu::cold]] int undo_and_search(pindown_cache *cache, const void *addr,
                                               size_t length, unsigned access, pindown_lease *lease,
                                               uint32_t slot) {
    undo_hold(*cache, slot);
    return search<on_miss>(cache, addr, length, access, lease, reinterpret_cast<uintptr_t>(addr));
}

// Tries the likeliest slot alone.
template <OnMiss on_miss, bool exact>
[[OUT_OF_LINE]] int guess(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                          pindown_lease *lease) {
    const Table table = cache->table();
    const Hints &hints = cache->attachment.hints;
    auto iova = reinterpret_cast<uintptr_t>(addr);
    Request request = request_for<exact>(addr, length, access, iova);
    uint32_t slot = exact ? hints.guess_exact(request) : hints.guess_covering(request);
    bool empty = !exact && request.end <= request.start;
    switch (usually(!empty) ? hit<exact>(table, slot, request, *lease) : Hit::missed) {
    case Hit::done:
        return 0;
    case Hit::done_and_due_in_front:
        return put_in_front(*cache, request.start, request.end, request.access, slot);
    case Hit::missed_but_held:
        return undo_and_search<on_miss>(cache, addr, length, access, lease, slot);
    default:
        return search<on_miss>(cache, addr, length, access, lease, iova);
    }
}

template <OnMiss on_miss>
[[gnu::always_inline]] inline int acquire(pindown_cache *cache, const void *addr, size_t length,
                                          uint64_t iova, unsigned access, pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr || iova != reinterpret_cast<uintptr_t>(addr))
        [[unlikely]]
        return search<on_miss>(cache, addr, length, access, lease, iova);
    if (access < peek(cache->attachment.covering_below)) [[likely]]
        return guess<on_miss, false>(cache, addr, length, access, lease);
    if (!cache->attached() || (access & ~PINDOWN_ACCESS_CACHEABLE) != 0) [[unlikely]]
        return search<on_miss>(cache, addr, length, access, lease, iova);
    if (needs_exact(cache->table(), access))
        return guess<on_miss, true>(cache, addr, length, access, lease);
    return guess<on_miss, false>(cache, addr, length, access, lease);
}

} // namespace

int pindown_acquire(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                    pindown_lease *lease) {
    return acquire<OnMiss::register_anyhow>(cache, addr, length, reinterpret_cast<uintptr_t>(addr),
                                            access, lease);
}

int pindown_acquire_iova(pindown_cache *cache, const void *addr, size_t length, uint64_t iova,
                         unsigned access, pindown_lease *lease) {
    return acquire<OnMiss::register_anyhow>(cache, addr, length, iova, access, lease);
}

int pindown_acquire_cached(pindown_cache *cache, const void *addr, size_t length, uint64_t iova,
                           unsigned access, pindown_lease *lease) {
    return acquire<OnMiss::register_cached>(cache, addr, length, iova, access, lease);
}

int pindown_acquire_fenced(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                           pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr || (access & PINDOWN_ACCESS_REMOTE) == 0)
        return pindown_acquire(cache, addr, length, access, lease);
    return acquire_slowly(*cache, {addr, length, reinterpret_cast<uintptr_t>(addr), access, true},
                          OnMiss::register_anyhow, lease);
}

int pindown_probe(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                  pindown_lease *lease) {
    return acquire<OnMiss::fail>(cache, addr, length, reinterpret_cast<uintptr_t>(addr), access,
                                 lease);
}
