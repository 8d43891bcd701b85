// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Many verbs calls pass the shim by: the inline ones, and a provider's own. libibverbs sends their
// commands by ioctl(), so there idle entries can give way. No other library's ioctl() comes here.
#include "copies.hpp"
#include "room.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdarg>
#include <span>

namespace pindown::preload {
namespace {

// A command that fails has done nothing, whatever the driver's object, unless it is a list of work
// requests, of which some may have been posted.
bool can_be_repeated(const ib_uverbs_ioctl_hdr &command) {
    if (command.object_id != UVERBS_OBJECT_DEVICE ||
        command.method_id != UVERBS_METHOD_INVOKE_WRITE)
        return true;
    return std::ranges::none_of(std::span(+command.attrs, command.num_attrs), [](auto &attr) {
        return attr.attr_id == UVERBS_ATTR_WRITE_CMD &&
               (attr.data == IB_USER_VERBS_CMD_POST_SEND ||
                attr.data == IB_USER_VERBS_CMD_POST_RECV ||
                attr.data == IB_USER_VERBS_CMD_POST_SRQ_RECV);
    });
}

// These are what RLIMIT_MEMLOCK and the rdma cgroup give. libibverbs provokes others on purpose.
[[gnu::noinline]] int try_again(int fd, void *argument) {
    const int error = errno;
    const bool worth_it = (error == ENOMEM || error == EAGAIN) && !making_room &&
                          settings().enabled &&
                          can_be_repeated(*static_cast<ib_uverbs_ioctl_hdr *>(argument));
    for (int attempt = 1; worth_it && attempt < max_attempts && pindown_private_yield(error) != 0;
         attempt++) {
        if (ioctl(fd, RDMA_VERBS_IOCTL, argument) == 0)
            return 0;
    }
    errno = error;
    return -1;
}

int send_command(int fd, unsigned long request, ...) {
    va_list more;
    va_start(more, request);
    void *argument = va_arg(more, void *);
    va_end(more);
    const int result = ioctl(fd, request, argument);
    return result < 0 && request == RDMA_VERBS_IOCTL ? try_again(fd, argument) : result;
}

} // namespace

bool redirect_ioctl(const Library &library) {
    return library.rebind("ioctl", reinterpret_cast<void *>(send_command));
}

} // namespace pindown::preload
