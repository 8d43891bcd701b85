// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Running a program to see what it says.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace pindown::tool {

// It goes on only if execvp() fails.
void become_program(std::vector<std::string> command);

struct Ended {
    int status;         // as from waitpid()
    std::string output; // both streams
};

// The child calls prepare() first, and is killed after a minute.
Ended run_child(const std::vector<std::string> &command, const std::function<void()> &prepare);

} // namespace pindown::tool
