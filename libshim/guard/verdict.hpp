// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the guard tells the module and the user: whether the process is guarded, and what it
// stopped.
#pragma once

#include <linux/pindown.h>

#include <cstdint>

namespace pindown::guard {

// Whether the user or the administrator has chosen a policy that a stack's cache would loosen.
// It says so, once.
bool caches_must_be_off();

// Sets a variable of a stack's, and says so if the user had set it otherwise.
void force(const char *name, const char *value);
// The same, unless the user has set it.
void suggest(const char *name, const char *value);

// A line for PINDOWN_EXPLAIN.
[[gnu::format(printf, 1, 2)]] void explain(const char *format, ...);

void guarded(pindown_guard how);

// One line for each stack, with the danger and the remedy. Under PINDOWN_REQUIRE the process ends.
[[gnu::format(printf, 3, 4)]] void unguarded(pindown_guard why, const char *stack,
                                             const char *format, ...);
void unguarded_without_module(const char *stack, int error);

// Counting takes a hit off the fast path, so it stops after this many for one change.
constexpr unsigned most_counted_hits = 256;

// A hit that would have used pages which had been replaced. The module hears of it at once if it is
// urgent, and otherwise soon.
void count_stale_key(bool urgent);

} // namespace pindown::guard
