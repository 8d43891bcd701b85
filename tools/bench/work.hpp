// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A work is what the subjects are timed on; a case is one point of it.
#pragma once

#include "subject.hpp"

#include <array>
#include <string_view>
#include <vector>

namespace pindown::bench {

struct Case {
    uint64_t size;    // of a buffer
    uint64_t entries; // in the cache
    uint64_t threads;
    uint64_t trace; // index into trace_names
    uint64_t seed;
};

// One value for each of the work's metrics.
using Sample = std::array<double, 7>;

// A case, set up for one subject.
class Trial {
public:
    virtual ~Trial() = default;
    virtual Sample sample() = 0;
};

// The member of Case that a work varies.
enum class Axis { none, size, entries, threads, trace };

struct Work {
    std::string name;
    std::string title;
    Axis axis;
    std::vector<std::string> metrics;
    std::vector<std::string> subjects; // those that it can measure
    std::unique_ptr<Trial> (*prepare)(const std::string &subject, const Settings &settings,
                                      const Case &point);
};

const std::vector<Work> &works();

constexpr std::array<std::string_view, 6> trace_names = {"halo", "all-to-all", "window",
                                                         "zipf", "loop",       "phases"};
constexpr uint64_t trace_limit = uint64_t{16} << 20;

std::unique_ptr<Trial> prepare_trace(const std::string &subject, const Settings &settings,
                                     const Case &point);

} // namespace pindown::bench
