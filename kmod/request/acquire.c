// SPDX-License-Identifier: GPL-2.0
/* What user space could not serve itself: look again, or choose a range to register. */
#include "internal.h"
#include "limits/limits.h"

/*
 * Mere neighbours may be separate allocations, and one being unmapped would
 * cost the other its entry, so they merge only below malloc's mmap threshold.
 * A block at that threshold has three pages even where they are largest.
 */
#define NEIGHBOUR_MERGE_BYTES max_t(unsigned long, SZ_64K, 2 * PAGE_SIZE)
#define OVERLAP_MERGE_FACTOR 16
#define ACQUIRE_FLAGS \
	(PINDOWN_ACQUIRE_PROBE | PINDOWN_ACQUIRE_NO_MERGE | PINDOWN_ACQUIRE_FOR_WINDOWS)

/* The checks of ib_uverbs_reg_mr(), which ib_reg_user_mr() leaves out. */
static int parse_request(struct pindown_cache *cache, const struct pindown_ioc_acquire *cmd,
			 struct pindown_range *want)
{
	u64 end, last_iova;
	int err;

	if ((cmd->flags & ~ACQUIRE_FLAGS) || cmd->mapped_slots > PINDOWN_MAX_SLOTS ||
	    !cmd->length || check_add_overflow(cmd->start, cmd->length, &end) ||
	    PAGE_ALIGN(end) < end ||
	    check_add_overflow(cmd->iova, cmd->length - 1, &last_iova) ||
	    offset_in_page(cmd->start) != offset_in_page(cmd->iova))
		return -EINVAL;
	err = ib_check_mr_access(cache->pd.pd->device, cmd->access);
	if (err)
		return err;

	want->start = cmd->start;
	want->end = end;
	want->iova_offset = cmd->iova - cmd->start;
	want->access = pindown_access_under_policy(cache, cmd->access);
	if (want->access & ~(PINDOWN_ACCESS_CACHEABLE | PINDOWN_ACCESS_EXACT))
		return -EOPNOTSUPP;
	if (!(cmd->flags & PINDOWN_ACQUIRE_FOR_WINDOWS))
		return 0;
	/* Exact, because rxe checks an access against the MR's bounds, and not the window's. */
	want->access |= PINDOWN_ACCESS_BIND | PINDOWN_ACCESS_EXACT;
	return want->access & PINDOWN_ACCESS_REMOTE ? -EOPNOTSUPP : 0;
}

static void reply(struct pindown_ioc_acquire *cmd, const struct pindown_entry *entry)
{
	cmd->slot = entry->id;
	cmd->start = entry->range.start;
	cmd->length = entry->range.end - entry->range.start;
	cmd->iova = entry->range.start + entry->range.iova_offset;
}

/* -EDQUOT: the entry would pin too much besides what is wanted. */
static int hold(struct pindown_entry *entry, const struct pindown_range *want,
		struct pindown_ioc_acquire *cmd)
{
	if (!pindown_allow_part(entry, want))
		return -EDQUOT;
	if (atomic64_read(entry->word) & PINDOWN_WORD_FULL)
		return -ENOSPC;
	atomic64_add(PINDOWN_WORD_HOLDER + PINDOWN_WORD_HIT, entry->word);
	reply(cmd, entry);
	return 0;
}

/*
 * Hold an entry whose rights may have changed, if the mappings allow. It was
 * @suspect, and may have gone since. If only the part that is wanted is allowed,
 * it serves that part and stays suspect.
 */
static int recheck_and_hold(struct pindown_cache *cache, const struct pindown_range *suspect,
			    const struct pindown_range *want, struct pindown_ioc_acquire *cmd)
{
	unsigned int how = pindown_checks(cache, want->access) | PINDOWN_CHECK_FINAL;
	struct pindown_entry *entry;
	bool whole, allowed;
	int err = -ENOENT;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	whole = !pindown_check_mappings(suspect->start, suspect->end, how);
	allowed = whole || !pindown_check_mappings(want->start, want->end, how);

	pindown_lock(cache);
	cache->counters.rechecks++;
	entry = pindown_index_find(cache, want);
	if (allowed && entry && list_empty(&entry->span.split_link)) {
		if (whole && pindown_serves(suspect, &entry->range))
			pindown_span_confirm(&entry->span);
		err = hold(entry, want, cmd);
	}
	pindown_unlock(cache);
	mmap_read_unlock(current->mm);
	return err;
}

