// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "bind_queue.hpp"

#include <sched.h>
#include <unistd.h>

namespace pindown {
namespace {

// Zero if no port is active.
uint8_t active_port(const verbs::Calls &calls, ibv_context *context, ibv_port_attr &port) {
    auto *shorter = reinterpret_cast<_compat_ibv_port_attr *>(&port);
    for (uint8_t number = 1; calls.query_port(context, number, shorter) == 0; number++)
        if (port.state == IBV_PORT_ACTIVE)
            return number;
    return 0;
}

} // namespace

bool BindQueue::move_to(ibv_qp_state state, ibv_qp_attr &attr, int mask) {
    attr.qp_state = state;
    return calls_->modify_qp(qp_, &attr, IBV_QP_STATE | mask) == 0;
}

// Nothing leaves the adapter, so any address of the port will do.
bool BindQueue::choose_path(const ibv_port_attr &port, ibv_qp_attr &attr) {
    constexpr int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    attr.path_mtu = IBV_MTU_256;
    attr.dest_qp_num = qp_->qp_num;
    attr.ah_attr.port_num = attr.port_num;
    attr.ah_attr.dlid = port.lid;
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET && move_to(IBV_QPS_RTR, attr, path))
        return true;

    ibv_global_route &route = attr.ah_attr.grh;
    attr.ah_attr.is_global = 1;
    route.hop_limit = 1;
    for (int index = 0; index < port.gid_tbl_len && index <= UINT8_MAX; index++) {
        route.sgid_index = static_cast<uint8_t>(index);
        if (calls_->query_gid(qp_->context, attr.port_num, index, &route.dgid) == 0 &&
            route.dgid.global.interface_id != 0 && move_to(IBV_QPS_RTR, attr, path))
            return true;
    }
    return false;
}

const char *BindQueue::open(const verbs::Calls &calls, ibv_pd *pd) {
    calls_ = &calls;
    ibv_port_attr port{};
    ibv_qp_attr attr{}; // with no rights, so that no peer can use this queue pair
    attr.port_num = active_port(calls, pd->context, port);
    if (attr.port_num == 0)
        return "no port is active";

    ibv_qp_init_attr init{};
    init.send_cq = init.recv_cq = cq_ = calls_->create_cq(pd->context, 2, nullptr, nullptr, 0);
    init.cap = {1, 1, 1, 1, 0};
    init.qp_type = IBV_QPT_RC;
    qp_ = cq_ == nullptr ? nullptr : calls_->create_qp(pd, &init);
    if (qp_ != nullptr &&
        move_to(IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) &&
        choose_path(port, attr) &&
        move_to(IBV_QPS_RTS, attr,
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                    IBV_QP_MAX_QP_RD_ATOMIC))
        return nullptr;
    close();
    return "no queue pair could be set up to bind memory windows";
}

void BindQueue::close() {
    if (qp_ != nullptr)
        calls_->destroy_qp(qp_);
    if (cq_ != nullptr)
        calls_->destroy_cq(cq_);
    *this = {};
}

bool BindQueue::bind(ibv_mw *window, const ibv_mw_bind_info &to) {
    ibv_mw_bind request{0, IBV_SEND_SIGNALED, to};
    if (ibv_bind_mw(qp_, window, &request) == 0 && await_completion())
        return true;
    close();
    return false;
}

bool BindQueue::send_to_self(ibv_sge from, ibv_sge to) {
    ibv_recv_wr receive{0, nullptr, &to, 1}, *failed_receive = nullptr;
    ibv_send_wr send{}, *failed_send = nullptr;
    send.sg_list = &from;
    send.num_sge = 1;
    send.opcode = IBV_WR_SEND;
    send.send_flags = IBV_SEND_SIGNALED;
    if (ibv_post_recv(qp_, &receive, &failed_receive) == 0 &&
        ibv_post_send(qp_, &send, &failed_send) == 0 && await_completion() && await_completion())
        return true;
    close();
    return false;
}

// An adapter answers within microseconds, or never if it is being reset. A software device needs
// the CPU, which a real-time thread gives up only by sleeping.
bool BindQueue::await_completion() {
    constexpr int spins = 100, yields = 1000, sleeps = 10'000;
    constexpr useconds_t sleep_us = 100;
    for (int poll = 0; poll < spins + yields + sleeps; poll++) {
        ibv_wc completion;
        if (const int count = ibv_poll_cq(cq_, 1, &completion))
            return count == 1 && completion.status == IBV_WC_SUCCESS;
        if (poll >= spins + yields)
            usleep(sleep_us);
        else if (poll >= spins)
            sched_yield();
    }
    return false;
}

} // namespace pindown
