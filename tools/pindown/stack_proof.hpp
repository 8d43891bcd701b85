// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Proving the guard on the UCX and the libfabric that the loader finds.
#pragma once

#include <string>
#include <vector>

namespace pindown::tool {

enum class Outcome { guarded, stale = 3, untried, absent };

struct Proof {
    std::string stack;
    Outcome outcome;
    std::string detail;
};

// Each in a process of its own, which has the guard. Those that are absent are left out.
std::vector<Proof> prove_stacks();

// That process. It prints the detail last, and gives the outcome as its status.
int prove_in_this_process(const std::string &stack);

} // namespace pindown::tool
