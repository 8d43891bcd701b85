// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Opening and closing a cache.
#include "base/base.hpp"
#include "cache.hpp"
#include "error.hpp"
#include "lib.hpp"

#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <new>

using namespace pindown;

namespace {

// A cache has a mapping of its own, and lies so that its attachment ends where a page does.
size_t attachment_bytes() {
    auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    return (sizeof(Attachment) + page - 1) / page * page;
}

size_t padding_bytes() { return attachment_bytes() - sizeof(Attachment); }
size_t mapping_bytes() { return padding_bytes() + sizeof(pindown_cache); }
void *mapping_of(pindown_cache &cache) {
    return reinterpret_cast<char *>(&cache) - padding_bytes();
}

uint32_t attach_flags(uint32_t flags) {
    return ((flags & PINDOWN_LIBRARY_MRS) != 0 ? PINDOWN_ATTACH_TRACK : 0) |
           ((flags & PINDOWN_HUGETLB) != 0 ? PINDOWN_ATTACH_HUGETLB : 0) |
           ((flags & PINDOWN_TRUST_PEERS) != 0 ? PINDOWN_ATTACH_TRUST_PEERS : 0);
}

int explain_attach(int error, const char *device) {
    switch (error) {
    case 0:
        return 0;
    case EPROTO:
    case ENOTTY:
    case E2BIG:
        return fail(error, "the module and the library are of different versions");
    case EREMOTE:
        return failf(error,
                     "a peer can invalidate keys on %s unseen (PINDOWN_TRUST_PEERS=1 accepts that)",
                     device);
    default:
        return failf(error, "cannot attach a PD on %s: %s", device,
                     error == ENOENT ? "the module finds no such PD (is it older than the library?)"
                                     : strerror(error));
    }
}

int attach_pd(pindown_cache &cache, int fd, uint32_t flags) {
    ibv_device *device = cache.pd->context->device;
    pindown_ioc_attach command{};
    command.size = sizeof command;
    command.version = PINDOWN_ABI_VERSION;
    command.flags = attach_flags(flags);
    command.uverbs_fd = cache.uverbs_fd = cache.pd->context->cmd_fd;
    command.device_index = static_cast<uint32_t>(cache.verbs.device_index(device));
    command.pd_handle = cache.pd->handle;
    if (const char *job = setting("PINDOWN_JOB") ?: setting("SLURM_JOB_ID"))
        snprintf(command.job, sizeof command.job, "%s", job);

    int error = device_ioctl(fd, PINDOWN_IOC_ATTACH, &command);
    if (error == EOPNOTSUPP) {
        command.flags |= PINDOWN_ATTACH_TRACK;
        error = device_ioctl(fd, PINDOWN_IOC_ATTACH, &command);
    }
    cache.id = command.id;
    cache.driver = command.driver;
    cache.memory_limit = command.memory_limit;
    // A window on mlx5 counts against rdma.max beside its entry, and no thread frees an idle one.
    const bool is_mlx5 = command.driver == RDMA_DRIVER_MLX5;
    const size_t most_windows = !is_mlx5 ? SIZE_MAX : command.in_rdma_cgroup != 0 ? 24 : 4096;
    cache.attachment.windows.open({&cache.verbs, cache.pd, is_mlx5, most_windows});
    cache.has_library_mrs = cache.library_mode = (command.flags & PINDOWN_ATTACH_TRACK) != 0;
    return explain_attach(error, device->name);
}

// The cache's own descriptor is needed only to map its table, which then keeps the cache alive.
int attach(pindown_cache &cache, const pindown_options &options) {
    if ((options.flags & PINDOWN_DISABLED) != 0)
        return fail(ECANCELED, "the cache is disabled");
    if (madvise(mapping_of(cache), attachment_bytes(), MADV_WIPEONFORK) != 0)
        return fail(errno, "the kernel has no MADV_WIPEONFORK");
    int fd = open_device();
    if (fd < 0)
        return errno;
    int error = attach_pd(cache, fd, options.flags);
    if (error == 0)
        error = map_table(cache.attachment, fd);
    close(fd);
    if (error != 0)
        return error;
    // Without the thread, nothing would unpin an idle entry while the program computes.
    cache.keeps_entries = !cache.library_mode || start_collector();
    return pindown_configure(&cache, &options);
}

// Unmapping the table would end the cache by itself, but leave library mode's MRs behind.
void detach(pindown_cache &cache) {
    pindown_ioc_detach command{};
    const bool to_detach = cache.attached() && !cache.bequeathed;
    const bool device_open = to_detach && cache.has_own_objects() && device_is_open(cache);
    if (cache.has_own_objects())
        cache.attachment.windows.close(device_open); // first, since they keep their MRs busy
    if (to_detach && cache.call(PINDOWN_IOC_DETACH, command) == 0)
        collect(cache, device_open);
    unmap_table(cache.attachment);
}

int attach_or_explain(pindown_cache &cache, const pindown_options &options) {
    int error = attach(cache, options);
    if (error != 0) {
        snprintf(cache.uncached_reason, sizeof cache.uncached_reason, "%s", pindown_last_error());
        detach(cache);
    }
    return error;
}

int create(ibv_pd *pd, const pindown_options &options, const verbs::Calls &calls,
           pindown_cache *&made) {
    void *mapping =
        mmap(nullptr, mapping_bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return fail(ENOMEM, "no memory for a cache");
    auto *cache = new (static_cast<char *>(mapping) + padding_bytes()) pindown_cache;
    cache->pd = pd;
    cache->verbs = calls;
    cache->hugetlb = (options.flags & PINDOWN_HUGETLB) != 0;

    int error = 0;
    {
        const std::lock_guard lock(caches_mutex);
        error = attach_or_explain(*cache, options);
        remember(*cache);
    }
    if (error != 0 && (options.flags & PINDOWN_REQUIRED) != 0) {
        pindown_destroy(cache);
        return error;
    }
    made = cache;
    return 0;
}

} // namespace

pindown_cache *pindown_private_open(ibv_pd *pd, const pindown_options *given,
                                    const verbs::Calls *calls) {
    pindown_options options;
    pindown_cache *cache = nullptr;
    int error = read_options(given, options);
    if (error == 0)
        error = create(pd, options, *calls, cache);
    if (error != 0)
        errno = error;
    return cache;
}

uint64_t pindown_private_memory_limit(const pindown_cache *cache) { return cache->memory_limit; }

pindown_cache *pindown_open(ibv_pd *pd, const pindown_options *given) {
    review_variables_once();
    if (verbs::Calls calls{}; pd != nullptr && verbs::find_calls(pd->context, calls))
        return pindown_private_open(pd, given, &calls);
    errno = pd == nullptr ? fail(EINVAL, "the PD is null")
                          : fail(ELIBACC, "the PD's libibverbs is older than rdma-core 30");
    return nullptr;
}

int pindown_check_device(const char *name, const pindown_options *given) {
    pindown_options options;
    if (int error = read_options(given, options))
        return error;
    pindown_ioc_device command{};
    if (name == nullptr || strlen(name) >= sizeof command.name)
        return fail(EINVAL, "the device's name is null or too long");
    if ((options.flags & PINDOWN_DISABLED) != 0)
        return fail(ECANCELED, "the cache is disabled");
    command.size = sizeof command;
    command.flags = attach_flags(options.flags | PINDOWN_LIBRARY_MRS); // which every driver allows
    memcpy(command.name, name, strlen(name));
    const int error = node_ioctl(PINDOWN_IOC_DEVICE, &command);
    return error == EBADF ? error : explain_attach(error, name); // open_device() has said why
}

void pindown_destroy(pindown_cache *cache) {
    if (cache == nullptr)
        return;
    const std::lock_guard lock(caches_mutex);
    forget(*cache);
    detach(*cache);
    if (first_cache() == nullptr)
        close_process_descriptor();
    munmap(mapping_of(*cache), mapping_bytes());
}

int pindown_bequeath(pindown_cache *cache) {
    if (cache == nullptr)
        return fail(EINVAL, "the cache is null");
    drop_idle_windows(*cache); // the queue's mappings would keep the device open
    pindown_ioc_bequeath command{};
    int error = control(*cache, PINDOWN_IOC_BEQUEATH, command, "bequeath the cache");
    cache->bequeathed = error == 0;
    return error;
}

int pindown_close(pindown_cache *cache) {
    pindown_stats stats;
    if (cache != nullptr && pindown_get_stats(cache, &stats, sizeof stats) == 0 && stats.held != 0)
        return fail(EBUSY, "a lease is still held");
    pindown_destroy(cache);
    return 0;
}

pindown_mode pindown_get_mode(const pindown_cache *cache) {
    if (pindown_uncached_reason(cache) != nullptr)
        return PINDOWN_MODE_UNCACHED;
    return cache->library_mode ? PINDOWN_MODE_LIBRARY : PINDOWN_MODE_KERNEL;
}

const char *pindown_uncached_reason(const pindown_cache *cache) {
    if (cache == nullptr)
        return "the cache is null";
    if (!cache->attached())
        return cache->uncached_reason;
    return peek(cache->table().header().detached) != 0 ? "the PD was vacated, or its device removed"
                                                       : nullptr;
}
