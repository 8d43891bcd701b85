// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The calls that the shim stands in front of.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <pindown.h>

#include <cerrno>

namespace pindown::preload {

// A plug-in may have loaded libibverbs privately, out of RTLD_NEXT's sight.
inline void *find_real(const char *name, const char *version) {
    void *next = dlvsym(RTLD_NEXT, name, version);
    void *library = next == nullptr ? dlopen("libibverbs.so.1", RTLD_NOW) : nullptr;
    return library == nullptr ? next : dlvsym(library, name, version);
}

#define REAL(function, version)                                                                    \
    ([] {                                                                                          \
        static const auto real = reinterpret_cast<decltype(&(function))>(                          \
            pindown::preload::find_real(#function, "IBVERBS_" version));                           \
        return real;                                                                               \
    }())

// Calls make until it gives an object, for as long as giving idle pins back may help.
template <typename Make>
auto with_room(Make make) {
    constexpr int max_attempts = 4; // other threads may take the room that was made
    for (int attempt = 1;; attempt++) {
        auto *object = make();
        int error = errno;
        if (object != nullptr || attempt == max_attempts || pindown_make_room(error) == 0) {
            errno = error;
            return object;
        }
    }
}

} // namespace pindown::preload
