// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "verbs.hpp"

#include <dlfcn.h>

const pindown::Verbs &pindown::verbs() {
    static const Verbs found = [] {
        void *library = dlopen("libibverbs.so.1", RTLD_NOW);
        if (library == nullptr)
            return Verbs{};
        return Verbs{
            reinterpret_cast<decltype(Verbs::reg_mr)>(dlsym(library, "ibv_reg_mr_iova2")),
            reinterpret_cast<decltype(Verbs::dereg_mr)>(dlsym(library, "ibv_dereg_mr")),
            reinterpret_cast<decltype(Verbs::device_index)>(dlsym(library, "ibv_get_device_index")),
        };
    }();
    return found;
}
