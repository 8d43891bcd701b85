// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Only a PD that came through ibv_alloc_pd() here is cached. A plug-in that binds to libibverbs
// directly gets ibv_dereg_mr() there too, and could not free what the shim would give it.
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

Front front_of(const void *caller) {
    const Front ucx = ucx_front(caller);
    return ucx != Front::none ? ucx : libfabric_front(caller);
}

void add(ibv_pd *pd, Front front) {
    std::lock_guard lock(mutex);
    Domain *domain = find(nullptr);
    if (domain == nullptr) {
        domain = new_for_good<Domain>();
        if (domain == nullptr)
            return;
        domain->next = domains;
        domains = domain;
    }
    domain->context = pd->context;
    domain->front = front;
    domain->pd = pd;
}

pindown_stats stats_of(const Domain &domain) {
    pindown_stats stats{};
    if (domain.cache != nullptr)
        pindown_get_stats(domain.cache, &stats, sizeof stats);
    return stats;
}

// An inherited cache stays, for the regions that came with it.
void close_cache(Domain &domain) {
    const pindown_stats stats = stats_of(domain);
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

__attribute__((no_sanitize("thread"))) void clear_if_leased(Region &region, void *pd_pointer) {
    auto &pd = *static_cast<const ibv_pd **>(pd_pointer);
    if (token_of(region) != 0 && region.mr.pd == pd)
        pd = nullptr;
}

// The kernel's count would miss what a child has inherited, and cannot always be had.
bool has_leases(const ibv_pd *pd) {
    for_each_region(clear_if_leased, static_cast<void *>(&pd));
    return pd == nullptr;
}

// The owner is a context or a PD.
__attribute__((no_sanitize("thread"))) void forget_lease(Region &region, void *owner) {
    if (token_of(region) != 0 && (region.mr.context == owner || region.mr.pd == owner)) {
        region.lease = {};
        region.cache = nullptr;
    }
}

// Its objects are gone then, so none keeps another busy.
bool was_removed(ibv_context *context) {
    ibv_device_attr unused;
    return REAL(ibv_query_device, "1.1")(context, &unused) == EIO;
}

// The mutex is not held across the fork. Another library's handler, which runs after this one, may
// wait for a thread that is about to call verbs.
void before_fork() {
    std::lock_guard lock(mutex);
    hide_held_memory();
}

void after_fork_in_parent() {
    std::lock_guard lock(mutex);
    show_held_memory();
}

// This must not touch the heap, of which hidden pages are missing.
void after_fork_in_child() {
    new (&mutex) Mutex;
    forget_hidden_memory();
    reset_counts();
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
                 "a PD that did not come through the shim's ibv_alloc_pd (RTLD_DEEPBIND, a "
                 "parent domain or an imported PD) runs uncached");
        return nullptr;
    }
    if (domain->front != Front::none) {
        count_front(domain->front);
        return domain;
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
        add(pd, front_of(__builtin_return_address(0)));
    return pd;
}

int ibv_dealloc_pd(ibv_pd *pd) {
    auto *real = REAL(ibv_dealloc_pd, "1.1");
    if (pd == nullptr || find(pd) == nullptr)
        return real(pd);

    // Held to the end, because the next PD may get this one's address.
    std::lock_guard lock(mutex);
    Domain &domain = *find(pd);
    if (has_leases(pd) && !was_removed(pd->context))
        return errno = EBUSY;
    for_each_region(forget_lease, pd);
    close_cache(domain);
    int error = real(pd);
    if (error == EBUSY && options() != nullptr && pindown_vacate_pd(pd) == 0)
        error = real(pd);
    if (error != 0)
        return errno = error;
    domain.pd = nullptr;
    return 0;
}

// It only closes a descriptor, so the keys that are held must go on working for a child.
int ibv_close_device(ibv_context *context) {
    const char mark = 0; // another thread's context may soon have this one's address
    auto for_each_domain_of = [](const void *owner, auto visit) {
        for (Domain *domain = domains; domain != nullptr; domain = domain->next)
            if (domain->pd != nullptr && domain->context == owner)
                visit(*domain);
    };
    std::unique_lock lock(mutex);
    for_each_region(forget_lease, context);
    for_each_domain_of(context, [&](Domain &domain) {
        if (domain.cache != nullptr)
            pindown_bequeath(domain.cache);
        domain.context = &mark;
    });
    lock.unlock();

    const int result = REAL(ibv_close_device, "1.1")(context), error = errno;
    lock.lock();
    for_each_domain_of(&mark, [](Domain &domain) {
        close_cache(domain);
        domain.pd = nullptr;
    });
    errno = error;
    return result;
}
