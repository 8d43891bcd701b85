// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "descriptor.hpp"

#include "base/base.hpp"
#include "error.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>

namespace pindown {
namespace {

// This flag means nothing to the device, and tells our descriptor from one that the program opened.
constexpr int mark = O_APPEND;

std::atomic<int> shared_fd = -1;
std::atomic<dev_t> device_number;

bool is_ours(int fd) {
    struct stat status {};
    return fstat(fd, &status) == 0 && status.st_rdev == device_number &&
           (fcntl(fd, F_GETFL) & mark) != 0;
}

// The errors of an ordinary miss, after which it is not worth checking for a lost descriptor.
bool is_routine(int error) {
    return error == 0 || error == ENOENT || error == ENOSPC || error == EOPNOTSUPP ||
           error == EFAULT;
}

// Gives the descriptor to use in place of one that is lost, or -1.
int replace(int lost) {
    NoCancel no_cancel;
    struct stat status {};
    int fd = open_device(mark);
    // A daemon that has closed descriptors 0 to 2 expects to get them from its next open().
    if (int low = fd; low >= 0 && low <= STDERR_FILENO) {
        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(low);
    }
    if (fd < 0 || fstat(fd, &status) != 0)
        return -1;
    device_number = status.st_rdev;
    // Another thread may have been first.
    if (!shared_fd.compare_exchange_strong(lost, fd))
        close(fd);
    return shared_fd;
}

} // namespace

int open_device(int more_flags) {
    NoCancel no_cancel;
    int fd = open("/dev/pindown", O_RDWR | O_CLOEXEC | more_flags);
    if (int error = errno; fd < 0)
        errno = failf(error, "cannot open /dev/pindown: %s%s", strerror(error),
                      error == ENOENT ? " (is the module loaded?)" : "");
    return fd;
}

int device_ioctl(int fd, unsigned long request, void *argument) {
    return ioctl(fd, request, argument) == 0 ? 0 : errno;
}

int process_ioctl(unsigned long request, void *argument) {
    int fd = shared_fd;
    if (fd >= 0) [[likely]] {
        int error = device_ioctl(fd, request, argument);
        if (is_routine(error) || is_ours(fd))
            return error;
    }
    fd = replace(fd);
    return fd < 0 ? EBADF : device_ioctl(fd, request, argument);
}

int node_ioctl(unsigned long request, void *argument) {
    if (shared_fd >= 0)
        return process_ioctl(request, argument);
    NoCancel no_cancel;
    int fd = open_device();
    if (fd < 0)
        return EBADF;
    int error = device_ioctl(fd, request, argument);
    close(fd);
    return error;
}

void close_process_descriptor() {
    if (int fd = shared_fd.exchange(-1); is_ours(fd))
        close(fd);
}

} // namespace pindown
