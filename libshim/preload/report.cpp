// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "report.hpp"

#include "base/base.hpp"

#include <unistd.h>

#include <atomic>
#include <cinttypes>
#include <cstring>

namespace pindown::preload {
namespace {

pindown_stats totals; // under the domains' mutex
std::atomic<uint64_t> passed_on;
std::atomic<const char *> caching_stack;

} // namespace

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
