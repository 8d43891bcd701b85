// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What rxe and siw cannot show of other drivers. It is linked in, so it lies between libibverbs and
// libc.
#pragma once

#include <infiniband/verbs.h>

namespace pindown::test {

enum class Command { reg_mr, dereg_mr, create_cq, destroy_queue, post_send, other, of_pindown };

// From now on each ioctl() of any thread asks this first, and fails with its result unless that is
// 0.
void set_driver(int (*answer)(Command));

// As mlx4 creates a queue pair: under a lock, which it also takes to destroy any queue.
ibv_cq_ex *create_cq_under_providers_lock(ibv_context *context);

} // namespace pindown::test

// As EFA's, it sends the MR's handle to the kernel. Its answer is the MR's length, in 8 bytes.
extern "C" int efadv_query_mr(ibv_mr *mr, void *answer, uint32_t size);
