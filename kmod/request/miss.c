// SPDX-License-Identifier: GPL-2.0
/*
 * A new entry: what comes before and after its registration, whoever makes that.
 *
 * The range is watched first, and cached only if its span is intact afterwards:
 *
 *	miss				munmap
 *	pindown_prepare(): watch
 *	pin the old pages
 *					lock, lose the span, unlock: not live yet
 *					unmap the pages
 *	pindown_publish(): not intact
 *
 * If pindown_publish() takes the lock first, the event finds a live entry to kill.
 */
#include "internal.h"
#include "limits/limits.h"
#include "trace.h"

/**
 * pindown_access_under_policy() - the access of a cached entry for some rights
 * @cache: the cache
 * @rights: enum ibv_access_flags
 *
 * Return: the access, or one that no entry has if the policy forbids caching.
 */
u32 pindown_access_under_policy(const struct pindown_cache *cache, u32 rights)
{
	u32 policy = READ_ONCE(cache->policy);

	if (!(rights & PINDOWN_ACCESS_REMOTE) || policy == PINDOWN_POLICY_COVERING)
		return rights;
	return policy == PINDOWN_POLICY_EXACT ? rights | PINDOWN_ACCESS_EXACT : U32_MAX;
}

/**
 * pindown_checks() - what pindown_check_mappings() must find for an entry
 * @cache: the cache
 * @access: the entry's
 */
unsigned int pindown_checks(const struct pindown_cache *cache, u32 access)
{
	return (ib_access_writable(access) ? PINDOWN_CHECK_WRITE : 0) |
	       (cache->identity.flags & PINDOWN_ATTACH_HUGETLB ? PINDOWN_CHECK_HUGETLB : 0);
}

/**
 * pindown_check_range() - check the mappings for an entry
 * @cache: of the current process
 * @range: the entry's. Success counts only if it is watched already.
 *
 * Context: Takes the mmap lock.
 */
int pindown_check_range(struct pindown_cache *cache, const struct pindown_range *range)
{
	int err;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	err = pindown_check_mappings(range->start, range->end,
				     pindown_checks(cache, range->access));
	mmap_read_unlock(current->mm);
	if (err)
		WRITE_ONCE(cache->has_refused, true);
	return err;
}

/* Entries that the new one covers go first, so that it can have their room. */
static void kill_covered(struct pindown_cache *cache, const struct pindown_range *range)
{
	struct pindown_entry *entry;

	do {
		pindown_lock(cache);
		entry = pindown_index_inside(cache, range);
		if (entry)
			pindown_kill(entry, PINDOWN_CAUSE_MERGE);
		pindown_unlock(cache);
		cond_resched();
	} while (entry);
}

/* Return the charge at once: while it exceeds a limit, other caches evict. */
static void give_up_keeping(struct pindown_entry *entry)
{
	pindown_lock(entry->cache);
	pindown_uncharge_entry(entry);
	pindown_unlock(entry->cache);
	pindown_finish_uncharge(entry);
}

static void grow_ghosts(struct pindown_cache *cache)
{
	unsigned long nr_entries = pindown_used(&cache->accounts, PINDOWN_CACHE, PINDOWN_ENTRIES);
	struct pindown_ghosts ghosts;

	if (!pindown_ghosts_too_few(&cache->ghosts, nr_entries) ||
	    pindown_ghosts_init(&ghosts, nr_entries))
		return;
	pindown_lock(cache);
	swap(cache->ghosts, ghosts);
	pindown_unlock(cache);
	pindown_ghosts_free(&ghosts);
}

static u64 count_evictions(const struct pindown_cache *cache)
{
	return READ_ONCE(cache->counters.deaths[PINDOWN_CAUSE_LIMIT]) +
	       READ_ONCE(cache->counters.deaths[PINDOWN_CAUSE_MERGE]);
}

/* The watch comes first, so that the mappings cannot change unseen after their check. */
static int watch_and_check(struct pindown_entry *entry, const struct pindown_range *want)
{
	struct pindown_cache *cache = entry->cache;

	pindown_lock(cache);
	entry->reason = pindown_miss_reason(cache, want);
	pindown_span_watch(cache->watcher, &entry->span);
	pindown_unlock(cache);
	return pindown_check_range(cache, &entry->range);
}

