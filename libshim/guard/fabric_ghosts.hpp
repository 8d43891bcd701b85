// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The entries that libfabric alone would still have, with their old pages. The guard has dropped
// them, and remembers the latest few in order to count the stale keys that they would have given.
#pragma once

#include "hooks.hpp"
#include "verdict.hpp"

#include <array>
#include <span>

namespace pindown::guard {

class Ghosts {
public:
    // The entry's watch has changed, and began at that mark of the hooks. Its pages are still
    // pinned.
    void note_change(const Watch &watch, uint64_t since, bool is_cached) {
        const Range entry = watch.range();
        const Watch::Replaced replaced = watch.replaced(entry);
        if (replaced.range.empty())
            return;
        if (hooks::are_at(replaced.caller) || hooks::saw(entry, since))
            return forget(entry);
        if (!is_cached)
            return;
        auto same = std::ranges::find(all_, entry, &Ghost::entry);
        if (same == all_.end())
            *(same = all_.begin() + added_++ % all_.size()) = {};
        *same = {entry, same->replaced.with(replaced.range), hooks::now()};
    }

    [[nodiscard]] bool any() const { return added_ != 0; }

    // Whether a request would have hit such an entry where its pages are old. One that only
    // overlaps an entry takes its place.
    bool would_be_stale(Range request) {
        for (Ghost &ghost : std::span(all_).first(std::min(added_, all_.size()))) {
            if (!ghost.entry.overlaps(request))
                continue;
            if (ghost.entry.with(request) != ghost.entry || hooks::saw(ghost.entry, ghost.since))
                ghost = {};
            ghost.since = hooks::now();
            if (ghost.replaced.overlaps(request) && ghost.hits++ < most_counted_hits)
                return true;
        }
        return false;
    }

    void forget(Range entry) {
        for (Ghost &ghost : std::span(all_).first(std::min(added_, all_.size())))
            if (ghost.entry.overlaps(entry))
                ghost = {};
    }

private:
    struct Ghost {
        Range entry, replaced;
        uint64_t since = 0, hits = 0;
    };

    std::array<Ghost, 64> all_{};
    size_t added_ = 0;
};

} // namespace pindown::guard
