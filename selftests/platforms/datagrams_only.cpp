// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Preloaded, it makes a device refuse reliable connections as EFA does.
#include <dlfcn.h>
#include <infiniband/verbs.h>

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *qp_init_attr) {
    if (qp_init_attr->qp_type == IBV_QPT_RC) {
        errno = EOPNOTSUPP;
        return nullptr;
    }
    return reinterpret_cast<decltype(&ibv_create_qp)>(dlsym(RTLD_NEXT, "ibv_create_qp"))(
        pd, qp_init_attr);
}