/* The entry may be wider than the request, and its caller will hold all of it. */
static int reserve_slack(struct pindown_entry *entry, const struct pindown_range *want)
{
	pindown_allow_parts_early(entry);
	return pindown_allow_part(entry, want) ? 0 : -EDQUOT;
}

static void make_room(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	u64 evictions = count_evictions(cache);

	kill_covered(cache, &entry->range);
	if (!pindown_charge_if_it_fits(entry) && entry->charged)
		give_up_keeping(entry);
	pindown_reap_for_miss(cache, count_evictions(cache) != evictions);
}

/**
 * pindown_prepare() - a pending entry: watched and charged, where it can be
 * @cache: attached, and of the current process
 * @range: what it will serve
 * @want: the part of that which the caller asked for
 * @nr_slots: its slot must be below this
 *
 * Context: May sleep. Takes the mmap lock.
 * Return: the entry, for pindown_publish() or pindown_abandon(); or an ERR_PTR().
 */
struct pindown_entry *pindown_prepare(struct pindown_cache *cache,
				      const struct pindown_range *range,
				      const struct pindown_range *want, u32 nr_slots)
{
	struct pindown_entry *entry = pindown_entry_new(cache, range, nr_slots);
	int err;

	if (IS_ERR(entry))
		return entry;
	entry->miss_began = ktime_get_ns();
	err = watch_and_check(entry, want) ?: reserve_slack(entry, want);
	if (err) {
		pindown_entry_free(entry);
		return ERR_PTR(err);
	}
	grow_ghosts(cache);
	make_room(entry);
	pindown_sweep_later(cache);
	return entry;
}

/**
 * pindown_abandon() - drop an entry that could not be registered
 * @entry: pending
 *
 * Context: May sleep.
 */
void pindown_abandon(struct pindown_entry *entry)
{
	give_up_keeping(entry);
	pindown_entry_free(entry);
}

/* Whether a charged entry can still be kept, now that its pages are known. */
static bool pages_fit(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	unsigned long bytes;

	pindown_charge_pinned_pages(entry);
	entry->usage = pindown_usage_get(cache, entry->nid);
	bytes = pindown_charge_size(&entry->charge);
	return entry->usage && (bytes == pindown_pinned_size(&entry->range) ||
				(bytes <= pindown_largest_entry(cache) &&
				 pindown_fit_limits(cache)));
}

static void count_miss(const struct pindown_entry *entry)
{
	struct pindown_misses *misses = &entry->cache->misses;

	misses->reasons[entry->reason]++;
	misses->ns += ktime_get_ns() - entry->miss_began;
	misses->peak_pinned_bytes = max_t(u64, misses->peak_pinned_bytes,
					  atomic64_read(&current->mm->pinned_vm) << PAGE_SHIFT);
}

/**
 * pindown_publish() - hand a registered entry to its caller, and cache it if it can be
 * @entry: pending
 * @lkey: its local key
 * @rkey: its remote key
 *
 * Context: The entry's process. May sleep.
 */
void pindown_publish(struct pindown_entry *entry, u32 lkey, u32 rkey)
{
	struct pindown_cache *cache = entry->cache;
	u32 access = entry->range.access, allowed;
	bool raced;

	if (entry->charged && !pages_fit(entry))
		give_up_keeping(entry);

	pindown_lock(cache);
	count_miss(entry);
	raced = !pindown_span_intact(&entry->span);
	allowed = pindown_access_under_policy(cache, access & ~PINDOWN_ACCESS_EXACT);
	if (!raced && (access == allowed || access == (allowed | PINDOWN_ACCESS_EXACT))) {
		pindown_link_entry(entry);
	} else {
		pindown_span_mute(&entry->span);
		pindown_uncharge_entry(entry);
		entry->state = PINDOWN_DEAD;
	}
	pindown_table_publish(entry, lkey, rkey);
	entry->last_used = jiffies;
	cache->counters.misses++;
	cache->counters.registrations++;
	cache->counters.races += raced;
	cache->counters.unkept += entry->state != PINDOWN_LIVE;
	trace_pindown_miss(entry, entry->state == PINDOWN_LIVE);
	pindown_unlock(cache);

	if (raced)
		pindown_finish_uncharges(cache);
}
