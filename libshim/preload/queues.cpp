// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Queues share RLIMIT_MEMLOCK, the rdma cgroup and the adapter with idle entries, which must give
// way, whatever errno the driver chose.
#include "copies.hpp"
#include "room.hpp"

namespace pindown::preload {
namespace {

ibv_cq *create_cq(Verbs &verbs, ibv_context *context, int cqe, void *cq_context,
                  ibv_comp_channel *channel, int vector) {
    return with_room([&] { return verbs.create_cq(context, cqe, cq_context, channel, vector); },
                     cqe, vector);
}

ibv_qp *create_qp(Verbs &verbs, ibv_pd *pd, ibv_qp_init_attr *attr) {
    const ibv_qp_cap cap = attr->cap;
    return with_room([&] { return verbs.create_qp(pd, attr); }, attr->qp_type, cap.max_send_wr,
                     cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data);
}

ibv_srq *create_srq(Verbs &verbs, ibv_pd *pd, ibv_srq_init_attr *attr) {
    return with_room([&] { return verbs.create_srq(pd, attr); }, attr->attr.max_wr,
                     attr->attr.max_sge);
}

} // namespace

bool redirect_queues(const Library &library, Verbs &verbs) {
    return redirect<create_cq>(library, verbs, "ibv_create_cq") &&
           redirect<create_qp>(library, verbs, "ibv_create_qp") &&
           redirect<create_srq>(library, verbs, "ibv_create_srq", verbs.create_srq);
}

} // namespace pindown::preload
