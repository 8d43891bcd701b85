// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Tests that run in a process of their own, since they change its limits or may kill or hang it.
#pragma once

#include "verbs.hpp"

#include <boost/test/unit_test.hpp>
#include <sys/wait.h>

#include <utility>

namespace pindown::test {

// A child that hangs is killed, but only after an eventually() of its own could say what is wrong.
inline void require_success(pid_t child) {
    auto ended = [child] {
        siginfo_t info{};
        return waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
    };
    for (int round = 0; round < 3 && !eventually(ended); round++) {
    }
    kill(child, SIGKILL);
    BOOST_REQUIRE_EQUAL(wait_for(child), 0);
}

// The body must check with BOOST_REQUIRE: a failure that lets it go on is never counted.
inline pid_t start(const std::function<void()> &body) {
    return spawn([&] {
        body();
        return 0;
    });
}

inline void apart(const std::function<void()> &body) { require_success(start(body)); }

// Lets one process wait for another. It must be made before they part.
class Gate {
public:
    Gate() { BOOST_REQUIRE(pipe(ends_) == 0); }
    Gate(const Gate &) = delete;
    ~Gate() {
        close(ends_[0]);
        close(ends_[1]);
    }

    void open() { BOOST_REQUIRE(write(ends_[1], "", 1) == 1); }
    // Fails if the others have all gone.
    void pass() {
        char byte = 0;
        close(std::exchange(ends_[1], -1));
        BOOST_REQUIRE(read(ends_[0], &byte, 1) == 1);
    }

private:
    int ends_[2]{};
};

} // namespace pindown::test
