// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// No verbs call is a cancellation point, and a signal handler may call exit(), whose own handlers
// then call verbs. So nothing may interrupt a thread while it holds a lock of ours.
#pragma once

#include <pthread.h>

#include <csignal>
#include <mutex>

namespace pindown {

// For open(), close() and stdio, which are cancellation points.
class NoCancel {
public:
    NoCancel() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_); }
    NoCancel(const NoCancel &) = delete;
    ~NoCancel() { pthread_setcancelstate(state_, nullptr); }

private:
    int state_ = 0;
};

// Signals and cancellation wait while it is held. Zeroed memory is one that is unlocked.
class Mutex {
public:
    void lock() {
        const Saved saved = hold_off();
        mutex_.lock();
        saved_ = saved;
    }

    void unlock() {
        const Saved saved = saved_;
        mutex_.unlock();
        pthread_setcancelstate(saved.cancel_state, nullptr);
        pthread_sigmask(SIG_SETMASK, &saved.signals, nullptr);
    }

private:
    struct Saved {
        sigset_t signals;
        int cancel_state;
    };

    static Saved hold_off() {
        Saved saved{};
        sigset_t blocked;
        sigfillset(&blocked);
        // The kernel kills a thread that has blocked a fault of its own.
        for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
            sigdelset(&blocked, fault);
        pthread_sigmask(SIG_BLOCK, &blocked, &saved.signals);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancel_state);
        return saved;
    }

    std::mutex mutex_;
    Saved saved_{};
};

} // namespace pindown
