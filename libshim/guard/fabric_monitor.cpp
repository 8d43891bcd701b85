// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// libfabric names an entry to its monitor by its range alone, though each domain has a cache of its
// own. So a range has one watch, which stands for all its entries. Two rules keep that sound:
//
//  - An entry is kept only if the watch began before its registration did.
//  - A watch ends only when its range has no entry left, so that the next cannot vouch for one.
//
// libfabric calls subscribe() and valid() under its own lock, which notify() takes. So that lock
// comes before the guard's.
#include "fabric_monitor.hpp"

#include "base/base.hpp"
#include "listener.hpp"
#include "verdict.hpp"

#include <cerrno>
#include <cstddef>
#include <utility>

namespace pindown::guard {
namespace {

// Held for reading by each thread that is inserting, and for writing by one that notifies.
pthread_rwlock_t inserting = PTHREAD_RWLOCK_INITIALIZER;

// How many watches had begun before this thread's latest registration, and its range if it has one.
[[gnu::tls_model("initial-exec")]] thread_local constinit uint64_t begun_before = 0;
[[gnu::tls_model("initial-exec")]] thread_local constinit const void *registered_last = nullptr;

} // namespace

void insertion::begin() {
    if (std::exchange(state, under_way) != under_way)
        pthread_rwlock_rdlock(&inserting);
}

void insertion::end(State next) {
    if (std::exchange(state, next) == under_way)
        pthread_rwlock_unlock(&inserting);
}

FabricMonitor::FabricMonitor(bool refuses, bool has_insertion_race)
    : refuses_(refuses), has_insertion_race_(has_insertion_race) {
    using fabric::Monitor;
    static constinit fabric::MonitorOps ops{
        sizeof ops,
        [](Monitor *self) { return owner_of(self).start(); },
        [](Monitor *self) { owner_of(self).stop(); },
        [](Monitor *self, const void *at, size_t size) {
            return owner_of(self).subscribe(at, size);
        },
        [](Monitor *self, const void *at, size_t size) { owner_of(self).unsubscribe(at, size); },
        valid};
    static constinit std::atomic_flag prepared;
    if (!prepared.test_and_set())
        pthread_atfork(nullptr, nullptr, [] {
            pthread_rwlock_init(&inserting, nullptr);
            insertion::state = insertion::none;
        });
    hit_.monitor.fid.fclass = fabric::class_mem_monitor;
    hit_.monitor.export_ops = &ops;
    hit_.owner = this;
}

// libfabric starts its monitor with the first cache, and stops it with the last. If nothing can be
// watched after all, no entry is kept.
int FabricMonitor::start() {
    started_ = !refuses_ && open() == 0;
    guarded(started_ ? PINDOWN_GUARD_WATCHED : PINDOWN_GUARD_CACHE_OFF);
    return 0;
}

void FabricMonitor::stop() {
    if (!started_.exchange(false))
        return;
    close();
    const std::lock_guard lock(mutex);
    mend_if_torn();
    ranges_.clear();
    mrs_.clear();
}

void FabricMonitor::mend_if_torn() {
    if (torn_by_fork && !std::exchange(mended_, true)) {
        ranges_.abandon();
        mrs_.abandon();
        refuses_ = true; // the entries that it inherited are no longer known
    }
}

int FabricMonitor::begin_watch(WatchedRange &range) {
    range.began = ++watches_begun_;
    range.hooks_mark = hooks::now();
    range.change_is_noted = false;
    const int error = range.watch.start(*this, range.key);
    if (error != 0)
        range.watch.end();
    return error;
}

bool FabricMonitor::is_good(WatchedRange &range) {
    if (!range.watch.is_started() || range.change_is_noted)
        return false;
    if (range.watch.is_good())
        return true;
    range.change_is_noted = true;
    if (range.entries != 0 || ghosts_.any())
        ghosts_.note_change(range.watch, range.hooks_mark, range.entries != 0);
    return false;
}

// Hits that would have been stale are counted, so they do not go by the cell.
void FabricMonitor::fill_cell(const WatchedRange &range) {
    const auto *addr = reinterpret_cast<const void *>(range.key.start);
    const size_t length = range.key.end - range.key.start;
    hit_.cell_of(addr, length) = {addr, length,
                                  range.would_be_stale ? &Watch::never : range.watch.state()};
}

void FabricMonitor::remove_if_unused(WatchedRange &range) {
    if (range.users != 0 || (range.uncounted && range.watch.is_started()))
        return;
    if (range.would_be_stale &&
        is_good(range)) // libfabric evicted it, as it would have the old entry
        ghosts_.forget(range.key);
    range.watch.end();
    ranges_.erase(&range);
}

// Ends a watch that is no longer good, once libfabric has dropped its entries. The caller is one of
// the range's users. False if it must be tried again.
bool FabricMonitor::end_bad_watch(WatchedRange &range, bool may_notify) {
    const uint64_t began = range.began;
    is_good(range);
    range.change_is_noted = true;
    if (range.entries != 0) {
        if (!may_notify || pthread_rwlock_trywrlock(&inserting) != 0)
            return false;
        const Unlocked unlocked;
        hit_.monitor.import_ops->notify(&hit_.monitor, reinterpret_cast<void *>(range.key.start),
                                        range.key.end - range.key.start);
        pthread_rwlock_unlock(&inserting);
    }
    if (range.began == began) {
        range.watch.end();
        range.entries = 0;
        range.uncounted = false;
    }
    return true;
}

// True if there were any.
bool FabricMonitor::end_changed_watches(bool may_notify) {
    bool any = false;
    for (size_t left = count_changed(); left > 0; left--) {
        Watch *watch = take_changed();
        if (watch == nullptr)
            break;
        auto &range = *reinterpret_cast<WatchedRange *>(reinterpret_cast<char *>(watch) -
                                                        offsetof(WatchedRange, watch));
        range.users++;
        if (end_bad_watch(range, may_notify))
            any = true;
        else
            put_back(*watch);
        range.users--;
        remove_if_unused(range);
    }
    return any;
}

void FabricMonitor::sweep() {
    end_changed_watches(!has_insertion_race_ || sees_insertions_);
    // Also for what the program's own threads have ended.
    const Unlocked unlocked;
    free_dead_entries();
}

FabricMonitor::WatchedRange *FabricMonitor::before_registering(Range key) {
    insertion::end();
    const std::lock_guard lock(mutex);
    mend_if_torn();
    // A change that hooks would have seen ends a ghost, which must be known before the count.
    if (!listener::is_running() || ghosts_.any())
        find_changes();
    end_changed_watches(true);
    WatchedRange *range = ranges_.find_or_add(key);
    if (range != nullptr) {
        range->users++;
        if (range->watch.is_started() && !is_good(*range))
            end_bad_watch(*range, true);
        if (!range->watch.is_started())
            begin_watch(*range);
    }
    begun_before = watches_begun_;
    return range;
}

void FabricMonitor::after_registering(WatchedRange *range, const void *mr) {
    if (range != nullptr) {
        const std::lock_guard lock(mutex);
        Mr *record = mr == nullptr ? nullptr : mrs_.find_or_add(mr);
        if (record != nullptr) {
            *record = {mr, range, this_process()};
            if (range->watch.is_started() && !range->change_is_noted)
                range->watch.registered();
        } else {
            range->users--;
            remove_if_unused(*range);
        }
        registered_last = record != nullptr ? range : nullptr;
    }
    if (has_insertion_race_ && sees_insertions_)
        insertion::begin();
}

// A child has its parent's device, and would end the very key that the parent still uses.
bool FabricMonitor::must_deregister(const void *mr) {
    const std::lock_guard lock(mutex);
    mend_if_torn();
    Mr *record = mrs_.find(mr);
    if (record == nullptr)
        return true;
    WatchedRange &range = *record->range;
    const bool must = !is_living_parent(record->maker);
    mrs_.erase(record);
    if (registered_last == &range)
        registered_last = nullptr;
    range.users--;
    remove_if_unused(range);
    return must;
}

// libfabric subscribes after it has registered. If the guard did not see that, as on a provider
// without verbs, the watch begins now and serves the range's next registration.
int FabricMonitor::subscribe(const void *addr, size_t length) {
    if (is_nowhere(addr, length))
        return 0;
    insertion::end(insertion::subscribed);
    mutex.lock();
    mend_if_torn();
    WatchedRange *range = length == 0 || !started_ || refuses_
                              ? nullptr
                              : ranges_.find_or_add(Range::of(addr, length));
    bool keep = false, stale = false;
    if (range != nullptr) {
        if (std::exchange(registered_last, nullptr) != range) {
            if (range->watch.is_started() && !is_good(*range))
                end_bad_watch(*range, false);
            range->uncounted = true;
            if (!range->watch.is_started())
                begin_watch(*range);
        }
        keep = range->began <= std::exchange(begun_before, watches_begun_) && is_good(*range);
        stale = range->would_be_stale = ghosts_.would_be_stale(range->key);
        // From 2.6 on, every entry is unsubscribed, even one that is refused here.
        range->entries += keep || has_insertion_race_ ? 1 : 0;
        if (keep)
            fill_cell(*range);
        remove_if_unused(*range);
    }
    mutex.unlock();
    if (stale)
        count_stale_key(true);
    return keep ? 0 : -EAGAIN;
}

// Older versions never call it, so there the end of an MR counts instead.
void FabricMonitor::unsubscribe(const void *addr, size_t length) {
    const std::lock_guard lock(mutex);
    mend_if_torn();
    WatchedRange *range = has_insertion_race_ ? ranges_.find(Range::of(addr, length)) : nullptr;
    if (range != nullptr && range->entries != 0)
        range->entries--;
}

// It has the arguments of valid(), so that a hit need not move them.
[[OUT_OF_LINE]] bool FabricMonitor::look_up_and_recheck(fabric::Monitor *monitor, const void *addr,
                                                        size_t length) {
    if (is_nowhere(addr, length))
        return true;
    FabricMonitor &self = owner_of(monitor);
    mutex.lock();
    self.mend_if_torn();
    WatchedRange *range = self.ranges_.find(Range::of(addr, length));
    const bool good = range != nullptr && self.is_good(*range);
    const bool stale = good && range->would_be_stale &&
                       (range->would_be_stale = self.ghosts_.would_be_stale(range->key));
    if (good)
        self.fill_cell(*range);
    mutex.unlock();
    if (stale)
        count_stale_key(false);
    return good;
}

bool FabricMonitor::valid(fabric::Monitor *monitor, const void *addr, size_t length) {
    const Cell &cell = reinterpret_cast<Hit *>(monitor)->cell_of(addr, length);
    return (cell.addr == addr && cell.length == length &&
            __atomic_load_n(cell.state, __ATOMIC_ACQUIRE) == PINDOWN_WATCH_UNCHANGED) ||
           look_up_and_recheck(monitor, addr, length);
}

} // namespace pindown::guard
