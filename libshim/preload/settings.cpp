// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "settings.hpp"

#include "base/base.hpp"
#include "report.hpp"

#include <pthread.h>

#include <cstring>

namespace pindown::preload {
namespace {

Settings the_settings;

void read_settings() {
    remember_standard_error();
    for (const char *name : {"PINDOWN_STATS", "PINDOWN_PRESET", "PINDOWN_EXPLAIN"})
        if (const char *text = setting(name);
            text != nullptr && strcmp(text, "0") != 0 && strcmp(text, "1") != 0)
            say("%s takes 0 or 1, not '%.64s'", name, text);
    pindown_review_variables([](void *, const char *line, int) { say("%s", line); }, nullptr);

    auto &[options, for_stacks, enabled, stats, only_stacks] = the_settings;
    if (pindown_options_init(&options, sizeof options) == 0)
        enabled = (options.flags & PINDOWN_DISABLED) == 0;
    else
        say_once(Topic::uncached, "running uncached", pindown_last_error());
    const bool has_policy = setting("PINDOWN_REMOTE") != nullptr;
    stats = is_switched_on("PINDOWN_STATS");
    only_stacks = is_switched_on("PINDOWN_PRESET") && !has_policy;

    // A stack's cache reuses a key for any part of its pages, huge ones too.
    for_stacks = options;
    if (!has_policy && pindown_allowed_remote() != PINDOWN_REMOTE_OFF)
        for_stacks.remote = PINDOWN_REMOTE_COVERING;
    if (setting("PINDOWN_HUGETLB") == nullptr)
        for_stacks.flags |= PINDOWN_HUGETLB;
}

} // namespace

// Another library's constructor may register before ours has run.
const Settings &settings() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return the_settings;
}

} // namespace pindown::preload
