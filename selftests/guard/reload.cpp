// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Uses libfabric over TCP from a second thread, while the first holds the loader's lock as it does
// in a plug-in's constructor. Then it unloads libfabric, which must go.
#include <dlfcn.h>
#include <rdma/fabric.h>

#include <cstdlib>
#include <thread>

#ifdef AS_PLUGIN
namespace {

[[gnu::constructor]] void start() {
    fi_info *info = nullptr;
    fid_fabric *fabric = nullptr;
    if (fi_getinfo(FI_VERSION(1, 14), nullptr, nullptr, 0, nullptr, &info) != 0)
        std::abort();
    std::thread([&] { fi_fabric(info->fabric_attr, &fabric, nullptr); }).join();
    if (fabric == nullptr || fi_close(&fabric->fid) != 0)
        std::abort();
    fi_freeinfo(info);
}

} // namespace
#else
int main(int /*argc*/, char **argv) {
    void *plugin = dlopen(argv[1], RTLD_NOW);
    return plugin != nullptr && dlclose(plugin) == 0 &&
                   dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr
               ? 0
               : 1;
}
#endif
