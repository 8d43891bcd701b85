// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "verbs.hpp"

#include "lib.hpp"

namespace pindown::verbs {
namespace {

thread_local constinit int depth = 0;

} // namespace

// libibverbs puts a function of its own into every context.
bool find_calls(ibv_context *context, Calls &calls) {
    const verbs_context *extended = verbs_get_ctx_op(context, query_port);
    const void *own =
        extended == nullptr ? nullptr : reinterpret_cast<void *>(extended->query_port);
    return (pindown_shim_real_calls != nullptr && pindown_shim_real_calls(own, calls)) ||
           calls.find_in(loader::library_at(own));
}

InCall::InCall() { depth++; }
InCall::~InCall() { depth--; }

bool in_call() { return depth != 0; }

ibv_mr *reg_mr(const Calls &calls, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
               unsigned access) {
    InCall inside;
    return calls.reg_mr(pd, addr, length, iova, access);
}

int dereg_mr(const Calls &calls, ibv_mr *mr) {
    InCall inside;
    return calls.dereg_mr(mr);
}

// An entry outlasts its holders, so a child may need its pages.
ibv_mr *reg_entry(const Calls &calls, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                  unsigned access) {
    ibv_mr *mr = reg_mr(calls, pd, addr, length, iova, access);
    // ibv_dereg_mr() would show the range a second time, unless it is empty.
    if (mr != nullptr && calls.dofork_range(addr, length) == 0)
        mr->length = 0;
    return mr;
}

} // namespace pindown::verbs
