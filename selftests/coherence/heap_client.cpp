// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A plain verbs program: threads register what malloc gives them, check the key and free it.
// With an argument it first loads that plug-in, by name alone.
#include "support/support.hpp"

#include <dlfcn.h>

#include <atomic>
#include <iostream>
#include <thread>

using namespace pindown::test;

namespace {

bool churn(ibv_pd *pd) {
    Loopback loop(pd);
    for (size_t round = 0; round < 24; round++) {
        size_t size = round % 3 == 0 ? 3 * page : 300 * KiB;
        auto block = std::make_unique_for_overwrite<std::byte[]>(size);
        for (int use = 0; use < 2; use++) {
            std::unique_ptr<ibv_mr, int (*)(ibv_mr *)> mr(
                ibv_reg_mr(pd, block.get(), size, remote_access), ibv_dereg_mr);
            if (!mr || !rkey_moves(loop, {block.get() + size / 2, 128}, mr->rkey))
                return false;
        }
    }
    return true;
}

} // namespace

int main(int argc, char **argv) try {
    if (argc > 1 && !dlopen(argv[1], RTLD_NOW))
        throw std::runtime_error(dlerror());
    Device device;
    std::atomic<bool> good = true;
    auto work = [&] {
        if (!churn(device.pd()))
            good = false;
    };
    { std::jthread first(work), second(work); }
    if (!good)
        throw std::runtime_error("a key was refused or stale");
} catch (const std::exception &error) {
    std::cerr << "heap-client: " << error.what() << '\n';
    return 1;
}
