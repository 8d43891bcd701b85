// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A stand-in for libibverbs, with one device whose registrations do nothing.
#include <infiniband/verbs.h>

#undef ibv_reg_mr

namespace {
ibv_device device;
ibv_device *devices[] = {&device, nullptr};
} // namespace

ibv_device **ibv_get_device_list(int *count) {
    if (count)
        *count = 1;
    return devices;
}

void ibv_free_device_list(ibv_device **) {}

const char *ibv_get_device_name(ibv_device *) { return "stand-in"; }

int ibv_get_device_index(ibv_device *) { return 0; }

ibv_context *ibv_open_device(ibv_device *opened) {
    auto *extended = new verbs_context{};
    extended->sz = sizeof *extended;
    extended->query_port = [](auto...) { return EOPNOTSUPP; };
    extended->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    extended->context.device = opened;
    return &extended->context;
}

int ibv_close_device(ibv_context *context) {
    delete verbs_get_ctx(context);
    return 0;
}

ibv_pd *ibv_alloc_pd(ibv_context *context) { return new ibv_pd{context, 0}; }

int ibv_dealloc_pd(ibv_pd *pd) {
    delete pd;
    return 0;
}

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *addr, size_t length, uint64_t, unsigned) {
    return new ibv_mr{pd->context, pd, addr, length, 0, 0, 0};
}

ibv_mr *ibv_reg_mr(ibv_pd *pd, void *addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, 0, access);
}

extern "C" int ibv_dofork_range(void *, size_t) { return 0; }
extern "C" int ibv_dontfork_range(void *, size_t) { return 0; }

// The library and the shim look for these, and a hit calls none.
#define NEVER_CALLED(name)                                                                         \
    extern "C" void never_##name() __asm__(#name);                                                 \
    void never_##name() { __builtin_trap(); }
NEVER_CALLED(ibv_cmd_alloc_pd)
NEVER_CALLED(ibv_create_cq)
NEVER_CALLED(ibv_destroy_cq)
NEVER_CALLED(ibv_create_qp)
NEVER_CALLED(ibv_modify_qp)
NEVER_CALLED(ibv_destroy_qp)
NEVER_CALLED(ibv_query_port)
NEVER_CALLED(ibv_query_gid)

int ibv_dereg_mr(ibv_mr *mr) {
    delete mr;
    return 0;
}
