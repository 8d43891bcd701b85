// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The shim's settings, and what it says on stderr.
#pragma once

#include <pindown.h>

namespace pindown::preload {

// Otherwise the guard has loaded it for one stack.
inline constinit bool is_preloaded = false;

struct Settings {
    pindown_options options, for_stacks;
    bool enabled; // not if it is turned off, or a setting is bad
    bool stats, only_stacks;

    [[nodiscard]] bool caches_programs() const { return enabled && is_preloaded && !only_stacks; }
};

const Settings &settings();

enum class Topic { uncached, plain, bypassed, limit };

// One line, the first time that a process meets the topic.
void say_once(Topic topic, const char *what, const char *why);

// For PINDOWN_STATS.
inline bool stats_wanted() { return settings().stats; }
void count(const pindown_stats &stats);
void count_uncached();
void note_caching_stack(const char *stack);
void reset_counts();
void print_counts();

} // namespace pindown::preload
