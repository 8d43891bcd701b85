// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Keys that end with their lease: a memory window, over an entry whose pages stay pinned.
#include "cache.hpp"
#include "error.hpp"
#include "lib.hpp"

#include <rdma/ib_user_ioctl_verbs.h>

namespace pindown {
namespace {

// rxe's unbind does not wait for a packet that has passed the window's check, so it is no fence.
// Elsewhere a small registration may be cheaper than a window.
uint64_t least_bytes(const pindown_cache &cache) {
    if (const uint64_t asked = cache.min_fenced_bytes; asked != PINDOWN_BY_DEVICE)
        return asked;
    return cache.driver == RDMA_DRIVER_MLX5  ? 0
           : cache.driver == RDMA_DRIVER_RXE ? PINDOWN_NO_LIMIT
                                             : 64 << 10;
}

// Null if a window can give what ibv_reg_mr() would, and may gain by it.
const char *why_no_window(const pindown_cache &cache, Wanted wanted) {
    if (!cache.attached() || (wanted.access & ~PINDOWN_ACCESS_CACHEABLE) != 0)
        return not_taken;
    if (wanted.length < least_bytes(cache))
        return least_bytes(cache) == PINDOWN_NO_LIMIT
                   ? "unbinding a memory window is no fence on this device"
                   : "the range is too small to gain from a memory window";
    if (wanted.length > size_t{1} << 31) // mlx5's limit
        return "the range is too large for a memory window";
    if (wanted.iova != reinterpret_cast<uintptr_t>(wanted.addr) || !are_possible(wanted.access))
        return "a memory window cannot have this iova or these rights";
    return nullptr;
}

// The first fenced key of a cache in kernel mode is also its first MR that the thread must collect.
bool can_own_mrs(pindown_cache &cache) {
    if (!cache.has_library_mrs) {
        if (!cache.attachment.windows.exist())
            return false;
        const std::lock_guard lock(caches_mutex);
        cache.has_library_mrs = start_collector();
    }
    return (cache.has_library_mrs && cache.keeps_entries) ||
           (fail(EOPNOTSUPP, "the process cannot spare a thread, or its address space"), false);
}

// Gives 0 or what pindown_private_acquire_own() does. The lease's lkey is the entry's.
int bind_window(pindown_cache &cache, Wanted wanted, unsigned rights, bool may_pin,
                pindown_lease &lease) {
    Windows &windows = cache.attachment.windows;
    if (const char *why = why_no_window(cache, wanted))
        return fail(EOPNOTSUPP, why);
    Binding binding{{}, {nullptr, wanted.iova, wanted.length, rights}, 0};
    wanted.access &= ~PINDOWN_ACCESS_REMOTE;

    // On mlx5 any entry will do. Other drivers need an MR that was made for windows.
    const bool any = windows.bind_over_any_mr();
    if (!any ||
        pindown_probe(&cache, wanted.addr, wanted.length, wanted.access, &binding.entry) != 0) {
        if (any && !may_pin)
            return ENOENT;
        if (!(any || can_own_mrs(cache)) || !windows.prepare())
            return EOPNOTSUPP;
        const uint32_t flags =
            (any ? 0 : PINDOWN_ACQUIRE_FOR_WINDOWS) | (may_pin ? 0 : PINDOWN_ACQUIRE_PROBE);
        if (!ask_kernel(cache, wanted, flags, binding.entry))
            return fail(EOPNOTSUPP, not_taken);
    }
    if (!any) {
        const Table::Note &note = cache.table().note_of(slot_of(binding.entry));
        binding.range.mr = __atomic_load_n(&note.mr, __ATOMIC_ACQUIRE);
        binding.mr_made_at = peek(note.made_at);
    }
    Window *window = windows.bind(binding);
    if (window == nullptr)
        return pindown_release(&cache, &binding.entry), EOPNOTSUPP;
    lease = lease_of(*window);
    return 0;
}

} // namespace

bool acquire_fenced(pindown_cache &cache, Wanted wanted, bool may_pin, pindown_lease &lease) {
    return bind_window(cache, wanted, wanted.access & PINDOWN_ACCESS_REMOTE, may_pin, lease) == 0;
}

} // namespace pindown

using namespace pindown;

int pindown_private_prove_own_keys(pindown_cache *cache) {
    if (!cache->attached())
        return fail(EOPNOTSUPP, cache->uncached_reason);
    if (!cache->attachment.windows.bind_over_any_mr())
        return fail(EOPNOTSUPP, "only mlx5 has a memory window that works as an lkey too");
    return cache->attachment.windows.prove_local_use();
}

int pindown_private_acquire_own(pindown_cache *cache, const void *addr, size_t length,
                                unsigned access, bool may_pin, pindown_lease *lease) {
    const int error = bind_window(*cache, {addr, length, reinterpret_cast<uintptr_t>(addr), access},
                                  access & ~PINDOWN_ACCESS_RELAXED, may_pin, *lease);
    if (error == 0)
        lease->lkey = lease->rkey;
    return error;
}
