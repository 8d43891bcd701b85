// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// metrics: Prometheus's text format.
#include "commands.hpp"
#include "files.hpp"
#include "safety.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>

namespace pindown::tool {
namespace {

struct Family {
    const char *name;
    const char *help;
    __u64 (*read)(const CacheInfo &);
    bool per_process = true;
};

// clang-format off
constexpr std::array<Family, 11> families{{
    {"entries", "Live entries.", [](auto &c) { return c.entries; }},
    {"held_bytes", "Pages under entries that have holders.", [](auto &c) { return c.held_bytes; }},
    {"idle_bytes", "Pages under entries without holders.", [](auto &c) { return c.idle_bytes; }},
    {"hits_total", "Acquires served by an entry.", [](auto &c) { return c.counters.hits; }},
    {"misses_total", "Acquires that registered.", [](auto &c) { return c.counters.misses; }},
    {"held_entries", "Entries that have holders.", [](auto &c) { return c.held_entries; }, false},
    {"registrations_total", "Memory regions made.",
     [](auto &c) { return c.counters.registrations; }, false},
    {"rechecks_total", "Acquires that checked protections again.",
     [](auto &c) { return c.counters.rechecks; }, false},
    {"races_total", "Registrations that an invalidation overtook.",
     [](auto &c) { return c.counters.races; }, false},
    {"unkept_total", "Misses that a limit or a race kept out of the cache.",
     [](auto &c) { return c.counters.unkept; }, false},
    {"refused_total", "Acquires of memory that is never cached.",
     [](auto &c) { return c.counters.refused; }, false},
}};
// clang-format on

std::string header(std::string_view name, const char *help) {
    return fmt::format("# HELP pindown_{0} {1}\n# TYPE pindown_{0} {2}\n", name, help,
                       name.ends_with("_total") ? "counter" : "gauge");
}

std::string single(std::string_view name, const char *help, uint64_t value) {
    return header(name, help) + fmt::format("pindown_{} {}\n", name, value);
}

std::string label(std::string_view text) {
    std::string result;
    for (const char letter : printable(text)) {
        if (letter == '"' || letter == '\\')
            result += '\\';
        result += letter;
    }
    return result;
}

std::string process_metrics(const std::vector<CacheInfo> &caches) {
    const auto sums = sum_by(caches, [](const CacheInfo &cache) {
        return fmt::format("{} {}", cache.pid, cache.device);
    });
    std::string text;
    for (const Family &family : families) {
        if (!family.per_process)
            continue;
        text += header(fmt::format("process_{}", family.name), family.help);
        for (const CacheInfo &sum : sums)
            text += fmt::format(
                "pindown_process_{}{{pid=\"{}\",user=\"{}\",command=\"{}\",device=\"{}\"}} {}\n",
                family.name, sum.pid, label(user_name(sum.uid)), label(sum.comm), label(sum.device),
                family.read(sum));
    }
    return text;
}

// The gauges reach back ten minutes, so that no scrape misses a short job.
std::string guard_metrics(const Node &node) {
    const Safety safety = recent_safety(node, {});
    std::string text = single("guarded_processes",
                              "Those that run, or ended in the last ten minutes.", safety.guarded);
    text +=
        header("unguarded_processes", "Those whose stack may use a stale key, over the same time.");
    for (const Exposure &exposure : exposures)
        if (exposure.guard != 0)
            text += fmt::format("pindown_unguarded_processes{{reason=\"{}\"}} {}\n", exposure.word,
                                safety.*exposure.processes);
    return text + single("stale_keys_total",
                         "Hits that would have moved wrong bytes, and were stopped.",
                         std::max<uint64_t>(node.info().stale_keys, safety.stale_keys));
}

std::string node_metrics(bool with_processes) {
    const Node node;
    pindown_ioc_node info = node.info();
    std::vector<CacheInfo> caches;
    // A cache that closes during the scan is counted twice or not at all, and Prometheus takes the
    // dip for a restart. So scan until none has.
    for (int attempt = 0; attempt < 10; attempt++) {
        const pindown_counters closed = info.closed;
        caches = node.caches();
        info = node.info();
        if (std::memcmp(&closed, &info.closed, sizeof closed) == 0)
            break;
    }
    CacheInfo total{};
    total.counters = info.closed;
    for (const CacheInfo &cache : caches)
        add(total, cache);

    std::string text = guard_metrics(node) + single("caches", "Open caches.", caches.size());
    text += single("node_used_bytes", "The charge against the node's limit.", info.used.bytes);
    text += single("node_limit_bytes", "The node's limit.", info.node_limit.bytes);
    for (const Family &family : families)
        text += single(family.name, family.help, family.read(total));
    text += header("deaths_total", "Entries that left the cache.");
    for (size_t cause = 0; cause < cause_names.size(); cause++)
        text += fmt::format("pindown_deaths_total{{cause=\"{}\"}} {}\n", cause_names[cause],
                            total.counters.deaths[cause]);
    return with_processes ? text + process_metrics(caches) : text;
}

} // namespace

int metrics(const std::optional<std::string> &path, bool with_processes) {
    // Failing for want of the module would leave the collector with the last good file for ever.
    const bool is_up = access(device_path, F_OK) == 0;
    std::string text = single("up", "Whether the module is loaded.", is_up);
    text += single("enabled", "Whether every process loads the guard.", is_enabled());
    if (is_up)
        text += node_metrics(with_processes);
    if (path)
        replace_file(*path, text, 0644); // the collector must never read half a file
    else
        fmt::print("{}", text);
    return 0;
}

} // namespace pindown::tool
