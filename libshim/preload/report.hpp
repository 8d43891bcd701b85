// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the shim says on standard error.
#pragma once

#include "settings.hpp"

namespace pindown::preload {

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
