// SPDX-License-Identifier: GPL-2.0
/*
 * An entry's life, as far as it goes on under the lock.
 *
 * Words decide only when an entry of their own process goes. Nothing here
 * waits on one, retries on one, or takes a pointer or a size from one.
 */
#include "internal.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

struct workqueue_struct *pindown_wq;
struct kmem_cache *pindown_entry_slab;

/**
 * pindown_entry_new() - a pending entry with a slot, not yet watched
 * @cache: the cache
 * @range: what it will serve
 * @nr_slots: its slot must be below this
 *
 * Context: May sleep.
 * Return: the entry, or an ERR_PTR().
 */
struct pindown_entry *pindown_entry_new(struct pindown_cache *cache,
					const struct pindown_range *range, u32 nr_slots)
{
	struct pindown_entry *entry = kmem_cache_zalloc(pindown_entry_slab, GFP_KERNEL);
	int err;

	if (!entry)
		return ERR_PTR(-ENOMEM);
	entry->cache = cache;
	entry->range = *range;
	entry->state = PINDOWN_PENDING;
	entry->margin = PAGE_SHIFT;
	INIT_LIST_HEAD(&entry->uncharge_link);
	pindown_span_init(&entry->span, &pindown_entry_ops, range->start, range->end);

	/* The lowest free slot, which keeps the table dense. */
	err = xa_alloc(&cache->entries, &entry->id, entry, XA_LIMIT(1, nr_slots - 1),
		       GFP_KERNEL_ACCOUNT);
	if (err) {
		kmem_cache_free(pindown_entry_slab, entry);
		return ERR_PTR(err == -EBUSY ? -ENOSPC : err);
	}

	err = pindown_table_place(entry);
	if (err) {
		pindown_entry_free(entry);
		return ERR_PTR(err);
	}
	return entry;
}

/**
 * pindown_entry_free() - free an entry and its slot
 * @entry: with no MR and no charge, and on no list
 *
 * Context: Takes the cache's lock, as does whoever looks an entry up by its slot.
 */
void pindown_entry_free(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	pindown_lock(cache);
	WARN_ON_ONCE(entry->charged || !list_empty(&entry->uncharge_link));
	pindown_span_unwatch(cache->watcher, &entry->span);
	pindown_return_slack(entry);
	if (entry->state >= PINDOWN_QUEUED)
		pindown_unpinning_ends(entry);
	if (entry->kept)
		cache->table.header->nr_kept--;
	xa_erase(&cache->entries, entry->id);
	pindown_unlock(cache);
	kmem_cache_free(pindown_entry_slab, entry);
}

/**
 * pindown_link_entry() - let acquires find an entry
 * @entry: pending and watched. It becomes LIVE if it is charged, and else UNKEPT.
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_link_entry(struct pindown_entry *entry)
{
	struct pindown_node_usage *usage = entry->usage;

	WARN_ON_ONCE(entry->state != PINDOWN_PENDING || !pindown_span_intact(&entry->span));

	entry->span.pinned = pindown_owner_of(entry)->pins;
	pindown_index_add(entry);
	entry->state = entry->charged ? PINDOWN_LIVE : PINDOWN_UNKEPT;
	if (entry->state == PINDOWN_UNKEPT)
		return;
	pindown_lru_add(&entry->cache->lru, &entry->lru, entry->passing);
	list_add_tail(&entry->usage_link, &usage->entries);
	entry->cache->pinned += pindown_overlap_size(&entry->range);
	usage->nr_entries++;
	WRITE_ONCE(usage->bytes, usage->bytes + pindown_charge_size(&entry->charge));
}

/* One tick later: if a miss comes first it reaps, and no worker has to be woken. */
static void wake_reaper(struct pindown_cache *cache)
{
	queue_delayed_work(pindown_wq, &cache->reaper.work, 1);
}

static void leave_ghost(const struct pindown_entry *entry, enum pindown_cause cause)
{
	struct pindown_ghost ghost = { .cause = cause };

	if (cause == PINDOWN_CAUSE_LIMIT && entry->state == PINDOWN_LIVE) {
		ghost.reused = entry->lru.reused;
		ghost.last_use = entry->lru.last_use;
	}
	pindown_ghosts_add(&entry->cache->ghosts, entry->range.start, ghost);
}

/* The word is DEAD, so no holder that comes from now on uses the keys. */
static void unlink_entry(struct pindown_entry *entry, enum pindown_cause cause)
{
	struct pindown_node_usage *usage = entry->usage;
	struct pindown_cache *cache = entry->cache;

	leave_ghost(entry, cause);
	pindown_span_mute(&entry->span);
	pindown_index_remove(entry);
	if (entry->state == PINDOWN_LIVE) {
		WRITE_ONCE(entry->slot->serial, 0);
		pindown_lru_del(&cache->lru, &entry->lru);
		list_del(&entry->usage_link);
		cache->pinned -= pindown_overlap_size(&entry->range);
		usage->nr_entries--;
		WRITE_ONCE(usage->bytes, usage->bytes - pindown_charge_size(&entry->charge));
		cache->counters.deaths[cause]++;
		pindown_uncharge_entry(entry);
		wake_reaper(cache);
	}
	entry->state = PINDOWN_DEAD;
}

/**
 * pindown_note_use() - read an entry's word, and count the use that it shows
 * @entry: published
 *
 * Context: The caller holds the cache's lock.
 * Return: the word.
 */
