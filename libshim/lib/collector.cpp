// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The thread of library mode. It deregisters what the kernel retires, whatever the program is
// doing.
#include "cache.hpp"

#include <sys/resource.h>
#include <unistd.h>

namespace pindown {
namespace {

constexpr size_t stack_bytes = 256 << 10;

// A provider frees an MR's memory, and glibc reserves 64 MiB of address space for each thread that
// calls free(). Under a lower limit than this the program might miss them.
constexpr rlim_t least_address_space = rlim_t{4} << 30;

pid_t running_in; // under the lock of the caches; a child has no thread

// Gives the id of a cache to wait on, or 0 if the thread is to end.
uint32_t collect_round(bool last) {
    auto lock = lock_caches();
    uint32_t id = 0;
    for (pindown_cache *cache = first_cache(); cache != nullptr; cache = cache->next) {
        collect(*cache);
        if (cache->attached() && cache->library_mrs && !last)
            id = cache->id;
    }
    if (id == 0)
        running_in = 0;
    // A wait that raced with the last close has opened it again.
    if (first_cache() == nullptr)
        close_process_descriptor();
    return id;
}

// A process whose own threads have all called pthread_exit() ends when this one does.
void *run(void * /*unused*/) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    pthread_setname_np(pthread_self(), "pindown");

    pindown_ioc_wait wait{sizeof wait, 0, 0, 0};
    while ((wait.id = collect_round(wait.alone != 0)) != 0) {
        int error = process_ioctl(PINDOWN_IOC_WAIT, &wait);
        if (error != 0 && error != ESRCH)
            sleep(1); // the descriptor is lost, and none is free just now
    }
    return nullptr;
}

} // namespace

bool start_collector() {
    if (running_in == getpid())
        return true;
    rlimit address_space{};
    if (getrlimit(RLIMIT_AS, &address_space) != 0 || address_space.rlim_cur < least_address_space)
        return false;

    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, stack_bytes);
    pthread_t thread{};
    int error = pthread_create(&thread, &small, run, nullptr);
    // The program's thread-local variables lie on the stack too, and may not fit.
    if (error == EINVAL)
        error = pthread_create(&thread, nullptr, run, nullptr);
    pthread_attr_destroy(&small);
    if (error != 0)
        return false;
    pthread_detach(thread);
    running_in = getpid();
    return true;
}

} // namespace pindown
