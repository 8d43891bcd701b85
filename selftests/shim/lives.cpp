// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: shim-lives LIFE. The tests of processes.cpp that need a program from its start to its end.
#define PINDOWN_NO_INLINE
#include "driver_stand_in.hpp"
#include "verbs.hpp"

#include <pindown.h>

#include <climits>
#include <csignal>
#include <cstdio>
#include <thread>

using namespace pindown::test;

namespace {

void require(bool success, int line = __builtin_LINE()) {
    if (success)
        return;
    dprintf(STDOUT_FILENO, "# %s:%d failed\n", __FILE__, line);
    _exit(1);
}

bool child_reads(const Buffer &buffer) {
    fill(buffer.bytes(), 1);
    return in_child([&] {
               return msync(buffer.data(), buffer.size(), MS_ASYNC) == 0 &&
                              std::vector(buffer.data(), buffer.data() + buffer.size()) ==
                                  pattern(buffer.size(), 1)
                          ? 0
                          : 1;
           }) == 0;
}

void fork_init() {
    require(ibv_fork_init() == 0);
    Verbs own;
    Buffer plain(page), held(page), idle(page);
    // A later libibverbs may hide nothing where the kernel copies pinned pages.
    require(reg_privately(own.device.pd(), plain.bytes()) != nullptr);
    const bool hides = !child_reads(plain);
    for (int turn = 0; turn < 2; turn++) {
        require(own.use(held.bytes()) && own.use(idle.bytes()));
        ibv_mr *mr = own.reg(held.bytes()), *twin = own.reg(held.bytes());
        require(child_reads(idle) && child_reads(held) != hides);
        require(twin != nullptr && ibv_dereg_mr(twin) == 0 && child_reads(held) != hides);
        require(mr != nullptr && rkey_moves(own.loop, held.bytes(), mr->rkey));
        require(ibv_dereg_mr(mr) == 0 && child_reads(held));
    }
    // What is mapped in the place of held memory is not hidden.
    require(own.reg(held.bytes()) != nullptr);
    held.map();
    require(child_reads(held));
}

void fork_without_heap() {
    require(ibv_fork_init() == 0);
    Device device;
    auto *first = static_cast<std::byte *>(malloc(1));
    require(use(device.pd(), {first, 1}));
    ibv_mr *mr = reg(device.pd(), {first, static_cast<std::byte *>(sbrk(0))});
    require(mr != nullptr);
    const pid_t child = fork();
    if (child == 0)
        _exit(fork() >= 0 ? 0 : 1);
    require(wait_for(child) == 0 && ibv_dereg_mr(mr) == 0);
    free(first);
}

// The process must also end when its last thread returns, with a cache open.
void main_exits_first() {
    become_user_with_memlock(8 * MiB);
    static Verbs &own = *new Verbs;
    require(own.use(own.buffer.bytes()));
    std::thread([main = pthread_self()] {
        require(pthread_join(main, nullptr) == 0);
        require(eventually([] { return read_file("/proc/self/statm").starts_with("0 "); }));
        auto pinned = [] { return pinned_bytes(gettid()) - own.pinned_at_start; };
        own.buffer.map();
        require(eventually([&] { return pinned() == 0; }));
        Buffer idle(8 * MiB), large(7 * MiB);
        require(use_pieces(own.device.pd(), idle, MiB) && pinned() >= MiB);
        require(own.works(own.reg(large.bytes())));
    }).detach();
    pthread_exit(nullptr);
}

// The signal comes in the first ioctl, then in the fourth, and so on until there is none left.
void exit_from_handler() {
    constexpr int by_handler = 42;
    static int left;
    require(freopen("/dev/null", "w", stderr) != nullptr);
    ibv_free_device_list(ibv_get_device_list(nullptr)); // loads the providers once for all
    int status = by_handler, turn = 0;
    while (status == by_handler) {
        left = 3 * turn++ + 1;
        status = in_child([] {
            Device device;
            Buffer buffer(page);
            ibv_pd *pd = ibv_alloc_pd(device.context());
            require(use(device.pd(), buffer.bytes()));
            signal(SIGTERM, [](int) { exit(by_handler); });
            set_driver(
                [](Command) { return gettid() == getpid() && --left == 0 ? raise(SIGTERM) : 0; });
            require(use(pd, buffer.bytes()) && in_child([] { return 0; }) == 0);
            require(ibv_create_cq(device.context(), INT_MAX, nullptr, nullptr, 0) == nullptr);
            require(use(pd, buffer.bytes()));
            return ibv_dealloc_pd(pd);
        });
    }
    require(status == 0 && turn > 1);
}

#define FIND(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

// As a plug-in that is unloaded after it has closed its cache, and as one that forgets to.
void unload() {
    static Verbs &own = *new Verbs;
    for (bool closes : {true, false}) {
        void *library = dlopen("libpindown.so.1", RTLD_NOW);
        require(library != nullptr);
        pindown_cache *cache = FIND(pindown_open)(own.device.pd(), nullptr);
        pindown_lease lease{};
        require(FIND(pindown_acquire)(cache, own.buffer.data(), MiB, local_access, &lease) == 0);
        require(lkey_moves(own.loop, own.buffer.bytes().first(64), lease.lkey));
        require(FIND(pindown_release)(cache, &lease) == 0 && own.pinned() == MiB);
        require((!closes || FIND(pindown_close)(cache) == 0) && dlclose(library) == 0);
        own.buffer.map();
        require(eventually([] { return own.pinned() == 0; }));
        require(in_child([] { return 0; }) == 0);
    }
}

} // namespace

int main(int argc, char **argv) {
    const std::pair<std::string_view, void (*)()> lives[] = {
        {"fork-init", fork_init},
        {"fork-without-heap", fork_without_heap},
        {"main-exits-first", main_exits_first},
        {"exit-from-handler", exit_from_handler},
        {"dlclose", unload},
    };
    for (auto [name, live] : lives) {
        if (argc == 2 && name == argv[1]) {
            live();
            return 0;
        }
    }
    return 2;
}