u64 pindown_note_use(struct pindown_entry *entry)
{
	/* Pairs with a holder's release: its reads of the slot are done. */
	u64 word = atomic64_read_acquire(entry->word);
	/* A hit that is taken back must not make a counter fall. */
	s32 new_hits = max((s32)((u32)(word / PINDOWN_WORD_HIT) - entry->hits), 0);

	lockdep_assert_held(&entry->cache->watcher->lock);

	entry->hits += new_hits;
	entry->cache->counters.hits += new_hits;
	entry->used_under_pressure |= !!new_hits;
	if (new_hits && entry->state == PINDOWN_LIVE)
		pindown_lru_hit(&entry->cache->lru, &entry->lru);
	if (new_hits || pindown_holders(word))
		entry->last_used = jiffies;
	return word;
}

/**
 * pindown_queue_dereg() - hand an entry to the reaper
 * @entry: pending, offered or dead, and used by nobody from now on
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_queue_dereg(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	WARN_ON_ONCE(pindown_is_indexed(entry) || entry->state >= PINDOWN_QUEUED);

	pindown_span_unwatch(cache->watcher, &entry->span);
	pindown_uncharge_entry(entry);
	pindown_unpinning_begins(entry);
	entry->state = PINDOWN_QUEUED;
	list_add_tail(&entry->reap_link, &cache->reaper.queued);
	cache->reaper.nr_added++;
	wake_reaper(cache);
}

/**
 * pindown_queue_if_released() - hand an entry to the reaper if it waited only for holders
 * @entry: in any state
 *
 * Context: The caller holds the cache's lock.
 * Return: whether it did.
 */
bool pindown_queue_if_released(struct pindown_entry *entry)
{
	bool all_disowned = entry->disowned && !entry->other_holds && pindown_is_left(entry->cache);

	if ((entry->state != PINDOWN_DEAD && entry->state != PINDOWN_UNKEPT) ||
	    (pindown_holders(pindown_note_use(entry)) && !all_disowned))
		return false;
	if (entry->state == PINDOWN_UNKEPT)
		unlink_entry(entry, PINDOWN_CAUSE_LIMIT);
	pindown_queue_dereg(entry);
	return true;
}

/**
 * pindown_kill() - see that no acquire gets an entry from now on
 * @entry: in any state. Its holders keep it.
 * @cause: for the counters
 *
 * Context: The caller holds the cache's lock. Any task, reclaim included.
 */
void pindown_kill(struct pindown_entry *entry, enum pindown_cause cause)
{
	if (!pindown_is_indexed(entry))
		return;
	/*
	 * Fully ordered, so it is seen before the mapping changes. An OR,
	 * because user space could stall a compare-and-swap loop.
	 */
	atomic64_fetch_or(PINDOWN_WORD_DEAD, entry->word);
	trace_pindown_invalidate(entry, cause);
	unlink_entry(entry, cause);
	pindown_queue_if_released(entry);
}

/**
 * pindown_process_gone() - end an entry whose process has left the cache, unless it is held
 * @entry: in any state
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_process_gone(struct pindown_entry *entry)
{
	pindown_kill(entry, PINDOWN_CAUSE_EXIT);
	pindown_queue_if_released(entry);
	if (entry->state == PINDOWN_OFFERED)
		pindown_queue_dereg(entry);
}

/**
 * pindown_revoke() - end an entry, held or not, since its PD is going
 * @entry: in any state
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_revoke(struct pindown_entry *entry)
{
	pindown_kill(entry, PINDOWN_CAUSE_EXIT);
	if (entry->state == PINDOWN_OFFERED || entry->state == PINDOWN_DEAD)
		pindown_queue_dereg(entry);
}

/**
 * pindown_kill_idle() - kill an entry unless it is held, or is being acquired just now
 * @entry: live
 * @cause: for the counters
 *
 * Context: The caller holds the cache's lock.
 * Return: whether it died.
 */
bool pindown_kill_idle(struct pindown_entry *entry, enum pindown_cause cause)
{
	u64 word = pindown_note_use(entry);

	if (pindown_holders(word) ||
	    !atomic64_try_cmpxchg(entry->word, &word, word | PINDOWN_WORD_DEAD))
		return false;
	trace_pindown_evict(entry, cause);
	unlink_entry(entry, cause);
	pindown_queue_if_released(entry);
	return true;
}

#define to_entry(member) container_of(member, struct pindown_entry, span)

/* A pending entry has nothing to kill: pindown_publish() finds its span not intact. */
static void entry_lost(struct pindown_span *span, enum pindown_cause cause)
{
	struct pindown_entry *entry = to_entry(span);

	WRITE_ONCE(entry->slot->mapped, span->watched);
	if (cause == PINDOWN_CAUSE_EXIT)
		pindown_process_gone(entry);
	else
		pindown_kill(entry, cause);
}

/* The flag sends hits to the kernel. A pending entry gets it when it is published. */
static void entry_suspicion_changed(struct pindown_span *span)
{
	struct pindown_entry *entry = to_entry(span);

	if (entry->state != PINDOWN_LIVE)
		return;
	if (pindown_span_suspect(span))
		atomic64_fetch_or(PINDOWN_WORD_RECHECK, entry->word);
	else
		atomic64_andnot(PINDOWN_WORD_RECHECK, entry->word);
}

const struct pindown_span_ops pindown_entry_ops = {
	.lost = entry_lost,
	.suspicion_changed = entry_suspicion_changed,
};
