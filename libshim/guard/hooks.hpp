// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Which changes the hooks of a stack would have seen. Only the count of stale keys needs this, and
// only for libfabric, whose own monitor does not run beside the guard's.
#pragma once

#include "watch.hpp"

namespace pindown::guard::hooks {

// Finds the functions that libfabric would patch, and listens to UCX if it has patched them.
void prepare();

// Another library's hook tells of a range. It takes no lock.
void heard(Range range);

// A mark in time, and whether hooks would have seen a change to the range since then. In doubt,
// they would.
uint64_t now();
bool saw(Range range, uint64_t since);
bool are_at(uintptr_t instruction);

} // namespace pindown::guard::hooks
