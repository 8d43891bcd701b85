// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Standing between a launcher and a program, so that something can be done after its end.
#pragma once

#include <chrono>
#include <functional>

namespace pindown::tool {

// Runs start() in a child, passes on the signals that it did not get itself, and gives its status
// as from waitpid(). Meanwhile it calls tick() at least once in each period.
int supervise(const std::function<int()> &start, std::chrono::seconds period,
              const std::function<void()> &tick);

// Dies of the same signal, or gives the exit status.
int end_like(int status);

} // namespace pindown::tool
