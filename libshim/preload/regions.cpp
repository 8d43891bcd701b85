// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The MR calls. Each caller gets an ibv_mr of its own, with a lease behind it.
#include "fabric_monitor.hpp"
#include "real.hpp"
#include "region.hpp"
#include "report.hpp"

#include <pindown_inline.h>

#include <cstring>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using namespace pindown::preload;

namespace {

// Null unless this thread's last registration was on the same PD.
inline pindown_cache *last_cache(const ibv_pd *pd) {
    const Domain *domain = thread.domain;
    return domain != nullptr && domain->pd.load(std::memory_order_relaxed) == pd
               ? domain->cache.load(std::memory_order_acquire)
               : nullptr;
}

[[gnu::noinline]] ibv_mr *pass_on(ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                  unsigned access) {
    ibv_mr *mr =
        retry([&] { return REAL(ibv_reg_mr_iova2, "1.8")(pd, addr, length, iova, access); },
              [&](int error) {
                  return pindown_make_room_to_register(error, addr, length, iova, access);
              });
    int error = errno;
    if (mr != nullptr)
        count_uncached();
    else if (const char *limit = options() != nullptr ? pindown_limit_hit(error, length) : nullptr)
        say_once(Topic::limit, "cannot register", limit);
    errno = error;
    return mr;
}

inline ibv_mr *with_keys(Region *region) {
    static_assert(offsetof(ibv_mr, rkey) - offsetof(ibv_mr, lkey) == offsetof(pindown_lease, rkey));
    memcpy(&region->mr.lkey, &region->lease, offsetof(pindown_lease, token));
    return &region->mr;
}

void stand_for(Region &region, ibv_mr *real) {
    region.real = real;
    region.mr = *real;
    region.mr.handle = no_handle;
}

// libfabric keeps the MR, and its monitor must be watching before the pages are pinned.
ibv_mr *watch_and_pass_on(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    if (is_nowhere(addr, length)) {
        errno = EINVAL;
        return nullptr;
    }
    WatchedRange *range = watch_before_registering(addr, length);
    ibv_mr *real = pass_on(pd, addr, length, iova, access);
    const int error = errno;
    after_registering();
    if (range == nullptr)
        return real;
    if (real == nullptr) {
        after_deregistering(range);
        errno = error;
        return nullptr;
    }
    Region *region = new_region();
    region->cache = nullptr;
    region->watched = range;
    stand_for(*region, real);
    return &region->mr;
}

// What to do with a request that the cache does not take.
enum class Else { pass_on, give_null };

// The request is in the region, and the front has been tried.
template <Else otherwise>
[[gnu::noinline]] ibv_mr *lease_slowly(Region *region) {
    const ibv_mr &mr = region->mr;
    if ((pindown_acquire_cached)(region->cache, mr.addr, mr.length, region->iova, region->access,
                                 &region->lease) == 0)
        return with_keys(region);
    // In a child, the first attempt finds the parent's cache.
    if (pindown_cache *own = replace_inherited(*thread.domain, region->cache)) {
        region->cache = own;
        return lease_slowly<otherwise>(region);
    }
    const Region asked = *region;
    delete_region(region);
    return otherwise == Else::give_null
               ? nullptr
               : pass_on(asked.mr.pd, asked.mr.addr, asked.mr.length, asked.iova, asked.access);
}

// The request goes into the region first, so that nothing else need be saved across a call.
template <Else otherwise = Else::pass_on>
[[gnu::always_inline]] inline ibv_mr *lease(Region *region, pindown_cache *cache, ibv_pd *pd,
                                            void *addr, size_t length, uint64_t iova,
                                            unsigned access) {
    region->mr.context = pd->context;
    region->mr.pd = pd;
    region->mr.addr = addr;
    region->mr.length = length;
    region->cache = cache;
    region->iova = iova;
    region->access = access;
    if (pindown_front_hit(cache, addr, length, iova, access, &region->lease) != 0) [[likely]]
        return with_keys(region);
    return lease_slowly<otherwise>(region);
}

// Whether the thread now has the PD's domain, and a spare region.
bool prepare_thread(ibv_pd *pd) {
    if (last_cache(pd) == nullptr)
        thread.domain = open_domain(pd);
    return thread.domain != nullptr && (thread.spares != nullptr || find_spares());
}

[[gnu::noinline]] ibv_mr *reg_mr_slowly(ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                        unsigned access) {
    const bool prepared = prepare_thread(pd);
    if (prepared && thread.domain->front == Front::monitored_libfabric)
        return watch_and_pass_on(pd, addr, length, iova, access);
    pindown_cache *cache = prepared ? last_cache(pd) : nullptr;
    return cache == nullptr ? pass_on(pd, addr, length, iova, access)
                            : lease(new_region(), cache, pd, addr, length, iova, access);
}

[[gnu::always_inline]] inline ibv_mr *reg_mr(ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                             unsigned access) {
    pindown_cache *cache = last_cache(pd);
    if (cache == nullptr || thread.spares == nullptr) [[unlikely]]
        return reg_mr_slowly(pd, addr, length, iova, access);
    return lease(new_region(), cache, pd, addr, length, iova, access);
}

[[gnu::noinline]] int dereg_real(ibv_mr *mr) { return REAL(ibv_dereg_mr, "1.1")(mr); }

[[gnu::noinline]] int dereg_slowly(Region *region) {
    // One with no cache has outlived its device.
    if (int error = region->real != nullptr ? dereg_real(region->real)
                    : region->cache == nullptr
                        ? 0
                        : pindown_release_inherited(region->cache, &region->lease))
        return errno = error;
    if (region->watched != nullptr)
        after_deregistering(region->watched);
    region->real = nullptr;
    region->watched = nullptr;
    delete_region(region);
    return 0;
}

// A real MR for ibv_rereg_mr() to change. If it is to move, the old memory need not exist any more.
ibv_mr *twin_to_change(const Region &region, int flags) {
    static char stand_in;
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0)
        return pass_on(region.mr.pd, &stand_in, 1, reinterpret_cast<uintptr_t>(&stand_in),
                       region.access);
    return real_twin(region);
}

} // namespace

