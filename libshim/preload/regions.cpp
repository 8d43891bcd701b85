// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The MR calls. A caller gets a real MR, or an ibv_mr of its own with a lease behind it.
#include "comebacks.hpp"
#include "guard/guard.hpp"
#include "region.hpp"
#include "room.hpp"

#include <pindown_inline.h>

#include <cstring>

namespace pindown::preload {
namespace {

ibv_mr *pass_on(const Verbs &verbs, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                unsigned access) {
    if (settings().caches_programs())
        pindown_private_prefault(addr, length, iova, access);
    ibv_mr *mr = retry([&] { return verbs.reg_mr(pd, addr, length, iova, access); },
                       [&](int error) {
                           return pindown_make_room_to_register(error, addr, length, iova, access);
                       });
    if (mr != nullptr) {
        count_uncached();
        return mr;
    }
    const int error = errno;
    if (const char *limit =
            settings().caches_programs() ? pindown_limit_hit(error, length) : nullptr)
        say_once(Topic::limit, "cannot register", limit);
    errno = error;
    return nullptr;
}

// The thread must have a spare.
[[gnu::always_inline]] inline Region *region_for(pindown_cache *cache, ibv_pd *pd, void *addr,
                                                 size_t length, uint64_t iova, unsigned access) {
    Region *region = new_region();
    region->mr.context = pd->context;
    region->mr.pd = pd;
    region->mr.addr = addr;
    region->mr.length = length;
    region->cache = cache;
    region->iova = iova;
    region->access = access;
    return region;
}

inline ibv_mr *with_keys(Region *region) {
    static_assert(offsetof(ibv_mr, rkey) - offsetof(ibv_mr, lkey) == offsetof(pindown_lease, rkey));
    memcpy(&region->mr.lkey, &region->lease, offsetof(pindown_lease, token));
    return &region->mr;
}

bool lease_shared_keys(Region &region) {
    return pindown_acquire_cached(region.cache, region.mr.addr, region.mr.length, region.iova,
                                  region.access, &region.lease) == 0;
}

bool lease_own_key(Region &region, Comeback &comeback) {
    auto acquire = [&](bool may_pin) {
        return pindown_private_acquire_own(region.cache, region.mr.addr, region.mr.length,
                                           region.access, may_pin, &region.lease);
    };
    const int error = acquire(false);
    if (error == 0)
        comeback.note_hit();
    return error == 0 || (error == ENOENT && comeback.note_miss() && acquire(true) == 0);
}

// libibverbs never sees this MR, so the shim keeps its memory from children as that would.
bool hide(const Verbs &verbs, Region &region) {
    if (verbs.dontfork_range(region.mr.addr, region.mr.length) != 0)
        return pindown_release(region.cache, &region.lease), false;
    region.hidden_in = std::exchange(region.cache, nullptr);
    return true;
}

// What a stack registers for its own cache is not cached again.
bool is_for_a_stack() {
    if (pindown_guard_caching != nullptr)
        note_caching_stack(pindown_guard_caching);
    return pindown_guard_caching != nullptr;
}

[[gnu::noinline]] ibv_mr *reg_mr_slowly(const Verbs &verbs, ibv_pd *pd, void *addr, size_t length,
                                        uint64_t iova, unsigned access) {
    return reg_mr_cached(pd, addr, length, iova, access)
               ?: pass_on(verbs, pd, addr, length, iova, access);
}

// The request is in the region, so that nothing else need be saved across a call.
[[gnu::noinline]] ibv_mr *miss_front(const Verbs &verbs, Region *region) {
    const bool is_own = pindown_get_mode(region->cache) != PINDOWN_MODE_UNCACHED; // not a parent's
    if (is_own && !is_for_a_stack() && lease_shared_keys(*region))
        return with_keys(region);
    const Region asked = *region;
    delete_region(region);
    return (is_own ? pass_on : reg_mr_slowly)(verbs, asked.mr.pd, asked.mr.addr, asked.mr.length,
                                              asked.iova, asked.access);
}

[[gnu::always_inline]] inline ibv_mr *reg_mr_iova2(Verbs &verbs, ibv_pd *pd, void *addr,
                                                   size_t length, uint64_t iova, unsigned access) {
    const Domain *domain = find_domain(pd);
    pindown_cache *cache =
        domain == nullptr ? nullptr : domain->for_hits.load(std::memory_order_acquire);
    if (cache == nullptr || thread.spares == nullptr) [[unlikely]]
        return reg_mr_slowly(verbs, pd, addr, length, iova, access);
    Region *region = region_for(cache, pd, addr, length, iova, access);
    if (pindown_front_hit(cache, addr, length, iova, access, &region->lease) != 0) [[likely]]
        return with_keys(region);
    return miss_front(verbs, region);
}

[[gnu::always_inline]] inline ibv_mr *reg_mr(Verbs &verbs, ibv_pd *pd, void *addr, size_t length,
                                             int access) {
    return reg_mr_iova2(verbs, pd, addr, length, reinterpret_cast<uintptr_t>(addr),
                        static_cast<unsigned>(access));
}

ibv_mr *reg_mr_iova(Verbs &verbs, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                    int access) {
    return reg_mr_iova2(verbs, pd, addr, length, iova, static_cast<unsigned>(access));
}

// Never cached, but it takes a key, as idle entries do.
ibv_mr *reg_dmabuf_mr(Verbs &verbs, ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                      int fd, int access) {
    return with_room([&] { return verbs.reg_dmabuf_mr(pd, offset, length, iova, fd, access); },
                     length, access);
}

[[gnu::noinline]] int dereg_real(const Verbs &verbs, ibv_mr *mr) {
    if (const Domain *domain = find_domain(mr->pd);
        domain != nullptr && domain->keys != Keys::plain && domain->for_hits == nullptr)
        Comeback::remember(domain->serial, mr->addr, mr->length);
    return verbs.dereg_mr(mr);
}

// One with no cache has outlived its device.
int end_lease(const Verbs &verbs, Region &region) {
    pindown_cache *cache = region.cache ?: region.hidden_in;
    const int error = cache == nullptr ? 0 : pindown_release_inherited(cache, &region.lease);
    if (error == 0 && std::exchange(region.hidden_in, nullptr) != nullptr)
        verbs.dofork_range(region.mr.addr, region.mr.length);
    return error;
}

[[gnu::noinline]] int dereg_slowly(const Verbs &verbs, Region *region) {
    if (int error =
            region->real != nullptr ? verbs.dereg_mr(region->real) : end_lease(verbs, *region))
        return errno = error;
    region->real = nullptr;
    delete_region(region);
    return 0;
}

[[gnu::always_inline]] inline int dereg_mr(Verbs &verbs, ibv_mr *mr) {
    Region *region = as_region(mr);
    if (region == nullptr) [[unlikely]]
        return dereg_real(verbs, mr);
    if (pindown_front_release(region->cache, &region->lease) == 0) [[unlikely]]
        return dereg_slowly(verbs, region);
    delete_region(region);
    return 0;
}

// A real MR for ibv_rereg_mr() to change. If it is to move, the old memory need not exist any more.
ibv_mr *twin_to_change(const Verbs &verbs, const Region &region, int flags) {
    static char stand_in;
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0)
        return pass_on(verbs, region.mr.pd, &stand_in, 1, reinterpret_cast<uintptr_t>(&stand_in),
                       region.access);
    return real_twin(verbs, region);
}

// Others may hold the entry, so it is left alone, and the region gets a real MR of its own.
int rereg_mr(Verbs &verbs, ibv_mr *mr, int flags, ibv_pd *pd, void *addr, size_t length,
             int access) {
    Region *region = as_region(mr);
    if (region == nullptr)
        return verbs.rereg_mr(mr, flags, pd, addr, length, access);

    // Verbs would keep the old pages. A new MR would open the present ones to peers instead.
    if (region->real == nullptr && (flags & IBV_REREG_MR_CHANGE_TRANSLATION) == 0 &&
        pindown_private_was_replaced(region->cache ?: region->hidden_in, region->lease, mr->addr,
                                     mr->length)) {
        errno = ESTALE;
        return IBV_REREG_MR_ERR_INPUT;
    }
    ibv_mr *real = region->real != nullptr ? region->real : twin_to_change(verbs, *region, flags);
    if (real == nullptr)
        return IBV_REREG_MR_ERR_CMD;
    const int result = verbs.rereg_mr(real, flags, pd, addr, length, access), error = errno;
    if (result != 0 && result != IBV_REREG_MR_ERR_DO_FORK_OLD) {
        if (real != region->real)
            verbs.dereg_mr(real);
        errno = error;
        return result;
    }

    if (region->real == nullptr) {
        // The caller may be taking rights away, so the old key must not stay cached.
        pindown_invalidate_key(region->cache ?: region->hidden_in, region->lease.lkey);
        end_lease(verbs, *region);
        region->cache = nullptr; // it goes with its PD, which the MR may be leaving
    }
    region->real = real;
    region->mr = *real;
    region->mr.handle = no_handle;
    errno = error;
    return result;
}

// mlx5 frees the struct, and the key lives on. Other providers do nothing.
void unimport_mr(Verbs &verbs, ibv_mr *mr) {
    if (as_region(mr) == nullptr)
        verbs.unimport_mr(mr);
}

} // namespace

