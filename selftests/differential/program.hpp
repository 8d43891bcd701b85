// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A generated verbs program. A step on something that is not there does nothing, so any of the
// steps can be left out.
#pragma once

#include <array>
#include <cstdint>
#include <ostream>
#include <vector>

namespace pindown::test {

// Of a program, and then of each process.
constexpr unsigned max_steps = 48, max_processes = 3;
constexpr unsigned max_buffers = 4, max_pds = 3, max_groups = 4, max_children = 2, max_cgroups = 2;
constexpr unsigned late_allocator = 0;

enum class Action : uint8_t {
    fork_init,
    map,      // a buffer of small pages, in place of the old one
    map_huge, // of transparent huge pages
    unmap,
    use,                  // register each range and deregister it
    use_in_threads,       // the same in two threads at once
    use_in_short_threads, // each range in a thread of its own, one after another
    use_during_fork, // in a thread that holds a lock which another library's fork handler takes
    hold,            // register all ranges as a group, in place of the old one
    release,
    transfer, // with the last key of a group, over queues that stay
    free_pd,
    fork, // a child that stays
    end_children,
    open_files,
    own_allocator, // a late one, if the group is late_allocator
    load_plugin,   // with a device and a thread of its own
    unload_plugin,
    change_cgroup, // to another one below that with the limits
};

// Range i of count starts at offset + i * stride, and has length + i * growth bytes.
struct Step {
    Action action;
    unsigned process, buffer, pd, group;
    bool remote;
    size_t count, offset, stride, length, growth;
};

using Program = std::vector<Step>;

Program generate(uint64_t seed);
std::ostream &operator<<(std::ostream &out, const Step &step);

} // namespace pindown::test
