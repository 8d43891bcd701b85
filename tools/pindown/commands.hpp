// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Each command gives its exit status. std::invalid_argument means that it was called wrongly.
#pragma once

#include "views.hpp"

#include <filesystem>

namespace pindown::tool {

struct RunOptions {
    bool preset = false;
    bool explain = false;
    bool stats = false;
    bool overwrite = false;
    std::optional<std::string> remote, max_bytes, report;
    std::vector<std::string> command;
};

enum class Sought { key, address, either };

struct TopOptions {
    double interval = 2;
    unsigned count = 0; // 0: until interrupted
    unsigned rows = 0;  // 0: as many as fit
    std::optional<std::string> sort;
};

int run(Format format, RunOptions options);
int report(Format format, const Filter &filter, bool all_steps,
           const std::vector<std::string> &paths);
int enable();
int disable();
int status(Format format, const Filter &filter);
// With all, RDMA processes that have no cache are listed too.
int ls(Format format, const Filter &filter, View view, bool all);
int top(Format format, const Filter &filter, View view, bool all, TopOptions options);
int which(Format format, const Filter &filter, Sought sought, const std::string &text);
int flush(Format format, const Filter &filter);
int limits(Format format, const std::vector<std::string> &words);
int doctor(Format format, const std::optional<std::string> &device);
int metrics(const std::optional<std::string> &path, bool with_processes);

// Whether /etc/ld.so.preload names a guard.
bool is_enabled();

// Where the shim should be: beside the libpindown that this program has loaded.
std::string shim_path();
std::string guard_path();
// For the programs that this one starts.
void preload(const std::filesystem::path &library);
// Says so if it has a stack inside. False if PINDOWN_REQUIRE then forbids it.
bool may_run_if_static(const std::string &program);

} // namespace pindown::tool