static int hold_existing(struct pindown_cache *cache, const struct pindown_range *want,
			 struct pindown_ioc_acquire *cmd)
{
	struct pindown_range suspect = {};
	struct pindown_entry *entry;
	int err = -ENOENT;

	pindown_lock(cache);
	entry = pindown_index_find(cache, want);
	if (entry && pindown_span_suspect(&entry->span))
		suspect = entry->range;
	else if (entry)
		err = hold(entry, want, cmd);
	pindown_unlock(cache);
	return suspect.end ? recheck_and_hold(cache, &suspect, want, cmd) : err;
}

/*
 * Grow @range over an entry, if the result is within bounds. A held one would stay
 * beside the new one, and its pages be pinned twice.
 */
static bool absorb(struct pindown_range *range, const struct pindown_entry *entry,
		   unsigned long bound)
{
	unsigned long start = min(range->start, entry->range.start);
	unsigned long end = max(range->end, entry->range.end);

	/* With more than half of the limits, one entry would be all that has room. */
	if (entry->state != PINDOWN_LIVE || pindown_span_suspect(&entry->span) ||
	    pindown_holders(atomic64_read(entry->word)) || end - start > bound ||
	    end - start > pindown_largest_entry(entry->cache) / 2)
		return false;
	range->start = start;
	range->end = end;
	return true;
}

/* Absorb an entry if it touches @want. Returns the bound that applied, or zero. */
static unsigned long merge(struct pindown_range *range, const struct pindown_range *want,
			   const struct pindown_entry *entry)
{
	unsigned long overlap, bound = NEIGHBOUR_MERGE_BYTES;

	if (!entry || entry->range.end < want->start)
		return 0;
	overlap = min(want->end, entry->range.end) - max(want->start, entry->range.start);
	/* Two buffers that share a page are in one mapping, but under a limit can go apart. */
	if (overlap > (pindown_has_evicted(entry->cache) ? PAGE_SIZE : 0))
		bound = max(bound, OVERLAP_MERGE_FACTOR * pindown_pinned_size(want));
	return absorb(range, entry, bound) ? bound : 0;
}

/*
 * @want, and the entries that reach beyond it at either end. A buffer that is cut up
 * anew is cut from its start, so the entries that follow and share a page go in too.
 */
static struct pindown_range merged(struct pindown_cache *cache, const struct pindown_range *want)
{
	struct pindown_range range = *want;
	struct pindown_entry *next;
	unsigned long bound;
	int left;

	pindown_lock(cache);
	if (want->start)
		merge(&range, want, pindown_index_before(cache, want, want->start - 1));
	bound = merge(&range, want, pindown_index_before(cache, want, want->end));
	for (left = OVERLAP_MERGE_FACTOR; bound && left; left--) {
		next = pindown_index_before(cache, want, range.end - 1);
		if (!next || next->range.end <= range.end || !absorb(&range, next, bound))
			break;
	}
	pindown_unlock(cache);
	return range;
}

static int miss(struct pindown_cache *cache, const struct pindown_range *range,
		const struct pindown_range *want, struct pindown_ioc_acquire *cmd)
{
	struct pindown_entry *entry;

	entry = pindown_prepare(cache, range, want, cmd->mapped_slots ?: PINDOWN_MAX_SLOTS);
	if (IS_ERR(entry))
		return PTR_ERR(entry);
	reply(cmd, entry);
	return pindown_owner_of(entry)->register_entry(entry, cmd);
}

static void kill_entry(struct pindown_entry *entry, void *unused)
{
	pindown_kill(entry, PINDOWN_CAUSE_REQUEST);
}

