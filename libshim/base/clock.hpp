// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// std::chrono::steady_clock would need the C++ runtime.
#pragma once

#include <chrono>
#include <ctime>

namespace pindown {

using Time = std::chrono::nanoseconds; // since boot

inline Time now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return std::chrono::seconds(time.tv_sec) + Time(time.tv_nsec);
}

} // namespace pindown
