// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What an operation asks of the kernel and of the model of mlx5.
#pragma once

#include "memory.hpp"
#include "mlx5/controls.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include <array>

namespace pindown::bench {

// Counting makes each system call dearer, so no work is timed meanwhile.
class Counters {
public:
    using Counts = std::array<double, 3>; // system calls, UMRs, firmware commands

    Counters() {
        perf_event_attr event{};
        event.size = sizeof event;
        event.type = PERF_TYPE_TRACEPOINT;
        std::ifstream("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id") >> event.config;
        calls_ =
            static_cast<int>(syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
        if (calls_ < 0 || of_model(MODEL_MAGIC) != MODEL_MAGIC_VALUE)
            throw std::runtime_error("counting needs root, under tools/vm --driver mlx5");
    }
    Counters(const Counters &) = delete;
    ~Counters() {
        close(calls_);
        close(config_);
    }

    Counts during(auto action) const {
        const uint32_t umrs = of_model(MODEL_UMRS), commands = of_model(MODEL_COMMANDS);
        const uint64_t before = calls();
        action();
        const uint64_t made = calls() - before - 1; // reading the count is one
        return {static_cast<double>(made), static_cast<double>(of_model(MODEL_UMRS) - umrs),
                static_cast<double>(of_model(MODEL_COMMANDS) - commands)};
    }

private:
    [[nodiscard]] uint64_t calls() const {
        uint64_t count = 0;
        return read(calls_, &count, sizeof count) > 0 ? count : 0;
    }

    [[nodiscard]] uint32_t of_model(model_control control) const {
        uint32_t value = 0;
        return pread(config_, &value, sizeof value,
                     MODEL_CONTROLS_OFFSET + control * off_t{sizeof value}) > 0
                   ? value
                   : 0;
    }

    int calls_, config_ = open("/sys/class/infiniband/mlx5_0/device/config", O_RDONLY | O_CLOEXEC);
};

} // namespace pindown::bench
