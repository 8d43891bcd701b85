// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "driver_stand_in.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstring>
#include <mutex>

using pindown::test::Command;

namespace {

std::atomic<int (*)(Command)> driver;
std::atomic<uint32_t> driver_id;
constinit std::mutex queue_table;

Command command_of(const ib_uverbs_ioctl_hdr &call) {
    driver_id = call.driver_id;
    if (call.object_id == UVERBS_OBJECT_MR && call.method_id == UVERBS_METHOD_MR_DESTROY)
        return Command::dereg_mr;
    if (call.object_id == UVERBS_OBJECT_CQ && call.method_id == UVERBS_METHOD_CQ_CREATE)
        return Command::create_cq;
    if ((call.object_id == UVERBS_OBJECT_CQ && call.method_id == UVERBS_METHOD_CQ_DESTROY) ||
        (call.object_id == UVERBS_OBJECT_QP && call.method_id == UVERBS_METHOD_QP_DESTROY))
        return Command::destroy_queue;
    if (call.object_id == UVERBS_OBJECT_DEVICE && call.method_id == UVERBS_METHOD_INVOKE_WRITE)
        for (unsigned i = 0; i < call.num_attrs; i++)
            if (call.attrs[i].attr_id == UVERBS_ATTR_WRITE_CMD)
                return call.attrs[i].data == IB_USER_VERBS_CMD_REG_MR      ? Command::reg_mr
                       : call.attrs[i].data == IB_USER_VERBS_CMD_POST_SEND ? Command::post_send
                                                                           : Command::other;
    return Command::other;
}

} // namespace

void pindown::test::set_driver(int (*answer)(Command)) { driver = answer; }

ibv_cq_ex *pindown::test::create_cq_under_providers_lock(ibv_context *context) {
    const std::lock_guard lock(queue_table);
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = 4;
    return ibv_create_cq_ex(context, &attributes);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list more;
    va_start(more, request);
    auto *call = va_arg(more, ib_uverbs_ioctl_hdr *);
    va_end(more);
    Command command = request == RDMA_VERBS_IOCTL ? command_of(*call) : Command::of_pindown;
    auto *answer = driver.load();
    if (answer != nullptr && command == Command::destroy_queue)
        const std::lock_guard lock(queue_table);
    if (int error = answer != nullptr ? answer(command) : 0) {
        errno = error;
        return -1;
    }
    return static_cast<int>(syscall(SYS_ioctl, fd, request, call));
}

int efadv_query_mr(ibv_mr *mr, void *answer, uint32_t size) {
    uint32_t key = 0;
    const auto key_at = reinterpret_cast<uintptr_t>(&key);
    const ib_uverbs_attr attributes[] = {
        {UVERBS_ATTR_QUERY_MR_HANDLE, 0, 0, {}, {mr->handle}},
        {UVERBS_ATTR_QUERY_MR_RESP_LKEY, sizeof key, 0, {}, {key_at}},
        {UVERBS_ATTR_QUERY_MR_RESP_RKEY, sizeof key, 0, {}, {key_at}},
        {UVERBS_ATTR_QUERY_MR_RESP_LENGTH,
         static_cast<uint16_t>(size),
         0,
         {},
         {reinterpret_cast<uintptr_t>(answer)}},
    };
    alignas(8) char bytes[sizeof(ib_uverbs_ioctl_hdr) + sizeof attributes]{};
    auto *call = reinterpret_cast<ib_uverbs_ioctl_hdr *>(bytes);
    call->length = sizeof bytes;
    call->object_id = UVERBS_OBJECT_MR;
    call->method_id = UVERBS_METHOD_QUERY_MR;
    call->num_attrs = sizeof attributes / sizeof *attributes;
    call->driver_id = driver_id;
    memcpy(call->attrs, attributes, sizeof attributes);
    return syscall(SYS_ioctl, mr->context->cmd_fd, RDMA_VERBS_IOCTL, call) == 0 ? 0 : errno;
}
