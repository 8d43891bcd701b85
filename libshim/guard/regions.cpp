// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "regions.hpp"

#include "guard.hpp"
#include "listener.hpp"
#include "verdict.hpp"

#include <utility>

namespace pindown::guard {
namespace {

pthread_cond_t done_unpinning = PTHREAD_COND_INITIALIZER;

struct Counted {
    const void *cache;
    Range request;
};

[[gnu::tls_model("initial-exec")]] thread_local constinit Counted last_counted{};

} // namespace

const char *RegionCache::before_registering(void *region, Range range) {
    Tail &tail = tail_of(region) = {};
    const std::lock_guard lock(mutex);
    tail.watch.start(*this, range);
    tail.for_hits = tail.watch.state();
    return std::exchange(pindown_guard_caching, stack_);
}

// UCX keeps a region that failed, and never deregisters it.
void RegionCache::after_registering(void *region, const char *outer, bool success) {
    pindown_guard_caching = outer;
    just_registered = region;
    Tail &tail = tail_of(region);
    if (success && tail.watch.is_unchanged())
        return;
    const std::lock_guard lock(mutex);
    if (success)
        return tail.watch.registered();
    tail.watch.end();
    tail.for_hits = &Watch::never;
}

// A child has its parent's device, and would end the very key that the parent still uses.
bool RegionCache::must_deregister(void *region) {
    Tail &tail = tail_of(region);
    const std::lock_guard lock(mutex);
    while (tail.pins == Tail::unpinning && !tail.watch.is_inherited())
        mutex.wait_for(done_unpinning);
    const bool must = tail.pins == Tail::pinned && !is_living_parent(tail.watch.starter());
    tail.watch.end();
    tail.for_hits = &Watch::never;
    return must;
}

// One transfer may ask two caches: of two adapters, or one beneath the other in older UCX.
void RegionCache::count_once(Range request, bool urgent) const {
    if (last_counted.cache != this && last_counted.request.overlaps(request))
        return;
    last_counted = {this, request};
    count_stale_key(urgent);
}

// Only the request tells what kind of memory it is: UCX may have merged it with an old region that
// has a hole by now.
void RegionCache::finish_miss(Tail &tail, Range request, Range stale) {
    constexpr size_t swept_per_miss = 8;
    if (tail.watch.state() == &Watch::never &&
        (is_known_as_device_memory(request) || tail.watch.finds_no_host_memory(request))) {
        tail.for_hits = &Watch::always; // the stack's own hooks see to it
    } else if (!stale.empty()) {
        tail.stale = stale;
        tail.for_hits = &Watch::never;
    }
    const std::lock_guard lock(mutex);
    tail.was_handed_out = true;
    if (!listener::is_running())
        find_changes();
    unpin_changed(swept_per_miss, true);
}

bool RegionCache::may_use(void *region, Range request, Range &stale) {
    Tail &tail = tail_of(region);
    if (region == just_registered)
        return finish_miss(tail, request, stale), true;

    mutex.lock();
    const bool good = tail.pins == Tail::pinned && tail.watch.is_good();
    Range replaced = tail.stale;
    if (!good && tail.pins == Tail::pinned)
        replaced = replaced.with(tail.watch.replaced(request).range);
    if (good && !replaced.empty() && ++tail.counted_hits >= most_counted_hits) {
        tail.stale = {};
        tail.for_hits = tail.watch.state();
    }
    mutex.unlock();
    if (replaced.overlaps(request) && !stale.overlaps(request))
        count_once(request, !good);
    stale = stale.with(replaced);
    return good;
}

void RegionCache::unpin_changed(size_t most, bool on_stacks_thread) {
    for (size_t left = std::min(most, count_changed()); left > 0; left--) {
        Watch *watch = take_changed();
        if (watch == nullptr)
            break;
        if (watch->is_inherited())
            continue;
        Tail &tail = *reinterpret_cast<Tail *>(watch);
        void *region = reinterpret_cast<char *>(&tail) - tail_at_;
        const bool idle = tail.was_handed_out && is_idle(region);
        const Watch::Replaced replaced = idle ? watch->replaced(watch->range()) : Watch::Replaced{};
        if (!idle || !(on_stacks_thread || replaced.wholly)) {
            put_back(*watch);
            continue;
        }
        tail.stale = tail.stale.with(replaced.range);
        tail.pins = Tail::unpinning;
        {
            const Unlocked unlocked;
            deregister(region);
        }
        tail.pins = Tail::unpinned;
        pthread_cond_broadcast(&done_unpinning);
    }
}

} // namespace pindown::guard
