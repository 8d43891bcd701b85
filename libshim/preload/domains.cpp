// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "domains.hpp"

#include "base/base.hpp"
#include "comebacks.hpp"
#include "region.hpp"
#include "room.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

namespace pindown::preload {

constinit std::atomic<Domain *> buckets[1 << bucket_bits];

namespace {

constexpr unsigned wait_after_failure = 1024;

constinit Mutex mutex; // for every change
constinit Pool<Domain> domains;
constinit std::span<Domain> unused;
uint64_t last_serial;
std::atomic<unsigned> nr_caches, most_caches = 1;

// A cache takes about 128 KiB that reclaim cannot have. Eight fit in the fixed headroom, and the
// others take a 256th of the cgroup's memory.
unsigned caches_within(uint64_t memory_limit) {
    return std::min<uint64_t>(8 + (memory_limit >> 25), 256);
}

Domain *free_domain_for(const ibv_pd *pd) {
    std::atomic<Domain *> &bucket = bucket_of(pd);
    for (Domain *domain = bucket; domain != nullptr; domain = domain->next)
        if (domain->pd == nullptr)
            return domain;
    if (unused.empty() && (unused = domains.grow()).empty())
        return nullptr;
    Domain &domain = unused.front();
    unused = unused.subspan(1);
    domain.next = bucket;
    return bucket = &domain;
}

const pindown_options &options_for(bool is_stacks) {
    return is_stacks ? settings().for_stacks : settings().options;
}

void add(const Verbs &verbs, ibv_pd *pd, bool is_stacks) {
    const Keys keys = !(is_stacks ? settings().enabled : settings().caches_programs()) ? Keys::plain
                      : options_for(is_stacks).remote == PINDOWN_REMOTE_FENCED         ? Keys::own
                                                                               : Keys::shared;
    const std::lock_guard lock(mutex);
    Domain *domain = free_domain_for(pd);
    if (domain == nullptr)
        return;
    if (keys == Keys::own)
        Comeback::prepare();
    domain->keys = keys;
    domain->wait = 0;
    domain->is_stacks = is_stacks;
    domain->allocator = getpid();
    domain->opener = 0;
    domain->serial = ++last_serial;
    domain->verbs = &verbs;
    domain->context = pd->context;
    domain->pd = pd;
}

pindown_stats stats_of(const Domain &domain) {
    pindown_stats stats{};
    if (domain.cache != nullptr && stats_wanted())
        pindown_get_stats(domain.cache, &stats, sizeof stats);
    return stats;
}

// An inherited cache stays, for the regions that came with it.
void remove(Domain &domain) {
    count(stats_of(domain));
    domain.for_hits = nullptr;
    domain.keys = Keys::plain;
    if (pindown_cache *cache = domain.cache.exchange(nullptr);
        cache != nullptr && domain.opener == getpid()) {
        pindown_destroy(cache);
        nr_caches--;
    }
    domain.pd = nullptr;
}

// Gives 0 if the cache is of use, and otherwise as pindown_private_prove_own_keys().
int try_cache(const Domain &domain, pindown_cache *cache) {
    const char *why = cache == nullptr ? pindown_last_error() : pindown_uncached_reason(cache);
    if (why != nullptr) {
        say_once(Topic::uncached, "running uncached", why);
        return EOPNOTSUPP;
    }
    if (pindown_get_mode(cache) == PINDOWN_MODE_LIBRARY && domain.allocator != getpid())
        return EOPNOTSUPP;
    const int error = domain.keys == Keys::own ? pindown_private_prove_own_keys(cache) : 0;
    if (error != 0 && stats_wanted())
        say_once(Topic::plain, "every buffer is registered", pindown_last_error());
    return error;
}

// The kernel's count would miss what a child has inherited, and cannot always be had.
bool has_leases(const Domain &domain) {
    bool found = false;
    if (domain.opener != 0)
        regions.for_each(
            [&](const Region &region) { found |= is_leased_on(region, domain.pd.load()); });
    return found;
}

// Those of a device that is closed or gone.
void forget_leases(const Domain &domain) {
    if (domain.opener != 0)
        regions.for_each([&](Region &region) {
            if (is_leased_on(region, domain.pd.load())) {
                region.lease = {};
                region.cache = region.hidden_in = nullptr;
            }
        });
}

template <bool is_stacks>
ibv_pd *alloc_pd(Verbs &verbs, ibv_context *context) {
    ibv_pd *pd = with_room([&] { return verbs.alloc_pd(context); });
    if (pd != nullptr)
        add(verbs, pd, is_stacks);
    return pd;
}

// If it fails, other threads go on using the cache. So the module lets go of the PD only if nothing
// else keeps that busy.
int dealloc_pd(Verbs &verbs, ibv_pd *pd) {
    Domain *domain = pd == nullptr ? nullptr : find_domain(pd);
    if (domain == nullptr)
        return verbs.dealloc_pd(pd);

    // Held to the end, because the next PD may get this one's address.
    const std::lock_guard lock(mutex);
    // Once a device is removed its objects are gone, so none keeps another busy.
    if (ibv_device_attr unused; has_leases(*domain)) {
        if (verbs.query_device(pd->context, &unused) != EIO)
            return errno = EBUSY;
        forget_leases(*domain);
    }
    if (domain->cache != nullptr)
        pindown_flush(domain->cache);
    int error = verbs.dealloc_pd(pd);
    if (error == EBUSY && settings().enabled && pindown_vacate_pd(pd) == 0)
        error = verbs.dealloc_pd(pd);
    if (error != 0)
        return errno = error;
    remove(*domain);
    return 0;
}

// It only closes a descriptor, so the keys that are held must go on working for a child.
int close_device(Verbs &verbs, ibv_context *context) {
    const char mark = 0; // another thread's context may soon have this one's address
    auto for_each_domain_of = [](const void *owner, auto visit) {
        const std::lock_guard lock(mutex);
        domains.for_each([&](Domain &domain) {
            if (domain.pd != nullptr && domain.context == owner)
                visit(domain);
        });
    };
    for_each_domain_of(context, [&](Domain &domain) {
        forget_leases(domain);
        if (domain.cache != nullptr)
            pindown_bequeath(domain.cache);
        domain.context = &mark;
    });
    const int result = verbs.close_device(context), error = errno;
    for_each_domain_of(&mark, remove);
    errno = error;
    return result;
}

// Another thread may have held a lock. This must not touch the heap, of which a child lacks the
// registered pages after ibv_fork_init().
void after_fork_in_child() {
    new (&mutex) Mutex;
    unused = {};
    nr_caches = 0;
    forget_shared_spares();
    reset_counts();
}

[[gnu::constructor]] void start() {
    settings(); // a bad one is reported at once
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
}

// Not for every shell and launcher that inherits the variables.
[[gnu::destructor]] void finish() {
    if (!stats_wanted() || !copies.libraries[0])
        return;
    const std::lock_guard lock(mutex);
    domains.for_each([](const Domain &domain) { count(stats_of(domain)); });
    print_counts();
}

} // namespace

bool may_open_early() { return nr_caches < std::max(most_caches / 4, 4U); }

// What a child makes through libibverbs on its parent's PD would stay there if it were killed. So
// it gets a cache only where the kernel makes it all.
pindown_cache *open_cache(Domain &domain) {
    const pid_t pid = getpid();
    if (domain.opener == pid)
        return domain.cache;
    if (domain.wait > 0 && domain.wait-- > 0)
        return nullptr;
    const std::lock_guard lock(mutex);
    if (domain.opener == pid)
        return domain.cache;
    if (domain.keys == Keys::own && domain.allocator != pid)
        domain.keys = Keys::plain;
    if (domain.keys == Keys::plain || nr_caches >= most_caches)
        return nullptr;

    pindown_cache *cache =
        pindown_private_open(domain.pd, &options_for(domain.is_stacks), domain.verbs);
    if (const int error = try_cache(domain, cache)) {
        pindown_destroy(cache);
        domain.for_hits = nullptr;
        domain.wait = wait_after_failure;
        if (error != EAGAIN)
            domain.keys = Keys::plain;
        return nullptr;
    }
    nr_caches++;
    most_caches = caches_within(pindown_private_memory_limit(cache));
    domain.hides_from_children = domain.verbs->hides_from_children();
    domain.cache = cache;
    domain.for_hits = domain.keys == Keys::shared && !domain.hides_from_children ? cache : nullptr;
    domain.opener = pid;
    return cache;
}

bool redirect_domains(const Library &library, Verbs &verbs) {
    verbs.query_device = library.find<int(ibv_context *, ibv_device_attr *)>("ibv_query_device");
    return redirect<close_device>(library, verbs, "ibv_close_device", verbs.close_device) &&
           redirect<dealloc_pd>(library, verbs, "ibv_dealloc_pd", verbs.dealloc_pd) &&
           redirect<alloc_pd<false>>(library, verbs, "ibv_alloc_pd", verbs.alloc_pd);
}

bool claim_domains(const Library &stack, const Verbs &verbs) {
    return stack.imports("ibv_alloc_pd") &&
           stack.rebind("ibv_alloc_pd",
                        reinterpret_cast<void *>(loader::wrapper<copies, alloc_pd<true>>(verbs)));
}

} // namespace pindown::preload
