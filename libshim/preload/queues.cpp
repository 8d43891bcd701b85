// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Queues share RLIMIT_MEMLOCK and the rdma cgroup with idle entries, which must give way. The
// extended forms of these calls are inline in verbs.h, out of a shim's reach.
#include "real.hpp"

using pindown::preload::with_room;

ibv_cq *ibv_create_cq(ibv_context *context, int cqe, void *cq_context, ibv_comp_channel *channel,
                      int comp_vector) {
    return with_room(
        [&] { return REAL(ibv_create_cq, "1.1")(context, cqe, cq_context, channel, comp_vector); });
}

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *qp_init_attr) {
    return with_room([&] { return REAL(ibv_create_qp, "1.1")(pd, qp_init_attr); });
}

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *srq_init_attr) {
    return with_room([&] { return REAL(ibv_create_srq, "1.1")(pd, srq_init_attr); });
}
