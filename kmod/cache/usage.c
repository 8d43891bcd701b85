// SPDX-License-Identifier: GPL-2.0
/* What a cache has pinned on each NUMA node, counted for the shrinker. */
#include "internal.h"

struct kmem_cache *pindown_usage_slab;

/* Reclaim waits here for pins to go. */
DECLARE_WAIT_QUEUE_HEAD(pindown_reclaim_wait);

/**
 * pindown_unpinning_begins() - let reclaim know of pins that are about to go
 * @entry: just queued
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_unpinning_begins(struct pindown_entry *entry)
{
	struct pindown_node_usage *usage = entry->usage;

	if (usage && !atomic_long_fetch_add(pindown_charge_size(&entry->charge), &usage->unpinning))
		WRITE_ONCE(usage->last_unpin, jiffies);
}

/**
 * pindown_unpinning_ends() - undo pindown_unpinning_begins()
 * @entry: about to be freed
 */
void pindown_unpinning_ends(struct pindown_entry *entry)
{
	struct pindown_node_usage *usage = entry->usage;

	if (!usage)
		return;
	/* Only reclaim that is going on now can claim the pages. */
	if (jiffies - READ_ONCE(usage->last_request) < HZ)
		atomic_long_add(entry->uncharged, &usage->unpinned);
	WRITE_ONCE(usage->last_unpin, jiffies);
	if (atomic_long_sub_and_test(pindown_charge_size(&entry->charge), &usage->unpinning) &&
	    wq_has_sleeper(&pindown_reclaim_wait))
		wake_up_all(&pindown_reclaim_wait);
}
