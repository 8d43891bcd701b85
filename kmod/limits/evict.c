// SPDX-License-Identifier: GPL-2.0
/*
 * Finding an idle entry in a cache. A limit follows lru.c. Pressure on a NUMA node
 * has a clock of that node's entries.
 */
#include "internal.h"

#define NR_SAMPLED 32

#define to_entry(item) container_of(item, struct pindown_entry, lru)

/*
 * A hit only counts in its word, so an entry's use is dated by when that is read.
 * If only eviction read it, a working set that ended long ago would seem newer than
 * the next one.
 */
static void sample_use(struct pindown_cache *cache)
{
	XA_STATE(slots, &cache->entries, cache->next_sample);
	struct pindown_entry *entry;
	int left = NR_SAMPLED;

	rcu_read_lock();
	xas_for_each(&slots, entry, ULONG_MAX) {
		if (!left--)
			break;
		if (!xas_retry(&slots, entry) && entry->state == PINDOWN_LIVE)
			pindown_note_use(entry);
	}
	cache->next_sample = entry ? slots.xa_index : 0;
	rcu_read_unlock();
}

/* Whether it is held, or has been hit since its word was last read. */
static bool was_used(struct pindown_entry *entry)
{
	u32 hits = entry->hits;

	return pindown_holders(pindown_note_use(entry)) || entry->hits != hits;
}

/**
 * pindown_update_order() - date the use of a few entries, before a new one needs room
 * @cache: near a limit
 * @address: at which the new one starts
 *
 * Context: Takes the cache's lock.
 * Return: whether the new one should only pass through.
 */
bool pindown_update_order(struct pindown_cache *cache, unsigned long address)
{
	struct pindown_lru_item *oldest;
	struct pindown_ghost ghost;
	bool passing;

	pindown_lock(cache);
	sample_use(cache);
	ghost = pindown_ghosts_find(&cache->ghosts, address);
	oldest = pindown_lru_oldest(&cache->lru);
	passing = pindown_lru_should_pass(&cache->lru, ghost.last_use, ghost.reused,
					  oldest && was_used(to_entry(oldest)));
	pindown_unlock(cache);
	return passing;
}

/* Returns the bytes that the entry pinned, or zero if it stays. */
static unsigned long evict_or_spare(struct pindown_entry *entry, bool spare_used)
{
	if (!(spare_used && was_used(entry)) && pindown_kill_idle(entry, PINDOWN_CAUSE_LIMIT))
		return pindown_pinned_size(&entry->range);
	pindown_lru_spare(&entry->cache->lru, &entry->lru);
	return 0;
}

/**
 * pindown_evict_for_limit() - evict one entry, while a caller waits for the room
 * @cache: the cache
 * @newcomer: the entry of @cache that needs the room, or NULL
 * @patience: look at this many entries for one that is unused, and then at as
 *	many for any idle one
 *
 * Context: Any task. May sleep.
 * Return: the bytes that the entry pinned, or zero if none went.
 */
unsigned long pindown_evict_for_limit(struct pindown_cache *cache,
				      const struct pindown_entry *newcomer, unsigned long patience)
{
	unsigned long entries = pindown_used(&cache->accounts, PINDOWN_CACHE, PINDOWN_ENTRIES);
	unsigned long round = min(entries, patience), step, bytes = 0;
	struct pindown_lru_item *item;

	for (step = 0; step < 2 * round + 1 && !bytes; step++) {
		pindown_lock(cache);
		item = pindown_lru_victim(&cache->lru, step, newcomer && newcomer->passing);
		if (item)
			bytes = evict_or_spare(to_entry(item), step < round);
		pindown_unlock(cache);
	}
	if (bytes)
		pindown_finish_uncharges(cache);
	return bytes;
}

/**
 * pindown_evict_overlapping() - evict one entry that shares pages with a new one
 * @pending: the new one
 *
 * It takes the least recently used of one batch of spans.
 *
 * Context: May sleep.
 * Return: the bytes that the entry pinned, or zero if none went.
 */
unsigned long pindown_evict_overlapping(struct pindown_entry *pending)
{
	unsigned long start = pending->span.node.start, last = pending->span.node.last, bytes = 0;
	struct pindown_cache *cache = pending->cache;
	struct pindown_entry *entry, *victim = NULL;
	struct interval_tree_node *node;
	int left = PINDOWN_BATCH;

	pindown_lock(cache);
	for (node = interval_tree_iter_first(&cache->watcher->spans, start, last); node && left--;
	     node = interval_tree_iter_next(node, start, last)) {
		entry = container_of(node, struct pindown_entry, span.node);
		if (entry->span.ops != &pindown_entry_ops || entry->cache != cache ||
		    entry->state != PINDOWN_LIVE || !pindown_overlap_size(&entry->range) ||
		    pindown_holders(pindown_note_use(entry)))
			continue;
		if (!victim || pindown_lru_is_older(&entry->lru, victim->lru.last_use))
			victim = entry;
	}
	if (victim && pindown_kill_idle(victim, PINDOWN_CAUSE_LIMIT))
		bytes = pindown_pinned_size(&victim->range);
	pindown_unlock(cache);
	return bytes;
}

/**
 * pindown_evict_for_pressure() - evict one entry of a NUMA node
 * @usage: a cache's entries on that node
 *
 * It makes one round, and spares what is in use. Reclaim asks again if it must.
 *
 * Context: Any task. May sleep.
 * Return: the entry's share of @usage->bytes, or zero if none went.
 */
unsigned long pindown_evict_for_pressure(struct pindown_node_usage *usage)
{
	unsigned long steps = READ_ONCE(usage->nr_entries), bytes = 0;
	struct pindown_entry *entry;

	while (steps-- && !bytes) {
		pindown_lock(usage->cache);
		entry = list_first_entry_or_null(&usage->entries, struct pindown_entry, usage_link);
		if (entry) {
			list_move_tail(&entry->usage_link, &usage->entries);
			pindown_note_use(entry);
			if (!entry->used_under_pressure &&
			    pindown_kill_idle(entry, PINDOWN_CAUSE_PRESSURE))
				bytes = pindown_charge_size(&entry->charge);
			entry->used_under_pressure = false;
		}
		pindown_unlock(usage->cache);
		cond_resched();
	}
	return bytes;
}
