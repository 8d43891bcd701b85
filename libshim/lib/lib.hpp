// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the library, the shim and the tool know of each other. They come from one release, so this
// is no ABI.
#pragma once

#include "verbs.hpp"

#include <pindown.h>

extern "C" {

// pindown_open() for a caller that knows the PD's libibverbs.
pindown_cache *pindown_private_open(ibv_pd *pd, const pindown_options *options,
                                    const pindown::verbs::Calls *calls);

uint64_t pindown_private_memory_limit(const pindown_cache *cache);

// An own key is one number for local and remote use, which belongs to one lease and ends with it,
// as an MR's does. This moves data with one, and must give 0 before any is acquired. EOPNOTSUPP:
// the device has none. EAGAIN: it has none just now.
int pindown_private_prove_own_keys(pindown_cache *cache);

// ENOENT: the pages are not pinned, and may_pin is false. EOPNOTSUPP: register it with verbs.
int pindown_private_acquire_own(pindown_cache *cache, const void *addr, size_t length,
                                unsigned access, bool may_pin, pindown_lease *lease);

// Whether a part of a lease's range is mapped to other pages now than its keys reach. It misses
// new pages that another MR has pinned.
bool pindown_private_was_replaced(pindown_cache *cache, pindown_lease lease, const void *addr,
                                  size_t length);

// Comes before a registration. If that is of a large pool whose pages are missing, it brings them
// in.
void pindown_private_prefault(const void *addr, size_t length, uint64_t iova, unsigned access);

// pindown_make_room() for a thread that may hold a provider's lock. It destroys nothing itself.
int pindown_private_yield(int error);

// The shim defines this. It gives what it stands in front of in the libibverbs at an address.
[[gnu::weak]] bool pindown_shim_real_calls(const void *in_library, pindown::verbs::Calls &calls);
}
