// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What else lives in a generated program's process, with fork handlers of its own.
#pragma once

#include <functional>

namespace pindown::test {

// From now on malloc() takes a lock, which fork() holds. Real allocators register that handler at
// their first call. A late one does so only now, and so holds the lock while the shim's handlers
// run.
void start_own_allocator(bool late);
bool has_own_allocator();

// Calls fork while another thread runs body under a library's lock. That library is older than the
// shim, so its handler waits for the lock after the shim's have run.
void fork_beside_library(const std::function<void()> &fork, const std::function<void()> &body);

} // namespace pindown::test
