// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// How many processes were guarded, why the others were not, and what the guard stopped.
#pragma once

#include "node.hpp"
#include "output.hpp"

namespace pindown::tool {

struct Safety {
    uint64_t guarded, unguarded, stale_keys;
    uint64_t no_module, linked_statically, needs_hooks, failed, disabled; // of the unguarded

    void count(uint32_t guard, uint64_t processes = 1); // by enum pindown_guard
    void count(const CachesById &guards);
};

struct Exposure {
    const char *word, *field;
    uint32_t guard; // 0 if the module cannot know of it
    uint64_t Safety::*processes;
    const char *why, *remedy;
};

// clang-format off
inline constexpr std::array<Exposure, 5> exposures{{
    {"no_module", "unguarded_no_module", 0, &Safety::no_module,
     "/dev/pindown did not open", "load the module, and give the job that device"},
    {"static", "unguarded_static", PINDOWN_UNGUARDED_STATIC, &Safety::linked_statically,
     "a stack is linked statically", "link it as a shared library"},
    {"hooks", "unguarded_hooks", PINDOWN_UNGUARDED_HOOKS, &Safety::needs_hooks,
     "Omni-Path needs libfabric's own hooks", "set FI_PROVIDER=^opx"},
    {"failed", "unguarded_failed", PINDOWN_UNGUARDED_FAILED, &Safety::failed,
     "the guard could not get in front of a stack", "set what the job's standard error names"},
    {"disabled", "unguarded_disabled", PINDOWN_UNGUARDED_DISABLED, &Safety::disabled,
     "the job opted out", "unset PINDOWN_DISABLE"},
}};
// clang-format on

// Of the processes that match, and run or have ended in the last ten minutes.
Safety recent_safety(const Node &node, const Filter &filter);

// Such as "64 of 64 processes guarded; 11 stale keys stopped".
std::string safety_verdict(const Safety &safety);
Row safety_fields(const Safety &safety);

// For one process.
Row guard_fields(const CacheInfo &process);

} // namespace pindown::tool