ibv_mr *pindown::preload::real_twin(const Region &region) {
    return pass_on(region.mr.pd, region.mr.addr, region.mr.length, region.iova, region.access);
}

ibv_mr *pindown::preload::reg_mr_cached(ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                        unsigned access) {
    pindown_cache *cache = prepare_thread(pd) ? last_cache(pd) : nullptr;
    return cache == nullptr
               ? nullptr
               : lease<Else::give_null>(new_region(), cache, pd, addr, length, iova, access);
}

extern "C" {

ibv_mr *ibv_reg_mr(ibv_pd *pd, void *addr, size_t length, int access) {
    return reg_mr(pd, addr, length, reinterpret_cast<uintptr_t>(addr),
                  static_cast<unsigned>(access));
}

ibv_mr *ibv_reg_mr_iova(ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access) {
    return reg_mr(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    return reg_mr(pd, addr, length, iova, access);
}

// Never cached, but it takes a key, as idle entries do.
ibv_mr *ibv_reg_dmabuf_mr(ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int access) {
    auto *real = REAL(ibv_reg_dmabuf_mr, "1.12");
    if (real == nullptr) { // before rdma-core 34
        errno = EOPNOTSUPP;
        return nullptr;
    }
    return with_room([&] { return real(pd, offset, length, iova, fd, access); }, "dma-buf", length,
                     access);
}

int ibv_dereg_mr(ibv_mr *mr) {
    Region *region = as_region(mr);
    if (region == nullptr) [[unlikely]]
        return dereg_real(mr);
    if (pindown_front_release(region->cache, &region->lease) == 0) [[unlikely]]
        return dereg_slowly(region);
    delete_region(region);
    return 0;
}

// Others may hold the entry, so it is left alone, and the region gets a real MR of its own.
int ibv_rereg_mr(ibv_mr *mr, int flags, ibv_pd *pd, void *addr, size_t length, int access) {
    auto *rereg = REAL(ibv_rereg_mr, "1.1");
    Region *region = as_region(mr);
    if (region == nullptr)
        return rereg(mr, flags, pd, addr, length, access);

    ibv_mr *real = region->real != nullptr ? region->real : twin_to_change(*region, flags);
    if (real == nullptr)
        return IBV_REREG_MR_ERR_CMD;
    int result = rereg(real, flags, pd, addr, length, access), error = errno;
    if (result != 0 && result != IBV_REREG_MR_ERR_DO_FORK_OLD) {
        if (real != region->real)
            dereg_real(real);
        errno = error;
        return result;
    }

    if (region->real == nullptr) {
        // The caller may be taking rights away, so the old key must not stay cached.
        pindown_invalidate_key(region->cache, region->lease.lkey);
        pindown_release_inherited(region->cache, &region->lease);
        region->cache = nullptr; // it goes with its PD, which the MR may be leaving
    }
    stand_for(*region, real);
    errno = error;
    return result;
}

} // extern "C"
