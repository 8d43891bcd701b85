// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "report.hpp"

#include "base/base.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cinttypes>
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

pindown_stats totals; // under the domains' mutex
std::atomic<uint64_t> passed_on;
std::atomic<const char *> caching_stack;

} // namespace

// Another library's constructor may register before ours has run.
const Settings &settings() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return the_settings;
}

void say_once(Topic topic, const char *what, const char *why) {
    static std::atomic<unsigned> said;
    const unsigned bit = 1U << static_cast<unsigned>(topic);
    if ((said.fetch_or(bit) & bit) == 0)
        say("%s: %s", what, why);
}

void count(const pindown_stats &stats) {
    totals.hits += stats.hits;
    totals.misses += stats.misses;
    totals.invalidations += stats.invalidations;
    totals.evictions += stats.evictions;
    totals.registrations += stats.registrations - stats.uncached;
}

void count_uncached() { passed_on++; }
void note_caching_stack(const char *stack) { caching_stack = stack; }

void reset_counts() {
    totals = {};
    passed_on = 0;
}

void print_counts() {
    const uint64_t calls = totals.hits + totals.misses + passed_on;
    const char *stack = caching_stack;
    if (stack != nullptr && strcmp(stack, "Open MPI") == 0)
        stack = "OpenMPI"; // a field is one word
    say("pid=%d hits=%" PRIu64 " misses=%" PRIu64 " invalidations=%" PRIu64 " evictions=%" PRIu64
        " uncached=%" PRIu64 " registrations=%" PRIu64 " saved=%" PRIu64 "%%%s%s",
        getpid(), totals.hits, totals.misses, totals.invalidations, totals.evictions,
        passed_on.load(), totals.registrations + passed_on,
        calls == 0 ? 0 : 100 * totals.hits / calls, stack == nullptr ? "" : " front=", stack ?: "");
}

} // namespace pindown::preload
