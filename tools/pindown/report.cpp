// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "report.hpp"
#include "commands.hpp"
#include "report_files.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

namespace pindown::tool {
namespace {

// It claims no saving. A hit may be a small part of its entry, and its size is not counted.
std::string cache_verdict(const JobCounts &job) {
    return fmt::format("{} of {} requests hit pindown's cache, at a cost of {:.1f} ms in its "
                       "misses and up to {} pinned",
                       job.hits, job.requests, static_cast<double>(job.registering_us) / 1000,
                       size_text(job.peak_pinned_bytes));
}

std::string verdict(const JobCounts &job) {
    const bool has_guards = job.guarded + job.unguarded != 0;
    std::string text = has_guards || job.version_1_reports == 0 ? safety_verdict(job) : "";
    auto add = [&](const std::string &part) { text += (text.empty() ? "" : "; ") + part; };
    if (job.version_1_reports != 0)
        add("reports of version 1 do not say what was guarded");
    if (job.empty_reports != 0)
        add(fmt::format("{} not counted",
                        job.empty_reports == 1
                            ? "1 empty report is"
                            : fmt::format("{} empty reports are", job.empty_reports)));
    if (job.processes != 0)
        add(cache_verdict(job));
    else if (!has_guards)
        add("no process used pindown's cache");
    return text;
}

struct Advice {
    uint64_t misses;
    const char *setting, *effect;
};

Row advice(const JobCounts &job) {
    const Advice best = std::max(
        {Advice{job.covering_would_hit, "PINDOWN_REMOTE=covering", "would hit under covering"},
         Advice{job.evicted, "PINDOWN_MAX_BYTES",
                "would hit with more room: raise it if it is set, else 'ulimit -l' or 'pindown "
                "limits'"},
         Advice{job.idle_too_long, "idle_ms",
                "would hit with a longer idle time: see PINDOWN_IDLE_MS and 'pindown limits'"},
         Advice{
             job.remote_policy, "PINDOWN_REMOTE=fenced",
             "could have been cached under fenced, which ends a key at its release as off does"}},
        [](const Advice &a, const Advice &b) { return a.misses < b.misses; });
    if (best.misses == 0)
        return {{"advice", "no setting would have helped"}, {"setting", Absent{"-"}}};
    return {{"advice", fmt::format("{} of {} {}", best.misses, job.registrations, best.effect)},
            {"setting", best.setting}};
}

// For a cache, or for the sums of a job's.
void add_requests(JobCounts &job, const auto &counts) {
    const auto &reasons = counts.misses.reasons;
    job.requests += counts.counters.hits + counts.counters.misses + counts.passed_on;
    job.hits += counts.counters.hits;
    job.registrations += counts.counters.registrations + counts.passed_on;
    job.registering_us += counts.misses.ns / 1000;
    job.first_use += reasons[PINDOWN_REASON_FIRST_USE];
    job.unmapped += reasons[PINDOWN_REASON_UNMAPPED];
    job.other_length_or_rights += reasons[PINDOWN_REASON_SHAPE] + reasons[PINDOWN_REASON_EXACT];
    job.evicted += reasons[PINDOWN_REASON_LIMIT];
    job.idle_too_long += reasons[PINDOWN_REASON_IDLE];
    job.given_back += reasons[PINDOWN_REASON_GIVEN_BACK];
    const uint64_t by_policy = std::min(counts.passed_on_by_policy, counts.passed_on);
    job.uncached_kind += counts.passed_on - by_policy;
    job.remote_policy += by_policy;
    job.covering_would_hit += reasons[PINDOWN_REASON_EXACT];
}

JobCounts count_recent(const Filter &filter) {
    JobRecords records;
    records.update(Node(), filter);
    return records.count();
}

// The module's sums have every guard, and the caches that have ended.
JobCounts count_all_steps(const Filter &filter) {
    if (!filter.job || filter.job->find('/') != std::string::npos || filter.pid || filter.cgroup ||
        filter.device)
        throw std::invalid_argument(
            "--all-steps takes --job, with no slash, and no other filter but --user");
    const Node node;
    JobRecords running;
    for (const CacheInfo &cache : node.caches(filter))
        if (kill(static_cast<pid_t>(cache.pid), 0) == 0 ||
            errno != ESRCH) // else it has been summed
            running.caches[cache.id] = cache;
    for (const CacheInfo &cache : node.ended_caches(filter))
        running.caches.erase(cache.id);

    JobCounts job = running.count();
    const pindown_job_sums sums = node.job_sums(filter);
    for (uint32_t guard = PINDOWN_GUARD_WATCHED; guard < std::size(sums.guards); guard++)
        job.count(guard, sums.guards[guard] > INT64_MAX ? 0 : sums.guards[guard]);
    job.stale_keys = sums.stale_keys;
    job.processes += sums.processes;
    job.peak_pinned_bytes += sums.misses.peak_pinned_bytes;
    add_requests(job, sums);
    return job;
}

} // namespace

// In this order, so that a cache which ends meanwhile is seen at least once.
void JobRecords::update(const Node &node, const Filter &filter) {
    for (const auto &some : {node.caches(filter), node.ended_caches(filter)})
        for (const CacheInfo &cache : some)
            if (std::string_view(cache.job) != no_job)
                caches[cache.id] = cache;
    for (const auto &[id, process] : node.guards(filter))
        guards[id] = process;
}

JobCounts JobRecords::count() const {
    JobCounts job{};
    job.count(guards);
    std::map<uint32_t, uint64_t> peaks;
    for (const auto &[id, cache] : caches) {
        add_requests(job, cache);
        peaks[cache.pid] = std::max<uint64_t>(peaks[cache.pid], cache.misses.peak_pinned_bytes);
    }
    job.processes = peaks.size();
    for (const auto &[pid, bytes] : peaks)
        job.peak_pinned_bytes += bytes;
    return job;
}

Row report_fields(const JobCounts &job) {
    Row row{{version_field, format_version}, {"verdict", verdict(job)}};
    append(row, safety_fields(job));
    for (const Count &count : gap_counts)
        row.push_back({count.name, job.*count.member, job.*count.member == 0, count.note});
    row.push_back({"measured_against", "plain verbs, which registers for every request; a stack's "
                                       "own cache would have had hits too"});
    append(row, advice(job));
    if (job.version_1_reports == 0)
        row.push_back({"saved_us", Absent{"-"}});
    else
        row.push_back({"saved_us", job.saved_us, false,
                       "in version 1's reports, with each hit at the mean miss"});
    for (const Count &count : cache_counts) {
        row.push_back({.name = count.name, .value = job.*count.member, .note = count.note});
        if (count.member == &JobCounts::peak_pinned_bytes)
            row.back().value = Bytes{job.peak_pinned_bytes};
    }
    return row;
}

int report(Format format, const Filter &filter, bool all_steps,
           const std::vector<std::string> &paths) {
    if (!paths.empty() && (!filter.empty() || all_steps))
        throw std::invalid_argument("report takes files or a filter, but not both");
    const JobCounts job = !paths.empty() ? sum_reports(paths)
                          : all_steps    ? count_all_steps(filter)
                                         : count_recent(filter);
    if (paths.empty() && job.processes + job.guarded + job.unguarded == 0)
        throw std::runtime_error(fmt::format("no such process that you may see has started a stack "
                                             "under the guard, or used pindown's cache{}{}",
                                             all_steps ? "" : ", in the last ten minutes",
                                             is_enabled() ? "" : "; this node is not enabled"));
    print_record(format, report_fields(job));
    return 0;
}

} // namespace pindown::tool
