// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The guard's thread. It lets caches give back the pins of changed ranges, whatever the program is
// doing. Without it keys are just as right. All calls are under the lock.
#pragma once

#include "watch.hpp"

namespace pindown::guard::listener {

// Starts it if need be, and keeps it for as long as the calling thread lives.
void keep_running(int monitor_fd, Cache *const &caches);
bool is_running();

// These may let go of the lock.
void wait_until_out_of(const Cache &cache);
void stop();

void forget_in_child();

} // namespace pindown::guard::listener
