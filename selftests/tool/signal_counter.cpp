// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: signal-counter [own-group]. Prints "ready", and then the number of each signal that comes,
// until SIGRTMAX, which is taken last. A shell or Perl would count two that come together as one.
#include <unistd.h>

#include <csignal>
#include <iostream>

int main(int argc, char ** /*argv*/) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    if (argc > 1)
        setpgid(0, 0);
    std::cout << "ready" << std::endl;
    for (int number = 0; (number = sigwaitinfo(&all, nullptr)) != SIGRTMAX;)
        std::cout << number << std::endl;
}
