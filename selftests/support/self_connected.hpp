// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// For tests that post work requests of their own. InfiniBand and RoCE only.
#pragma once

#include "common/loopback.hpp"

#include <sched.h>

#include <cerrno>
#include <memory>
#include <system_error>

namespace pindown::test {

// A reliable queue pair that is its own peer, with one completion queue.
class SelfConnected {
public:
    static constexpr unsigned depth = 16, max_sge = 4;

    explicit SelfConnected(ibv_pd *pd, common::RnrRetries retries = {})
        : cq_(ibv_create_cq(pd->context, 4 * depth, nullptr, nullptr, 0), ibv_destroy_cq) {
        check(cq_ ? 0 : errno, "ibv_create_cq");
        ibv_qp_init_attr queues{};
        queues.send_cq = queues.recv_cq = cq_.get();
        queues.cap = {depth, depth, max_sge, max_sge, 0};
        queues.qp_type = IBV_QPT_RC;
        qp_.reset(ibv_create_qp(pd, &queues));
        check(qp_ ? 0 : errno, "ibv_create_qp");
        common::connect_directly(qp(), qp_->qp_num, retries);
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
    static void check(int error, const char *what) {
        if (error != 0)
            throw std::system_error(error, std::generic_category(), what);
    }

    std::unique_ptr<ibv_cq, int (*)(ibv_cq *)> cq_;
    std::unique_ptr<ibv_qp, int (*)(ibv_qp *)> qp_{nullptr, ibv_destroy_qp};
};

// Linux 5.10's rxe repeats a send at once, within ibv_post_send(), in place of waiting. With no
// limit on its retries, that locks up the CPU.
inline bool sends_wait_for_a_receive(ibv_pd *pd) {
    constexpr uint8_t retries = 6, longest_timer = 0;
    const SelfConnected self(pd, {retries, longest_timer});
    ibv_send_wr send{}, *bad_send = nullptr;
    send.opcode = IBV_WR_SEND;
    ibv_recv_wr receive{}, *bad_receive = nullptr;
    if (const int error = ibv_post_send(self.qp(), &send, &bad_send))
        throw std::system_error(error, std::generic_category(), "ibv_post_send");
    return ibv_post_recv(self.qp(), &receive, &bad_receive) == 0 &&
           self.wait().status == IBV_WC_SUCCESS;
}

} // namespace pindown::test
