// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The files of reports: their names, and reading them back.
#pragma once

#include "report.hpp"

#include <cstdio>
#include <filesystem>

namespace pindown::tool {

// job.json with ".0" becomes job.0.json.
std::filesystem::path with_suffix(std::filesystem::path name, const std::string &suffix);

// Opens this rank's file. If another has that name, it takes the next one that is free.
FILE *create_report(const std::string &pattern, bool overwrite);

// Of any version, as text or as JSON. An empty file is named and counted, and a bad one throws.
JobCounts sum_reports(const std::vector<std::string> &paths);

} // namespace pindown::tool
