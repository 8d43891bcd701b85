// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "watch.hpp"

#include "base/base.hpp"
#include "listener.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <new>
#include <utility>

namespace pindown::guard {

constinit PlainMutex mutex;
bool torn_by_fork;

namespace {

// The watch that ended last. The next start ends it in the same call, or takes it over: UCX 1.13
// makes a region anew each time that it maps a buffer.
struct Spare {
    uint32_t handle = 0;
    const uint32_t *state = nullptr;
    Range range;
    const Watch *cookie = nullptr;
};

struct Monitor {
    int fd = -1;
    WatchStates states;
    Spare spare;
};

constinit Monitor monitor;
constinit PlainMutex opening; // held from outside the lock, by an open or a close
Cache *caches;
pid_t own_pid;

template <typename Argument>
int call(int fd, unsigned long request, Argument &argument) {
    argument.size = sizeof argument;
    const int saved = errno, error = ioctl(fd, request, &argument) == 0 ? 0 : errno;
    errno = saved;
    return error;
}

// Gives a descriptor, or an errno below zero.
int open_monitor() {
    const NoCancel no_cancel;
    const int fd = ::open("/dev/pindown", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    pindown_ioc_monitor command{};
    pindown_ioc_replaced unknown_to_older_modules{};
    int error = call(fd, PINDOWN_IOC_MONITOR, command);
    if (error == 0 && call(fd, PINDOWN_IOC_REPLACED, unknown_to_older_modules) == ENOTTY)
        error = ENOTTY;
    if (error != 0)
        ::close(fd);
    return error == 0 ? fd : -error;
}

void close_monitor() {
    const NoCancel no_cancel;
    monitor.states.unmap();
    // The program may have closed it, and opened another file.
    if (pindown_ioc_unwatch none{}; call(monitor.fd, PINDOWN_IOC_UNWATCH, none) == ENOENT)
        ::close(monitor.fd);
    monitor.fd = -1;
    monitor.spare = {};
}

void unwatch(uint32_t handle) {
    if (pindown_ioc_unwatch command{0, handle}; handle != 0)
        call(monitor.fd, PINDOWN_IOC_UNWATCH, command);
}

// The parent's states stay mapped, and there every watch has changed. This must not touch the heap,
// of which a child lacks the registered pages after ibv_fork_init().
void after_fork_in_child() {
    torn_by_fork |= !mutex.try_lock();
    new (&mutex) PlainMutex;
    new (&opening) PlainMutex;
    new (&monitor) Monitor;
    own_pid = getpid();
    listener::forget_in_child();
}

} // namespace

int Watch::start(Cache &cache, Range range) {
    *this = {};
    state_ = &never;
    range_ = range;
    cache_ = &cache;
    pid_ = own_pid;
    move_to(&cache.others_);
    if (monitor.fd < 0) // in a child
        monitor.fd = open_monitor();
    if (monitor.fd < 0)
        return error_ = -monitor.fd;
    if (!torn_by_fork)
        listener::keep_running(monitor.fd, caches);

    const Spare spare = std::exchange(monitor.spare, {});
    if (spare.cookie == this && spare.range == range && *spare.state == PINDOWN_WATCH_UNCHANGED) {
        handle_ = spare.handle;
        state_ = spare.state;
        return 0;
    }
    // A stack's hit ignores mprotect(), and the stack could not register read-only memory again.
    pindown_ioc_watch command{};
    command.flags = PINDOWN_WATCH_ANY_RIGHTS | PINDOWN_WATCH_PINNING;
    command.start = range.start;
    command.length = range.end - range.start;
    command.cookie = reinterpret_cast<uintptr_t>(this);
    command.ends = spare.handle;
    error_ = call(monitor.fd, PINDOWN_IOC_WATCH, command);
    if (error_ != 0)
        return error_;
    const uint32_t *state = monitor.states.of(monitor.fd, command.handle);
    if (state == nullptr || command.handle == 0) {
        unwatch(command.handle);
        return error_ = ENOMEM;
    }
    handle_ = command.handle;
    state_ = state;
    return 0;
}

void Watch::registered() {
    if (pindown_ioc_recheck command{0, handle_, PINDOWN_RECHECK_PINNED};
        *state_ == PINDOWN_WATCH_SUSPECT)
        call(monitor.fd, PINDOWN_IOC_RECHECK, command);
}

bool Watch::is_good() const {
    pindown_ioc_recheck command{0, handle_, 0};
    // Only the state is believed, in case another file has taken the descriptor's place.
    return is_unchanged() ||
           (*state_ == PINDOWN_WATCH_SUSPECT &&
            call(monitor.fd, PINDOWN_IOC_RECHECK, command) == 0 && is_unchanged());
}

bool Watch::finds_no_host_memory(Range part) const {
    const std::lock_guard lock(mutex);
    pindown_ioc_check command{0, 0, part.start, part.end - part.start, 0, 0};
    return error_ == EFAULT && call(monitor.fd, PINDOWN_IOC_CHECK, command) == EFAULT;
}

Watch::Replaced Watch::replaced(Range part) const {
    pindown_ioc_replaced command{0, handle_, part.start, part.end - part.start, 0, 0};
    if (handle_ == 0 || is_inherited() || call(monitor.fd, PINDOWN_IOC_REPLACED, command) != 0 ||
        command.replaced == 0)
        return {};
    const Range range{command.start, command.start + command.length};
    return {range, command.replaced == command.length && range.with(part) == range, command.caller};
}

void Watch::end() {
    move_to(nullptr);
    if (handle_ != 0 && !is_inherited())
        unwatch(std::exchange(monitor.spare, {handle_, state_, range_, this}).handle);
    *this = {};
    state_ = &never;
}

bool Watch::is_inherited() const { return is_started() && pid_ != own_pid; }

pid_t this_process() { return own_pid; }

bool is_living_parent(pid_t pid) {
    const int error = errno;
    const bool living = pid != 0 && pid != own_pid && (kill(pid, 0) == 0 || errno == EPERM);
    errno = error;
    return living;
}

void Watch::move_to(WatchList *list) {
    if (torn_by_fork)
        return;
    if (list_ != nullptr) {
        *link_ = next_;
        (next_ != nullptr ? next_->link_ : list_->last) = link_;
        list_->size--;
    }
    list_ = list;
    if (list != nullptr) {
        next_ = nullptr;
        link_ = std::exchange(list->last, &next_);
        *link_ = this;
        list->size++;
    }
}

Watch *Cache::take_changed() {
    Watch *watch = torn_by_fork ? nullptr : changed_.first;
    if (watch != nullptr)
        watch->move_to(&others_);
    return watch;
}

void find_changes() {
    for (pindown_ioc_next_change change{};
         !torn_by_fork && call(monitor.fd, PINDOWN_IOC_NEXT_CHANGE, change) == 0 &&
         change.cookie != 0;
         change = {})
        if (auto *watch = reinterpret_cast<Watch *>(change.cookie);
            change.handle != monitor.spare.handle)
            watch->move_to(&watch->cache_->changed_);
}

int check_module() {
    const NoCancel no_cancel;
    const int fd = open_monitor();
    if (fd >= 0)
        ::close(fd);
    return fd >= 0 ? 0 : -fd;
}

int Cache::open() {
    const std::lock_guard outer(opening), lock(mutex);
    if (own_pid == 0 && pthread_atfork(nullptr, nullptr, after_fork_in_child) != 0)
        return ENOMEM;
    own_pid = getpid();
    if (monitor.fd < 0)
        monitor.fd = open_monitor();
    if (monitor.fd < 0)
        return -monitor.fd;
    next = std::exchange(caches, this);
    listener::keep_running(monitor.fd, caches);
    return 0;
}

void Cache::close() {
    const std::lock_guard outer(opening), lock(mutex);
    listener::wait_until_out_of(*this);
    for (const WatchList *list : {&changed_, &others_})
        while (list->first != nullptr && !torn_by_fork)
            list->first->end();
    for (Cache **link = &caches; *link != nullptr; link = &(*link)->next) {
        if (*link == this) {
            *link = next;
            break;
        }
    }
    if (caches == nullptr) {
        listener::stop();
        close_monitor();
    }
}

} // namespace pindown::guard
