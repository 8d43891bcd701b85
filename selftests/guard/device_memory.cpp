// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Rehearses a GPU job. Device memory is to the CPU what CUDA's is, addresses with no access, and
// UCX is told its type as its hooks on CUDA would tell it. A count stands in for the adapter.
#include "common/ucx_rcache.hpp"
#include "support/support.hpp"
#include "support/unseen.hpp"

extern "C" {
#include <ucs/memory/memtype_cache.h>
}

#include <fcntl.h>
#include <sys/syscall.h>

#include <iostream>

using namespace pindown;
using namespace pindown::test;

namespace {

int registrations;

ucs_rcache_t *create_cache() {
    static const ucs_rcache_ops_t operations =
        common::region_operations([](auto...) { return registrations++, UCS_OK; }, [](auto...) {});
    ucs_rcache_params_t parameters{};
    parameters.region_struct_size = sizeof(ucs_rcache_region_t);
    parameters.ucm_events = UCM_EVENT_VM_UNMAPPED;
    parameters.ops = &operations;
    parameters.flags = UCS_RCACHE_FLAG_NO_PFN_CHECK;
    parameters.max_regions = parameters.max_size = parameters.max_unreleased = ~0UL;
    common::set_alignment(parameters, UCS_RCACHE_MIN_ALIGNMENT);
    ucs_rcache_t *cache = nullptr;
    if (ucs_rcache_create(&parameters, "gpu", nullptr, &cache) != UCS_OK)
        throw std::runtime_error("ucs_rcache_create failed");
    return cache;
}

template <typename Info = ucs_memory_info_t>
void tell_ucx_of_device_memory(void *address, size_t size) {
    Info info{};
    ucs_memtype_cache_lookup(address, size, &info); // the first one makes that cache
    info = {};
    info.type = UCS_MEMORY_TYPE_CUDA;
    if constexpr (requires { ucs_memtype_cache_update(address, size, &info); })
        ucs_memtype_cache_update(address, size, &info);
    else
        ucs_memtype_cache_update(address, size, info.type, info.sys_dev);
}

// Of ten uses, with the change before each.
int count_registrations(
    ucs_rcache_t *cache, void *address, const std::function<void()> &change = [] {}) {
    registrations = 0;
    for (int use = 0; use < 10; use++) {
        change();
        ucs_rcache_region_t *region = nullptr;
        if (common::get_region(cache, address, MiB, UCS_RCACHE_MIN_ALIGNMENT, PROT_READ, &region) !=
            UCS_OK)
            throw std::runtime_error("ucs_rcache_get failed");
        ucs_rcache_region_put(cache, region);
    }
    return registrations;
}

// UCX merges a request with an old region, which has a hole that its hooks did not see. Before 1.16
// it pins only later, so that succeeds. The hole must not make the region pass for a device's.
int count_beside_a_hole(ucs_rcache_t *cache) {
    const Buffer buffer(2 * MiB);
    const auto old = buffer.bytes().last(MiB), request = buffer.bytes().subspan(MiB / 2, MiB);
    count_registrations(cache, old.data());
    syscall(SYS_munmap, old.last(page).data(), page);
    return count_registrations(cache, request.data(), [&] { replace_unseen(request); });
}

} // namespace

// usage: device-memory FILE ON A DISK
int main(int /*argc*/, char **argv) try {
    ucs_rcache_t *cache = create_cache();
    const Buffer host(MiB), device(MiB);
    mprotect(device.data(), MiB, PROT_NONE);
    tell_ucx_of_device_memory(device.data(), MiB);
    const int fd = open(argv[1], O_RDWR | O_CREAT, 0600);
    void *file = ftruncate(fd, MiB) != 0
                     ? nullptr
                     : mmap(nullptr, MiB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    std::cout << "registrations: device=" << count_registrations(cache, device.data())
              << " host=" << count_registrations(cache, host.data()) << " remapped="
              << count_registrations(cache, host.data(), [&] { replace_unseen(host.bytes()); })
              << " unwatchable=" << count_registrations(cache, file)
              << " merged=" << count_beside_a_hole(cache) << '\n';
    ucs_rcache_destroy(cache);
} catch (const std::exception &error) {
    std::cerr << "device-memory: " << error.what() << '\n';
    return 1;
}
