// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Intel MPI asks for a longer completion queue than Soft-RoCE allows.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <algorithm>

ibv_cq *ibv_create_cq(ibv_context *context, int cqe, void *cq_context, ibv_comp_channel *channel,
                      int comp_vector) {
    auto *next = reinterpret_cast<decltype(&ibv_create_cq)>(
        dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_create_cq"));
    return next(context, std::min(cqe, 4096), cq_context, channel, comp_vector);
}
