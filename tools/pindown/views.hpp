// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The rows that status, ls, top and which share.
#pragma once

#include "node.hpp"
#include "output.hpp"

namespace pindown::tool {

enum class View { process, user, device, cache, entry };

// What tells one row of a view from another. The entry view has no sums.
std::string (*key_of(View view))(const CacheInfo &);

// The fields of rates go in front of the totals.
Row sum_row(View view, const CacheInfo &sum, const Row &rates = {});
// For the process view with --all: whether the process has a cache, all that it has pinned, and its
// guard.
Row pin_fields(const CacheInfo &sum);
Row entry_row(const CacheInfo &cache, const EntryInfo &entry, const Row &rates = {});

// Amounts and counters. Brief leaves all but the main ones to --details.
Row usage_fields(const CacheInfo &sum, bool brief);

Field byte_limit(const char *name, uint64_t bytes);

} // namespace pindown::tool
