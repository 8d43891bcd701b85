// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "views.hpp"
#include "processes.hpp"
#include "safety.hpp"

#include <fmt/core.h>

namespace pindown::tool {
namespace {

constexpr bool detail = true;

// Local write; remote write, read and atomic; relaxed ordering.
std::string access_text(uint32_t access) {
    std::string text = "wWRAo";
    constexpr std::array bits{1U, 2U, 4U, 8U, PINDOWN_ACCESS_RELAXED};
    for (size_t i = 0; i < bits.size(); i++)
        if (!(access & bits[i]))
            text[i] = '-';
    return text;
}

// A string in JSON too, where many readers would round a number of 64 bits.
std::string hex(uint64_t number) { return fmt::format("{:#x}", number); }

const char *state(const EntryInfo &entry) {
    if (entry.dead)
        return "dead";
    return entry.holders ? "held" : "idle";
}

Row identity(View view, const CacheInfo &sum) {
    switch (view) {
    case View::process:
        return {{"pid", sum.pid}, {"user", user_name(sum.uid)}, {"uid", sum.uid, detail}};
    case View::user:
        return {{"user", user_name(sum.uid)}, {"uid", sum.uid, detail}};
    case View::device:
        return {{"device", sum.device}};
    default:
        return {{"cache", sum.id},
                {"pid", sum.pid},
                {"device", sum.device},
                {"pdn", sum.pd_number},
                {"mode", sum.attach_flags & PINDOWN_ATTACH_TRACK ? "library" : "kernel"},
                {"remote", policy_name(sum.policy)}};
    }
}

} // namespace

std::string (*key_of(View view))(const CacheInfo &) {
    switch (view) {
    case View::process:
        return [](const CacheInfo &cache) { return std::to_string(cache.pid); };
    case View::user:
        return [](const CacheInfo &cache) { return std::to_string(cache.uid); };
    case View::device:
        return [](const CacheInfo &cache) { return std::string(cache.device); };
    default:
        return [](const CacheInfo &cache) { return std::to_string(cache.id); };
    }
}

Row usage_fields(const CacheInfo &sum, bool brief) {
    const pindown_counters &counters = sum.counters;
    Row row{
        {"entries", sum.entries},
        {"held_entries", sum.held_entries, detail},
        {"held_bytes", Bytes{sum.held_bytes}, !detail,
         "in use; a page counts for each entry on it"},
        {"idle_bytes", Bytes{sum.idle_bytes}, !detail, "can be taken back; counted the same way"},
        {"charged_bytes", Bytes{sum.bytes}, detail,
         "held or idle; a page counts once for each cache"},
        {"hits", counters.hits},
        {"misses", counters.misses},
        {"hit_rate", Ratio{counters.hits, counters.hits + counters.misses}},
        {"registrations", counters.registrations, detail},
        {"rechecks", counters.rechecks, detail},
        {"races", counters.races, detail},
        {"unkept", counters.unkept, brief},
        {"refused", counters.refused, brief}};

    static const auto names = [] {
        std::array<std::string, cause_names.size()> names;
        for (size_t cause = 0; cause < names.size(); cause++)
            names[cause] = std::string("died_") + cause_names[cause];
        return names;
    }();
    size_t commonest = 0;
    for (size_t cause = 0; cause < names.size(); cause++) {
        row.push_back(
            {names[cause].c_str(), counters.deaths[cause], brief || !counters.deaths[cause]});
        if (counters.deaths[cause] > counters.deaths[commonest])
            commonest = cause;
    }
    row.push_back({"died_of", Absent{"-"}, !brief});
    if (counters.deaths[commonest])
        row.back().value = cause_names[commonest];
    return row;
}

Row sum_row(View view, const CacheInfo &sum, const Row &rates) {
    Row row = identity(view, sum);
    append(row, rates);
    append(row, usage_fields(sum, true));
    if (view == View::process || view == View::cache)
        row.push_back({"command", sum.comm});
    return row;
}

Row pin_fields(const CacheInfo &sum) {
    Row row{{"cached", sum.id != 0 ? "yes" : "no"}, {"pinned_bytes", Bytes{pinned_bytes(sum.pid)}}};
    append(row, guard_fields(sum));
    return row;
}

Row entry_row(const CacheInfo &cache, const EntryInfo &entry, const Row &rates) {
    Row row{{"pid", cache.pid},
            {"user", user_name(cache.uid), detail},
            {"cache", cache.id, detail},
            {"device", cache.device},
            {"address", hex(entry.start)},
            {"length", Bytes{entry.length}},
            {"iova", hex(entry.iova), detail},
            {"access", access_text(entry.access)},
            {"lkey", hex(entry.lkey)},
            {"rkey", hex(entry.rkey)},
            {"state", state(entry)},
            {"holders", entry.holders, detail},
            {"idle_ms", entry.idle_ms, detail},
            {"node", entry.node, detail},
            {"hits", entry.hits},
            {"command", cache.comm}};
    row.insert(row.end() - 2, rates.begin(), rates.end());
    return row;
}

Field byte_limit(const char *name, uint64_t bytes) {
    return bytes == PINDOWN_UNLIMITED ? Field{name, Absent{"unlimited"}}
                                      : Field{name, Bytes{bytes}};
}

} // namespace pindown::tool
