// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// No verbs call is a cancellation point, and a signal handler may call exit(), whose own handlers
// then call verbs. So nothing may interrupt a thread while it holds a lock of ours.
#pragma once

#include <pthread.h>

#include <csignal>
#include <ctime>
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

// Signals and cancellation wait between hold_off() and resume().
class Interruptions {
public:
    static Interruptions hold_off() {
        Interruptions saved;
        sigset_t blocked;
        sigfillset(&blocked);
        // The kernel kills a thread that has blocked a fault of its own.
        for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
            sigdelset(&blocked, fault);
        pthread_sigmask(SIG_BLOCK, &blocked, &saved.signals_);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved.cancel_state_);
        return saved;
    }

    void resume() const {
        pthread_setcancelstate(cancel_state_, nullptr);
        pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
    }

private:
    sigset_t signals_{};
    int cancel_state_ = 0;
};

// The same for a scope.
class Uninterrupted {
public:
    Uninterrupted() = default;
    Uninterrupted(const Uninterrupted &) = delete;
    ~Uninterrupted() { saved_.resume(); }

private:
    Interruptions saved_ = Interruptions::hold_off();
};

// std::mutex can throw, and so would bring in the C++ runtime.
class PlainMutex {
public:
    void lock() { pthread_mutex_lock(&mutex_); }
    bool try_lock() { return pthread_mutex_trylock(&mutex_) == 0; }
    void unlock() { pthread_mutex_unlock(&mutex_); }
    void wait_for(pthread_cond_t &condition) {
        const NoCancel no_cancel;
        pthread_cond_wait(&condition, &mutex_);
    }

private:
    pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

// For a path that cannot afford to block signals. A handler may then stop the holder for good, as
// by exit(), so nobody waits long: each caller has another way. Zeroed memory is one that is
// unlocked.
class ImpatientMutex {
public:
    bool try_lock() {
        if (pthread_mutex_trylock(&mutex_) == 0)
            return true;
        timespec end{}; // of the wall clock, since ThreadSanitizer knows no other wait
        clock_gettime(CLOCK_REALTIME, &end);
        end.tv_sec += __atomic_load_n(&is_stuck_, __ATOMIC_RELAXED) ? 0 : 2;
        const bool locked = pthread_mutex_timedlock(&mutex_, &end) == 0;
        __atomic_store_n(&is_stuck_, !locked, __ATOMIC_RELAXED);
        return locked;
    }

    void unlock() {
        __atomic_store_n(&is_stuck_, false, __ATOMIC_RELAXED);
        pthread_mutex_unlock(&mutex_);
    }

private:
    pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
    bool is_stuck_ = false;
};

// Interruptions wait while it is held. Zeroed memory is one that is unlocked.
class Mutex {
public:
    void lock() {
        const Interruptions saved = Interruptions::hold_off();
        mutex_.lock();
        saved_ = saved;
    }

    void unlock() {
        const Interruptions saved = saved_;
        mutex_.unlock();
        saved.resume();
    }

private:
    PlainMutex mutex_;
    Interruptions saved_;
};

} // namespace pindown
