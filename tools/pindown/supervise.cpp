// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "supervise.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <deque>
#include <fstream>
#include <system_error>

namespace pindown::tool {
namespace {

using Clock = std::chrono::steady_clock;

int must(int result, const char *call) {
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

int ms_until(Clock::time_point time) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(time - Clock::now());
    return static_cast<int>(std::max<int64_t>(left.count(), 0));
}

// SIGKILL cannot be passed on, so the child dies with this process.
pid_t start_child(const std::function<int()> &body) {
    const pid_t parent = getpid(), child = must(fork(), "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(getppid() == parent ? body() : 1);
    }
    return child;
}

// A signal to a process group, or from Slurm to each process of a step, reaches the program by
// itself. Nothing in the signal says so. So an idle second child tells which ones it gets too.
class Witness {
public:
    explicit Witness(const sigset_t &blocked) {
        std::array<int, 2> ends{};
        must(pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), "pipe");
        pid_ = start_child([&] {
            take_another_name();
            for (;;)
                if (const int number = sigwaitinfo(&blocked, nullptr); number > 0)
                    std::ignore = write(ends[1], &number, sizeof number);
            return 0;
        });
        fd_ = ends[0];
    }
    Witness(const Witness &) = delete;
    ~Witness() {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }

    [[nodiscard]] int fd() const { return fd_; }

    // Once the program has left the process group, the witness leaves it too. What it has got just
    // then proves nothing.
    [[nodiscard]] bool stands_like(pid_t program) const {
        return (getpgid(program) == getpgrp()) == (getpgid(pid_) == getpgrp()) ||
               setpgid(pid_, pid_) != 0;
    }

private:
    // Whoever signals the tool by its name does not mean the witness.
    static void take_another_name() {
        constexpr auto name = "signal-witness";
        std::ifstream arguments("/proc/self/cmdline");
        if (const auto size = arguments.ignore(INT32_MAX).gcount(); size > 0)
            strncpy(program_invocation_name, name, size - 1);
        prctl(PR_SET_NAME, name);
    }

    pid_t pid_;
    int fd_;
};

// Signals that only one of the two has got so far. The sender may come to the other a little later.
class Unmatched {
public:
    void add_unless_in(Unmatched &others, int number) {
        constexpr std::chrono::milliseconds patience{300};
        if (const auto match = std::ranges::find(others.all_, number, &Signal::number);
            match != others.all_.end())
            others.all_.erase(match);
        else
            all_.push_back({number, Clock::now() + patience});
    }

    [[nodiscard]] Clock::time_point next_due() const {
        return all_.empty() ? Clock::time_point::max() : all_.front().due;
    }

    // Zero if none is.
    int take_due() {
        if (Clock::now() < next_due())
            return 0;
        const int number = all_.front().number;
        all_.pop_front();
        return number;
    }

private:
    struct Signal {
        int number;
        Clock::time_point due;
    };

    std::deque<Signal> all_;
};

} // namespace

int supervise(const std::function<int()> &start, std::chrono::seconds period,
              const std::function<void()> &tick) {
    sigset_t awaited, saved;
    sigfillset(&awaited);
    for (const int stop : {SIGTSTP, SIGTTIN, SIGTTOU}) // or the shell would not see the job stop
        sigdelset(&awaited, stop);
    sigprocmask(SIG_BLOCK, &awaited, &saved);
    const auto on_child = signal(SIGCHLD, SIG_DFL);
    const int signals = must(signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
    const pid_t child = start_child([&] {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &saved, nullptr);
        return start();
    });
    // A pipe's other end must see it when the program closes these.
    std::ignore = freopen("/dev/null", "r", stdin);
    std::ignore = freopen("/dev/null", "w", stdout);
    // After the program, which would miss a signal that the witness got before its start.
    const Witness witness(awaited);
    Unmatched ours, witnessed;

    // Programs change their group early if at all, so the looks at that grow rarer.
    const auto began = Clock::now();
    int status = 0;
    for (auto next_tick = began + period; waitpid(child, &status, WNOHANG) == 0;) {
        const auto next_look =
            Clock::now() + (Clock::now() - began) + std::chrono::milliseconds(20);
        std::array<pollfd, 2> events{{{witness.fd(), POLLIN, 0}, {signals, POLLIN, 0}}};
        poll(events.data(), events.size(),
             ms_until(std::min({next_tick, next_look, ours.next_due()})));
        while (witnessed.take_due() != 0) {
        }
        const bool is_proof = witness.stands_like(child);
        for (int number = 0; read(witness.fd(), &number, sizeof number) > 0;)
            if (is_proof)
                witnessed.add_unless_in(ours, number);
        for (signalfd_siginfo got{}; read(signals, &got, sizeof got) > 0;)
            if (got.ssi_signo != SIGCHLD && got.ssi_pid != static_cast<uint32_t>(child))
                ours.add_unless_in(witnessed, static_cast<int>(got.ssi_signo));
        while (const int number = ours.take_due())
            kill(child, number);
        if (Clock::now() >= next_tick) {
            tick();
            next_tick = Clock::now() + period;
        }
    }
    return status;
}

int end_like(int status) {
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    prctl(PR_SET_DUMPABLE, 0); // the core that counts is the child's
    signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
    raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
}

} // namespace pindown::tool
