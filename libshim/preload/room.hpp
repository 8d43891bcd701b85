// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Trying a call again, once idle entries have given way to it.
#pragma once

#include "report.hpp"

#include <cerrno>
#include <utility>

namespace pindown::preload {

constexpr int max_attempts = 4; // other threads may take the room that was made

// Set around a call whose failure the shim will judge better than ioctl() could.
[[gnu::tls_model("initial-exec")]] inline thread_local constinit bool making_room = false;

// Calls make until it gives an object, for as long as make_room says that it may help.
auto retry(auto make, auto make_room) {
    for (int attempt = 1;; attempt++) {
        const bool outer = std::exchange(making_room, true);
        auto *object = make();
        making_room = outer;
        if (object != nullptr)
            return object;
        const int error = errno;
        if (attempt == max_attempts || !settings().enabled || make_room(error) == 0) {
            errno = error;
            return object;
        }
    }
}

// The same for any object but an MR of host memory. The numbers tell one request from another.
auto with_room(auto make, auto... numbers) {
    return retry(make, [&](int error) {
        static const char kind = 0; // each caller has its own
        auto hash = reinterpret_cast<uintptr_t>(&kind);
        ((hash = hash * 1'000'003 + static_cast<uint64_t>(numbers)), ...);
        return pindown_make_room_to_create(error, hash);
    });
}

} // namespace pindown::preload
