// SPDX-License-Identifier: GPL-2.0
/*
 * An entry's charge against the limits. Only entries that are live, or about to
 * be, are charged: a dead one is pinned for its holders, as a plain MR would be.
 *
 * Working out which pages no other entry covers can take long, and an entry dies
 * under a spinlock. So its count goes at once, and its bytes a little later.
 */
#include "cache.h"

/**
 * pindown_charge_entry() - charge for an entry, before it is registered
 * @entry: pending
 *
 * Context: May sleep.
 */
void pindown_charge_entry(struct pindown_entry *entry)
{
	struct pindown_accounts *accounts = &entry->cache->accounts;

	entry->charged = true;
	pindown_count_entries(accounts, 1);
	mutex_lock(pindown_charge_lock(accounts));
	pindown_charge_range(accounts, &entry->charge, entry->range.start & PAGE_MASK,
			     PAGE_ALIGN(entry->range.end));
	mutex_unlock(pindown_charge_lock(accounts));
}

/* Widen [@start, @end) to the huge page at @address, if it is one. Returns its node. */
static int include_page(unsigned long address, unsigned long *start, unsigned long *end)
{
	struct page *page, *head;
	unsigned long offset;
	int nid;

	if (get_user_pages_fast_only(address, 1, 0, &page) != 1)
		return numa_mem_id();
	head = compound_head(page);
	offset = (page_to_pfn(page) - page_to_pfn(head)) << PAGE_SHIFT;
	*start = min(*start, address - min(offset, address));
	*end = max(*end, address + page_size(head) - offset);
	nid = page_to_nid(page);
	put_page(page);
	return nid;
}

/**
 * pindown_charge_pinned_pages() - charge for the pages as they turned out
 * @entry: pending, charged and registered. This sets its NUMA node.
 *
 * A pin on part of a huge page keeps all of it in memory.
 *
 * Context: The entry's process. May sleep.
 */
void pindown_charge_pinned_pages(struct pindown_entry *entry)
{
	struct pindown_accounts *accounts = &entry->cache->accounts;
	unsigned long first = entry->range.start & PAGE_MASK;
	unsigned long last = (entry->range.end - 1) & PAGE_MASK;
	unsigned long start = first, end = last + PAGE_SIZE;

	entry->nid = include_page(first, &start, &end);
	if (last != first)
		include_page(last, &start, &end);
	if (end - start == pindown_charge_size(&entry->charge))
		return;

	mutex_lock(pindown_charge_lock(accounts));
	pindown_uncharge_range(accounts, &entry->charge);
	pindown_charge_range(accounts, &entry->charge, start, end);
	mutex_unlock(pindown_charge_lock(accounts));
}

/**
 * pindown_uncharge_entry() - stop counting an entry, and queue the return of its bytes
 * @entry: charged or not
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_uncharge_entry(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	lockdep_assert_held(&cache->watcher->lock);

	if (!entry->charged)
		return;
	entry->charged = false;
	pindown_count_entries(&cache->accounts, -1);
	list_add_tail(&entry->uncharge_link, &cache->reaper.to_uncharge);
}

/* Return the bytes of @entry or, if that is NULL, of the first in the queue. */
static void return_bytes(struct pindown_cache *cache, struct pindown_entry *entry)
{
	struct list_head *queue = &cache->reaper.to_uncharge;
	bool queued;

	/* The reaper comes here before it frees an entry, so the mutex keeps that alive. */
	mutex_lock(pindown_charge_lock(&cache->accounts));
	pindown_lock(cache);
	if (!entry)
		entry = list_first_entry_or_null(queue, struct pindown_entry, uncharge_link);
	queued = entry && !list_empty(&entry->uncharge_link);
	if (queued)
		list_del_init(&entry->uncharge_link);
	pindown_unlock(cache);
	if (queued)
		entry->uncharged = pindown_uncharge_range(&cache->accounts, &entry->charge);
	mutex_unlock(pindown_charge_lock(&cache->accounts));
}

/**
 * pindown_finish_uncharge() - return one entry's bytes, unless that has been done
 * @entry: which the caller keeps from being freed
 *
 * Context: May sleep.
 */
void pindown_finish_uncharge(struct pindown_entry *entry)
{
	return_bytes(entry->cache, entry);
}

/**
 * pindown_finish_uncharges() - return the bytes of all entries that have died
 * @cache: the cache
 *
 * Context: Any task. May sleep.
 */
void pindown_finish_uncharges(struct pindown_cache *cache)
{
	/* The process may go on adding to the list, so stop after as many as it has slots. */
	u32 left = READ_ONCE(cache->table.header->nr_slots);

	while (left-- && !list_empty(&cache->reaper.to_uncharge)) {
		return_bytes(cache, NULL);
		cond_resched();
	}
}
