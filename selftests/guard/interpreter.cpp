// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Stands for Python. It loads all the modules, calls the main() of each, and unloads them.
// usage: interpreter {local|global|deep}:MODULE... -- [ARGUMENT]...
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <vector>

int main(int argc, char **argv) {
    std::vector<void *> modules;
    int at = 1, status = 0;
    for (; at < argc && std::strchr(argv[at], ':') != nullptr; at++) {
        const int scope = *argv[at] == 'g' ? RTLD_GLOBAL : *argv[at] == 'd' ? RTLD_DEEPBIND : 0;
        if (modules.emplace_back(dlopen(std::strchr(argv[at], ':') + 1, RTLD_NOW | scope)) ==
            nullptr)
            return std::fprintf(stderr, "%s\n", dlerror()), 2;
    }
    for (void *module : modules)
        status |=
            reinterpret_cast<int (*)(int, char **)>(dlsym(module, "main"))(argc - at, argv + at);
    for (void *module : modules)
        status |= dlclose(module);
    return status;
}
