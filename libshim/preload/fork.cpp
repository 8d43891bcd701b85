// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// After ibv_fork_init(), libibverbs keeps registered memory out of a child, or the kernel would
// copy it. It never sees a cached MR, so the shim hides those that are held, for the fork alone.
#include "fork.hpp"

#include "real.hpp"
#include "region.hpp"

// Exported by libibverbs, and declared only for its providers. They do nothing by default.
extern "C" int ibv_dontfork_range(void *base, size_t size);
extern "C" int ibv_dofork_range(void *base, size_t size);

namespace pindown::preload {
namespace {

decltype(&ibv_dontfork_range) dontfork_range, dofork_range;

int forks; // in progress

__attribute__((no_sanitize("thread"))) void hide(Region &region, void * /*unused*/) {
    const pindown_lease lease{0, 0, token_of(region)};
    const volatile Region &now = region;
    void *addr = now.mr.addr;
    const size_t length = now.mr.length;
    // Once it was unmapped, the range may be other memory, which the child needs.
    if (region.hidden_length == 0 && pindown_lease_is_mapped(now.cache, &lease) != 0 &&
        token_of(region) == lease.token && now.mr.addr == addr && now.mr.length == length &&
        dontfork_range(addr, length) == 0) {
        region.hidden_addr = addr;
        region.hidden_length = length;
    }
}

template <bool in_parent>
void show(Region &region, void * /*unused*/) {
    if (region.hidden_length == 0)
        return;
    if (in_parent)
        dofork_range(region.hidden_addr, region.hidden_length);
    region.hidden_length = 0;
}

} // namespace

void prepare_for_forks() {
    dontfork_range = REAL(ibv_dontfork_range, "1.1");
    dofork_range = REAL(ibv_dofork_range, "1.1");
}

void hide_held_memory() {
    forks++;
    for_each_region(hide);
}

void show_held_memory() {
    if (--forks == 0)
        for_each_region(show<true>);
}

void forget_hidden_memory() {
    forks = 0;
    for_each_region(show<false>);
}

} // namespace pindown::preload
