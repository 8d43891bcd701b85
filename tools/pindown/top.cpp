// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// top: a view again and again, with the rates between one look and the next.
#include "commands.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <thread>
#include <unordered_map>

namespace pindown::tool {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Remembers the counts of the last look. What it did not see then has counted from zero.
class Rates {
public:
    Rates(const Filter &filter, View view) : filter_(filter), view_(view) {}

    std::vector<Row> look(size_t most_rows) {
        const auto now = Clock::now();
        seconds_ = Seconds(now - last_look_).count();
        last_look_ = now;
        const auto caches = node_.caches(filter_);
        return view_ == View::entry ? busiest_entries(caches, most_rows) : sums(caches, most_rows);
    }

    [[nodiscard]] const Node &node() const { return node_; }

private:
    struct Events {
        uint64_t hits = 0, misses = 0;
    };

    [[nodiscard]] uint64_t per_second(uint64_t events) const {
        return std::llround(static_cast<double>(events) / seconds_);
    }

    // Differences are taken for each cache, so that one which closes does not lower its row's.
    std::vector<Row> sums(const std::vector<CacheInfo> &caches, size_t most_rows) {
        const auto key = key_of(view_);
        std::map<std::string, Events> recent;
        std::map<uint32_t, Events> counts;
        for (const CacheInfo &cache : caches) {
            const Events now = counts[cache.id] = {cache.counters.hits, cache.counters.misses};
            const Events before = cache_counts_[cache.id];
            recent[key(cache)].hits += now.hits - std::min(now.hits, before.hits);
            recent[key(cache)].misses += now.misses - before.misses;
        }
        cache_counts_ = std::move(counts);

        std::vector<Row> rows;
        for (const CacheInfo &sum : sum_by(caches, key)) {
            if (rows.size() == most_rows)
                break;
            const Events events = recent[key(sum)];
            Row row = sum_row(view_, sum,
                              {{"hits_per_s", per_second(events.hits)},
                               {"misses_per_s", per_second(events.misses)}});
            for (Field &field : row)
                field.is_detail |=
                    field.name == std::string("hits") || field.name == std::string("misses");
            rows.push_back(std::move(row));
        }
        return rows;
    }

    std::vector<Row> busiest_entries(const std::vector<CacheInfo> &caches, size_t most_rows) {
        struct Seen {
            const CacheInfo *cache;
            EntryInfo entry;
            uint32_t recent_hits;
        };
        std::vector<Seen> seen;
        std::unordered_map<uint64_t, uint32_t> hits(entry_hits_.size());
        for (const CacheInfo &cache : caches)
            node_.each_entry(cache, [&](const EntryInfo &entry) {
                const uint64_t name = uint64_t{cache.id} << 32 | entry.lkey;
                const auto before = entry_hits_.find(name);
                // A count that fell belongs to a new entry with an old key, or has wrapped.
                const bool is_new = before == entry_hits_.end() || before->second > entry.hits;
                seen.push_back({&cache, entry, entry.hits - (is_new ? 0 : before->second)});
                hits[name] = entry.hits;
            });
        entry_hits_ = std::move(hits);

        const auto last = seen.begin() + static_cast<ptrdiff_t>(std::min(most_rows, seen.size()));
        std::partial_sort(seen.begin(), last, seen.end(), [](const Seen &a, const Seen &b) {
            return std::tie(a.recent_hits, a.entry.length, b.entry.start) >
                   std::tie(b.recent_hits, b.entry.length, a.entry.start);
        });
        std::vector<Row> rows;
        for (auto it = seen.begin(); it != last; ++it)
            rows.push_back(
                entry_row(*it->cache, it->entry, {{"hits_per_s", per_second(it->recent_hits)}}));
        return rows;
    }

    const Node node_;
    const Filter &filter_;
    View view_;
    Clock::time_point last_look_;
    double seconds_ = 0;
    std::map<uint32_t, Events> cache_counts_;
    std::unordered_map<uint64_t, uint32_t> entry_hits_;
};

size_t rows_that_fit() {
    constexpr size_t other_lines = 4;
    winsize window{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row <= other_lines)
        return 20;
    return window.ws_row - other_lines;
}

} // namespace

int top(Format format, const Filter &filter, View view, TopOptions options) {
    const bool on_screen = !format.json && isatty(STDOUT_FILENO);
    Rates rates(filter, view);
    rates.look(0);
    for (unsigned frame = 0; options.count == 0 || frame < options.count; frame++) {
        // The first frame comes early, so that the screen is not left blank.
        std::this_thread::sleep_for(
            Seconds(frame == 0 && on_screen ? std::min(options.interval, 0.25) : options.interval));
        const auto rows = rates.look(options.rows ? options.rows : rows_that_fit());
        if (on_screen)
            fmt::print("\033[H\033[J\033[?7l"); // clear, and cut long lines off
        if (!format.json) {
            const pindown_amount used = rates.node().info().used;
            fmt::print("{}node: {} in {} entries\n\n", frame && !on_screen ? "\n" : "",
                       size_text(used.bytes), used.entries);
        }
        print_rows(format, rows);
        if (on_screen)
            fmt::print("\033[?7h");
        if (std::fflush(stdout) != 0)
            break;
    }
    return 0;
}

} // namespace pindown::tool
