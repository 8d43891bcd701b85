// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "report.hpp"
#include "commands.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <pindown.h>

#include <fstream>
#include <map>
#include <sstream>

namespace pindown::tool {
namespace {

constexpr auto version_field = "pindown_report";
constexpr uint64_t format_version = 1;

struct Count {
    const char *name;
    uint64_t JobCounts::*member;
    const char *note;
};

// clang-format off
constexpr std::array<Count, 15> counts{{
    {"processes", &JobCounts::processes, "that used the cache"},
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
// clang-format on

uint64_t saved_us(const JobCounts &job) {
    const uint64_t timed = job.first_use + job.unmapped + job.other_length_or_rights + job.evicted +
                           job.idle_too_long + job.given_back;
    return timed == 0 ? 0
                      : static_cast<uint64_t>(__uint128_t{job.hits} * job.registering_us / timed);
}

std::string verdict(const JobCounts &job) {
    if (job.processes == 0)
        return "no process used the cache: there was no RDMA (ranks on one node share memory) or "
               "no "
               "module, a stack kept its own cache, or the default found nothing to cache (--stats "
               "says which)";
    if (job.hits == 0)
        return fmt::format("no gain: none of {} requests hit", job.requests);
    return fmt::format("{} of {} requests hit, which saved about {:.1f} ms", job.hits, job.requests,
                       static_cast<double>(saved_us(job)) / 1000);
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

// The numbers among a report's fields.
std::map<std::string, uint64_t> read_numbers(std::istream &file) {
    std::map<std::string, uint64_t> numbers;
    if (file.peek() == '{') {
        const auto json = nlohmann::json::parse(file, nullptr, false);
        for (const auto &[name, value] : json.items())
            if (value.is_number_unsigned())
                numbers[name] = value;
        return numbers;
    }
    std::string line, name, value;
    while (std::getline(file, line) && std::istringstream(line) >> name >> value) {
        if (uint64_t number = 0; pindown_parse_size(value.c_str(), &number) == 0)
            numbers[name] = number;
    }
    return numbers;
}

} // namespace

JobCounts count_job(const CachesById &caches) {
    JobCounts job{};
    std::map<uint32_t, uint64_t> peaks;
    uint64_t registering_ns = 0;
    for (const auto &[id, cache] : caches) {
        const auto &reasons = cache.misses.reasons;
        job.requests += cache.counters.hits + cache.counters.misses + cache.passed_on;
        job.hits += cache.counters.hits;
        job.registrations += cache.counters.registrations + cache.passed_on;
        job.first_use += reasons[PINDOWN_REASON_FIRST_USE];
        job.unmapped += reasons[PINDOWN_REASON_UNMAPPED];
        job.other_length_or_rights += reasons[PINDOWN_REASON_SHAPE] + reasons[PINDOWN_REASON_EXACT];
        job.evicted += reasons[PINDOWN_REASON_LIMIT];
        job.idle_too_long += reasons[PINDOWN_REASON_IDLE];
        job.given_back += reasons[PINDOWN_REASON_GIVEN_BACK];
        const uint64_t by_policy = std::min(cache.passed_on_by_policy, cache.passed_on);
        job.uncached_kind += cache.passed_on - by_policy;
        job.remote_policy += by_policy;
        job.covering_would_hit += reasons[PINDOWN_REASON_EXACT];
        registering_ns += cache.misses.ns;
        peaks[cache.pid] = std::max<uint64_t>(peaks[cache.pid], cache.misses.peak_pinned_bytes);
    }
    job.processes = peaks.size();
    job.registering_us = registering_ns / 1000;
    for (const auto &[pid, bytes] : peaks)
        job.peak_pinned_bytes += bytes;
    return job;
}

std::filesystem::path report_of_rank(std::filesystem::path name, const char *rank) {
    return name.replace_extension(rank + name.extension().native());
}

void add_report(JobCounts &sum, const std::string &path) {
    std::error_code absent;
    if (const auto first = report_of_rank(path, "0");
        !std::filesystem::exists(path, absent) && exists(first, absent))
        throw std::runtime_error(fmt::format(
            "there is no {}: each rank has its own report, so name them all, from {} on", path,
            first.native()));
    std::ifstream file(path);
    if (file.peek(), !file.is_open() || file.bad())
        throw std::system_error(errno, std::generic_category(), "cannot read " + path);
    auto numbers = read_numbers(file);
    if (numbers[version_field] > format_version)
        throw std::runtime_error(path + " is a report from a later release of pindown");
    for (const Count &count : counts) {
        if (numbers[version_field] == 0 || !numbers.contains(count.name))
            throw std::runtime_error(path + " is not a whole report from 'pindown run --report'");
        sum.*count.member += numbers[count.name];
    }
}

Row report_fields(const JobCounts &job) {
    Row row{{version_field, format_version}, {"verdict", verdict(job)}};
    row.push_back({"measured_against", "plain verbs, which registers for every request; a stack's "
                                       "own cache would have had hits too"});
    std::ranges::copy(advice(job), std::back_inserter(row));
    for (const Count &count : counts) {
        row.push_back({.name = count.name, .value = job.*count.member, .note = count.note});
        if (count.member == &JobCounts::peak_pinned_bytes)
            row.back().value = Bytes{job.peak_pinned_bytes};
        if (count.member == &JobCounts::registering_us)
            row.push_back({.name = "saved_us",
                           .value = saved_us(job),
                           .note = "the hits, at the mean time of those"});
    }
    return row;
}

int report(Format format, const Filter &filter, const std::vector<std::string> &paths) {
    if (!paths.empty() && !filter.empty())
        throw std::invalid_argument("report takes files or a filter, but not both");
    CachesById caches;
    if (paths.empty())
        Node().update_recent(caches, filter);
    JobCounts job = count_job(caches);
    if (paths.empty() && job.processes == 0)
        throw std::runtime_error("no such process that you may see has used the cache in the last "
                                 "ten minutes");
    for (const std::string &path : paths)
        add_report(job, path);
    print_record(format, report_fields(job));
    return 0;
}

} // namespace pindown::tool
