// SPDX-License-Identifier: GPL-2.0
/* What user space could not serve itself: look again, or register. */
#include "pindown.h"

#include "trace.h"

/* Faulting pages in can raise events too, so a second attempt is common. */
#define MAX_ATTEMPTS 3
/*
 * Mere neighbours may be separate allocations, and one being unmapped would
 * cost the other its entry, so they merge only below malloc's mmap threshold.
 * A block at that threshold has three pages even where they are largest.
 */
#define NEIGHBOUR_MERGE_BYTES max_t(unsigned long, SZ_64K, 2 * PAGE_SIZE)
#define OVERLAP_MERGE_FACTOR 16

static bool same_kind(const struct pindown_range *a, const struct pindown_range *b)
{
	return a->access == b->access && a->iova_offset == b->iova_offset;
}

static bool serves(const struct pindown_range *have,
		   const struct pindown_range *want)
{
	if (!same_kind(have, want))
		return false;
	if (want->access & PINDOWN_ACCESS_EXACT)
		return have->start == want->start && have->end == want->end;
	return have->start <= want->start && have->end >= want->end;
}

/* The access of a cached entry for @rights, or a value that none has. */
static u32 access_under_policy(const struct pindown_cache *cache, u32 rights)
{
	u32 policy = READ_ONCE(cache->policy);

	if (!(rights & PINDOWN_ACCESS_REMOTE) || policy == PINDOWN_POLICY_COVERING)
		return rights;
	return policy == PINDOWN_POLICY_EXACT ? rights | PINDOWN_ACCESS_EXACT : U32_MAX;
}

/* The checks of ib_uverbs_reg_mr(), which ib_reg_user_mr() leaves out. */
static int parse_request(struct pindown_cache *cache,
			 const struct pindown_ioc_acquire *cmd,
			 struct pindown_range *want)
{
	u64 end, last_iova;
	int err;

	if ((cmd->flags & ~(PINDOWN_ACQUIRE_PROBE | PINDOWN_ACQUIRE_NO_MERGE)) ||
	    !cmd->length || check_add_overflow(cmd->start, cmd->length, &end) ||
	    PAGE_ALIGN(end) < end ||
	    check_add_overflow(cmd->iova, cmd->length - 1, &last_iova) ||
	    offset_in_page(cmd->start) != offset_in_page(cmd->iova))
		return -EINVAL;
	err = ib_check_mr_access(cache->device, cmd->access);
	if (err)
		return err;

	want->start = cmd->start;
	want->end = end;
	want->iova_offset = cmd->iova - cmd->start;
	want->access = access_under_policy(cache, cmd->access);
	if (want->access & ~(PINDOWN_ACCESS_CACHEABLE | PINDOWN_ACCESS_EXACT))
		return -EOPNOTSUPP;
	return 0;
}

static void reply(struct pindown_ioc_acquire *cmd,
		  const struct pindown_entry *entry)
{
	cmd->slot = entry->id;
	cmd->start = entry->range.start;
	cmd->length = entry->range.end - entry->range.start;
	cmd->iova = entry->range.start + entry->range.iova_offset;
}

/*
 * mprotect() needs the mmap lock for writing, so under it the answer holds, and
 * a later change sets the flag again. An entry that is allowed only in part
 * serves that part and stays flagged.
 */
static bool recheck(struct pindown_entry *entry, const struct pindown_range *want)
{
	struct pindown_cache *cache = entry->cache;

	cache->counters.rechecks++;
	if (pindown_split_in_doubt(entry))
		return false;
	if (pindown_check_mappings(cache, &entry->range, true))
		return !pindown_check_mappings(cache, want, true);
	entry->recheck = false;
	atomic64_andnot(PINDOWN_WORD_RECHECK, entry->word);
	return true;
}

/* -EAGAIN: call again with the mmap lock held. */
static int hold_existing(struct pindown_cache *cache,
			 const struct pindown_range *want, bool mmap_locked,
			 struct pindown_ioc_acquire *cmd)
{
	struct pindown_entry *entry;
	int err = -ENOENT;

	spin_lock(&cache->lock);
	entry = pindown_first(cache, want->start, want->start);
	while (entry && !serves(&entry->range, want))
		entry = pindown_next(entry, want->start, want->start);
	if (!entry)
		goto unlock;

