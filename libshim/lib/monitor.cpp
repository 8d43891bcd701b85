// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Watches, for callers that keep their own keys.
#include "base/base.hpp"
#include "descriptor.hpp"
#include "error.hpp"

#include <linux/pindown.h>
#include <pindown.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>

using namespace pindown;

static_assert(PINDOWN_STATE_UNCHANGED == PINDOWN_WATCH_UNCHANGED);

struct pindown_monitor {
    int fd = -1;
    WatchStates states;

    template <typename Argument>
    int call(unsigned long request, Argument &argument) const {
        argument.size = sizeof argument;
        return device_ioctl(fd, request, &argument);
    }
};

namespace {

int explain(int error, const char *verb) {
    const char *cause = strerror(error);
    switch (error) {
    case EINVAL:
        cause = "the range is empty or overflows";
        break;
    case EFAULT:
        cause = "the range is not mapped, or not with these rights";
        break;
    case EOPNOTSUPP:
        cause = "a key for device memory or a shared file on a disk must not be kept";
        break;
    case ENOSPC:
        cause = "the process has as many watches as process_entries allows";
        break;
    case ESTALE:
        cause = "its pages have changed";
        break;
    case EPERM:
        cause = "the monitor was inherited from the parent process";
        break;
    case ENOTTY:
        cause = "the module is older than the library: load the new one";
        break;
    default:
        break;
    }
    return failf(error, "cannot %s: %s", verb, cause);
}

int not_watched() { return fail(EINVAL, "an argument is null, or the watch has ended"); }

} // namespace

pindown_monitor *pindown_monitor_open() {
    void *memory = malloc(sizeof(pindown_monitor));
    if (memory == nullptr) {
        errno = fail(ENOMEM, "no memory for a monitor");
        return nullptr;
    }
    auto *monitor = new (memory) pindown_monitor;
    monitor->fd = open_device();
    pindown_ioc_monitor command{};
    int error = monitor->fd < 0 ? errno : monitor->call(PINDOWN_IOC_MONITOR, command);
    if (error == 0)
        return monitor;
    if (monitor->fd >= 0)
        explain(error, "open a monitor");
    pindown_monitor_close(monitor);
    errno = error;
    return nullptr;
}

void pindown_monitor_close(pindown_monitor *monitor) {
    if (monitor == nullptr)
        return;
    NoCancel no_cancel;
    monitor->states.unmap();
    if (monitor->fd >= 0)
        close(monitor->fd);
    free(monitor);
}

int pindown_monitor_fd(const pindown_monitor *monitor) {
    return monitor == nullptr ? -1 : monitor->fd;
}

int pindown_monitor_next(pindown_monitor *monitor, uint64_t *cookie) {
    if (monitor == nullptr || cookie == nullptr)
        return fail(EINVAL, "an argument is null");
    pindown_ioc_next_change command{};
    int error = monitor->call(PINDOWN_IOC_NEXT_CHANGE, command);
    if (error != 0)
        return error == EAGAIN ? fail(error, "no watch has changed")
                               : explain(error, "read the changes");
    *cookie = command.cookie;
    return 0;
}

int pindown_watch_start(pindown_monitor *monitor, const void *addr, size_t length, unsigned access,
                        uint64_t cookie, pindown_watch *watch) {
    if (monitor == nullptr || watch == nullptr)
        return fail(EINVAL, "an argument is null");
    *watch = {};
    pindown_ioc_watch command{};
    command.access = access;
    command.start = reinterpret_cast<uintptr_t>(addr);
    command.length = length;
    command.cookie = cookie;
    if (int error = monitor->call(PINDOWN_IOC_WATCH, command))
        return explain(error, "watch the range");
    *watch = {monitor->states.of(monitor->fd, command.handle),
              addr,
              length,
              cookie,
              access,
              command.handle};
    if (watch->state != nullptr)
        return 0;
    int error = errno;
    pindown_watch_end(monitor, watch);
    return failf(error, "cannot map the watch's state: %s", strerror(error));
}

int pindown_watch_end(pindown_monitor *monitor, pindown_watch *watch) {
    if (monitor == nullptr || watch == nullptr || watch->handle == 0)
        return not_watched();
    pindown_ioc_unwatch command{0, watch->handle};
    int error = monitor->call(PINDOWN_IOC_UNWATCH, command);
    *watch = {};
    return error == 0 ? 0 : explain(error, "end the watch");
}

int pindown_watch_renew(pindown_monitor *monitor, pindown_watch *watch) {
    const pindown_watch was = watch == nullptr ? pindown_watch{} : *watch;
    if (int error = pindown_watch_end(monitor, watch))
        return error;
    return pindown_watch_start(monitor, was.addr, was.length, was.access, was.cookie, watch);
}

int pindown_watch_recheck(pindown_monitor *monitor, const pindown_watch *watch) {
    if (monitor == nullptr || watch == nullptr || watch->handle == 0)
        return not_watched();
    pindown_ioc_recheck command{0, watch->handle, 0};
    int error = __atomic_load_n(watch->state, __ATOMIC_ACQUIRE) == PINDOWN_WATCH_CHANGED
                    ? ESTALE
                    : monitor->call(PINDOWN_IOC_RECHECK, command);
    return error == 0 ? 0 : explain(error, "confirm the watch");
}
