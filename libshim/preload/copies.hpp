// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The copies of libibverbs that the shim stands in front of. Each wrapper is given its caller's.
#pragma once

#include "lib/lib.hpp"
#include "loader/loader.hpp"

namespace pindown::preload {

using loader::Library;

struct MrRequest;

// The library's own functions. Those that it is too old for are null.
struct Verbs : verbs::Calls {
    decltype(&ibv_alloc_pd) alloc_pd;
    decltype(&ibv_dealloc_pd) dealloc_pd;
    decltype(&ibv_close_device) close_device;
    decltype(&ibv_query_device) query_device;
    decltype(&ibv_create_srq) create_srq;
    decltype(&ibv_rereg_mr) rereg_mr;
    void (*unimport_mr)(ibv_mr *mr);
    ibv_mr *(*reg_dmabuf_mr)(ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                             int access);
    ibv_mr *(*reg_mr_ex)(ibv_pd *pd, MrRequest *request);
    void *(*alloc_buf)(ibv_pd *pd, size_t size, void **handle);
    void (*free_buf)(void *handle);
};

// A fifth copy is left as it is.
[[gnu::visibility("hidden")]] extern constinit loader::Copies<Verbs, 4> copies;

template <auto function>
bool redirect(const Library &library, const Verbs &verbs, const char *name) {
    return library.redirect(name,
                            reinterpret_cast<void *>(loader::wrapper<copies, function>(verbs)));
}

template <auto function, typename Real>
bool redirect(const Library &library, const Verbs &verbs, const char *name, Real *&real) {
    return loader::interpose<copies, function>(library, verbs, name, real);
}

// Each file does this for its own calls. False if the process may not write to its libraries.
bool redirect_ioctl(const Library &library);
bool redirect_queues(const Library &library, Verbs &verbs);
bool redirect_regions(const Library &library, Verbs &verbs);
bool redirect_regions_ex(const Library &library, Verbs &verbs);
bool redirect_domains(const Library &library, Verbs &verbs);
void redirect_efa(const Library &library);

// The stack's own PDs will be cached as its cache would have.
bool claim_domains(const Library &stack, const Verbs &verbs);

} // namespace pindown::preload
