// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The PINDOWN_* variables.
#include "base/base.hpp"
#include "cache.hpp"
#include "error.hpp"

#include <pindown.h>
#include <strings.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

using pindown::fail;
using pindown::failf;
using pindown::setting;

namespace {

struct Choice {
    const char *word;
    uint32_t value;
};

const char *limit_variable(const char *name) {
    const char *text = setting(name);
    return text != nullptr && strcasecmp(text, "default") != 0 ? text : nullptr;
}

int bad_value(const char *name, const char *text, const char *takes) {
    return failf(EINVAL, "%s takes %s, not '%.64s'", name, takes, text);
}

int read_choice(const char *name, const char *takes, std::initializer_list<Choice> choices,
                uint32_t &value) {
    const char *text = setting(name);
    if (text == nullptr)
        return 0;
    for (const Choice &choice : choices) {
        if (strcasecmp(text, choice.word) == 0) {
            value = choice.value;
            return 0;
        }
    }
    return bad_value(name, text, takes);
}

int read_flags(uint32_t &flags) {
    for (const Choice &flag :
         {Choice{"PINDOWN_DISABLE", PINDOWN_DISABLED}, Choice{"PINDOWN_HUGETLB", PINDOWN_HUGETLB},
          Choice{"PINDOWN_TRUST_PEERS", PINDOWN_TRUST_PEERS}}) {
        uint32_t value = 0;
        if (int error = read_choice(flag.word, "0 or 1", {{"0", 0}, {"1", flag.value}}, value))
            return error;
        flags |= value;
    }
    return 0;
}

int read_count(const char *name, uint64_t &count) {
    const char *text = limit_variable(name);
    if (text == nullptr || strcasecmp(text, "unlimited") == 0)
        return 0;
    const char *end = text + strlen(text);
    auto [rest, error] = std::from_chars(text, end, count);
    return error == std::errc{} && rest == end
               ? 0
               : bad_value(name, text, "a whole number or 'unlimited'");
}

int read_size(const char *name, uint64_t &bytes) {
    const char *text = limit_variable(name);
    return text == nullptr || pindown_parse_size(text, &bytes) == 0
               ? 0
               : bad_value(name, text, "a size such as 512M, 2 GiB, 25% or 'unlimited'");
}

int read_time(const char *name, uint64_t &ms) {
    const char *text = limit_variable(name);
    return text == nullptr || pindown_parse_time(text, &ms) == 0
               ? 0
               : bad_value(name, text, "a time such as 500ms, 30s, 2min or 'unlimited'");
}

pindown_options defaults() {
    pindown_options options{};
    options.size = sizeof options;
    options.remote = PINDOWN_REMOTE_FENCED;
    options.max_bytes = options.max_entries = options.idle_ms = PINDOWN_NO_LIMIT;
    options.min_fenced_bytes = PINDOWN_BY_DEVICE;
    return options;
}

} // namespace

int pindown_options_init(pindown_options *out, size_t size) {
    if (out == nullptr || size < pindown::least_options_size)
        return fail(EINVAL, "the options are null or too small");
    pindown_options options = defaults();
    options.size = static_cast<uint32_t>(std::min(size, sizeof options));
    bool bad = read_choice("PINDOWN_OWNER", "kernel or library",
                           {{"kernel", 0}, {"library", PINDOWN_LIBRARY_MRS}}, options.flags) != 0 ||
               read_flags(options.flags) != 0 ||
               read_choice("PINDOWN_REMOTE", "fenced, off, exact or covering",
                           {{"exact", PINDOWN_REMOTE_EXACT},
                            {"covering", PINDOWN_REMOTE_COVERING},
                            {"fenced", PINDOWN_REMOTE_FENCED},
                            {"off", PINDOWN_REMOTE_OFF}},
                           options.remote) != 0 ||
               read_size("PINDOWN_MAX_BYTES", options.max_bytes) != 0 ||
               read_size("PINDOWN_MIN_FENCED_BYTES", options.min_fenced_bytes) != 0 ||
               read_count("PINDOWN_MAX_ENTRIES", options.max_entries) != 0 ||
               read_time("PINDOWN_IDLE_MS", options.idle_ms) != 0;
    if (options.remote != PINDOWN_REMOTE_FENCED && pindown::administrator_holds_to_fenced())
        options.remote = PINDOWN_REMOTE_FENCED;
    pindown::copy_out(out, size, options);
    return bad ? EINVAL : 0;
}

int pindown::read_options(const pindown_options *given, pindown_options &options) {
    constexpr uint32_t known = PINDOWN_DISABLED | PINDOWN_REQUIRED | PINDOWN_LIBRARY_MRS |
                               PINDOWN_HUGETLB | PINDOWN_TRUST_PEERS;
    if (given == nullptr)
        return pindown_options_init(&options, sizeof options);
    if (given->size < least_options_size || given->size > sizeof options)
        return fail(EINVAL, "the options did not come from pindown_options_init()");
    options = defaults();
    memcpy(&options, given, given->size);
    if ((options.flags & ~known) != 0 || options.reserved != 0)
        return fail(EINVAL, "the options have an unknown flag");
    if (options.remote < PINDOWN_REMOTE_OFF || options.remote > PINDOWN_REMOTE_FENCED)
        return fail(EINVAL, "the options' remote is not an enum pindown_remote");
    return 0;
}
