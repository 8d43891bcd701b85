// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The ibv_mr that a caller gets, with a lease behind it.
#pragma once

#include "domains.hpp"
#include "pool.hpp"

#include <cerrno>

namespace pindown::preload {

// uverbs numbers its objects from zero, so this tells our ibv_mrs from real ones.
constexpr uint32_t no_handle = UINT32_MAX;

struct Region {
    ibv_mr mr;
    // Providers read the MR's type here, and mlx5 and irdma its rights, to bind a window. Zero is
    // an ordinary MR that allows none.
    uint64_t provider_private[2];
    pindown_lease lease;
    pindown_cache *cache;
    pindown_cache *hidden_in; // in place of that, while ibv_fork_init() keeps it from children
    uint64_t iova;
    unsigned access;
    ibv_mr *real; // in place of the lease, after ibv_rereg_mr()
    Region *next_spare;
};

[[gnu::visibility("hidden")]] extern constinit Pool<Region> regions;

inline Region *as_region(ibv_mr *mr) {
    return mr->handle == no_handle ? reinterpret_cast<Region *>(mr) : nullptr;
}

// Another thread may be releasing the region, and taking it again.
__attribute__((no_sanitize("thread"), noinline)) inline bool is_leased_on(const Region &region,
                                                                          const ibv_pd *pd) {
    return __atomic_load_n(&region.lease.token, __ATOMIC_ACQUIRE) != 0 && region.mr.pd == pd;
}

// What keeps a thread's hits off malloc and off any lock.
struct Thread {
    Region *spares;
    int room; // for more spares
};

[[gnu::tls_model("initial-exec")]] inline thread_local constinit Thread thread{};

bool find_spares();
void share_spare(Region *region);
void forget_shared_spares(); // in a child, where another thread may have been changing them

// The thread must have a spare.
inline Region *new_region() {
    Region *region = thread.spares;
    thread.spares = region->next_spare;
    thread.room++;
    return region;
}

inline void delete_region(Region *region) {
    if (thread.room <= 0) [[unlikely]]
        return share_spare(region);
    region->next_spare = thread.spares;
    thread.spares = region;
    thread.room--;
}

// From regions.cpp: a real MR for the same request; and an MR from the cache, or else null.
ibv_mr *real_twin(const Verbs &verbs, const Region &region);
ibv_mr *reg_mr_cached(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access);

} // namespace pindown::preload
