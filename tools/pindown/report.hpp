// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A job's counts, and the verdict that follows from them.
#pragma once

#include "safety.hpp"

namespace pindown::tool {

inline constexpr auto version_field = "pindown_report";
inline constexpr uint64_t format_version = 2;

// Each is a sum over the job's processes, so the reports of its ranks add up.
struct JobCounts : Safety {
    uint64_t processes, requests, hits, registrations, registering_us, peak_pinned_bytes;
    uint64_t first_use, unmapped, other_length_or_rights, evicted, idle_too_long, given_back,
        uncached_kind, remote_policy;
    uint64_t covering_would_hit; // of other_length_or_rights
    uint64_t empty_reports, version_1_reports;
    uint64_t saved_us; // as those of version 1 gave it
};

struct Count {
    const char *name;
    uint64_t JobCounts::*member;
    const char *note;
};

// Every report has these, in this order and at its end.
// clang-format off
inline constexpr std::array<Count, 15> cache_counts{{
    {"processes", &JobCounts::processes, "that used pindown's cache"},
    {"requests", &JobCounts::requests, "registrations asked for"},
    {"hits", &JobCounts::hits, "of them served by the cache"},
    {"registrations", &JobCounts::registrations, "made"},
    {"registering_us", &JobCounts::registering_us, "spent in those that the cache made"},
    {"peak_pinned_bytes", &JobCounts::peak_pinned_bytes, "the sum of each process's peak VmPin"},
    {"missed_first_use", &JobCounts::first_use, "a buffer not seen before"},
    {"missed_unmapped", &JobCounts::unmapped, "its memory was unmapped or discarded"},
    {"missed_shape", &JobCounts::other_length_or_rights, "cached with another length or rights"},
    {"missed_evicted", &JobCounts::evicted, "a limit had no room for it"},
    {"missed_idle", &JobCounts::idle_too_long, "unused for the idle time"},
    {"missed_given_back", &JobCounts::given_back, "at a fork, a flush, or memory pressure"},
    {"missed_kind", &JobCounts::uncached_kind, "memory or rights that are not cached"},
    {"missed_policy", &JobCounts::remote_policy, "remote rights, under the policy off"},
    {"covering_would_hit", &JobCounts::covering_would_hit, "of missed_shape"},
}};

// The text form leaves these out while they are zero.
inline constexpr std::array<Count, 2> gap_counts{{
    {"empty_reports", &JobCounts::empty_reports, "of ranks that were killed, or still run"},
    {"version_1_reports", &JobCounts::version_1_reports, "which say nothing of the guard"},
}};
// clang-format on

// What the module has told of a job so far.
struct JobRecords {
    CachesById caches, guards;

    // Adds or replaces those that run, or have ended in the last ten minutes.
    void update(const Node &node, const Filter &filter);
    [[nodiscard]] JobCounts count() const;
};

Row report_fields(const JobCounts &job);

} // namespace pindown::tool
