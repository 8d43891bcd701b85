// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Reading and replacing small files. Failures throw std::system_error, with the file's name.
#pragma once

#include <sys/types.h>

#include <string>

namespace pindown::tool {

// A file of more than 1 MiB is refused.
std::string read_small_file(const std::string &path);

// A reader finds the old text or the new, even after a crash.
void replace_file(const std::string &path, const std::string &text, mode_t mode);

} // namespace pindown::tool
