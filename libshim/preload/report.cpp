// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "report.hpp"

#include "../lib/mutex.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace pindown::preload {
namespace {

struct Settings {
    pindown_options options{};
    bool enabled = false;
    bool stats = false;

    Settings() {
        if (pindown_options_init(&options, sizeof options) == 0)
            enabled = (options.flags & PINDOWN_DISABLED) == 0;
        else
            say_once(Topic::uncached, "running uncached", pindown_last_error());

        const char *text = secure_getenv("PINDOWN_STATS");
        stats = text != nullptr && strcmp(text, "1") == 0;
        if (text != nullptr && !stats && *text != '\0' && strcmp(text, "0") != 0)
            fprintf(stderr, "pindown: PINDOWN_STATS takes 0 or 1, not '%.64s'\n", text);
    }
};

// Not a global: another library's constructor may register before ours has run.
const Settings &settings() {
    static const Settings read;
    return read;
}

pindown_stats totals; // under the domains' mutex
std::atomic<uint64_t> passed_on;

} // namespace

const pindown_options *options() { return settings().enabled ? &settings().options : nullptr; }
bool stats_wanted() { return settings().stats; }

void say_once(Topic topic, const char *what, const char *why) {
    static std::atomic<unsigned> said;
    unsigned bit = 1U << static_cast<unsigned>(topic);
    int error = errno;
    NoCancel no_cancel;
    if ((said.fetch_or(bit) & bit) == 0)
        fprintf(stderr, "pindown: %s: %s\n", what, why);
    errno = error;
}

void count(const pindown_stats &stats) {
    totals.hits += stats.hits;
    totals.misses += stats.misses;
    totals.invalidations += stats.invalidations;
    totals.evictions += stats.evictions;
    totals.registrations += stats.registrations - stats.uncached;
}

void count_uncached() { passed_on++; }

void reset_counts() {
    totals = {};
    passed_on = 0;
}

void print_counts(bool saw_pd) {
    // Not for every shell and launcher that inherits the variables.
    if (dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD) == nullptr)
        return;
    if (!saw_pd && passed_on == 0)
        say_once(Topic::bypassed, "idle or bypassed",
                 "libibverbs is loaded, but no call reached the shim (RTLD_DEEPBIND or a private "
                 "handle would hide them)");
    uint64_t calls = totals.hits + totals.misses + passed_on;
    fprintf(stderr,
            "pindown: pid=%d hits=%" PRIu64 " misses=%" PRIu64 " invalidations=%" PRIu64
            " evictions=%" PRIu64 " uncached=%" PRIu64 " registrations=%" PRIu64 " saved=%" PRIu64
            "%%\n",
            getpid(), totals.hits, totals.misses, totals.invalidations, totals.evictions,
            passed_on.load(), totals.registrations + passed_on,
            calls == 0 ? 0 : 100 * totals.hits / calls);
}

} // namespace pindown::preload

// gcc's AddressSanitizer refuses to start behind any preloaded library, in case that one replaces
// malloc. This one does not. A program's own definition still wins.
extern "C" const char *__asan_default_options() { // NOLINT(bugprone-reserved-identifier)
    return "verify_asan_link_order=0";
}
