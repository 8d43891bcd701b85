// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Queues share RLIMIT_MEMLOCK, the rdma cgroup and the adapter with idle entries, which must give
// way, whatever errno the driver chose.
#include "real.hpp"

using pindown::preload::with_room;

ibv_cq *ibv_create_cq(ibv_context *context, int cqe, void *cq_context, ibv_comp_channel *channel,
                      int comp_vector) {
    return with_room(
        [&] { return REAL(ibv_create_cq, "1.1")(context, cqe, cq_context, channel, comp_vector); },
        "cq", cqe, comp_vector);
}

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *qp_init_attr) {
    const ibv_qp_cap cap = qp_init_attr->cap;
    return with_room([&] { return REAL(ibv_create_qp, "1.1")(pd, qp_init_attr); }, "qp",
                     qp_init_attr->qp_type, cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge,
                     cap.max_recv_sge, cap.max_inline_data);
}

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *srq_init_attr) {
    return with_room([&] { return REAL(ibv_create_srq, "1.1")(pd, srq_init_attr); }, "srq",
                     srq_init_attr->attr.max_wr, srq_init_attr->attr.max_sge);
}
