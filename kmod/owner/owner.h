/* SPDX-License-Identifier: GPL-2.0 */
/* Who makes and destroys the MRs: the kernel, or the library through libibverbs. */
#ifndef PINDOWN_OWNER_H
#define PINDOWN_OWNER_H

#include "cache/cache.h"

/* uverbs.c */
bool pindown_takes_null_udata(const struct ib_device *device);
bool pindown_peers_can_invalidate(const struct ib_device *device);
int pindown_pd_hold(struct pindown_pd *held, struct ib_device *device,
		    int uverbs_fd, u32 handle);
void pindown_pd_drop(struct pindown_pd *held);
bool pindown_pd_is_busy(const struct pindown_pd *held, int nr_holds);
bool pindown_cgroup_is_full(struct ib_device *device);

/* kernel.c */
extern const struct pindown_owner_ops pindown_kernel_owner;

/* library.c */
extern const struct pindown_owner_ops pindown_library_owner;
int pindown_commit(struct pindown_cache *cache, const struct pindown_ioc_commit *cmd);
int pindown_collect(struct pindown_cache *cache, u32 flags, u64 *cookie);
int pindown_collector_init(struct pindown_cache *cache);
void pindown_wake_collector(struct pindown_cache *cache);
void pindown_wait_for_work(struct pindown_cache *cache, struct pindown_ioc_wait *cmd);
void pindown_wait_for_collector(struct pindown_cache *cache, unsigned long deadline);

#endif
