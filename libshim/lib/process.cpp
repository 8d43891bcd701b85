// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What concerns all of a process's caches: giving pins back before a fork, and after a failure.
#include "cache.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

using namespace pindown;

namespace {

// fork() copies pinned private pages at once. From this size up, registering again is cheaper.
constexpr uint64_t large_for_fork = 1 << 20;

std::mutex caches_mutex;
pindown_cache *caches;

void before_fork() {
    caches_mutex.lock();
    // After ibv_fork_init(), what libibverbs has registered is missing from the child. And the
    // smallest pin on a hugetlb page needs a whole one from the pool for the copy.
    for (pindown_cache *cache = caches; cache != nullptr; cache = cache->next)
        flush(*cache, cache->library_mrs || cache->hugetlb ? 0 : large_for_fork);
}

void after_fork() { caches_mutex.unlock(); }

// At load, so that a client's own handlers, set later, take their locks before this one.
[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, after_fork, after_fork); }

// An rdma cgroup is shared with the other processes of a job.
void flush_own_user() {
    pindown_ioc_query query{};
    query.size = sizeof query;
    query.flags = PINDOWN_QUERY_NEXT;
    while (process_ioctl(PINDOWN_IOC_QUERY, &query) == 0) {
        pindown_ioc_flush command{sizeof command, 0, 0, query.id, 0};
        if (query.uid == geteuid())
            process_ioctl(PINDOWN_IOC_FLUSH, &command);
    }
}

uint64_t pinned_bytes() {
    unsigned long long kibibytes = 0;
    if (FILE *status = fopen("/proc/self/status", "re")) {
        char line[256];
        while (fgets(line, sizeof line, status) != nullptr &&
               sscanf(line, "VmPin: %llu", &kibibytes) != 1) {
        }
        fclose(status);
    }
    return kibibytes * 1024;
}

} // namespace

std::unique_lock<std::mutex> pindown::lock_caches() { return std::unique_lock(caches_mutex); }

void pindown::remember(pindown_cache &cache) {
    cache.next = caches;
    caches = &cache;
}

void pindown::forget(pindown_cache &cache) {
    pindown_cache **link = &caches;
    while (*link != &cache)
        link = &(*link)->next;
    *link = cache.next;
    if (caches == nullptr)
        close_process_descriptor();
}

void pindown::collect_everywhere() {
    std::lock_guard lock(caches_mutex);
    for (pindown_cache *cache = caches; cache != nullptr; cache = cache->next)
        if (cache->has_retired())
            collect(*cache);
}

int pindown_make_room(int error) {
    if (error != ENOMEM && error != ENOSPC && error != EAGAIN)
        return 0;
    std::lock_guard lock(caches_mutex);
    bool attached = false;
    for (pindown_cache *cache = caches; cache != nullptr; cache = cache->next) {
        flush(*cache, 0);
        attached |= cache->attached();
    }
    if (attached && error == EAGAIN)
        flush_own_user();
    return attached ? 1 : 0;
}

const char *pindown_limit_hit(int error, size_t length) {
    rlimit memlock{};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    // A range that is not aligned pins part of a page at each end.
    uint64_t slack = 2 * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
    if ((error == ENOMEM || error == EPERM) && memlock.rlim_cur != RLIM_INFINITY &&
        (length > memlock.rlim_cur || pinned_bytes() + length + slack > memlock.rlim_cur))
        return "RLIMIT_MEMLOCK (ulimit -l) is too low";
    if (error == EAGAIN)
        return "the rdma cgroup's limit on hca_object (rdma.max) is reached";
    if (error == ENOMEM || error == ENOSPC)
        return "the adapter's max_mr is reached, or memory is short";
    return nullptr;
}
