// SPDX-License-Identifier: GPL-2.0
/* Idle entries and empty caches, which may stand in the way of a call that has failed. */
#include <linux/file.h>

#include "internal.h"
#include "owner/owner.h"
#include "request/request.h"

#define COLLECTOR_WAIT HZ
#define IOCTL_WAIT (HZ / 10)

static int check_pinned(unsigned long start, unsigned long end)
{
	for (start &= PAGE_MASK; start < end; start += PAGE_SIZE) {
		if (fatal_signal_pending(current))
			return -EINTR;
		if (!pindown_has_pinned_page(start))
			return -ESTALE;
		cond_resched();
	}
	return 0;
}

/**
 * pindown_check() - PINDOWN_IOC_CHECK
 * @cmd: the argument
 *
 * Context: May sleep. Takes the mmap lock.
 */
int pindown_check(const struct pindown_ioc_check *cmd)
{
	unsigned int how = PINDOWN_CHECK_HUGETLB |
			   (ib_access_writable(cmd->access) ? PINDOWN_CHECK_WRITE : 0);
	u64 end;
	int err;

	if (cmd->reserved || (cmd->flags & ~PINDOWN_ASK_PINNED) || !cmd->length ||
	    check_add_overflow(cmd->start, cmd->length, &end) || PAGE_ALIGN(end) < end)
		return -EINVAL;
	if (cmd->flags & PINDOWN_ASK_PINNED)
		return access_ok(u64_to_user_ptr(cmd->start), cmd->length) ?
		       check_pinned(cmd->start, end) : -ESTALE;
	if (PAGE_ALIGN(end) - (cmd->start & PAGE_MASK) > pindown_memlock_limit())
		return -ENOMEM;
	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	err = pindown_check_mappings(cmd->start, end, how);
	mmap_read_unlock(current->mm);
	return err;
}

/* Whose idle entries must go: those of one PD or, with no file, of the caller's job. */
struct claim {
	struct file *uverbs;
	u32 pd_handle;
};

/*
 * A module cannot read rdma.max, so any ancestor that two cgroups share may have the
 * limit. They may be of different jobs, so a cousin yields only to a caller at a limit.
 */
static bool shares_a_limit(struct pindown_cache *cache)
{
	struct pindown_rdma_cgroup ours = pindown_rdma_cgroup();
	bool full;

	if (!ours.top || ours.top != READ_ONCE(cache->cgroup.top))
		return false;
	if (ours.own == READ_ONCE(cache->cgroup.own))
		return true;
	if (!down_read_trylock(&cache->attached_sem))
		return false;
	full = cache->attached && pindown_cgroup_is_full(cache->pd.pd->device);
	up_read(&cache->attached_sem);
	return full;
}

static bool in_the_way(struct pindown_cache *cache, const struct claim *claim)
{
	const struct pindown_identity *its = &cache->identity;

	if (claim->uverbs)
		return pindown_is_on_file(cache, claim->uverbs) && its->pd_handle == claim->pd_handle;
	if (pindown_is_mine(cache))
		return false;
	return uid_eq(its->uid, current_euid()) || shares_a_limit(cache);
}

/* In two passes, so that the collectors work side by side. */
static void yield_to_claim(const struct claim *claim)
{
	struct pindown_cache *cache;
	unsigned long id, deadline;

	pindown_for_each_cache(id, cache) {
		if (in_the_way(cache, claim))
			pindown_flush(cache, 0);
		pindown_cache_put(cache);
		cond_resched();
	}
	deadline = jiffies + COLLECTOR_WAIT;
	pindown_for_each_cache(id, cache) {
		if (in_the_way(cache, claim))
			pindown_wait_for_collector(cache, deadline);
		pindown_cache_put(cache);
		cond_resched();
	}
}

/**
 * pindown_yield() - PINDOWN_IOC_YIELD
 *
 * Context: Sleeps.
 */
void pindown_yield(void)
{
	pindown_review_orphans(current_euid());
	yield_to_claim(&(struct claim){});
}

/* An ioctl of another process may never end, so it is waited for only briefly. */
static bool lock_briefly(struct pindown_cache *cache, unsigned long deadline)
{
	while (!down_write_trylock(&cache->attached_sem))
		if (time_after(jiffies, deadline) || schedule_timeout_killable(1))
			return false;
	return true;
}

/*
 * Keep each cache of a PD empty, and tell whether they are all that uses it. An empty
 * cache has no hits, so it is enough to refuse ACQUIRE.
 */
static bool freeze_caches(const struct claim *claim)
{
	unsigned long id, deadline = jiffies + IOCTL_WAIT;
	bool empty = true, busy = false;
	struct pindown_cache *cache;
	int nr_frozen = 0;

	pindown_for_each_cache(id, cache) {
		if (empty && in_the_way(cache, claim)) {
			empty = lock_briefly(cache, deadline);
			if (empty) {
				empty = cache->attached && xa_empty(&cache->entries) &&
					!cmpxchg(&cache->vacater, NULL, claim);
				/* Only the last answer counts, when all are frozen. */
				busy = empty && pindown_pd_is_busy(&cache->pd, ++nr_frozen);
				up_write(&cache->attached_sem);
			}
		}
		pindown_cache_put(cache);
		cond_resched();
	}
	return empty && !busy;
}

/**
 * pindown_vacate() - PINDOWN_IOC_VACATE
 * @cmd: the argument
 *
 * Context: Sleeps.
 */
int pindown_vacate(const struct pindown_ioc_vacate *cmd)
{
	struct claim claim = { fget(cmd->uverbs_fd), cmd->pd_handle };
	struct pindown_cache *cache;
	unsigned long id;
	bool vacant;

	if (!claim.uverbs)
		return -EBADF;
	yield_to_claim(&claim);
	vacant = freeze_caches(&claim);
	pindown_for_each_cache(id, cache) {
		if (READ_ONCE(cache->vacater) == &claim) {
			if (vacant)
				pindown_detach(cache);
			WRITE_ONCE(cache->vacater, NULL);
		}
		pindown_cache_put(cache);
		cond_resched();
	}
	fput(claim.uverbs);
	return vacant ? 0 : -EBUSY;
}
