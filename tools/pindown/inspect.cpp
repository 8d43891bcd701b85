// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// status, ls, which and flush: one pass over the caches that match.
#include "commands.hpp"
#include "processes.hpp"
#include "safety.hpp"
#include "text.hpp"

#include <stdexcept>

namespace pindown::tool {
namespace {

// Gives the number of entries printed.
size_t list_entries(Format format, const Filter &filter,
                    const std::function<bool(const EntryInfo &)> &wanted) {
    const Node node;
    Listing listing(format);
    size_t count = 0;
    for (const CacheInfo &cache : node.caches(filter))
        node.each_entry(cache, [&](const EntryInfo &entry) {
            if (wanted(entry)) {
                listing.add(entry_row(cache, entry));
                count++;
            }
        });
    listing.finish();
    return count;
}

std::vector<Row> sum_rows(const std::vector<CacheInfo> &caches, View view, bool with_pins = false) {
    std::vector<Row> rows;
    for (const CacheInfo &sum : sum_by(caches, key_of(view)))
        rows.push_back(sum_row(view, sum, with_pins ? pin_fields(sum) : Row()));
    if (with_pins)
        sort_rows(rows, "pinned_bytes");
    return rows;
}

} // namespace

int status(Format format, const Filter &filter) {
    const Node node;
    const auto caches = node.caches(filter);
    const pindown_ioc_node info = node.info();
    CacheInfo total{}, closed{};
    for (const CacheInfo &cache : caches)
        add(total, cache);
    const Ratio running{total.counters.hits, total.counters.hits + total.counters.misses};
    if (filter.empty())
        closed.counters = info.closed;
    add(total, closed);

    auto largest = sum_rows(caches, View::process);
    const Safety safety = recent_safety(node, filter);
    Row record{
        {"verdict", safety_verdict(safety)},
        {"enabled", is_enabled() ? "yes" : "no", false, "whether every process loads the guard"}};
    append(record, safety_fields(safety));
    append(record, {{"running_hit_rate", running, false, "of the processes that are running now"},
                    {"node_used", Bytes{info.used.bytes}, false,
                     "by all users; a page counts once for each process"},
                    byte_limit("node_limit", info.node_limit.bytes),
                    {"processes", largest.size()},
                    {"caches", caches.size(), true}});
    for (Field &field : usage_fields(total, false)) {
        const std::string_view name = field.name;
        if (closed.counters.misses != 0 && (name.starts_with("hit") || name == "misses"))
            field.note = "of all processes since the module was loaded";
        record.push_back(std::move(field));
    }
    largest.resize(std::min<size_t>(largest.size(), 10));
    print_record(format, record, "largest", largest);
    return 0;
}

int ls(Format format, const Filter &filter, View view, bool all) {
    if (view == View::entry) {
        list_entries(format, filter, [](const EntryInfo &) { return true; });
        return 0;
    }
    const Node node;
    auto caches = node.caches(filter);
    if (all) {
        add_uncached_processes(caches, filter);
        node.add_guards(caches, filter);
    }
    print_rows(format, sum_rows(caches, view, all));
    return 0;
}

int which(Format format, const Filter &filter, Sought sought, const std::string &text) {
    auto key = sought == Sought::address ? std::nullopt : parse_number(text);
    if (key > UINT32_MAX)
        key.reset();
    const auto address = sought == Sought::key ? std::nullopt : parse_number(text, 16);
    if (!key && !address)
        throw std::invalid_argument(
            "'" + text + "' is not " +
            (sought == Sought::key       ? "a key: give 32 bits, as 4660 or 0x1234"
             : sought == Sought::address ? "a hexadecimal address"
                                         : "a key or an address, such as 0x1234"));
    if (!list_entries(format, filter, [&](const EntryInfo &entry) {
            return entry.lkey == key || entry.rkey == key ||
                   (address && *address >= entry.start && *address - entry.start < entry.length);
        }))
        throw std::runtime_error(std::string("no entry that you may see ") +
                                 (key ? "has the key " : "") + (key && address ? "or " : "") +
                                 (address ? "covers the address " : "") + text);
    return 0;
}

int flush(Format format, const Filter &filter) {
    const Node node;
    const auto caches = node.caches(filter);
    if (caches.empty() && filter.pid)
        throw std::runtime_error("process " + std::to_string(*filter.pid) +
                                 " has no cache that you may see");
    uint64_t flushed = 0;
    uint64_t deferred = 0;
    uint64_t held = 0;
    for (const CacheInfo &cache : caches) {
        (cache.attach_flags & PINDOWN_ATTACH_TRACK ? deferred : flushed) += node.flush(cache);
        held += cache.held_entries;
    }
    print_record(format, {{"caches", caches.size()},
                          {"flushed", flushed},
                          {"deferred", deferred, deferred == 0},
                          {"still_held", held}});
    return 0;
}

} // namespace pindown::tool
