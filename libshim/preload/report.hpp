// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The shim's settings, and what it says on stderr.
#pragma once

#include <pindown.h>

namespace pindown::preload {

// Null if the shim is turned off, or a setting is bad.
const pindown_options *options();

enum class Topic { uncached, bypassed, limit };

// One line, the first time that a process meets the topic.
void say_once(Topic topic, const char *what, const char *why);

// For PINDOWN_STATS.
bool stats_wanted();
void count(const pindown_stats &stats);
void count_uncached();
void reset_counts();
void print_counts(bool saw_pd);

} // namespace pindown::preload
