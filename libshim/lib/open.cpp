// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Opening and closing a cache.
#include "cache.hpp"
#include "error.hpp"
#include "pd_numbers.hpp"
#include "verbs.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <new>

using namespace pindown;

namespace {

constexpr size_t array_bytes = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);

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

int open_device(pindown_cache &cache) {
    cache.fd = open("/dev/pindown", O_RDWR | O_CLOEXEC);
    if (cache.fd >= 0)
        return 0;
    int error = errno;
    return failf(error, "cannot open /dev/pindown: %s%s", strerror(error),
                 error == ENOENT ? " (is the module loaded?)" : "");
}

struct Attempt {
    pindown_cache &cache;
    pindown_ioc_attach command;
};

int try_to_attach(uint32_t pd_number, void *context) {
    auto &[cache, command] = *static_cast<Attempt *>(context);
    command.pd_number = pd_number;
    int error = cache.call(PINDOWN_IOC_ATTACH, command);
    if (error == EOPNOTSUPP) {
        command.flags |= PINDOWN_ATTACH_TRACK;
        error = cache.call(PINDOWN_IOC_ATTACH, command);
    }
    cache.library_mrs = (command.flags & PINDOWN_ATTACH_TRACK) != 0;
    return error;
}

int attach_pd(pindown_cache &cache, uint32_t flags) {
    ibv_device *device = cache.pd->context->device;
    Attempt attempt{cache, {}};
    pindown_ioc_attach &command = attempt.command;
    command.version = PINDOWN_ABI_VERSION;
    command.flags = ((flags & PINDOWN_LIBRARY_MRS) != 0 ? PINDOWN_ATTACH_TRACK : 0) |
                    ((flags & PINDOWN_HUGETLB) != 0 ? PINDOWN_ATTACH_HUGETLB : 0) |
                    ((flags & PINDOWN_TRUST_PEERS) != 0 ? PINDOWN_ATTACH_TRUST_PEERS : 0);
    command.uverbs_fd = cache.pd->context->cmd_fd;
    command.device_index = static_cast<uint32_t>(verbs().device_index(device));
    command.pd_handle = cache.pd->handle;

    switch (int error = try_pd_numbers(command.device_index, try_to_attach, &attempt)) {
    case 0:
        return 0;
    case EPROTO:
        return fail(error, "the module and the library are of different versions");
    case EREMOTE:
        return failf(error,
                     "a peer can invalidate keys on %s unseen (PINDOWN_TRUST_PEERS=1 accepts that)",
                     device->name);
    default:
        return failf(error, "cannot attach the PD on %s: %s", device->name,
                     error == ENOENT ? "this process has no such PD" : strerror(error));
    }
}

// The hit finds a word at a fixed distance from its slot, so both arrays go in one reservation.
int map_table(pindown_cache &cache) {
    auto map = [&](char *at, int protection, off_t offset) {
        return mmap(at, array_bytes, protection, MAP_SHARED | MAP_FIXED, cache.fd, offset) == at;
    };
    auto *table = static_cast<char *>(mmap(nullptr, 2 * array_bytes, PROT_NONE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (table != MAP_FAILED)
        munlock(table, 2 * array_bytes); // or mlockall() would charge for it beside the arrays
    bool mapped = table != MAP_FAILED && map(table, PROT_READ, PINDOWN_MMAP_SLOTS) &&
                  map(table + array_bytes, PROT_READ | PROT_WRITE, PINDOWN_MMAP_WORDS);
    int error = mapped ? cache.attachment.hints.open() : errno;
    if (error != 0) {
        if (table != MAP_FAILED)
            munmap(table, 2 * array_bytes);
        return failf(error, "cannot map the cache's table: %s", strerror(error));
    }
    cache.attachment.front.table = reinterpret_cast<uint64_t *>(table);
    cache.attachment.front.places = PINDOWN_FRONT_PLACES;
    return 0;
}

int attach(pindown_cache &cache, const pindown_options &options) {
    if ((options.flags & PINDOWN_DISABLED) != 0)
        return fail(ECANCELED, "the cache is disabled");
    if (madvise(mapping_of(cache), attachment_bytes(), MADV_WIPEONFORK) != 0)
        return fail(errno, "the kernel has no MADV_WIPEONFORK");
    if (int error = open_device(cache))
        return error;
    if (int error = attach_pd(cache, options.flags))
        return error;
    if (int error = map_table(cache))
        return error;
    return pindown_configure(&cache, &options);
}

// Undoes as much of attach() as was done. In a child that is only the descriptor.
void detach(pindown_cache &cache) {
    if (cache.attached()) {
        pindown_ioc_detach command{};
        cache.call(PINDOWN_IOC_DETACH, command);
        collect(cache);
        munmap(cache.table().slots, 2 * array_bytes);
    }
    cache.attachment.front = {};
    cache.attachment.hints.close();
    if (cache.fd >= 0)
        close(cache.fd);
    cache.fd = -1;
}

int create(ibv_pd *pd, const pindown_options &options, pindown_cache *&made) {
    if (pd == nullptr)
        return fail(EINVAL, "the PD is null");
    if (!verbs().loaded())
        return fail(ELIBACC, "cannot load libibverbs.so.1, of rdma-core 30 or later");

    void *mapping =
        mmap(nullptr, mapping_bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return fail(ENOMEM, "no memory for a cache");
    auto *cache = new (static_cast<char *>(mapping) + padding_bytes()) pindown_cache;
    cache->pd = pd;
    cache->hugetlb = (options.flags & PINDOWN_HUGETLB) != 0;

    int error = attach(*cache, options);
    if (error != 0) {
        snprintf(cache->uncached_reason, sizeof cache->uncached_reason, "%s", pindown_last_error());
        detach(*cache);
    }
    remember(*cache);
    if (error != 0 && (options.flags & PINDOWN_REQUIRED) != 0) {
        pindown_destroy(cache);
        return error;
    }
    made = cache;
    return 0;
}

} // namespace

pindown_cache *pindown_open(ibv_pd *pd, const pindown_options *given) {
    pindown_options options;
    pindown_cache *cache = nullptr;
    int error = read_options(given, options);
    if (error == 0)
        error = create(pd, options, cache);
    if (error != 0)
        errno = error;
    return cache;
}

void pindown_destroy(pindown_cache *cache) {
    if (cache == nullptr)
        return;
    forget(*cache);
    detach(*cache);
    munmap(mapping_of(*cache), mapping_bytes());
}

int pindown_close(pindown_cache *cache) {
    pindown_stats stats;
    if (cache != nullptr && pindown_get_stats(cache, &stats, sizeof stats) == 0 && stats.held != 0)
        return fail(EBUSY, "a lease is still held");
    pindown_destroy(cache);
    return 0;
}

pindown_mode pindown_get_mode(const pindown_cache *cache) {
    if (cache == nullptr || !cache->attached())
        return PINDOWN_MODE_UNCACHED;
    return cache->library_mrs ? PINDOWN_MODE_LIBRARY : PINDOWN_MODE_KERNEL;
}

const char *pindown_uncached_reason(const pindown_cache *cache) {
    if (cache == nullptr)
        return "the cache is null";
    return cache->attached() ? nullptr : cache->uncached_reason;
}
