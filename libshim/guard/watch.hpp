// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The watches of a process's guarded caches. They share one descriptor, one thread and one lock,
// and nothing of these is left once the last cache has closed.
#pragma once

#include "base/base.hpp"

#include <linux/pindown.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <mutex>

namespace pindown::guard {

struct Range {
    uintptr_t start = 0, end = 0;

    static Range of(const void *addr, size_t length) {
        return {reinterpret_cast<uintptr_t>(addr), reinterpret_cast<uintptr_t>(addr) + length};
    }
    auto operator<=>(const Range &) const = default; // NOLINT(modernize-use-nullptr)
    [[nodiscard]] bool empty() const { return start >= end; }
    [[nodiscard]] bool overlaps(Range other) const {
        return start < other.end && other.start < end;
    }
    [[nodiscard]] Range with(Range other) const {
        return empty() || other.empty()
                   ? (empty() ? other : *this)
                   : Range{std::min(start, other.start), std::max(end, other.end)};
    }
};

// It guards all that is declared below, unless a call says otherwise. No call into a stack is made
// under it, since stacks call the guard under locks of their own.
extern PlainMutex mutex;

// For a scope within one that holds it.
struct Unlocked {
    Unlocked() { mutex.unlock(); }
    Unlocked(const Unlocked &) = delete;
    ~Unlocked() { mutex.lock(); }
};

class Cache;
class Watch;

struct WatchList {
    Watch *first = nullptr, **last = &first;
    size_t size = 0;
};

// Zeroed memory is one that has not started.
class Watch {
public:
    // Comes before the registration, on the same thread. After an error it never says "unchanged".
    int start(Cache &cache, Range range);
    // Comes right after the registration, which may have copied pages in order to pin them.
    void registered();
    void end();
    // For one that could not start: whether a part is still not mapped for the CPU. It takes the
    // lock itself.
    [[nodiscard]] bool finds_no_host_memory(Range part) const;

    // One load, with no lock.
    [[nodiscard]] bool is_unchanged() const {
        return __atomic_load_n(state_, __ATOMIC_ACQUIRE) == PINDOWN_WATCH_UNCHANGED;
    }
    // The same, but it asks the module if only rights may have changed.
    [[nodiscard]] bool is_good() const;
    [[nodiscard]] bool is_started() const { return cache_ != nullptr; }
    [[nodiscard]] const uint32_t *state() const { return state_; }
    [[nodiscard]] Range range() const { return range_; }

    // What was replaced within a part, asked while the old pages are still pinned.
    struct Replaced {
        Range range;
        bool wholly;
        uintptr_t caller; // the instruction that did it, if this process did
    };
    [[nodiscard]] Replaced replaced(Range part) const;

    [[nodiscard]] pid_t starter() const { return pid_; }
    [[nodiscard]] bool is_inherited() const;

    static constexpr uint32_t always = PINDOWN_WATCH_UNCHANGED, never = PINDOWN_WATCH_CHANGED;

private:
    friend class Cache;
    friend void find_changes();
    void move_to(WatchList *list);

    const uint32_t *state_;
    Range range_;
    Cache *cache_;
    uint32_t handle_;
    int error_;
    pid_t pid_;
    WatchList *list_;
    Watch *next_, **link_;
};

// A stack's cache, as the guard's thread sees it.
class Cache {
public:
    // These two take the lock themselves. Opening gives an errno if nothing can be watched.
    // Closing ends the watches that are left.
    int open();
    void close();

    // Sees to the changed watches that it can, and may let go of the lock meanwhile. The guard's
    // thread calls it soon after a change, and now and then for as long as any is left.
    virtual void sweep() {}
    [[nodiscard]] size_t count_changed() const { return changed_.size; }

    Cache *next = nullptr; // among those that are open

protected:
    ~Cache() = default;

    // The oldest, which then leaves the list; or null.
    Watch *take_changed();
    void put_back(Watch &watch) { watch.move_to(&changed_); }

private:
    friend class Watch;
    friend void find_changes();

    WatchList changed_, others_;
};

// Zero if the module would take a cache, or else an errno. It needs no lock.
int check_module();

pid_t this_process();
// Whether a process that registered something is another, and still there to use it.
bool is_living_parent(pid_t pid);

// Gives each changed watch to its cache.
void find_changes();

// Whether a fork came while another thread held the lock, so that what it guards is of no use.
extern bool torn_by_fork;

} // namespace pindown::guard
