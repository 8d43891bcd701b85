// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A thread of our own in somebody else's process.
#pragma once

#include "mutex.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <cerrno>
#include <csignal>
#include <type_traits>

namespace pindown {

// It has a small stack, takes no signal, and is detached unless the caller takes its name. False if
// the process cannot spare it.
template <auto body>
bool start_thread(pthread_t *to_join = nullptr, void *argument = nullptr) {
    constexpr size_t stack_bytes = 256 << 10;
    // A provider frees an MR's memory, and glibc reserves 64 MiB of address space for each thread
    // that calls free(). Under a lower limit than this the program might miss them.
    constexpr rlim_t least_address_space = rlim_t{4} << 30;
    rlimit address_space{};
    if (getrlimit(RLIMIT_AS, &address_space) != 0 || address_space.rlim_cur < least_address_space)
        return false;

    auto *run = +[]([[maybe_unused]] void *given) -> void * {
        pthread_setname_np(pthread_self(), "pindown");
        if constexpr (std::is_invocable_v<decltype(body), void *>)
            body(given);
        else
            body();
        return nullptr;
    };
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, stack_bytes);
    pthread_t thread{};
    const Uninterrupted uninterrupted; // it inherits the blocked signals
    int error = pthread_create(&thread, &small, run, argument);
    // The program's thread-local variables lie on the stack too, and may not fit.
    if (error == EINVAL)
        error = pthread_create(&thread, nullptr, run, argument);
    pthread_attr_destroy(&small);
    if (error == 0 && to_join != nullptr)
        *to_join = thread;
    else if (error == 0)
        pthread_detach(thread);
    return error == 0;
}

} // namespace pindown
