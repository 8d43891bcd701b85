// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "safety.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace pindown::tool {
namespace {

bool is_safe(uint32_t guard) {
    return guard == PINDOWN_GUARD_WATCHED || guard == PINDOWN_GUARD_CACHE_OFF;
}

// A later module may know more of them.
const Exposure &exposure_of(uint32_t guard) {
    const auto *known = std::ranges::find(exposures, guard, &Exposure::guard);
    return known != exposures.end() ? *known : exposure_of(PINDOWN_UNGUARDED_FAILED);
}

const char *processes(uint64_t count) { return count == 1 ? "process" : "processes"; }

} // namespace

void Safety::count(uint32_t guard, uint64_t processes) {
    (is_safe(guard) ? guarded : unguarded) += processes;
    if (!is_safe(guard))
        this->*exposure_of(guard).processes += processes;
}

void Safety::count(const CachesById &guards) {
    for (const auto &[id, process] : guards) {
        count(process.guard);
        stale_keys += process.stale_keys;
    }
}

Safety recent_safety(const Node &node, const Filter &filter) {
    Safety safety{};
    safety.count(node.guards(filter));
    return safety;
}

std::string safety_verdict(const Safety &safety) {
    std::vector<std::string> parts;
    for (const Exposure &exposure : exposures)
        if (const uint64_t count = safety.*exposure.processes)
            parts.push_back(fmt::format("{} {} not guarded: {} ({})", count,
                                        exposure.guard != 0 ? processes(count)
                                        : count == 1        ? "command"
                                                            : "commands",
                                        exposure.why, exposure.remedy));
    if (const uint64_t all = safety.guarded + safety.unguarded;
        safety.guarded + safety.stale_keys != 0)
        parts.push_back(fmt::format("{} of {} {} guarded; {} stale key{} stopped", safety.guarded,
                                    all, processes(all), safety.stale_keys,
                                    safety.stale_keys == 1 ? "" : "s"));
    return parts.empty() ? "the guard met no UCX, libfabric or Open MPI"
                         : fmt::format("{}", fmt::join(parts, "; "));
}

Row safety_fields(const Safety &safety) {
    Row row{{"guarded", safety.guarded, false, "processes whose stack could use no stale key"},
            {"unguarded", safety.unguarded, false, "processes whose stack could"},
            {"stale_keys", safety.stale_keys, false, "stopped; each would have moved wrong bytes"}};
    for (const Exposure &exposure : exposures)
        append(row, {{exposure.field, safety.*exposure.processes, safety.*exposure.processes == 0,
                      exposure.why}});
    return row;
}

Row guard_fields(const CacheInfo &process) {
    Row row{{"guarded", Absent{"-"}}, {"stale_keys", process.stale_keys}};
    if (process.guard != 0)
        row[0].value = is_safe(process.guard) ? "yes" : "no";
    return row;
}

} // namespace pindown::tool
