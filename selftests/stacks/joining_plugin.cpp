// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A transport whose thread frees all that it has as it ends. A destructor joins that thread, while
// dlclose() holds the loader's lock. It works with any copy of libibverbs.
#include <infiniband/verbs.h>

#include <array>
#include <latch>
#include <thread>

namespace {

std::latch registered(1), stopped(1);
bool is_cached;
std::jthread progress;

void run_progress(const std::stop_token &stop) {
    static std::array<char, 4096> buffer;
    ibv_context *context = ibv_open_device(ibv_get_device_list(nullptr)[0]);
    ibv_pd *pd = ibv_alloc_pd(context);
    ibv_mr *mr = ibv_reg_mr(pd, buffer.data(), buffer.size(), unsigned{IBV_ACCESS_LOCAL_WRITE});
    is_cached = mr->handle == UINT32_MAX;
    registered.count_down();
    const std::stop_callback on_stop(stop, [] { stopped.count_down(); });
    stopped.wait();
    if (ibv_dereg_mr(mr) != 0 || ibv_dealloc_pd(pd) != 0 || ibv_close_device(context) != 0)
        std::abort();
}

} // namespace

int main() {
    progress = std::jthread(run_progress);
    registered.wait();
    return is_cached ? 0 : 1;
}
