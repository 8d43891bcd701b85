// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The hit and its release: one atomic operation each, and no lock, allocation or system call.
#include "cache.hpp"
#include "error.hpp"

using namespace pindown;

namespace {

template <bool exact>
[[gnu::always_inline]] inline bool take(pindown_cache &cache, const Table &table, uint32_t slot,
                                        const Request &request, pindown_lease &lease) {
    __u64 word = 0;
    if (slot == Hints::none || !table.hold(slot, word)) [[unlikely]]
        return false;
    // The slot may have changed hands since it was found. Now it cannot.
    if (!table.matches<exact>(slot, request)) [[unlikely]] {
        if (table.let_go(slot))
            reap(cache, slot);
        return false;
    }
    lease = table.lease(slot, word);
    return true;
}

[[gnu::always_inline]] inline bool hit(pindown_cache &cache, Wanted wanted, pindown_lease &lease) {
    const Table table = cache.table();
    const Hints &hints = cache.attachment->hints;
    auto start = reinterpret_cast<uintptr_t>(wanted.addr);
    Request request{start, start + wanted.length, wanted.iova - start, wanted.access};
    if (table.slots == nullptr || request.end <= start ||
        (wanted.access & ~PINDOWN_ACCESS_CACHEABLE) != 0 || peek(table.header().nr_retired) != 0)
        [[unlikely]]
        return false;

    if ((wanted.access & PINDOWN_ACCESS_REMOTE) == 0 ||
        peek(table.header().policy) == PINDOWN_POLICY_COVERING)
        return take<false>(cache, table, hints.find_covering(table, request), request, lease);
    request.access |= PINDOWN_ACCESS_EXACT;
    return take<true>(cache, table, hints.find_exact(table, request), request, lease);
}

[[gnu::always_inline]] inline int acquire(pindown_cache *cache, Wanted wanted, OnMiss on_miss,
                                          pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr) [[unlikely]]
        return fail(EINVAL, "the cache or the lease is null");
    return hit(*cache, wanted, *lease) ? 0 : acquire_slowly(*cache, wanted, on_miss, lease);
}

} // namespace

int pindown_acquire(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                    pindown_lease *lease) {
    return acquire(cache, {addr, length, reinterpret_cast<uintptr_t>(addr), access},
                   OnMiss::register_anyhow, lease);
}

int pindown_acquire_iova(pindown_cache *cache, const void *addr, size_t length, uint64_t iova,
                         unsigned access, pindown_lease *lease) {
    return acquire(cache, {addr, length, iova, access}, OnMiss::register_anyhow, lease);
}

int pindown_acquire_cached(pindown_cache *cache, const void *addr, size_t length, uint64_t iova,
                           unsigned access, pindown_lease *lease) {
    return acquire(cache, {addr, length, iova, access}, OnMiss::register_cached, lease);
}

int pindown_probe(pindown_cache *cache, const void *addr, size_t length, unsigned access,
                  pindown_lease *lease) {
    return acquire(cache, {addr, length, reinterpret_cast<uintptr_t>(addr), access}, OnMiss::fail,
                   lease);
}

int pindown_release(pindown_cache *cache, pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr) [[unlikely]]
        return fail(EINVAL, "the cache or the lease is null");
    const Table table = cache->table();
    uint64_t token = lease->token;
    if (!is_cached(token) || table.slots == nullptr || !table.is_held(token)) [[unlikely]]
        return release_slowly(*cache, lease);

    *lease = {};
    if (table.let_go(slot_of(token))) [[unlikely]]
        reap(*cache, slot_of(token));
    return 0;
}
