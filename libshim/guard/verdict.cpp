// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "verdict.hpp"

#include "base/base.hpp"
#include "known_stacks.hpp"

#include <fcntl.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace pindown::guard {
namespace {

using Line = std::array<char, 320>;

Line format_line(const char *format, va_list arguments) {
    Line line{};
    vsnprintf(line.data(), line.size(), format, arguments);
    return line;
}

// A child starts a record of its own.
struct Record {
    pid_t pid;
    uint32_t id, guard;
    uint64_t told; // of the stale keys
};

Record record;
std::atomic<pid_t> telling; // the process in which a thread is telling the module
std::atomic<uint32_t> worst;
std::atomic<uint64_t> stale_keys;

// Opens the device anew, so that no descriptor stays open. If another thread is doing this already,
// that one sends the new counts too.
void tell_module() {
    // The label "-" marks doctor's trials, which must not count in any verdict.
    if (strcmp(setting("PINDOWN_JOB") ?: "", "-") == 0)
        return;
    const int error = errno;
    const NoCancel no_cancel;
    const pid_t pid = getpid();
    for (bool again = true; again && telling.exchange(pid) != pid;) {
        if (record.pid != pid) {
            stale_keys -= record.told;
            record = {pid, 0, 0, 0};
        }
        pindown_ioc_guard command{sizeof command, worst, stale_keys, record.id, 0, {}};
        snprintf(command.job, sizeof command.job, "%s",
                 setting("PINDOWN_JOB") ?: setting("SLURM_JOB_ID") ?: "");
        if (const int fd = open("/dev/pindown", O_RDWR | O_CLOEXEC); fd >= 0) {
            ioctl(fd, PINDOWN_IOC_GUARD, &command);
            close(fd);
        }
        record = {pid, command.id, command.guard, command.stale_keys};
        telling = 0;
        again = command.guard != worst || command.stale_keys != stale_keys;
    }
    errno = error;
}

[[gnu::destructor]] void finish() {
    if (stale_keys != record.told && record.pid == getpid())
        tell_module();
    if (worst == 0)
        explain("this process started no UCX, libfabric or Open MPI that keeps a cache");
}

// Read from sysfs, because the policy also binds a job that may not open the device.
bool administrator_is_strict() {
    const NoCancel no_cancel;
    char initial = 'c'; // of "covering"
    if (const int fd = open("/sys/module/pindown/parameters/remote", O_RDONLY | O_CLOEXEC);
        fd >= 0) {
        std::ignore = read(fd, &initial, 1);
        close(fd);
    }
    return initial != 'c';
}

// Whether the name is new to the set, which then remembers it.
bool is_first(std::array<std::atomic<const char *>, 8> &seen, const char *name) {
    for (std::atomic<const char *> &slot : seen)
        if (const char *other = nullptr;
            slot.compare_exchange_strong(other, name) || strcmp(other, name) == 0)
            return other == nullptr;
    return true;
}

void warn(pindown_guard why, const char *stack, const char *cause, const char *remedy) {
    static std::array<std::atomic<const char *>, 8> warned;
    guarded(why);
    const bool required = is_switched_on("PINDOWN_REQUIRE");
    if (is_first(warned, stack) || required)
        say("%s's cache is not guarded, so a transfer may move stale bytes: %s; %s%s", stack, cause,
            remedy, required ? " (PINDOWN_REQUIRE=1 stops the process here)" : "");
    if (required)
        _exit(EXIT_FAILURE);
}

// setenv() may free the array under another thread's getenv(), and a stack can be loaded at any
// time.
void add_to_environment(const char *name, const char *value) {
    size_t count = 0;
    while (environ != nullptr && environ[count] != nullptr)
        count++;
    auto **longer = static_cast<char **>(calloc(count + 2, sizeof *environ));
    if (longer == nullptr || asprintf(&longer[count], "%s=%s", name, value) < 0)
        return free(static_cast<void *>(longer));
    std::copy_n(environ, count, longer);
    __atomic_store_n(&environ, longer, __ATOMIC_RELEASE);
}

} // namespace

// Compares the variable's text, so that a mistyped policy counts as a strict one.
bool caches_must_be_off() {
    enum Answer { unknown, no, yes };
    static std::atomic<Answer> answer;
    if (answer == unknown) {
        remember_standard_error();
        const char *asked = is_switched_on("PINDOWN_PRESET") ? setting("PINDOWN_REMOTE") : nullptr;
        const char *who = administrator_is_strict()                                ? "administrator"
                          : asked != nullptr && strcasecmp(asked, "covering") != 0 ? "user"
                                                                                   : nullptr;
        answer = who != nullptr ? yes : no;
        if (who != nullptr)
            explain(
                "the %s's remote policy is stricter than covering, so no stack may keep a cache",
                who);
    }
    return answer == yes;
}

void force(const char *name, const char *value) {
    if (const char *old = setting(name); old != nullptr && strcmp(old, value) != 0)
        say("%s=%.32s becomes %s, since that cache %s", name, old, value,
            caches_must_be_off() ? "would loosen the remote policy" : "cannot be guarded");
    if (getenv(name) != nullptr)
        setenv(name, value, 1); // in place
    suggest(name, value);
}

void suggest(const char *name, const char *value) {
    if (getenv(name) == nullptr)
        add_to_environment(name, value);
}

void explain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (is_switched_on("PINDOWN_EXPLAIN"))
        say("guard: %s", format_line(format, arguments).data());
    va_end(arguments);
}

void guarded(pindown_guard how) {
    uint32_t was = worst;
    while (how > was && !worst.compare_exchange_weak(was, how)) {
    }
    if (how > was || record.pid != getpid())
        tell_module();
}

void unguarded(pindown_guard why, const char *stack, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const Line cause = format_line(format, arguments);
    va_end(arguments);
    if (why == PINDOWN_UNGUARDED_HOOKS)
        return warn(why, stack, cause.data(), "FI_PROVIDER=^opx lets the guard in");
    const KnownStack &known =
        *std::ranges::find(known_stacks, std::string_view(stack), &KnownStack::name);
    if (known.has_remedy())
        return guarded(PINDOWN_GUARD_CACHE_OFF);
    std::array<char, 128> remedy{};
    snprintf(remedy.data(), remedy.size(), "%s%s turns that cache off",
             why == PINDOWN_UNGUARDED_STATIC ? "link it as a shared library, or " : "",
             known.remedy);
    warn(why, stack, cause.data(), remedy.data());
}

void unguarded_without_module(const char *stack, int error) {
    if (error == ENOENT)
        return warn(PINDOWN_UNGUARDED_FAILED, stack, "there is no /dev/pindown",
                    "load the module, and give the job that device");
    unguarded(PINDOWN_UNGUARDED_FAILED, stack, "/dev/pindown: %s",
              error == ENOTTY || error == E2BIG ? "the module is older than the guard"
                                                : strerror(error));
}

void count_stale_key(bool urgent) {
    constexpr uint64_t at_least_every = 64;
    const uint64_t count = ++stale_keys;
    if (count == 1)
        explain("it has stopped a stale key");
    if (count % at_least_every == 0 || urgent)
        tell_module();
}

} // namespace pindown::guard
