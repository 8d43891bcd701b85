// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Variables that will not do what their user thinks.
#include "base/base.hpp"
#include "cache.hpp"

#include <fcntl.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <string_view>
#include <tuple>

using namespace pindown;

namespace {

constexpr std::string_view prefix = "PINDOWN_";
constexpr std::array settings{"REMOTE",  "MIN_FENCED_BYTES", "MAX_BYTES", "MAX_ENTRIES", "IDLE_MS",
                              "HUGETLB", "TRUST_PEERS",      "OWNER",     "DISABLE",     "STATS",
                              "PRESET",  "EXPLAIN",          "JOB",       "REQUIRE"};
// Module files set the first four for any package, and the test harness the others.
constexpr std::array harmless{"ROOT", "HOME", "DIR", "VERSION", "CACHE", "MODULE"};

std::atomic<bool> reviewed;

// From sysfs, because a limit also binds a job that may not open the device. Empty without it.
std::array<char, 32> parameter(const char *name) {
    NoCancel no_cancel;
    std::array<char, 64> path{};
    std::array<char, 32> text{};
    snprintf(path.data(), path.size(), "/sys/module/pindown/parameters/%s", name);
    if (const int fd = open(path.data(), O_RDONLY | O_CLOEXEC); fd >= 0) {
        std::ignore = read(fd, text.data(), text.size() - 1);
        close(fd);
    }
    text[strcspn(text.data(), "\n")] = '\0';
    return text;
}

// Levenshtein distance, but leaving out a setting's first words counts as one edit, as in
// PINDOWN_BYTES.
size_t distance(std::string_view typed, std::string_view setting) {
    std::array<size_t, 32> row{};
    for (size_t j = 1; j <= setting.size(); j++)
        row[j] = setting[j - 1] == '_' ? 1 : row[j - 1] + 1;
    for (const char letter : typed) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= setting.size(); j++) {
            const size_t replaced = diagonal + (toupper(letter) == setting[j - 1] ? 0 : 1);
            diagonal = row[j];
            row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
        }
    }
    return row[setting.size()];
}

class Review {
public:
    using Say = void (*)(void *, const char *, int);
    Review(Say say, void *context) : say_(say), context_(context) {}

    void check_name(std::string_view name) const {
        if (strncasecmp(name.data(), prefix.data(), prefix.size()) != 0)
            return;
        const std::string_view rest(name.data() + prefix.size(), name.size() - prefix.size());
        const char *nearest =
            std::ranges::min(settings, {}, [&](auto *known) { return distance(rest, known); });
        // A name in lower case is someone else's, unless that is its only slip.
        if (!name.starts_with(prefix) ? distance(rest, nearest) != 0
                                      : rest == nearest || rest.starts_with("TEST_") ||
                                            std::ranges::count(harmless, rest) != 0)
            return;
        say(true, "%.*s is not a setting, and is ignored; the nearest is PINDOWN_%s",
            static_cast<int>(std::min<size_t>(name.size(), 64)), name.data(), nearest);
    }

    void check_values(const pindown_options &options) const {
        if (options.max_bytes > 0 && options.max_bytes < static_cast<uint64_t>(getpagesize()))
            say(false, "PINDOWN_MAX_BYTES is %" PRIu64 " bytes, too little to cache a page",
                options.max_bytes);
        check_limit("PINDOWN_MAX_BYTES", options.max_bytes, pindown_parse_size,
                    {"process_bytes", "user_bytes", "node_bytes"});
        check_limit("PINDOWN_MAX_ENTRIES", options.max_entries, pindown_parse_size,
                    {"process_entries", "user_entries", "node_entries"});
        check_limit("PINDOWN_IDLE_MS", options.idle_ms, parse_idle_time, {"idle_ms"});
        if (const char *asked = setting("PINDOWN_REMOTE");
            asked != nullptr &&
            (options.remote == PINDOWN_REMOTE_FENCED ? strcasecmp(asked, "fenced") != 0
                                                     : options.remote > pindown_allowed_remote()))
            say_overridden("PINDOWN_REMOTE", "remote");
        if (setting("PINDOWN_OWNER") != nullptr && (options.flags & PINDOWN_LIBRARY_MRS) == 0 &&
            parameter("kernel_mrs")[0] == 'N')
            say_overridden("PINDOWN_OWNER", "kernel_mrs");
    }

private:
    static int parse_idle_time(const char *text, uint64_t *ms) {
        return pindown_parse_time(strcmp(text, "0") == 0 ? "unlimited" : text, ms);
    }

    void check_limit(const char *name, uint64_t asked, int (*parse)(const char *, uint64_t *),
                     std::initializer_list<const char *> limits) const {
        const char *text = setting(name), *tightest = nullptr;
        if (text == nullptr || strcasecmp(text, "default") == 0)
            return;
        for (const char *limit : limits) {
            if (uint64_t allowed = 0;
                parse(parameter(limit).data(), &allowed) == 0 && allowed < asked) {
                asked = allowed;
                tightest = limit;
            }
        }
        if (tightest != nullptr)
            say_overridden(name, tightest);
    }

    void say_overridden(const char *name, const char *limit) const {
        say(false, "%s=%.64s is overridden by the administrator's %s=%s", name, setting(name),
            limit, parameter(limit).data());
    }

    [[gnu::format(printf, 3, 4)]] void say(bool is_unknown, const char *format, ...) const {
        std::array<char, 256> line{};
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(line.data(), line.size(), format, arguments);
        va_end(arguments);
        say_(context_, line.data(), is_unknown ? 1 : 0);
    }

    Say say_;
    void *context_;
};

} // namespace

pindown_remote pindown_allowed_remote() {
    const char initial = parameter("remote")[0];
    return initial == 'o' || initial == 'f' ? PINDOWN_REMOTE_OFF
           : initial == 'e'                 ? PINDOWN_REMOTE_EXACT
                                            : PINDOWN_REMOTE_COVERING;
}

bool pindown::administrator_holds_to_fenced() { return parameter("remote")[0] == 'f'; }

void pindown_review_variables(Review::Say say, void *context) {
    reviewed = true;
    if (say == nullptr || getauxval(AT_SECURE) != 0)
        return;
    const int error = errno;
    const Review review(say, context);
    for (char **entry = environ; entry != nullptr && *entry != nullptr; entry++)
        review.check_name({*entry, strcspn(*entry, "=")});
    if (pindown_options options; pindown_options_init(&options, sizeof options) == 0)
        review.check_values(options);
    errno = error;
}

void pindown::review_variables_once() {
    NoCancel no_cancel;
    if (!reviewed.exchange(true))
        pindown_review_variables([](void *, const char *line, int) { say("%s", line); }, nullptr);
}
