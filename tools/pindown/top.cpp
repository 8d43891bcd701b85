// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// top: a view again and again, with the rates between one look and the next.
#include "commands.hpp"
#include "keyboard.hpp"
#include "processes.hpp"
#include "safety.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <unordered_map>

namespace pindown::tool {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr unsigned short other_lines = 5; // of a frame

// Remembers the counts of the last look. What it did not see then has counted from zero.
class Rates {
public:
    Rates(const Filter &filter, View view, bool all) : filter_(filter), view_(view), all_(all) {}

    std::vector<Row> look(size_t most_rows) {
        const auto now = Clock::now();
        seconds_ = Seconds(now - last_look_).count();
        last_look_ = now;
        auto caches = node_.caches(filter_);
        if (all_)
            add_uncached_processes(caches, filter_);
        if (view_ == View::process)
            node_.add_guards(caches, filter_);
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
            Row first = all_ ? pin_fields(sum) : view_ == View::process ? guard_fields(sum) : Row();
            first.push_back({"hits_per_s", per_second(events.hits)});
            first.push_back({"misses_per_s", per_second(events.misses)});
            Row row = sum_row(view_, sum, first);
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
    bool all_;
    Clock::time_point last_look_;
    double seconds_ = 0;
    std::map<uint32_t, Events> cache_counts_;
    std::unordered_map<uint64_t, uint32_t> entry_hits_;
};

winsize window_size() {
    winsize window{};
    const bool known =
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > other_lines;
    return known && window.ws_col != 0 ? window : winsize{20 + other_lines, 80, 0, 0};
}

// The column after the one that the rows are sorted by.
std::string next_column(const Row &row, const std::optional<std::string> &sort) {
    auto field = std::ranges::find_if(row, [&](const Field &each) { return sort == each.name; });
    field = std::find_if(field == row.end() ? row.begin() : field + 1, row.end(),
                         [](const Field &each) { return !each.is_detail; });
    return field == row.end() ? row.front().name : field->name;
}

// The reasons would not fit, and status has them.
std::string title(const Node &node, const Filter &filter, const std::optional<std::string> &sort,
                  bool with_keys) {
    const pindown_amount used = node.info().used;
    const Safety safety = recent_safety(node, filter);
    return fmt::format("last ten minutes: {} guarded, {} not guarded, {} stale keys stopped\n"
                       "node: {} in {} entries{}{}",
                       safety.guarded, safety.unguarded, safety.stale_keys, size_text(used.bytes),
                       used.entries, sort ? ", by " + printable(*sort) : "",
                       with_keys ? "   (s sorts, q quits)" : "");
}

} // namespace

int top(Format format, const Filter &filter, View view, bool all, TopOptions options) {
    const bool on_screen = !format.json && isatty(STDOUT_FILENO);
    if (all && !options.sort)
        options.sort = "pinned_bytes";
    Rates rates(filter, view, all);
    rates.look(0);
    Keyboard keyboard(on_screen);
    std::vector<Row> rows;
    for (unsigned frame = 0; options.count == 0 || frame < options.count; frame++) {
        // The first frame comes early, so that the screen is not left blank.
        const char key = keyboard.wait(
            Seconds(frame == 0 && on_screen ? std::min(options.interval, 0.25) : options.interval));
        if (key == 'q' || key == 'Q')
            break;
        if (key == 's' && !rows.empty())
            options.sort = next_column(rows[0], options.sort);

        const winsize window = window_size();
        const size_t most_rows = options.rows ? options.rows : window.ws_row - other_lines;
        rows = rates.look(options.sort ? SIZE_MAX : most_rows);
        if (options.sort)
            sort_rows(rows, *options.sort);
        rows.resize(std::min(rows.size(), most_rows));
        fit_width(rows, window.ws_col,
                  {"died_of", "entries", "lkey", "pdn", "mode", "access", "hit_rate", "held_bytes",
                   "hits", "misses_per_s", "device", "cache", "idle_bytes", "cached"});

        if (on_screen)
            fmt::print("\033[H\033[J\033[?7l"); // clear, and cut long lines off
        if (!format.json)
            fmt::print("{}{}\n\n", frame && !on_screen ? "\n" : "",
                       title(rates.node(), filter, options.sort, keyboard.is_open()));
        print_rows(format, rows);
        if (on_screen)
            fmt::print("\033[?7h");
        if (std::fflush(stdout) != 0)
            break;
    }
    return 0;
}

} // namespace pindown::tool
