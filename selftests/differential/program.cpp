// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "differential/program.hpp"

#include <algorithm>
#include <bit>
#include <random>

namespace pindown::test {
namespace {

constexpr size_t KiB = 1024, MiB = 1024 * KiB;
constexpr size_t bytes_for_a_step = 24 * MiB; // so that a program is quick under emulation

class Generator {
public:
    explicit Generator(uint64_t seed) : random_(seed) {}

    Program program() {
        const unsigned processes = 1 + below(2) * below(max_processes);
        const unsigned pds = 1 + below(max_pds);
        Program steps;
        for (unsigned process = 0; process < processes; process++)
            if (below(5) == 0)
                steps.push_back({Action::fork_init, process, 0, 0, 0, false, 0, 0, 0, 0, 0});
        for (size_t length = max_steps / 4 + below(max_steps / 2); steps.size() < length;) {
            Step step{};
            step.process = below(processes);
            step.buffer = below(1 + below(max_buffers));
            step.pd = below(1 + below(pds));
            step.group = below(max_groups);
            step.remote = below(3) == 0;
            choose_action(step, sizes_[step.process][step.buffer]);
            steps.push_back(step);
        }
        return steps;
    }

private:
    // Not a distribution of the library's, whose results differ between its versions.
    size_t below(size_t bound) { return random_() % bound; }

    // Each power of two is about as likely as the next.
    size_t between(size_t least, size_t most) {
        const size_t floor = least << below(std::bit_width(std::max<size_t>(most / least, 1)));
        return std::min(floor + below(floor), most);
    }

    void choose_action(Step &step, size_t &size) {
        using enum Action;
        constexpr Action often[] = {
            use,       use,  use,   use,     use,      use,     use_in_threads,
            hold,      hold, hold,  hold,    transfer, release, release,
            map,       map,  unmap, free_pd, fork,     fork,    end_children,
            open_files};
        constexpr Action seldom[] = {use_in_short_threads, use_in_short_threads, use_during_fork,
                                     use_during_fork,      own_allocator,        load_plugin,
                                     unload_plugin,        unload_plugin,        change_cgroup,
                                     change_cgroup};
        step.action = size == 0       ? map
                      : below(5) == 0 ? seldom[below(std::size(seldom))]
                                      : often[below(std::size(often))];
        if (step.action == map && below(2) == 0) {
            step.action = map_huge;
            step.length = size = 2 * MiB * between(1, 8);
        } else if (step.action == map) {
            step.length = size = 64 * KiB * between(1, 48);
        } else if (step.action == unmap) {
            size = 0;
        } else if (step.action == open_files) {
            step.count = 1 + below(4);
        } else if (step.action >= use && step.action <= hold) {
            choose_ranges(step, size);
        }
    }

    void choose_ranges(Step &step, size_t size) {
        step.count =
            between(2, step.action == Action::use || step.action == Action::hold ? 160 : 8);
        switch (below(6)) {
        case 0: // a pool
            step.stride = step.length = below(2) == 0 ? 4 * KiB : between(64, size / step.count);
            break;
        case 1: // a sliding window
            step.length = between(4 * KiB, size / 2);
            step.stride = between(512, step.length);
            break;
        case 2: // growing lengths
            step.length = step.growth = between(256, size / step.count);
            break;
        case 3: // a slice
            step.count = 1;
            step.length = between(64, size / 2);
            step.offset = below(size - step.length);
            break;
        default: // all of it
            step.count = 1 + below(2);
            step.length = size;
        }
        auto last_length = [&] { return step.length + (step.count - 1) * step.growth; };
        while (step.count > 1 && (step.count * last_length() > bytes_for_a_step ||
                                  (step.count - 1) * step.stride + last_length() > size))
            step.count--;
    }

    std::mt19937_64 random_;
    size_t sizes_[max_processes][max_buffers] = {};
};

} // namespace

Program generate(uint64_t seed) { return Generator(seed).program(); }

std::ostream &operator<<(std::ostream &out, const Step &step) {
    constexpr const char *names[] = {"fork_init",
                                     "map",
                                     "map_huge",
                                     "unmap",
                                     "use",
                                     "use_in_threads",
                                     "use_in_short_threads",
                                     "use_during_fork",
                                     "hold",
                                     "release",
                                     "transfer",
                                     "free_pd",
                                     "fork",
                                     "end_children",
                                     "open_files",
                                     "own_allocator",
                                     "load_plugin",
                                     "unload_plugin",
                                     "change_cgroup"};
    using enum Action;
    auto field = [&](const char *name, size_t value, Action first, Action last) {
        if (step.action >= first && step.action <= last)
            out << ' ' << name << '=' << value;
    };
    out << "process " << step.process << ": " << names[static_cast<size_t>(step.action)];
    field("buffer", step.buffer, map, hold);
    field("group", step.group, hold, transfer);
    field("group", step.group, change_cgroup, change_cgroup);
    field("late", step.group == late_allocator ? 1 : 0, own_allocator, own_allocator);
    field("pd", step.pd, use, hold);
    field("pd", step.pd, free_pd, free_pd);
    field("remote", step.remote ? 1 : 0, use, hold);
    field("count", step.count, use, hold);
    field("count", step.count, open_files, open_files);
    field("offset", step.offset, use, hold);
    field("stride", step.stride, use, hold);
    field("length", step.length, map, map_huge);
    field("length", step.length, use, hold);
    field("growth", step.growth, use, hold);
    return out;
}

} // namespace pindown::test
