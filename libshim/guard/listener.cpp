// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "listener.hpp"

#include "base/base.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <utility>

namespace pindown::guard::listener {
namespace {

// A stack's own hooks see most changes, and it has usually dealt with them after this long. While
// the thread is not polling, a change costs the kernel no wake-up.
constexpr int nap_ms = 100, longest_pause_ms = 60'000;

struct Listener {
    pthread_t thread{};
    int monitor_fd = -1, wake_fd = -1;
    Cache *const *caches = nullptr;
    bool joinable = false, running = false, stopping = false, refused = false;
    std::atomic<const Cache *> sweeping = nullptr;
    pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
    // The program's threads that have used a cache. Once they have all called pthread_exit(), this
    // one must not keep the process alive.
    unsigned users = 0;
};

constinit Listener self;
std::atomic<bool> exiting;
pthread_key_t user_key;
[[gnu::tls_model("initial-exec")]] thread_local constinit bool is_user;

bool should_go_on() { return !self.stopping && !exiting && self.users > 0; }

// False if the program has closed one of the descriptors.
bool wait_for_change(int timeout_ms) {
    std::array<pollfd, 2> events{{{self.wake_fd, POLLIN, 0}, {self.monitor_fd, POLLIN, 0}}};
    const Unlocked unlocked;
    poll(events.data(), events.size(), timeout_ms);
    if (events[1].revents == POLLIN)
        poll(events.data(), 1, nap_ms);
    if (eventfd_t count = 0; events[0].revents == POLLIN)
        eventfd_read(events[0].fd, &count);
    return ((events[0].revents | events[1].revents) & ~POLLIN) == 0;
}

// True if any changed watch is left. A cache stays in the list while it is being swept.
bool sweep_all() {
    bool any_left = false;
    for (Cache *cache = *self.caches; cache != nullptr; cache = cache->next) {
        self.sweeping = cache;
        if (!exiting)
            cache->sweep();
        any_left |= cache->count_changed() != 0;
        self.sweeping = nullptr;
        pthread_cond_broadcast(&self.progress);
    }
    return any_left;
}

void run() {
    const std::lock_guard lock(mutex);
    for (int pause_ms = -1; should_go_on() && wait_for_change(pause_ms) && should_go_on();) {
        find_changes();
        pause_ms = sweep_all() ? std::clamp(2 * pause_ms, nap_ms, longest_pause_ms) : -1;
    }
    self.running = false;
}

void wake() {
    const NoCancel no_cancel;
    if (self.running)
        eventfd_write(self.wake_fd, 1);
}

void user_ends(void * /*unused*/) {
    const std::lock_guard lock(mutex);
    if (std::exchange(is_user, false) && --self.users == 0)
        wake();
}

// The stacks' destructors come next. This takes no lock, since a signal handler may have called
// exit(), and for the same reason it does not wait long.
void stay_out_of_stacks() {
    exiting = true;
    for (int ms = 0; ms < 1000 && self.sweeping != nullptr; ms++)
        usleep(1000);
}

void count_user() {
    static bool prepared;
    if (!std::exchange(prepared, true) &&
        (pthread_key_create(&user_key, user_ends) != 0 || atexit(stay_out_of_stacks) != 0))
        exiting = true;
    is_user = true;
    if (!exiting && pthread_setspecific(user_key, &user_key) == 0)
        self.users++;
}

} // namespace

void keep_running(int monitor_fd, Cache *const &caches) {
    if (!is_user)
        count_user();
    if (self.running || self.refused || !should_go_on())
        return;
    const NoCancel no_cancel;
    // An earlier thread that has marked itself as stopped takes the lock no more, so it can be
    // joined here.
    if (self.joinable)
        pthread_join(self.thread, nullptr);
    if (self.wake_fd < 0)
        self.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self.monitor_fd = monitor_fd;
    self.caches = &caches;
    self.joinable = self.running = self.wake_fd >= 0 && start_thread<run>(&self.thread);
    self.refused = !self.running;
}

bool is_running() { return self.running; }

void wait_until_out_of(const Cache &cache) {
    while (self.sweeping == &cache)
        mutex.wait_for(self.progress);
}

void stop() {
    const NoCancel no_cancel;
    self.stopping = true;
    wake();
    if (std::exchange(self.joinable, false)) {
        const Unlocked unlocked;
        pthread_join(self.thread, nullptr);
    }
    if (self.wake_fd >= 0)
        ::close(std::exchange(self.wake_fd, -1));
    self.stopping = self.refused = false;
}

void forget_in_child() {
    new (&self) Listener;
    is_user = false;
}

} // namespace pindown::guard::listener
