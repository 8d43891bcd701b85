// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// kselftest_harness.h for C++. TEST() works; its fixtures do not, and objects do their job.
#pragma once

#include <sys/mman.h>

#include <csignal>
#include <cstring>

// The harness assigns the result of mmap() without a cast, and names sa_sigaction, a member of a
// nested union, in an initializer.
struct AnyPointer {
    void *pointer;
    template <typename T>
    operator T *() const {
        return static_cast<T *>(pointer);
    }
};

#pragma push_macro("sa_sigaction")
#undef sa_sigaction
struct harness_sigaction {
    void (*sa_sigaction)(int, siginfo_t *, void *);
    int sa_flags;
};
#pragma pop_macro("sa_sigaction")

inline int harness_sigaction(int number, const struct harness_sigaction *wanted,
                             struct harness_sigaction *old) {
    struct sigaction action {
    }, was{};
    std::memcpy(&action.sa_sigaction, wanted, sizeof action.sa_sigaction);
    action.sa_flags = wanted->sa_flags;
    int result = sigaction(number, &action, &was);
    if (old != nullptr)
        *old = {was.sa_sigaction, was.sa_flags};
    return result;
}

#pragma push_macro("sa_sigaction")
#undef sa_sigaction
#define sigaction harness_sigaction
#define mmap(...) (AnyPointer{mmap(__VA_ARGS__)})
#include <kselftest_harness.h>
#undef mmap
#undef sigaction
#pragma pop_macro("sa_sigaction")
