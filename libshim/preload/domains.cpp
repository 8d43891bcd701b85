// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Only a PD that came through ibv_alloc_pd() here is cached. A program that got that call from a
// private handle got ibv_dereg_mr() there too, and could not free what the shim would give it.
#include "domains.hpp"

#include "../lib/mutex.hpp"
#include "fork.hpp"
#include "real.hpp"
#include "region.hpp"
#include "report.hpp"

#include <pthread.h>
#include <unistd.h>

#include <new>

namespace pindown::preload {
namespace {

Mutex mutex; // for every change
std::atomic<Domain *> domains;

Domain *find(const ibv_pd *pd) {
    Domain *domain = domains;
    while (domain != nullptr && domain->pd != pd)
        domain = domain->next;
    return domain;
}

void add(ibv_pd *pd) {
    std::lock_guard lock(mutex);
    Domain *domain = find(nullptr);
    if (domain == nullptr) {
        domain = new (std::nothrow) Domain;
        if (domain == nullptr)
            return;
        domain->next = domains;
        domains = domain;
    }
    domain->context = pd->context;
    domain->pd = pd;
}

pindown_stats stats_of(const Domain &domain) {
    pindown_stats stats{};
    if (domain.cache != nullptr)
        pindown_get_stats(domain.cache, &stats, sizeof stats);
    return stats;
}

// An inherited cache stays, for the regions that came with it.
void close_cache(Domain &domain, const pindown_stats &stats) {
    pindown_cache *cache = domain.cache.exchange(nullptr);
    if (domain.opener == getpid()) {
        count(stats);
        pindown_destroy(cache);
    }
}

pindown_cache *open_cache(Domain &domain) {
    std::lock_guard lock(mutex);
    if (domain.cache == nullptr || domain.opener != getpid()) {
        prepare_for_forks();
        pindown_cache *cache = pindown_open(domain.pd, options());
        const char *why = cache == nullptr ? pindown_last_error() : pindown_uncached_reason(cache);
        if (why != nullptr)
            say_once(Topic::uncached, "running uncached", why);
        domain.cache = cache;
        domain.opener = getpid();
    }
    return domain.cache;
}

void forget_lease(Region &region, const void *context) {
    if (region.mr.context == context)
        region.lease = {};
}

void before_fork() {
    mutex.lock();
    hide_held_memory();
}

void after_fork_in_parent() {
    show_held_memory();
    mutex.unlock();
}

// This must not touch the heap, of which hidden pages are missing.
void after_fork_in_child() {
    reset_counts();
    mutex.unlock();
}

[[gnu::constructor]] void start() {
    options(); // a bad setting is reported at once
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

[[gnu::destructor]] void finish() {
    if (!stats_wanted())
        return;
    std::lock_guard lock(mutex);
    for (const Domain *domain = domains; domain != nullptr; domain = domain->next)
        count(stats_of(*domain));
    print_counts(domains != nullptr);
}

} // namespace

Domain *open_domain(ibv_pd *pd) {
    if (options() == nullptr || pd == nullptr)
        return nullptr;
    Domain *domain = find(pd);
    if (domain == nullptr) {
        say_once(Topic::bypassed, "bypassed",
                 "a PD that did not come through the shim's ibv_alloc_pd (a private handle to "
                 "libibverbs, a parent domain or an imported PD) runs uncached");
        return nullptr;
    }
    return domain->cache != nullptr || open_cache(*domain) != nullptr ? domain : nullptr;
}

pindown_cache *replace_inherited(Domain &domain, const pindown_cache *tried) {
    if (pindown_get_mode(tried) != PINDOWN_MODE_UNCACHED)
        return nullptr;
    pindown_cache *own = domain.opener == getpid() ? domain.cache.load() : open_cache(domain);
    return own == tried ? nullptr : own;
}

} // namespace pindown::preload

using namespace pindown::preload;

ibv_pd *ibv_alloc_pd(ibv_context *context) {
    ibv_pd *pd = with_room([&] { return REAL(ibv_alloc_pd, "1.1")(context); }, "pd");
    if (pd != nullptr)
        add(pd);
    return pd;
}

int ibv_dealloc_pd(ibv_pd *pd) {
    auto *real = REAL(ibv_dealloc_pd, "1.1");
    if (pd == nullptr || find(pd) == nullptr)
        return real(pd);

    // Held to the end, because the next PD may get this one's address.
    std::lock_guard lock(mutex);
    Domain &domain = *find(pd);
    pindown_stats stats = stats_of(domain);
    if (stats.held != 0)
        return errno = EBUSY;
    close_cache(domain, stats);
    int error = real(pd);
    if (error == EBUSY && options() != nullptr && pindown_vacate_pd(pd) == 0)
        error = real(pd);
    if (error != 0)
        return errno = error;
    domain.pd = nullptr;
    return 0;
}

int ibv_close_device(ibv_context *context) {
    {
        std::lock_guard lock(mutex);
        for_each_region(forget_lease, context);
        for (Domain *domain = domains; domain != nullptr; domain = domain->next) {
            if (domain->pd != nullptr && domain->context == context) {
                close_cache(*domain, stats_of(*domain));
                domain->pd = nullptr;
            }
        }
    }
    return REAL(ibv_close_device, "1.1")(context);
}
