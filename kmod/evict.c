// SPDX-License-Identifier: GPL-2.0
/*
 * Finding an idle entry in a cache. A limit follows lru.c. Pressure on a NUMA node
 * has a clock of that node's entries, so it leaves that order as it is.
 */
#include "cache.h"

/* Returns the bytes that the entry pinned, or zero if it stays. */
static unsigned long evict_or_spare(struct pindown_entry *entry, bool spare_used)
{
	struct pindown_lru *lru = &entry->cache->lru;
	bool proven = entry->lru.proven;

	pindown_note_use(entry);
	if ((spare_used && entry->used) || !pindown_kill_idle(entry, PINDOWN_CAUSE_LIMIT)) {
		entry->used = false;
		pindown_lru_spare(lru, &entry->lru);
		return 0;
	}
	if (!proven)
		pindown_lru_add_ghost(lru, entry->range.start);
	return pindown_pinned_size(&entry->range);
}

/**
 * pindown_evict_for_limit() - evict one entry, while a caller waits for the room
 * @cache: the cache
 * @for_ghost: whether the room is for an entry that @cache lately evicted
 * @patience: look at this many entries for one that is unused, and then at as
 *	many for any idle one
 *
 * Context: Any task. May sleep.
 * Return: the bytes that the entry pinned, or zero if none went.
 */
unsigned long pindown_evict_for_limit(struct pindown_cache *cache, bool for_ghost,
				      unsigned long patience)
{
	unsigned long entries = pindown_used(&cache->accounts, PINDOWN_CACHE, PINDOWN_ENTRIES);
	unsigned long round = min(entries, patience), step, bytes = 0;
	struct pindown_lru_item *item;

	for (step = 0; step < 2 * round && !bytes; step++) {
		pindown_lock(cache);
		item = pindown_lru_victim(&cache->lru, for_ghost,
					  step > min(cache->lru.nr_proven, patience - 1));
		if (item)
			bytes = evict_or_spare(container_of(item, struct pindown_entry, lru),
					       step < round);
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
 * It looks at one batch of spans, and spares those in use if it can.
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
		    entry->state != PINDOWN_LIVE || pindown_holders(pindown_note_use(entry)))
			continue;
		victim = entry;
		if (!entry->used)
			break;
		entry->used = false;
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
