// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// No software device can re-register. Preloaded behind the shim, this does it with a second MR.
#include <infiniband/verbs.h>

#include <utility>

int ibv_rereg_mr(ibv_mr *mr, int flags, ibv_pd *pd, void *addr, size_t length, int access) {
    bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
    // An ibv_mr does not tell its rights. MW_BIND makes the shim pass the call on.
    int rights = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? access : IBV_ACCESS_LOCAL_WRITE;
    ibv_mr *next =
        ibv_reg_mr((flags & IBV_REREG_MR_CHANGE_PD) != 0 ? pd : mr->pd, moves ? addr : mr->addr,
                   moves ? length : mr->length, rights | IBV_ACCESS_MW_BIND);
    if (next == nullptr)
        return IBV_REREG_MR_ERR_CMD;
    std::swap(*mr, *next);
    return ibv_dereg_mr(next);
}
