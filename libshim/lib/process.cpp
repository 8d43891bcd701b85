// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The list of a process's caches, and what becomes of them at a fork and at exit.
#include "base/base.hpp"
#include "cache.hpp"

#include <pthread.h>
#include <unistd.h>

#include <new>

using namespace pindown;

namespace {

// fork() copies pinned private pages at once. All forks together may copy this much of idle ones.
constexpr uint64_t free_for_forks = 1 << 20;

// Either lock is enough to walk the list. This one is never held around malloc() or a verbs call,
// so it can be taken with any lock of the program's or a provider's.
Mutex list_mutex;
pindown_cache *caches;
uint64_t copied_by_forks;
std::atomic<pid_t> forked; // this process, once it has a child
std::atomic<int> forks_under_way;

// A pin on part of a huge page has all of it copied.
uint64_t idle_bytes(pindown_cache &cache) {
    pindown_ioc_query query{};
    if (cache.call(PINDOWN_IOC_QUERY, query) != 0)
        return 0;
    return std::max(query.idle_bytes, query.bytes - std::min(query.bytes, query.held_bytes));
}

uint64_t count_retired() {
    const std::lock_guard lock(list_mutex);
    uint64_t count = 0;
    for (const pindown_cache *cache = caches; cache != nullptr; cache = cache->next)
        count += cache->attached() ? peek(cache->table().header().nr_retired) : 0;
    return count;
}

// It may need a lock that this thread holds, so it is given up on once it stops.
void wait_for_collector() {
    constexpr std::chrono::milliseconds patience{250};
    const NoCancel no_cancel;
    Time until{};
    for (uint64_t before = UINT64_MAX; const uint64_t left = count_retired(); usleep(200)) {
        if (left < before)
            until = now() + patience;
        else if (now() > until)
            return;
        before = std::min(before, left);
    }
}

bool flush_where(auto is_due) {
    bool any = false;
    {
        const std::lock_guard lock(list_mutex);
        for (pindown_cache *cache = caches; cache != nullptr; cache = cache->next)
            if (pindown_ioc_flush command{}; cache->attached() && is_due(*cache))
                any |= cache->call(PINDOWN_IOC_FLUSH, command) == 0;
    }
    if (any)
        wait_for_collector();
    return any;
}

// The library's MRs would outlive this process, in the child's copy of the device. And the smallest
// pin on a hugetlb page needs a whole one from the pool for the copy.
void before_fork() {
    const int error = errno;
    forked = getpid();
    forks_under_way++;
    flush_where([](pindown_cache &cache) {
        const uint64_t idle = idle_bytes(cache);
        if (cache.has_library_mrs || cache.hugetlb || copied_by_forks + idle >= free_for_forks)
            return true;
        copied_by_forks += idle;
        return false;
    });
    errno = error;
}

// Another thread may have been changing the list. The parent's caches have no entries here anyway.
void after_fork_in_child() {
    new (&caches_mutex) Mutex;
    new (&list_mutex) Mutex;
    caches = nullptr;
    forks_under_way = 0;
}

// The latest handler runs first, and ours needs free() to work. An allocator such as jemalloc
// registers its own at its first call, so that call comes here.
[[gnu::constructor]] void watch_forks() {
    void *volatile first = malloc(1);
    free(first);
    pthread_atfork(
        before_fork, [] { forks_under_way--; }, after_fork_in_child);
}

// A child may keep the device open, and with it all that the library has made there.
[[gnu::destructor]] void flush_at_exit() {
    if (forked != getpid())
        return;
    const std::lock_guard lock(caches_mutex);
    for (pindown_cache *cache = caches; cache != nullptr; cache = cache->next)
        if (cache->has_own_objects())
            flush(*cache, 0);
}

} // namespace

constinit Mutex pindown::caches_mutex;

// A child of _Fork() may have inherited the count.
bool pindown::is_forking() { return forks_under_way > 0 && forked == getpid(); }

pindown_cache *pindown::first_cache() { return caches; }

void pindown::remember(pindown_cache &cache) {
    const std::lock_guard lock(list_mutex);
    cache.next = caches;
    caches = &cache;
}

void pindown::forget(pindown_cache &cache) {
    const std::lock_guard lock(list_mutex);
    for (pindown_cache **link = &caches; *link != nullptr; link = &(*link)->next)
        if (*link == &cache) {
            *link = cache.next;
            return;
        }
}

void pindown::collect_everywhere() {
    const std::lock_guard lock(caches_mutex);
    for (pindown_cache *cache = caches; cache != nullptr; cache = cache->next)
        collect(*cache);
}

bool pindown::flush_by_kernel() {
    return flush_where([](pindown_cache & /*unused*/) { return true; });
}