ibv_mr *real_twin(const Verbs &verbs, const Region &region) {
    return pass_on(verbs, region.mr.pd, region.mr.addr, region.mr.length, region.iova,
                   region.access);
}

ibv_mr *reg_mr_cached(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    Domain *domain = pd == nullptr ? nullptr : find_domain(pd);
    if (domain == nullptr && pd != nullptr && stats_wanted())
        say_once(Topic::bypassed, "bypassed", "a parent domain or an imported PD runs uncached");
    const Keys keys = domain == nullptr ? Keys::plain : domain->keys.load();
    if (is_for_a_stack() || keys == Keys::plain)
        return nullptr;

    pindown_cache *cache = domain->cache;
    Comeback *comeback = nullptr;
    if (keys == Keys::own || (cache == nullptr && !may_open_early())) {
        comeback = Comeback::find(domain->serial, addr, length);
        if (comeback == nullptr || iova != reinterpret_cast<uintptr_t>(addr) ||
            (access & ~PINDOWN_ACCESS_CACHEABLE) != 0)
            return nullptr;
    }
    const int error = errno;
    if (pindown_get_mode(cache) == PINDOWN_MODE_UNCACHED)
        cache = open_cache(*domain);
    ibv_mr *mr = nullptr;
    if (cache != nullptr && (thread.spares != nullptr || find_spares())) {
        Region *region = region_for(cache, pd, addr, length, iova, access);
        if ((keys == Keys::own ? lease_own_key(*region, *comeback) : lease_shared_keys(*region)) &&
            (!domain->hides_from_children || hide(*domain->verbs, *region)))
            mr = with_keys(region);
        else
            delete_region(region);
    }
    errno = error;
    return mr;
}

// Deregistering comes first, since it must know a region.
bool redirect_regions(const Library &library, Verbs &verbs) {
    return redirect<dereg_mr>(library, verbs, "ibv_dereg_mr") &&
           redirect<rereg_mr>(library, verbs, "ibv_rereg_mr", verbs.rereg_mr) &&
           redirect<unimport_mr>(library, verbs, "ibv_unimport_mr", verbs.unimport_mr) &&
           redirect<reg_dmabuf_mr>(library, verbs, "ibv_reg_dmabuf_mr", verbs.reg_dmabuf_mr) &&
           redirect<reg_mr>(library, verbs, "ibv_reg_mr") &&
           redirect<reg_mr_iova>(library, verbs, "ibv_reg_mr_iova") &&
           redirect<reg_mr_iova2>(library, verbs, "ibv_reg_mr_iova2");
}

} // namespace pindown::preload
