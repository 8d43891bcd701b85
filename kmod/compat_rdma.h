/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between RDMA stacks. The KERNEL_HAS_ macros come from probes.c. */
#ifndef PINDOWN_COMPAT_RDMA_H
#define PINDOWN_COMPAT_RDMA_H

#include <linux/cgroup.h>
#include <rdma/ib_verbs.h>

#include "probed.h"

/* Both are only compared, and NULL for the root, which has no limit. */
struct pindown_rdma_cgroup {
	const void *own;
	const void *top;	/* its highest ancestor that can have a limit, or itself */
};

static inline struct pindown_rdma_cgroup pindown_rdma_cgroup(void)
{
	struct pindown_rdma_cgroup cgroup = {};
#ifdef CONFIG_CGROUP_RDMA
	struct cgroup_subsys_state *css;

	rcu_read_lock();
	for (css = task_css(current, rdma_cgrp_id); css && css->parent; css = css->parent) {
		cgroup.own = cgroup.own ?: css;
		cgroup.top = css;
	}
	rcu_read_unlock();
#endif
	return cgroup;
}

#ifdef CONFIG_CGROUP_RDMA
/* Exported, but declared only in the RDMA core's private header. */
int ib_rdmacg_try_charge(struct ib_rdmacg_object *object,
			 struct ib_device *device, enum rdmacg_resource_type type);
void ib_rdmacg_uncharge(struct ib_rdmacg_object *object,
			struct ib_device *device, enum rdmacg_resource_type type);
#else
#define ib_rdmacg_try_charge(...) 0
#define ib_rdmacg_uncharge(...)
#endif

#ifndef KERNEL_HAS_DEVICE_MR_ACCESS
#define ib_check_mr_access(device, flags) ((void)(device), ib_check_mr_access(flags))
#endif

static inline bool pindown_is_ionic(const struct ib_device *device)
{
#ifdef KERNEL_HAS_IONIC
	return device->ops.driver_id == RDMA_DRIVER_IONIC;
#else
	return false;
#endif
}

#endif
