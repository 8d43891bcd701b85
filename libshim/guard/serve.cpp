// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The shim is loaded only for a stack that needs it, and then stands in front of that stack alone.
#include "guard.hpp"
#include "stacks.hpp"

#include <dlfcn.h>
#include <libgen.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>

thread_local constinit const char *pindown_guard_caching = nullptr;

bool pindown::guard::serve(const Library &stack) {
    if (pindown_shim_serve != nullptr)
        return pindown_shim_serve(stack);
    // On a node that is enabled, the guard was loaded through a link.
    char *own = realpath(loader::library_at(reinterpret_cast<void *>(&serve)).path(), nullptr);
    if (own == nullptr)
        return false;
    std::array<char, PATH_MAX> path{};
    snprintf(path.data(), path.size(), "%s/libpindown-preload.so", dirname(own));
    free(own);
    void *shim = dlopen(path.data(), RTLD_NOW);
    void *call = shim == nullptr ? nullptr : dlsym(shim, "pindown_shim_serve");
    dlerror(); // a failure is not the program's
    return call != nullptr && reinterpret_cast<decltype(&pindown_shim_serve)>(call)(stack);
}
