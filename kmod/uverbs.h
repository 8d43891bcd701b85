/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PINDOWN_UVERBS_H
#define PINDOWN_UVERBS_H

#include <linux/pindown.h>
#include <rdma/ib_verbs.h>

/* A PD of user space, held so that it cannot be freed. */
struct pindown_pd {
	struct ib_pd *pd;
	struct file *file;
};

struct pindown_mr {
	struct ib_mr *mr;
	struct ib_rdmacg_object cgroup;
};

/* A request, or what an entry serves. */
struct pindown_range {
	unsigned long start;
	unsigned long end;
	u64 iova_offset;
	u32 access;			/* with PINDOWN_ACCESS_EXACT */
};

/* Only ranges of one kind can stand in for each other. */
static inline bool pindown_same_kind(const struct pindown_range *a, const struct pindown_range *b)
{
	return a->access == b->access && a->iova_offset == b->iova_offset;
}

/* The bytes that pinning @range takes. */
static inline unsigned long pindown_pinned_size(const struct pindown_range *range)
{
	return PAGE_ALIGN(range->end) - (range->start & PAGE_MASK);
}

bool pindown_takes_null_udata(const struct ib_device *device);
bool pindown_peers_can_invalidate(const struct ib_device *device);
int pindown_pd_hold(struct pindown_pd *held, struct ib_device *device,
		    int uverbs_fd, u32 handle);
void pindown_pd_drop(struct pindown_pd *held);
bool pindown_pd_is_busy(const struct pindown_pd *held, int nr_holds);
bool pindown_cgroup_is_full(struct ib_device *device);
int pindown_mr_register(struct pindown_mr *mr, struct ib_pd *pd,
			const struct pindown_range *range);
int pindown_mr_deregister(struct pindown_mr *mr);

#endif
