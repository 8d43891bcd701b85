// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The hits that the front does not serve. They too take one atomic operation, and no lock,
// allocation or system call.
//
// Among many entries a hit waits for memory, and the CPU overlaps that with the next hit only if
// both are short. So the usual one tries a single hint and calls nothing, and every other way out
// is a tail call with the same arguments.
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

// A slot is matched before its hold, which could put off another entry's deregistration, and again
// after it, since only a held slot stands still.
template <bool exact>
[[gnu::always_inline]] inline bool confirm(const Table &table, uint32_t slot, uint64_t word,
                                           const Request &request) {
    return usually((word & PINDOWN_WORD_SLOW) == 0) && table.matches<exact>(slot, request);
}

// An entry's first hit goes to the front, and one in 64 after that: so requests that never come
// again, or two that share a cell, seldom write what other threads read. The golden ratio keeps
// the choice out of step with any loop.
[[gnu::always_inline]] inline bool is_turn_for_front(uint64_t word) {
    return static_cast<uint32_t>(word / PINDOWN_WORD_HIT - 1) * 0x9e3779b9U < UINT32_MAX / 64;
}

// The front does not look for MRs that wait to be collected, so library mode does without it.
// Gives 0, for a tail call.
[[gnu::noipa]] int put_in_front(pindown_cache &cache, uint64_t start, uint64_t end, unsigned access,
                                uint32_t slot) {
    uint32_t serial = peek(cache.table().slots[slot].serial);
    if (cache.library_mrs || serial == 0)
        return 0;
    uint64_t hash = pindown_front_hash(start, end - start, access & ~PINDOWN_ACCESS_EXACT);
    pindown_front_cell &cell = *pindown_front_cell_of(&cache.attachment.front, hash);
    poke(cell.place, static_cast<uint32_t>(place_of(slot)));
    poke(cell.serial, serial);
    poke(cell.hash, hash);
    return 0;
}

template <bool exact>
[[gnu::always_inline]] inline bool take(pindown_cache &cache, const Request &request,
                                        pindown_lease &lease) {
    const Table table = cache.table();
    const Hints &hints = cache.attachment.hints;
    uint32_t slot = exact ? hints.find_exact(table, request) : hints.find_covering(table, request);
    if (slot == Hints::none || (table.word(slot) & PINDOWN_WORD_SLOW) != 0) [[unlikely]]
        return false;
    uint64_t word = pindown_word_hold(table.word_of(slot));
    if (!confirm<exact>(table, slot, word, request)) [[unlikely]] {
        undo_hold(cache, slot);
        return false;
    }
    table.fill(lease, slot, word);
    if (request.iova_offset == 0 && is_turn_for_front(word))
        put_in_front(cache, request.start, request.end, request.access, slot);
    return true;
}

// Tries every hint, and then the kernel.
template <OnMiss on_miss>
[[gnu::noipa]] int search(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                          pindown_lease *lease, uint64_t iova) {
    if (cache == nullptr || lease == nullptr) [[unlikely]]
        return fail(EINVAL, "the cache or the lease is null");
    const Table table = cache->table();
    Request request = request_for<false>(addr, length, access, iova);
    if (table.slots != nullptr && request.end > request.start &&
        (access & ~PINDOWN_ACCESS_CACHEABLE) == 0 && peek(table.header().nr_retired) == 0 &&
        (needs_exact(table, access)
             ? take<true>(*cache, request_for<true>(addr, length, access, iova), *lease)
             : take<false>(*cache, request, *lease)))
        return 0;
    return acquire_slowly(*cache, {addr, length, iova, access}, on_miss, lease);
}

template <OnMiss on_miss>
[[gnu::noipa, gnu::cold]] int undo_and_search(pindown_cache *cache, const void *addr, size_t length,
                                              unsigned access, pindown_lease *lease,
                                              uint32_t slot) {
    undo_hold(*cache, slot);
    return search<on_miss>(cache, addr, length, access, lease, reinterpret_cast<uintptr_t>(addr));
}

// The steps of take(), for the likeliest slot alone.
template <OnMiss on_miss, bool exact>
[[gnu::noipa]] int guess(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                         pindown_lease *lease) {
    const Table table = cache->table();
    const Hints &hints = cache->attachment.hints;
    auto iova = reinterpret_cast<uintptr_t>(addr);
    Request request = request_for<exact>(addr, length, access, iova);
    uint32_t slot = exact ? hints.guess_exact(request) : hints.guess_covering(request);
    if ((!exact && request.end <= request.start) || !table.matches<exact>(slot, request) ||
        (table.word(slot) & PINDOWN_WORD_SLOW) != 0) [[unlikely]]
        return search<on_miss>(cache, addr, length, access, lease, iova);
    uint64_t word = pindown_word_hold(table.word_of(slot));
    if (!confirm<exact>(table, slot, word, request)) [[unlikely]]
        return undo_and_search<on_miss>(cache, addr, length, access, lease, slot);
    table.fill(*lease, slot, word);
    if (is_turn_for_front(word)) [[unlikely]]
        return put_in_front(*cache, request.start, request.end, request.access, slot);
    return 0;
}

template <OnMiss on_miss>
[[gnu::always_inline]] inline int acquire(pindown_cache *cache, const void *addr, size_t length,
                                          uint64_t iova, unsigned access, pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr || iova != reinterpret_cast<uintptr_t>(addr))
        [[unlikely]]
        return search<on_miss>(cache, addr, length, access, lease, iova);
    if (access < peek(cache->attachment.covering_below)) [[likely]]
        return guess<on_miss, false>(cache, addr, length, access, lease);
    if (!cache->attached() || (access & ~PINDOWN_ACCESS_CACHEABLE) != 0 ||
        peek(cache->table().header().nr_retired) != 0) [[unlikely]]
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

int pindown_probe(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                  pindown_lease *lease) {
    return acquire<OnMiss::fail>(cache, addr, length, reinterpret_cast<uintptr_t>(addr), access,
                                 lease);
}
