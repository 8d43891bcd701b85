// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Many verbs calls pass the shim by: the inline ones, a provider's own, and all that go through a
// private handle. Each ends in this ioctl, so here idle entries can give way to any of them.
#include "real.hpp"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <cstdarg>

using namespace pindown::preload;

namespace {

decltype(&ioctl) next_ioctl() {
    static const auto next = reinterpret_cast<decltype(&ioctl)>(dlsym(RTLD_NEXT, "ioctl"));
    return next;
}

// ioctl() may be called from a signal handler, and dlsym() may not.
[[gnu::constructor]] void find_next_ioctl() { next_ioctl(); }

// These are what RLIMIT_MEMLOCK and the rdma cgroup give. libibverbs provokes others on purpose.
[[gnu::noinline]] int try_again(int fd, void *argument) {
    const int error = errno;
    for (int attempt = 1; attempt < max_attempts && (error == ENOMEM || error == EAGAIN);
         attempt++) {
        if (making_room || options() == nullptr || pindown_make_room(error) == 0)
            break;
        if (next_ioctl()(fd, RDMA_VERBS_IOCTL, argument) == 0)
            return 0;
    }
    errno = error;
    return -1;
}

} // namespace

int ioctl(int fd, unsigned long request, ...) {
    va_list more;
    va_start(more, request);
    void *argument = va_arg(more, void *);
    va_end(more);
    int result = next_ioctl()(fd, request, argument);
    return result < 0 && request == RDMA_VERBS_IOCTL ? try_again(fd, argument) : result;
}
