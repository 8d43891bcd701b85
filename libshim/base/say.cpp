// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "say.hpp"

#include "mutex.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

namespace pindown {
namespace {

using File = std::pair<dev_t, ino_t>;
constinit std::optional<File> standard_error;

File file_at(int fd) {
    struct stat status {};
    return fstat(fd, &status) == 0 ? File{status.st_dev, status.st_ino} : File{};
}

// The signal is taken back, unless the program had one waiting already.
void write_without_sigpipe(std::string_view text) {
    sigset_t pipe, blocked, waiting;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, &blocked);
    sigpending(&waiting);
    if (const timespec at_once{}; write(STDERR_FILENO, text.data(), text.size()) < 0 &&
                                  errno == EPIPE && sigismember(&waiting, SIGPIPE) == 0)
        sigtimedwait(&pipe, nullptr, &at_once);
    pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

} // namespace

const char *setting(const char *name) {
    const char *text = secure_getenv(name);
    return text != nullptr && *text != '\0' ? text : nullptr;
}

bool is_switched_on(const char *name) {
    const char *text = setting(name);
    return text != nullptr && strcmp(text, "1") == 0;
}

// A descriptor that closes on exec was not inherited, so it is a file of the program's.
void remember_standard_error() {
    const int error = errno;
    if (!standard_error)
        standard_error = fileno(stderr) == STDERR_FILENO && fcntl(STDERR_FILENO, F_GETFD) == 0
                             ? file_at(STDERR_FILENO)
                             : File{};
    errno = error;
}

void say(const char *format, ...) {
    constexpr std::string_view prefix = "pindown: ";
    const int error = errno;
    const NoCancel no_cancel;
    std::array<char, 512> line{};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(std::ranges::copy(prefix, line.begin()).out, line.size() - prefix.size() - 1, format,
              arguments);
    va_end(arguments);
    const size_t length = strlen(line.data());
    remember_standard_error();
    if (file_at(STDERR_FILENO) == standard_error && standard_error != File{}) {
        line[length] = '\n';
        write_without_sigpipe({line.data(), length + 1});
    } else {
        syslog(LOG_WARNING, "%s", line.data());
    }
    errno = error;
}

} // namespace pindown