	if (entry->recheck && !mmap_locked) {
		err = -EAGAIN;
	} else if (atomic64_read(entry->word) & PINDOWN_WORD_FULL) {
		err = -ENOSPC;
	} else if (!entry->recheck || recheck(entry, want)) {
		atomic64_add(PINDOWN_WORD_HOLDER + PINDOWN_WORD_HIT, entry->word);
		reply(cmd, entry);
		err = 0;
	}
unlock:
	spin_unlock(&cache->lock);
	return err;
}

/* Grow @want over the entries that it touches, within bounds. */
static struct pindown_range merged(struct pindown_cache *cache,
				   const struct pindown_range *want)
{
	unsigned long before = want->start ? want->start - 1 : 0;
	unsigned long start, end, overlap, bound;
	struct pindown_range range = *want;
	struct pindown_entry *entry;

	spin_lock(&cache->lock);
	for (entry = pindown_first(cache, before, want->end); entry;
	     entry = pindown_next(entry, before, want->end)) {
		if (!same_kind(&entry->range, want) || entry->recheck)
			continue;
		start = min(range.start, entry->range.start);
		end = max(range.end, entry->range.end);
		overlap = min(want->end, entry->range.end) -
			  max(want->start, entry->range.start);

		bound = NEIGHBOUR_MERGE_BYTES;
		if (overlap > PAGE_SIZE)
			bound = max(bound, OVERLAP_MERGE_FACTOR * pindown_span(want));
		/* Or one entry would be all that the limits leave room for. */
		bound = min3((u64)bound, pindown_tightest_byte_limit(cache) / 2,
			     (u64)pindown_memlock_share() / 2);
		if (end - start <= bound) {
			range.start = start;
			range.end = end;
		}
	}
	spin_unlock(&cache->lock);
	return range;
}

/* Kill the entries that @range makes needless, before it needs their room. */
static void absorb(struct pindown_cache *cache, const struct pindown_range *range)
{
	struct pindown_entry *entry, *next;

	spin_lock(&cache->lock);
	for (entry = pindown_first(cache, range->start, range->end - 1); entry;
	     entry = next) {
		next = pindown_next(entry, range->start, range->end - 1);
		if (serves(range, &entry->range))
			pindown_kill(entry, PINDOWN_CAUSE_MERGE);
	}
	spin_unlock(&cache->lock);
}

/* Any change to the mappings after this makes publish() see a race. */
static int begin_attempt(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	int err;

	entry->seq = mmu_interval_read_begin(&entry->notifier);
	if (mmap_read_lock_killable(cache->mm))
		return -EINTR;
	err = pindown_check_mappings(cache, &entry->range, false);
	mmap_read_unlock(cache->mm);
	return err;
}

/* At once, because a charge beyond a limit makes other caches evict. */
static void keep_out(struct pindown_entry *entry)
{
	spin_lock(&entry->cache->lock);
	pindown_uncharge(entry);
	spin_unlock(&entry->cache->lock);
}

/* A pending entry: watched, and charged if room could be made for it. */
static struct pindown_entry *prepare(struct pindown_cache *cache,
				     const struct pindown_range *range)
{
	struct pindown_entry *entry = pindown_entry_new(cache, range);
	unsigned long bytes = pindown_span(range);
	int err;

	if (IS_ERR(entry))
		return entry;
	err = pindown_watch(entry);
	if (err)
		goto free;
	err = begin_attempt(entry);
	if (err)
		goto unwatch;

	absorb(cache, range);
	if (bytes <= pindown_tightest_byte_limit(cache) &&
	    bytes <= pindown_memlock_share()) {
		pindown_charge(entry);
		if (!pindown_fit_entry(entry))
			keep_out(entry);
	}
	pindown_try_reap(cache);
	return entry;

unwatch:
	mmu_interval_notifier_remove(&entry->notifier);
free:
	pindown_entry_free(entry);
	return ERR_PTR(err);
}

static void abandon(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	spin_lock(&cache->lock);
	pindown_uncharge(entry);
	pindown_doom(entry);
	spin_unlock(&cache->lock);
}

/*
 * Look at the pinned page at one @end (0 or 1) of the entry: charge a huge page
 * that reaches beyond it, and return the page's NUMA node, or none on failure.
 */