/* An MR stays charged to the rdma cgroup that made it, and YIELD knows only one for a cache. */
static void follow_cgroup(struct pindown_cache *cache)
{
	struct pindown_rdma_cgroup now = pindown_rdma_cgroup();

	if (now.own == READ_ONCE(cache->cgroup.own) && now.top == READ_ONCE(cache->cgroup.top))
		return;
	pindown_visit_entries(cache, kill_entry, NULL);
	pindown_lock(cache);
	WRITE_ONCE(cache->cgroup.own, now.own);
	WRITE_ONCE(cache->cgroup.top, now.top);
	pindown_unlock(cache);
}

static int find_or_register(struct pindown_cache *cache, struct pindown_range *want,
			    struct pindown_ioc_acquire *cmd)
{
	struct pindown_range wide;
	int err = hold_existing(cache, want, cmd);

	if (err == -EDQUOT) {
		/* As an exact entry, a small one can be cached inside the large one. */
		want->access |= PINDOWN_ACCESS_EXACT;
		err = hold_existing(cache, want, cmd);
	}
	if (err != -ENOENT || (cmd->flags & PINDOWN_ACQUIRE_PROBE))
		return err;

	/* A job that passes a GPU's memory will do so again, and should hear at once. */
	err = READ_ONCE(cache->has_refused) ? pindown_check_range(cache, want) : 0;
	if (err)
		return err;

	follow_cgroup(cache);
	/* First, so that a dead entry's slot, and the hints to it, serve again. */
	pindown_reap_for_miss(cache, false);
	if (want->access & PINDOWN_ACCESS_EXACT)
		return miss(cache, want, want, cmd);

	want->start &= PAGE_MASK;
	want->end = PAGE_ALIGN(want->end);
	wide = cmd->flags & PINDOWN_ACQUIRE_NO_MERGE ? *want : merged(cache, want);
	if (!pindown_serves(want, &wide) && !miss(cache, &wide, want, cmd))
		return 0;
	return miss(cache, want, want, cmd);
}

/**
 * pindown_acquire() - PINDOWN_IOC_ACQUIRE
 * @cache: attached, and of the current process
 * @cmd: the argument
 *
 * Context: May sleep. Takes the mmap lock.
 */
int pindown_acquire(struct pindown_cache *cache, struct pindown_ioc_acquire *cmd)
{
	struct pindown_range want;
	int err;

	if (cache->orphan.bequeathed)
		return -ENODEV;
	if (READ_ONCE(cache->vacater))
		return -EBUSY;
	err = parse_request(cache, cmd, &want) ?: find_or_register(cache, &want, cmd);
	if (err == -EOPNOTSUPP) {
		pindown_lock(cache);
		cache->counters.refused++;
		pindown_unlock(cache);
	}
	return err;
}

/**
 * pindown_undo_acquire() - let go of a slot that user space could not be told of
 * @cache: attached or not
 * @slot: from pindown_acquire()
 *
 * Context: Takes the cache's lock.
 */
void pindown_undo_acquire(struct pindown_cache *cache, u32 slot)
{
	struct pindown_entry *entry;

	pindown_lock(cache);
	entry = xa_load(&cache->entries, slot);
	if (entry && entry->state == PINDOWN_OFFERED) {
		pindown_queue_dereg(entry);
	} else if (entry && pindown_is_published(entry)) {
		atomic64_sub(PINDOWN_WORD_HOLDER, entry->word);
		pindown_queue_if_released(entry);
	}
	pindown_unlock(cache);
}

/**
 * pindown_reap_slot() - PINDOWN_IOC_REAP
 * @cache: attached
 * @slot: as user space gave it
 *
 * Context: May sleep.
 */
int pindown_reap_slot(struct pindown_cache *cache, u32 slot)
{
	struct pindown_entry *entry;
	bool queued;

	pindown_lock(cache);
	entry = xa_load(&cache->entries, slot);
	queued = entry && pindown_queue_if_released(entry);
	pindown_unlock(cache);
	pindown_reap(cache);
	return queued ? 0 : -ENOENT;
}
