// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// UCX's registration cache. Older releases take the alignment for a cache, and later ones for each
// request.
#pragma once

extern "C" {
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
}

#include <unistd.h>

namespace pindown::common {

// Later releases also call back when they merge regions.
template <typename Operations = ucs_rcache_ops_t>
Operations region_operations(decltype(Operations::mem_reg) register_region,
                             decltype(Operations::mem_dereg) deregister_region) {
    Operations operations{};
    operations.mem_reg = register_region;
    operations.mem_dereg = deregister_region;
    operations.dump_region = [](auto, auto, auto, char *text, size_t) { *text = '\0'; };
    if constexpr (requires { operations.merge; })
        operations.merge = [](auto...) {};
    return operations;
}

template <typename Parameters>
void set_alignment(Parameters &parameters, [[maybe_unused]] size_t alignment) {
    if constexpr (requires { parameters.max_alignment; }) {
        parameters.alignment = alignment;
        parameters.max_alignment = getpagesize();
    }
}

template <typename Region>
ucs_status_t get_region(ucs_rcache_t *cache, void *address, size_t length,
                        [[maybe_unused]] size_t alignment, int prot, Region **region) {
    if constexpr (requires { ucs_rcache_get(cache, address, length, prot, nullptr, region); })
        return ucs_rcache_get(cache, address, length, prot, nullptr, region);
    else
        return ucs_rcache_get(cache, address, length, alignment, prot, nullptr, region);
}

} // namespace pindown::common
