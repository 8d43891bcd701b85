// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The hit and its release: one atomic operation each, and no lock, allocation or system call.
//
// A CPU hides only a few dozen instructions behind an atomic operation. So the usual hit tries one
// hint and calls nothing, and every other way out is a tail call with the same arguments.
#include "cache.hpp"
#include "error.hpp"

using namespace pindown;

namespace {

[[gnu::always_inline]] inline bool needs_exact(const Table &table, unsigned access) {
    return usually((access & PINDOWN_ACCESS_REMOTE) != 0) &&
           peek(table.header().policy) != PINDOWN_POLICY_COVERING;
}

template <bool exact>
[[gnu::always_inline]] inline Request request_for(const void *addr, size_t length, unsigned access,
                                                  uint64_t iova) {
    auto start = reinterpret_cast<uintptr_t>(addr);
    return {start, start + length, iova - start, access | (exact ? PINDOWN_ACCESS_EXACT : 0)};
}

template <bool exact>
[[gnu::always_inline]] inline bool take(pindown_cache &cache, const Table &table,
                                        const Request &request, pindown_lease &lease) {
    const Hints &hints = cache.attachment->hints;
    uint32_t slot = exact ? hints.find_exact(table, request) : hints.find_covering(table, request);
    __u64 word = 0;
    if (slot == Hints::none || !table.hold(slot, word)) [[unlikely]]
        return false;
    table.fill(lease, slot, word);
    // The slot may have changed hands since it was found. Now it cannot.
    if (table.matches<exact>(slot, request)) [[likely]]
        return true;
    pindown_release(&cache, &lease);
    return false;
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
             ? take<true>(*cache, table, request_for<true>(addr, length, access, iova), *lease)
             : take<false>(*cache, table, request, *lease)))
        return 0;
    return acquire_slowly(*cache, {addr, length, iova, access}, on_miss, lease);
}

template <OnMiss on_miss>
[[gnu::noipa, gnu::cold]] int release_and_search(pindown_cache *cache, const void *addr,
                                                 size_t length, unsigned access,
                                                 pindown_lease *lease, uint64_t iova) {
    pindown_release(cache, lease);
    return search<on_miss>(cache, addr, length, access, lease, iova);
}

// The steps of take(), for the likeliest slot alone.
template <OnMiss on_miss, bool exact>
[[gnu::always_inline]] inline int guess(pindown_cache *cache, const void *addr, size_t length,
                                        unsigned access, pindown_lease *lease) {
    const Table table = cache->table();
    const Hints &hints = cache->attachment->hints;
    auto iova = reinterpret_cast<uintptr_t>(addr);
    Request request = request_for<exact>(addr, length, access, iova);
    uint32_t slot = exact ? hints.guess_exact(request) : hints.guess_covering(table, request);
    __u64 word = 0;
    if ((!exact && request.end <= request.start) || !table.matches<exact>(slot, request) ||
        !table.try_hold(slot, word)) [[unlikely]]
        return search<on_miss>(cache, addr, length, access, lease, iova);
    table.fill(*lease, slot, word);
    if (!table.matches<exact>(slot, request)) [[unlikely]]
        return release_and_search<on_miss>(cache, addr, length, access, lease, iova);
    return 0;
}

template <OnMiss on_miss>
[[gnu::noipa]] int guess_covering(pindown_cache *cache, const void *addr, size_t length,
                                  unsigned access, pindown_lease *lease) {
    return guess<on_miss, false>(cache, addr, length, access, lease);
}

template <OnMiss on_miss>
[[gnu::always_inline]] inline int acquire(pindown_cache *cache, const void *addr, size_t length,
                                          uint64_t iova, unsigned access, pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr || iova != reinterpret_cast<uintptr_t>(addr) ||
        !cache->attached() || (access & PINDOWN_ACCESS_EXACT) != 0 ||
        peek(cache->table().header().nr_retired) != 0) [[unlikely]]
        return search<on_miss>(cache, addr, length, access, lease, iova);
    if (needs_exact(cache->table(), access)) [[likely]]
        return guess<on_miss, true>(cache, addr, length, access, lease);
    return guess_covering<on_miss>(cache, addr, length, access, lease);
}

[[gnu::noipa, gnu::cold]] int reap_released(pindown_cache &cache, uint32_t slot) {
    reap(cache, slot);
    return 0;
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

int pindown_release(pindown_cache *cache, pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr) [[unlikely]]
        return fail(EINVAL, "the cache or the lease is null");
    const Table table = cache->table();
    uint64_t token = lease->token;
    if (!is_cached(token) || table.words == nullptr || !table.is_held(token)) [[unlikely]]
        return release_slowly(*cache, lease);

    *lease = {};
    if (table.let_go(slot_of(token))) [[unlikely]]
        return reap_released(*cache, slot_of(token));
    return 0;
}
