// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Only a PD that came through ibv_alloc_pd() here is cached. A program that got that call from a
// private handle got ibv_dereg_mr() there too, and could not free what the shim would give it.
#include "domains.hpp"

#include "real.hpp"
#include "report.hpp"

#include <pthread.h>

#include <mutex>
#include <new>

namespace pindown::preload {
namespace {

std::mutex mutex; // for every change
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

void close_cache(Domain &domain, const pindown_stats &stats) {
    count(stats);
    pindown_destroy(domain.cache.exchange(nullptr));
}

void after_fork_in_child() {
    reset_counts();
    mutex.unlock();
}

[[gnu::constructor]] void start() {
    options(); // a bad setting is reported at once
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, after_fork_in_child);
}

[[gnu::destructor]] void finish() {
    // exit() may come from a signal handler, or while another thread is busy here.
    std::unique_lock lock(mutex, std::try_to_lock);
    if (!stats_wanted() || !lock)
        return;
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
    if (domain->cache != nullptr)
        return domain;

    std::lock_guard lock(mutex);
    if (domain->cache == nullptr) {
        pindown_cache *cache = pindown_open(pd, options());
        const char *why = cache == nullptr ? pindown_last_error() : pindown_uncached_reason(cache);
        if (why != nullptr)
            say_once(Topic::uncached, "running uncached", why);
        domain->cache = cache;
    }
    return domain->cache != nullptr ? domain : nullptr;
}

} // namespace pindown::preload

using namespace pindown::preload;

ibv_pd *ibv_alloc_pd(ibv_context *context) {
    ibv_pd *pd = with_room([&] { return REAL(ibv_alloc_pd, "1.1")(context); });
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
    if (error == 0)
        domain.pd = nullptr;
    return error;
}

int ibv_close_device(ibv_context *context) {
    {
        std::lock_guard lock(mutex);
        for (Domain *domain = domains; domain != nullptr; domain = domain->next) {
            if (domain->pd != nullptr && domain->context == context) {
                close_cache(*domain, stats_of(*domain));
                domain->pd = nullptr;
            }
        }
    }
    return REAL(ibv_close_device, "1.1")(context);
}
