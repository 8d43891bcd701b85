// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Has no libibverbs of its own. Finds the plug-in through its RUNPATH, and runs and unloads it
// twice. usage: plugin-host local|global|deepbind PD-CALLS MR-CALLS
#include <dlfcn.h>

#include <cstdio>
#include <string_view>

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    const std::string_view scope = argv[1];
    const int flags =
        (scope == "global" ? RTLD_GLOBAL : 0) | (scope == "deepbind" ? RTLD_DEEPBIND : 0);
    for (int load = 0; load < 2; load++) {
        void *plugin = dlopen("transport.so", RTLD_LAZY | flags);
        if (plugin == nullptr) {
            std::fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        const auto run =
            reinterpret_cast<int (*)(const char *, const char *)>(dlsym(plugin, "run"));
        if (run(argv[2], argv[3]) != 0 || dlclose(plugin) != 0)
            return 1;
    }
}
