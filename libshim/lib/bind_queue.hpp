// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A memory window is bound by a work request, on a queue pair of its PD that is ready to send. This
// one is the library's own, and is connected to itself.
#pragma once

#include "verbs.hpp"

namespace pindown {

// Zeroed memory is one that is closed. One thread at a time.
class BindQueue {
public:
    // Gives null, or why it cannot.
    const char *open(const verbs::Calls &calls, ibv_pd *pd);
    void close();
    [[nodiscard]] bool is_open() const { return qp_ != nullptr; }

    // These wait for the adapter. A failure closes the queue, and leaves a window in an unknown
    // state.
    bool bind(ibv_mw *window, const ibv_mw_bind_info &to);
    bool send_to_self(ibv_sge from, ibv_sge to);

private:
    bool move_to(ibv_qp_state state, ibv_qp_attr &attr, int mask);
    bool choose_path(const ibv_port_attr &port, ibv_qp_attr &attr);
    bool await_completion();

    const verbs::Calls *calls_ = nullptr;
    ibv_cq *cq_ = nullptr;
    ibv_qp *qp_ = nullptr;
};

} // namespace pindown
