// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The PDs that the program allocated through the shim, and their caches.
#pragma once

#include "copies.hpp"

#include <sys/types.h>

#include <atomic>

namespace pindown::preload {

enum class Keys : uint8_t {
    plain,  // every MR is a real one
    own,    // the default: a buffer that comes back stays pinned, and each lease has its own key
    shared, // a policy that the user has named: leases share an entry's keys
};

struct Domain {
    std::atomic<ibv_pd *> pd{nullptr};
    std::atomic<pindown_cache *> for_hits{nullptr}; // the cache, if a hit needs nothing else
    Domain *next = nullptr;                         // in its bucket, for good

    std::atomic<pindown_cache *> cache{nullptr};
    std::atomic<Keys> keys{Keys::plain};
    std::atomic<unsigned> wait{0}; // requests to pass on before the next try to open a cache
    bool is_stacks = false;
    bool hides_from_children = false;
    pid_t allocator = 0;
    std::atomic<pid_t> opener{0};
    uint64_t serial = 0;
    const Verbs *verbs = nullptr;
    const void *context = nullptr; // only compared
};

constexpr int bucket_bits = 13;
[[gnu::visibility("hidden")]] extern constinit std::atomic<Domain *> buckets[1 << bucket_bits];

inline std::atomic<Domain *> &bucket_of(const ibv_pd *pd) {
    return buckets[reinterpret_cast<uintptr_t>(pd) * 0x9e3779b97f4a7c15 >> (64 - bucket_bits)];
}

// Null for a parent domain, and for a PD that was imported.
inline Domain *find_domain(const ibv_pd *pd) {
    Domain *domain = bucket_of(pd).load(std::memory_order_acquire);
    while (domain != nullptr && domain->pd.load(std::memory_order_relaxed) != pd)
        domain = domain->next;
    return domain;
}

// A cache takes mappings and kernel memory, so only the first few PDs get one before any of their
// buffers has come back.
bool may_open_early();

// The domain's cache in this process, which is opened if need be; or null.
pindown_cache *open_cache(Domain &domain);

} // namespace pindown::preload
