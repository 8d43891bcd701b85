// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// One copy of libibverbs itself, never the shim.
#pragma once

#include "loader/loader.hpp"

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

namespace pindown::verbs {

struct Calls {
    decltype(&ibv_reg_mr_iova2) reg_mr;
    decltype(&ibv_dereg_mr) dereg_mr;
    decltype(&ibv_get_device_index) device_index;
    // Declared only for providers. They do nothing unless the program has called ibv_fork_init().
    int (*dontfork_range)(void *addr, size_t length);
    int (*dofork_range)(void *addr, size_t length);
    decltype(&ibv_create_cq) create_cq;
    decltype(&ibv_destroy_cq) destroy_cq;
    decltype(&ibv_create_qp) create_qp;
    decltype(&ibv_modify_qp) modify_qp;
    decltype(&ibv_destroy_qp) destroy_qp;
    decltype(&ibv_query_port) query_port;
    decltype(&ibv_query_gid) query_gid;

    // False if it is older than rdma-core 30. It asks the loader nothing.
    bool find_in(const loader::Library &library) {
        auto find = [&]<typename Call>(Call *&call, const char *name) {
            return (call = library.find<Call>(name)) != nullptr;
        };
        return find(reg_mr, "ibv_reg_mr_iova2") && find(dereg_mr, "ibv_dereg_mr") &&
               find(device_index, "ibv_get_device_index") &&
               find(dontfork_range, "ibv_dontfork_range") &&
               find(dofork_range, "ibv_dofork_range") && find(create_cq, "ibv_create_cq") &&
               find(destroy_cq, "ibv_destroy_cq") && find(create_qp, "ibv_create_qp") &&
               find(modify_qp, "ibv_modify_qp") && find(destroy_qp, "ibv_destroy_qp") &&
               find(query_port, "ibv_query_port") && find(query_gid, "ibv_query_gid");
    }

    // Whether registered memory stays out of a child, which libibverbs does not tell. Hiding half
    // of a mapping splits it, and then it cannot grow. Like a registration, this makes it too late
    // for ibv_fork_init().
    [[nodiscard]] bool hides_from_children() const {
        const size_t page = getpagesize();
        void *two = mmap(nullptr, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (two == MAP_FAILED)
            return true;
        const bool asked = dontfork_range(two, page) == 0;
        void *three = asked ? mremap(two, 2 * page, 3 * page, MREMAP_MAYMOVE) : MAP_FAILED;
        if (three != MAP_FAILED)
            return munmap(three, 3 * page), false;
        if (asked)
            dofork_range(two, page);
        munmap(two, 2 * page);
        return true;
    }
};

// Finds the calls of the copy of libibverbs that opened a device.
bool find_calls(ibv_context *context, Calls &calls);

ibv_mr *reg_mr(const Calls &calls, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
               unsigned access);
int dereg_mr(const Calls &calls, ibv_mr *mr);

// An MR for an entry, which ibv_fork_init() does not hide from a child.
ibv_mr *reg_entry(const Calls &calls, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                  unsigned access);

// Whether this thread is inside libibverbs for the library, whose failures are its own to handle.
bool in_call();

struct InCall {
    InCall();
    InCall(const InCall &) = delete;
    ~InCall();
};

} // namespace pindown::verbs
