// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Giving idle entries back after a call has failed, unless the failure is the caller's own mistake.
#include "base/base.hpp"
#include "cache.hpp"
#include "lib.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdio>

using namespace pindown;

namespace {

struct Usage {
    uint64_t idle_bytes = 0;
    uint64_t held_bytes = 0;
    uint64_t held = 0;
    bool attached = false;
};

// Remembers a call that failed although nothing was idle. It will fail again until a held entry
// goes. The library does not see other objects go, so it trusts this only for a while.
struct Futile {
    uint64_t call;
    Usage usage;
    Time until;

    [[nodiscard]] bool covers(uint64_t other, const Usage &later) const {
        return call == other && later.held >= usage.held && later.held_bytes >= usage.held_bytes &&
               now() < until;
    }
};

constexpr std::chrono::seconds futile_for{10};
std::array<Futile, 64> futile_calls; // under the lock of the caches

// These mean exhaustion and nothing else.
bool is_exhaustion(int error) { return error == ENOMEM || error == ENOSPC || error == EAGAIN; }

uint64_t mix(uint64_t hash, uint64_t value) {
    return (std::rotl(hash, 31) ^ value) * 0x9e3779b97f4a7c15;
}

Usage measure() {
    Usage usage;
    for (pindown_cache *cache = first_cache(); cache != nullptr; cache = cache->next) {
        pindown_ioc_query query{};
        if (cache->attached() && cache->call(PINDOWN_IOC_QUERY, query) == 0)
            usage = {usage.idle_bytes + query.idle_bytes, usage.held_bytes + query.held_bytes,
                     usage.held + query.held_entries + cache->uncached_held, true};
    }
    return usage;
}

// Gives false, and flushes nothing, if the call would only fail again.
bool flush_for(int error, uint64_t call, Usage &usage) {
    const std::lock_guard lock(caches_mutex);
    usage = measure();
    if (!is_exhaustion(error)) {
        call = mix(call, error);
        Futile &futile = futile_calls[(call >> 32) % futile_calls.size()];
        if (futile.covers(call, usage))
            return false;
        if (usage.idle_bytes == 0)
            futile = {call, usage, now() + futile_for};
    }
    for (pindown_cache *cache = first_cache(); cache != nullptr; cache = cache->next)
        flush(*cache, 0);
    return true;
}

// With no lock, or this process's collector could not answer another that is yielding just now.
bool others_yield() {
    pindown_ioc_yield yield{sizeof yield, 0};
    return node_ioctl(PINDOWN_IOC_YIELD, &yield) == 0;
}

// Other processes share the rdma cgroup, and for a registration also the adapter's keys and
// translations. They give way to the latter only once this one has nothing left. NCCL and UCX ask
// whether a device takes dma-bufs by registering descriptor -1.
int make_room(int error, uint64_t call, bool needs_adapter) {
    Usage usage;
    if (error == 0 || error == EOPNOTSUPP || error == EPROTONOSUPPORT || error == EBADF ||
        verbs::in_call() || !flush_for(error, call, usage))
        return 0;
    const bool others = error == EAGAIN || (needs_adapter && usage.idle_bytes == 0);
    return (others && others_yield()) || usage.attached ? 1 : 0;
}

// Not from /proc/self, which shows no memory once the first thread has exited.
uint64_t pinned_bytes() {
    NoCancel no_cancel;
    unsigned long long kibibytes = 0;
    if (FILE *status = fopen("/proc/thread-self/status", "re")) {
        char line[256];
        while (fgets(line, sizeof line, status) != nullptr &&
               sscanf(line, "VmPin: %llu", &kibibytes) != 1) {
        }
        fclose(status);
    }
    return kibibytes * 1024;
}

bool over_memlock(int error, size_t length) {
    rlimit memlock{};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    // A range that is not aligned pins part of a page at each end.
    uint64_t ends = 2 * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
    if ((error != ENOMEM && error != EPERM) || memlock.rlim_cur == RLIM_INFINITY ||
        (length <= memlock.rlim_cur && pinned_bytes() + length + ends <= memlock.rlim_cur))
        return false;
    // CAP_IPC_LOCK lifts the limit. The kernel then gets as far as finding nothing at address 0.
    pindown_ioc_check too_much{sizeof too_much, 0, 0, memlock.rlim_cur + 1, 0, 0};
    return node_ioctl(PINDOWN_IOC_CHECK, &too_much) != EFAULT;
}

// Whether a registration would have failed in this way with every cache empty.
bool is_mistake(int error, Wanted wanted) {
    auto start = reinterpret_cast<uintptr_t>(wanted.addr);
    if (!are_possible(wanted.access) || (start - wanted.iova) % getpagesize() != 0)
        return true;
    // On-demand paging pins nothing, and needs no mapping.
    if ((wanted.access & IBV_ACCESS_ON_DEMAND) != 0)
        return false;
    pindown_ioc_check check{sizeof check, wanted.access, start, wanted.length, 0, 0};
    int verdict = node_ioctl(PINDOWN_IOC_CHECK, &check);
    return verdict == EINVAL || verdict == ENOMEM ||
           (error == EFAULT && (verdict == EFAULT || verdict == EOPNOTSUPP));
}

} // namespace

bool pindown::can_pin(Wanted wanted) {
    const auto start = reinterpret_cast<uintptr_t>(wanted.addr);
    pindown_ioc_check check{sizeof check, wanted.access, start, wanted.length, 0, 0};
    return (start - wanted.iova) % getpagesize() == 0 &&
           node_ioctl(PINDOWN_IOC_CHECK, &check) == 0 && !over_memlock(ENOMEM, wanted.length);
}

int pindown_make_room(int error) { return is_exhaustion(error) ? make_room(error, 0, false) : 0; }

int pindown_private_yield(int error) {
    if (!is_exhaustion(error) || verbs::in_call())
        return 0;
    const bool own = flush_by_kernel();
    return (error == EAGAIN && others_yield()) || own ? 1 : 0;
}

int pindown_make_room_to_create(int error, uint64_t arguments) {
    return make_room(error, arguments, false);
}

int pindown_make_room_to_register(int error, const void *addr, size_t length, uint64_t iova,
                                  unsigned access) {
    if (is_mistake(error, {addr, length, iova, access}))
        return 0;
    return make_room(error, mix(mix(1, length), access), !over_memlock(error, length));
}

int pindown_vacate_pd(ibv_pd *pd) {
    if (pd == nullptr)
        return fail(EINVAL, "the PD is null");
    pindown_ioc_vacate command{sizeof command, pd->context->cmd_fd, pd->handle};
    int error = node_ioctl(PINDOWN_IOC_VACATE, &command);
    return error == 0 ? 0 : failf(error, "cannot vacate the PD: %s", strerror(error));
}

const char *pindown_limit_hit(int error, size_t length) {
    if (over_memlock(error, length))
        return "RLIMIT_MEMLOCK (ulimit -l) is too low";
    if (error == EAGAIN)
        return "the rdma cgroup's limit on hca_object (rdma.max) is reached";
    if (error == ENOMEM || error == ENOSPC)
        return "the adapter's max_mr is reached, or memory is short";
    return nullptr;
}
