// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// For tests that post work requests of their own. InfiniBand and RoCE only.
#pragma once

#include <infiniband/verbs.h>
#include <sched.h>

#include <cerrno>
#include <memory>
#include <system_error>

namespace pindown::test {

// A reliable queue pair that is its own peer, with one completion queue.
class SelfConnected {
public:
    static constexpr unsigned depth = 16, max_sge = 4;

    // How a send waits for a receive, in verbs' codes: by default without end, and briefly.
    explicit SelfConnected(ibv_pd *pd, uint8_t rnr_retry = 7, uint8_t rnr_timer = 1)
        : cq_(ibv_create_cq(pd->context, 4 * depth, nullptr, nullptr, 0), ibv_destroy_cq) {
        check(cq_ ? 0 : errno, "ibv_create_cq");
        ibv_qp_init_attr queues{};
        queues.send_cq = queues.recv_cq = cq_.get();
        queues.cap = {depth, depth, max_sge, max_sge, 0};
        queues.qp_type = IBV_QPT_RC;
        qp_.reset(ibv_create_qp(pd, &queues));
        check(qp_ ? 0 : errno, "ibv_create_qp");

        ibv_qp_attr to{};
        to.port_num = to.ah_attr.port_num = 1;
        to.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        to.path_mtu = IBV_MTU_1024;
        to.dest_qp_num = qp_->qp_num;
        to.max_rd_atomic = to.max_dest_rd_atomic = 1;
        to.min_rnr_timer = rnr_timer;
        to.rnr_retry = rnr_retry;
        to.retry_cnt = 7;
        to.timeout = 18;
        to.ah_attr.is_global = to.ah_attr.grh.hop_limit = 1;
        to.ah_attr.grh.sgid_index = ipv4_gid;
        check(ibv_query_gid(pd->context, 1, ipv4_gid, &to.ah_attr.grh.dgid) == 0 ? 0 : errno,
              "ibv_query_gid");
        move(to, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
        move(to, IBV_QPS_RTR,
             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        move(to, IBV_QPS_RTS,
             IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                 IBV_QP_MAX_QP_RD_ATOMIC);
    }

    [[nodiscard]] ibv_qp *qp() const { return qp_.get(); }

    [[nodiscard]] ibv_wc wait() const {
        ibv_wc completion{};
        int count = 0;
        while ((count = ibv_poll_cq(cq_.get(), 1, &completion)) == 0)
            sched_yield();
        check(count < 0 ? EIO : 0, "ibv_poll_cq");
        return completion;
    }

private:
    static constexpr int ipv4_gid = 1;

    static void check(int error, const char *what) {
        if (error != 0)
            throw std::system_error(error, std::generic_category(), what);
    }

    void move(ibv_qp_attr &to, ibv_qp_state state, int mask) {
        to.qp_state = state;
        check(ibv_modify_qp(qp(), &to, mask | IBV_QP_STATE), "ibv_modify_qp");
    }

    std::unique_ptr<ibv_cq, int (*)(ibv_cq *)> cq_;
    std::unique_ptr<ibv_qp, int (*)(ibv_qp *)> qp_{nullptr, ibv_destroy_qp};
};

} // namespace pindown::test
