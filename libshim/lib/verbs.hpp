// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// libibverbs itself, never the shim. It is loaded on first use.
#pragma once

#include <infiniband/verbs.h>

namespace pindown::verbs {

// The others may be called only once this has given true.
bool load();

int device_index(ibv_device *device);
ibv_mr *reg_mr(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access);
int dereg_mr(ibv_mr *mr);

// An MR for an entry, which ibv_fork_init() does not hide from a child.
ibv_mr *reg_entry(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access);
void before_fork();
void after_fork(bool in_child);

// Whether this thread is inside one of those. Their failures are the library's own to handle.
bool in_call();

} // namespace pindown::verbs