static int examine_end(struct pindown_entry *entry, int end)
{
	unsigned long first = entry->range.start & PAGE_MASK;
	unsigned long limit = PAGE_ALIGN(entry->range.end);
	unsigned long address = end ? limit - PAGE_SIZE : first;
	unsigned long pfn, bytes, base, covered;
	struct pindown_huge_page *huge;
	struct pindown_loan *loan;
	struct page *page;
	int nid;

	if (get_user_pages_fast_only(address, 1, 0, &page) != 1)
		return numa_node_id();
	nid = page_to_nid(page);
	pfn = page_to_pfn(compound_head(page));
	bytes = page_size(compound_head(page));
	base = address - ((page_to_pfn(page) - pfn) << PAGE_SHIFT);
	put_page(page);

	covered = min(limit, base + bytes) - max(first, base);
	if (covered >= bytes || covered > entry->charge ||
	    (entry->huge[0] && entry->huge[0]->node.start == pfn))
		return nid;

	loan = pindown_loan_get(entry->cache, nid);
	huge = loan ? kzalloc(sizeof(*huge), GFP_KERNEL_ACCOUNT) : NULL;
	if (!huge)
		return NUMA_NO_NODE;
	*huge = (struct pindown_huge_page){
		.node = { .start = pfn, .last = pfn }, .loan = loan, .bytes = bytes,
	};
	pindown_charge_huge_page(entry, end, huge, covered);
	return nid;
}

static bool huge_pages_could_fit(const struct pindown_entry *entry)
{
	return entry->charge + (entry->huge[0] ? entry->huge[0]->bytes : 0) +
	       (entry->huge[1] ? entry->huge[1]->bytes : 0) <=
	       pindown_tightest_byte_limit(entry->cache);
}

/* Charge for the pages as they turned out. Returns whether they fit. */
static bool settle(struct pindown_entry *entry)
{
	struct pindown_loan *loan;

	entry->nid = examine_end(entry, 0);
	if (entry->nid == NUMA_NO_NODE ||
	    (pindown_span(&entry->range) > PAGE_SIZE &&
	     examine_end(entry, 1) == NUMA_NO_NODE))
		return false;

	loan = pindown_loan_get(entry->cache, entry->nid);
	if (!loan)
		return false;
	pindown_lend(entry, loan);
	if (!entry->huge[0] && !entry->huge[1])
		return true;
	return huge_pages_could_fit(entry) && pindown_fit_limits(entry->cache);
}

/*
 * Hand a registered entry to its caller, and cache it unless it lost this race:
 *
 *	miss				munmap
 *	read_begin()
 *	pin the old pages
 *					lock, set_seq(), unlock: not live yet
 *					unmap the pages
 *	lock, read_retry(), unlock
 *
 * If the miss takes the lock first, the notifier finds a live entry to kill.
 */
static void publish(struct pindown_entry *entry, u32 lkey, u32 rkey)
{
	struct pindown_cache *cache = entry->cache;
	u32 access = entry->range.access;
	bool fits = entry->charged && settle(entry);
	bool raced, keep;

	spin_lock(&cache->lock);
	raced = mmu_interval_read_retry(&entry->notifier, entry->seq);
	keep = !raced && fits &&
	       access == access_under_policy(cache, access & ~PINDOWN_ACCESS_EXACT);
	pindown_table_publish(entry, lkey, rkey, !keep);
	entry->last_used = jiffies;
	if (keep) {
		pindown_enqueue(entry);
	} else {
		pindown_uncharge(entry);
		entry->state = PINDOWN_DEAD;
	}
	cache->counters.misses++;
	cache->counters.registrations++;
	cache->counters.races += raced;
	cache->counters.unkept += !keep;
	trace_pindown_miss(entry, keep);
	spin_unlock(&cache->lock);

	if (!delayed_work_pending(&cache->sweep_work))
		queue_delayed_work(system_dfl_wq, &cache->sweep_work,
				   pindown_sweep_period(cache));
}

static int register_entry(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	int attempt, err;

	for (attempt = 1;; attempt++) {
		err = pindown_mr_register(&entry->mr, cache->pd.pd, &entry->range);
		if (err || attempt == MAX_ATTEMPTS ||
		    !mmu_interval_check_retry(&entry->notifier, entry->seq))
			return err;

		pindown_mr_deregister(&entry->mr);
		spin_lock(&cache->lock);
		cache->counters.registrations++;
		cache->counters.races++;
		spin_unlock(&cache->lock);
		err = begin_attempt(entry);
		if (err)
			return err;
	}
}

