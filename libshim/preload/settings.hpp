// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The shim's settings, read once from the environment.
#pragma once

#include <pindown.h>

namespace pindown::preload {

// Otherwise the guard has loaded it for one stack.
inline constinit bool is_preloaded = false;

struct Settings {
    pindown_options options, for_stacks;
    bool enabled; // not if it is turned off, or a setting is bad
    bool stats, only_stacks;

    [[nodiscard]] bool caches_programs() const { return enabled && is_preloaded && !only_stacks; }
};

const Settings &settings();

} // namespace pindown::preload
