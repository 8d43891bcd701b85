// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A transport in a plug-in, which finds the verbs in one of the ways that stacks do.
#include "common/loopback.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <iostream>

using namespace pindown::common;

namespace {

template <typename Function>
Function *find(std::string_view how, Function *linked, const char *name, const char *version) {
    void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    void *found = nullptr;
    if (how == "linked")
        return linked;
    if (how == "dlsym-default")
        found = dlsym(RTLD_DEFAULT, name);
    else if (how == "dlvsym-default")
        found = dlvsym(RTLD_DEFAULT, name, version);
    else if (how == "dlsym-handle")
        found = dlsym(library, name);
    else if (how == "dlvsym-handle")
        found = dlvsym(library, name, version);
    if (found == nullptr)
        throw std::runtime_error(std::string("cannot find ") + name + " by " + std::string(how));
    return reinterpret_cast<Function *>(found);
}

#define FIND(how, name, version) find(how, &(name), #name, version)

void require(bool ok, const char *what) {
    if (!ok)
        throw std::runtime_error(what);
}

} // namespace

// Registers a buffer 12 times, four through each entry point, and replaces its pages half way.
extern "C" int run(const char *pd_calls, const char *mr_calls) try {
    constexpr size_t size = 16 << 10;
    constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    const Device device;
    ibv_pd *pd = FIND(pd_calls, ibv_alloc_pd, "IBVERBS_1.1")(device.context());
    require(pd != nullptr, "ibv_alloc_pd failed");
    void *buffer = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(buffer != MAP_FAILED, "mmap failed");
    const std::span bytes(static_cast<std::byte *>(buffer), size);
    const uint64_t iova = iova_of(buffer);

    auto loop = std::make_unique<Loopback>(pd);
    for (int i = 0; i < 12; i++) {
        if (i == 6)
            madvise(buffer, size, MADV_DONTNEED);
        std::fill(bytes.begin(), bytes.end(), static_cast<std::byte>(i + 1));
        ibv_mr *mr = nullptr;
        if (i % 3 == 0)
            mr = FIND(mr_calls, ibv_reg_mr, "IBVERBS_1.1")(pd, buffer, size, access);
        else if (i % 3 == 1)
            mr = FIND(mr_calls, ibv_reg_mr_iova, "IBVERBS_1.7")(pd, buffer, size, iova, access);
        else
            mr = FIND(mr_calls, ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, buffer, size, iova, access);
        require(mr != nullptr, "registration failed");
        const auto got = loop->remote_read(iova, size, mr->rkey);
        require(std::equal(got.begin(), got.end(), bytes.begin(), bytes.end()), "wrong bytes");
        require(FIND(mr_calls, ibv_dereg_mr, "IBVERBS_1.1")(mr) == 0, "ibv_dereg_mr failed");
    }
    loop.reset();
    require(FIND(pd_calls, ibv_dealloc_pd, "IBVERBS_1.1")(pd) == 0, "ibv_dealloc_pd failed");
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
