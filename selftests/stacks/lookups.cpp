// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Asks the loader what programs ask it, and prints the same with the shim as without.
#include <dlfcn.h>

#include <cstdio>
#include <initializer_list>

namespace {

void show(const char *how, const char *name, const void *found) {
    const bool complains = dlerror() != nullptr;
    std::printf("%s %s: found=%d error=%d\n", how, name, found != nullptr, complains);
}

} // namespace

int main() {
    show("before its library", "ibv_reg_mr", dlsym(RTLD_DEFAULT, "ibv_reg_mr"));
    void *verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL),
         *maths = dlopen("libm.so.6", RTLD_NOW);
    for (const char *name :
         {"ibv_reg_mr", "ibv_reg_mr_ex", "ibv_alloc_buf", "ibv_query_port", "ibv_none",
          "efadv_query_mr", "fi_fabric", "ucp_config_read", "opal_init_util", "cos", ""}) {
        show("default", name, dlsym(RTLD_DEFAULT, name));
        show("program", name, dlsym(dlopen(nullptr, RTLD_NOW), name));
        show("libibverbs", name, dlsym(verbs, name));
        show("libm", name, dlsym(maths, name));
        for (const char *version : {"IBVERBS_1.0", "IBVERBS_1.1", "IBVERBS_1.15"})
            show(version, name, dlvsym(verbs, name, version));
    }
    std::printf("the two versions differ: %d\n", dlvsym(verbs, "ibv_reg_mr", "IBVERBS_1.0") !=
                                                     dlvsym(verbs, "ibv_reg_mr", "IBVERBS_1.1"));
}
