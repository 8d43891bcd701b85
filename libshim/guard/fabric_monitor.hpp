// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The memory monitor that one copy of libfabric imports, built on watches.
#pragma once

#include "base/base.hpp"
#include "fabric_abi.hpp"
#include "fabric_ghosts.hpp"

#include <array>
#include <atomic>

namespace pindown::guard {

// The range of the empty entry that fabric_domains.cpp holds. No other lies in the first page.
constexpr uintptr_t nowhere = 1;
inline bool is_nowhere(const void *addr, size_t length) {
    return reinterpret_cast<uintptr_t>(addr) == nowhere && length == 0;
}

// libfabric 2.6 takes a node from its tree's free list without its lock, between registering and
// subscribing, and notify() adds to that list. So nobody notifies while another thread is
// inserting. An insertion ends when libfabric subscribes, or else when fi_mr_reg() returns.
namespace insertion {
enum State : uint8_t { none, under_way, subscribed };
[[gnu::tls_model("initial-exec")]] inline thread_local constinit State state = none;
void begin();
void end(State next = none);
} // namespace insertion

// All that a hit reads lies at a fixed offset from what libfabric passes. Its public calls take the
// lock themselves, but for sweep().
class FabricMonitor final : public Cache {
public:
    // A monitor that refuses every subscription lets libfabric keep no entry.
    FabricMonitor(bool refuses, bool has_insertion_race);

    fabric::Monitor &imported() { return hit_.monitor; }
    [[nodiscard]] bool is_started() const { return started_; }

    // A provider that does not insert within its domain's calls has been opened.
    void lose_sight_of_insertions() { sees_insertions_ = false; }

    struct WatchedRange;

    // Around libfabric's own calls of verbs, while it is started.
    WatchedRange *before_registering(Range range);
    void after_registering(WatchedRange *range, const void *mr);
    bool must_deregister(const void *mr);

    void sweep() override;

    struct WatchedRange {
        Range key;
        Watch watch;
        uint64_t began;       // by watches_begun
        uint64_t hooks_mark;  // of that time
        unsigned users;       // its MRs, and threads that have let go of the lock
        unsigned entries;     // at least as many as libfabric has
        bool uncounted;       // it has had an entry whose MR the guard did not see
        bool change_is_noted; // by Ghosts, which counts stale keys
        bool would_be_stale;  // libfabric alone would hit an entry with old pages
    };

private:
    // What a hit reads, under libfabric's lock alone. Every entry came through subscribe(), which
    // fills the cell anew, so no entry finds a watch here that has ended.
    struct alignas(32) Cell {
        const void *addr;
        size_t length;
        const uint32_t *state;
    };

    struct Hit {
        static constexpr int cell_bits = 10;

        fabric::Monitor monitor;
        FabricMonitor *owner;
        std::array<Cell, 1 << cell_bits> cells;

        Cell &cell_of(const void *addr, size_t length) {
            const auto key = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(addr) + 2 * length);
            return cells[key * 0x9e3779b9U >> (32 - cell_bits)];
        }
    };

    struct Mr {
        const void *key;
        WatchedRange *range;
        pid_t maker;
    };

    static FabricMonitor &owner_of(fabric::Monitor *monitor) {
        return *reinterpret_cast<Hit *>(monitor)->owner;
    }
    static bool valid(fabric::Monitor *monitor, const void *addr, size_t length);
    static bool look_up_and_recheck(fabric::Monitor *monitor, const void *addr, size_t length);
    int start();
    void stop();
    int subscribe(const void *addr, size_t length);
    void unsubscribe(const void *addr, size_t length);

    // These are under the lock.
    void mend_if_torn();
    int begin_watch(WatchedRange &range);
    bool is_good(WatchedRange &range);
    void fill_cell(const WatchedRange &range);
    bool end_bad_watch(WatchedRange &range, bool may_notify);
    void remove_if_unused(WatchedRange &range);
    bool end_changed_watches(bool may_notify);

    Hit hit_{};
    Tree<WatchedRange> ranges_;
    Tree<Mr> mrs_;
    Ghosts ghosts_;
    uint64_t watches_begun_ = 0;
    bool refuses_, has_insertion_race_, mended_ = false;
    std::atomic<bool> started_ = false, sees_insertions_ = true;
};

// fabric_domains.cpp: libfabric deregisters a dead entry only at its domain's next registration.
void track_domains(fabric::Fabric &verbs_fabric, FabricMonitor &monitor);
void free_dead_entries();

} // namespace pindown::guard