static int miss(struct pindown_cache *cache, const struct pindown_range *range,
		struct pindown_ioc_acquire *cmd)
{
	struct pindown_entry *entry = prepare(cache, range);
	int err;

	if (IS_ERR(entry))
		return PTR_ERR(entry);
	reply(cmd, entry);

	if (cache->flags & PINDOWN_ATTACH_TRACK) {
		cmd->flags |= PINDOWN_ACQUIRE_PENDING;
		spin_lock(&cache->lock);
		entry->state = PINDOWN_OFFERED;
		spin_unlock(&cache->lock);
		return 0;
	}

	err = register_entry(entry);
	if (err)
		abandon(entry);
	else
		publish(entry, entry->mr.mr->lkey, entry->mr.mr->rkey);
	return err;
}

static int find_or_register(struct pindown_cache *cache,
			    struct pindown_range *want,
			    struct pindown_ioc_acquire *cmd)
{
	struct pindown_range wide;
	int err = hold_existing(cache, want, false, cmd);

	if (err == -EAGAIN) {
		if (mmap_read_lock_killable(cache->mm))
			return -EINTR;
		err = hold_existing(cache, want, true, cmd);
		mmap_read_unlock(cache->mm);
	}
	if (err != -ENOENT || (cmd->flags & PINDOWN_ACQUIRE_PROBE))
		return err;

	/* First, so that a dead entry's slot, and the hints to it, serve again. */
	pindown_try_reap(cache);
	if (want->access & PINDOWN_ACCESS_EXACT)
		return miss(cache, want, cmd);

	want->start &= PAGE_MASK;
	want->end = PAGE_ALIGN(want->end);
	wide = cmd->flags & PINDOWN_ACQUIRE_NO_MERGE ? *want : merged(cache, want);
	if (!serves(want, &wide) && !miss(cache, &wide, cmd))
		return 0;
	return miss(cache, want, cmd);
}

int pindown_acquire(struct pindown_cache *cache, struct pindown_ioc_acquire *cmd)
{
	struct pindown_range want;
	int err = parse_request(cache, cmd, &want) ?:
		  find_or_register(cache, &want, cmd);

	if (err == -EOPNOTSUPP) {
		spin_lock(&cache->lock);
		cache->counters.refused++;
		spin_unlock(&cache->lock);
	}
	return err;
}

int pindown_commit(struct pindown_cache *cache,
		   const struct pindown_ioc_commit *cmd)
{
	struct pindown_entry *entry;

	spin_lock(&cache->lock);
	entry = xa_load(&cache->entries, cmd->slot);
	if (entry && entry->state == PINDOWN_OFFERED)
		entry->state = PINDOWN_PENDING;
	else
		entry = NULL;
	spin_unlock(&cache->lock);
	if (!entry)
		return -ENOENT;

	entry->cookie = cmd->cookie;
	if (cmd->cookie)
		publish(entry, cmd->lkey, cmd->rkey);
	else
		abandon(entry);
	return 0;
}

int pindown_reap_slot(struct pindown_cache *cache, u32 slot)
{
	struct pindown_entry *entry;
	bool doomed;

	spin_lock(&cache->lock);
	entry = xa_load(&cache->entries, slot);
	doomed = entry && pindown_doom_if_released(entry);
	spin_unlock(&cache->lock);
	pindown_reap(cache);
	return doomed ? 0 : -ENOENT;
}

/* The reply could not be written, so nobody else would let go of the slot. */
void pindown_undo_acquire(struct pindown_cache *cache, u32 slot)
{
	struct pindown_entry *entry;

	spin_lock(&cache->lock);
	entry = xa_load(&cache->entries, slot);
	if (entry && entry->state == PINDOWN_OFFERED) {
		pindown_kill_held(entry);
	} else if (entry && (entry->state == PINDOWN_LIVE ||
			     entry->state == PINDOWN_DEAD)) {
		atomic64_sub(PINDOWN_WORD_HOLDER, entry->word);
		pindown_doom_if_released(entry);
	}
	spin_unlock(&cache->lock);
}
