// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Many verbs calls pass the shim by: the inline ones, a provider's own, and all that go through a
// private handle. libibverbs sends their commands by this ioctl, so here idle entries can give way.
#include "real.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdarg>
#include <span>

using namespace pindown::preload;

namespace {

decltype(&ioctl) next_ioctl() {
    static const auto next = reinterpret_cast<decltype(&ioctl)>(dlsym(RTLD_NEXT, "ioctl"));
    return next;
}

// ioctl() may be called from a signal handler, and dlsym() may not.
[[gnu::constructor]] void find_next_ioctl() { next_ioctl(); }

bool is_creating_write(uint64_t command) {
    constexpr uint64_t creating[] = {IB_USER_VERBS_CMD_GET_CONTEXT,
                                     IB_USER_VERBS_CMD_ALLOC_PD,
                                     IB_USER_VERBS_CMD_CREATE_AH,
                                     IB_USER_VERBS_CMD_REG_MR,
                                     IB_USER_VERBS_CMD_ALLOC_MW,
                                     IB_USER_VERBS_CMD_CREATE_CQ,
                                     IB_USER_VERBS_CMD_RESIZE_CQ,
                                     IB_USER_VERBS_CMD_CREATE_QP,
                                     IB_USER_VERBS_CMD_CREATE_SRQ,
                                     IB_USER_VERBS_CMD_OPEN_XRCD,
                                     IB_USER_VERBS_CMD_CREATE_XSRQ,
                                     IB_USER_VERBS_CMD_OPEN_QP,
                                     IB_USER_VERBS_EX_CMD_CREATE_FLOW,
                                     IB_USER_VERBS_EX_CMD_CREATE_WQ,
                                     IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL};
    return std::ranges::count(creating, command & IB_USER_VERBS_CMD_COMMAND_MASK) != 0;
}

// Only a command that creates an object does nothing if it fails. A list of sends, for one, may
// have been posted in part.
bool creates(const ib_uverbs_ioctl_hdr &command) {
    constexpr int reg_dmabuf_mr = 4, reg_mr = 5; // younger than some headers
    const int method = command.method_id;
    switch (command.object_id) {
    case UVERBS_OBJECT_DEVICE:
        for (const ib_uverbs_attr &attr : std::span(+command.attrs, command.num_attrs))
            if (method == UVERBS_METHOD_INVOKE_WRITE && attr.attr_id == UVERBS_ATTR_WRITE_CMD)
                return is_creating_write(attr.data);
        return method == UVERBS_METHOD_GET_CONTEXT;
    case UVERBS_OBJECT_MR:
        return method == UVERBS_METHOD_DM_MR_REG || method == reg_dmabuf_mr || method == reg_mr;
    case UVERBS_OBJECT_CQ:
    case UVERBS_OBJECT_QP:
    case UVERBS_OBJECT_SRQ:
    case UVERBS_OBJECT_WQ:
    case UVERBS_OBJECT_DM:
    case UVERBS_OBJECT_COUNTERS:
        return method == UVERBS_METHOD_CQ_CREATE; // each of them has it first
    case MLX5_IB_OBJECT_DEVX_UMEM:
        return command.driver_id == RDMA_DRIVER_MLX5 && method == MLX5_IB_METHOD_DEVX_UMEM_REG;
    default:
        return false;
    }
}

// These are what RLIMIT_MEMLOCK and the rdma cgroup give. libibverbs provokes others on purpose.
[[gnu::noinline]] int try_again(int fd, void *argument) {
    const int error = errno;
    const bool worth_it = (error == ENOMEM || error == EAGAIN) && !making_room &&
                          options() != nullptr &&
                          creates(*static_cast<ib_uverbs_ioctl_hdr *>(argument));
    for (int attempt = 1; worth_it && attempt < max_attempts && pindown_make_room(error) != 0;
         attempt++) {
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
