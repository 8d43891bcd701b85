// SPDX-License-Identifier: GPL-2.0
/*
 * An entry's life: the index that finds it, its death under a spinlock, and
 * its deregistration later, where sleeping is safe.
 *
 * Words decide only when an entry of their own process goes. Nothing here
 * waits on one, retries on one, or takes a pointer or a size from one.
 */
#include "pindown.h"

#include <linux/sched/mm.h>

#define CREATE_TRACE_POINTS
#include "trace.h"

#define REAPS_PER_MISS 16

struct workqueue_struct *pindown_wq;
struct kmem_cache *pindown_entry_slab;

struct pindown_entry *pindown_entry_new(struct pindown_cache *cache,
					const struct pindown_range *range)
{
	struct pindown_entry *entry;
	int err;

	entry = kmem_cache_zalloc(pindown_entry_slab, GFP_KERNEL);
	if (!entry)
		return ERR_PTR(-ENOMEM);
	entry->cache = cache;
	entry->range = *range;
	entry->index.start = range->start;
	entry->index.last = range->end - 1;
	entry->state = PINDOWN_PENDING;

	/* The lowest free slot, which keeps the table dense. */
	err = xa_alloc(&cache->entries, &entry->id, entry,
		       XA_LIMIT(1, PINDOWN_MAX_SLOTS - 1), GFP_KERNEL_ACCOUNT);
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

/* The entry has no MR, notifier or charge, and is on no list. */
void pindown_entry_free(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	/* Whoever looks an entry up by its slot holds the lock. */
	spin_lock(&cache->lock);
	xa_erase(&cache->entries, entry->id);
	spin_unlock(&cache->lock);
	kmem_cache_free(pindown_entry_slab, entry);
}

/* The live entries that overlap [start, last], in order of address. */
struct pindown_entry *pindown_first(struct pindown_cache *cache,
				    unsigned long start, unsigned long last)
{
	return rb_entry_safe(interval_tree_iter_first(&cache->index, start, last),
			     struct pindown_entry, index);
}

struct pindown_entry *pindown_next(struct pindown_entry *entry,
				   unsigned long start, unsigned long last)
{
	return rb_entry_safe(interval_tree_iter_next(&entry->index, start, last),
			     struct pindown_entry, index);
}

/* Call @visit on every entry, under the lock, which is dropped between them. */
void pindown_visit(struct pindown_cache *cache, pindown_visit_fn *visit,
		   void *arg)
{
	struct pindown_entry *entry;
	unsigned long slot;

	spin_lock(&cache->lock);
	xa_for_each(&cache->entries, slot, entry) {
		visit(entry, arg);
		spin_unlock(&cache->lock);
		cond_resched();
		spin_lock(&cache->lock);
	}
	spin_unlock(&cache->lock);
}

/* Read a live or dead entry's word, and take note of what use it shows. */
u64 pindown_observe(struct pindown_entry *entry)
{
	/* Pairs with a holder's release: its reads of the slot are done. */
	u64 word = atomic64_read_acquire(entry->word);
	/* A hit that is taken back must not make a counter fall. */
	s32 new_hits = max((s32)((u32)(word / PINDOWN_WORD_HIT) - entry->hits), 0);

	lockdep_assert_held(&entry->cache->lock);

	entry->hits += new_hits;
	entry->cache->counters.hits += new_hits;
	if (new_hits)
		entry->used = true;
	if (new_hits || pindown_holders(word))
		entry->last_used = jiffies;
	return word;
}

void pindown_doom(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	lockdep_assert_held(&cache->lock);

	entry->state = PINDOWN_DOOMED;
	list_add_tail(&entry->link, &cache->doomed);
	/* In the meantime the next miss may do it, with no task to wake. */
	queue_delayed_work(pindown_wq, &cache->reap_work, 1);
}

bool pindown_doom_if_released(struct pindown_entry *entry)
{
	if (entry->state != PINDOWN_DEAD ||
	    pindown_holders(pindown_observe(entry)))
		return false;
	pindown_doom(entry);
	return true;
}

/* The word is DEAD, so no holder that comes from now on uses the keys. */
static void bury(struct pindown_entry *entry, enum pindown_cause cause)
{
	struct pindown_cache *cache = entry->cache;

	WRITE_ONCE(entry->slot->serial, 0);
	interval_tree_remove(&entry->index, &cache->index);
	list_del(&entry->link);
	cache->nr_probation -= !entry->proven;
	cache->counters.deaths[cause]++;
	pindown_uncharge(entry);
	entry->state = PINDOWN_DEAD;
	pindown_doom_if_released(entry);
}

/* No acquire gets a live entry after this. Its holders keep it. */
void pindown_kill(struct pindown_entry *entry, enum pindown_cause cause)
{
	/*
	 * Fully ordered, so it is seen before the mapping changes. An OR,
	 * because user space could stall a compare-and-swap loop.
	 */
	atomic64_fetch_or(PINDOWN_WORD_DEAD, entry->word);
	trace_pindown_invalidate(entry, cause);
	bury(entry, cause);
}

/* The address space or the PD is going: holders no longer count. */
void pindown_kill_held(struct pindown_entry *entry)
{
	if (entry->state == PINDOWN_LIVE)
		pindown_kill(entry, PINDOWN_CAUSE_EXIT);
	if (entry->state == PINDOWN_OFFERED)
		pindown_uncharge(entry);
	if (entry->state == PINDOWN_OFFERED || entry->state == PINDOWN_DEAD)
		pindown_doom(entry);
}

/* Kill a live entry unless it is held, or is being acquired just now. */
bool pindown_kill_idle(struct pindown_entry *entry, enum pindown_cause cause)
{
	u64 word = pindown_observe(entry);

	if (pindown_holders(word) ||
	    !atomic64_try_cmpxchg(entry->word, &word, word | PINDOWN_WORD_DEAD))
		return false;
	trace_pindown_evict(entry, cause);
	bury(entry, cause);
	return true;
}

static struct pindown_entry *take_first(struct pindown_cache *cache,
					struct list_head *list)
{
	struct pindown_entry *entry;

	spin_lock(&cache->lock);
	entry = list_first_entry_or_null(list, struct pindown_entry, link);
	if (entry) {
		list_del(&entry->link);
		cache->header->nr_retired -= entry->state == PINDOWN_RETIRED;
	}
	spin_unlock(&cache->lock);
	return entry;
}

static void retire(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	spin_lock(&cache->lock);
	entry->state = PINDOWN_RETIRED;
	list_add_tail(&entry->link, &cache->retired);
	cache->header->nr_retired++;
	spin_unlock(&cache->lock);
}

static void reap_and_unlock(struct pindown_cache *cache, unsigned long most)
{
	/* If a driver allocates, the shrinker must not wait for this task. */
	unsigned int saved = memalloc_nofs_save();
	struct pindown_entry *entry;

	while (most-- && (entry = take_first(cache, &cache->doomed))) {
		pindown_mr_deregister(&entry->mr);
		mmu_interval_notifier_remove(&entry->notifier);
		if (entry->cookie)
			retire(entry);
		else
			pindown_entry_free(entry);
		cond_resched();
	}
	memalloc_nofs_restore(saved);
	mutex_unlock(&cache->reap_lock);
}

/* On return, all that was doomed before the call is deregistered or retired. */
void pindown_reap(struct pindown_cache *cache)
{
	mutex_lock(&cache->reap_lock);
	reap_and_unlock(cache, ULONG_MAX);
}

/* Save the worker its trouble, but neither wait for it nor take its backlog. */
void pindown_try_reap(struct pindown_cache *cache)
{
	if (!list_empty(&cache->doomed) && mutex_trylock(&cache->reap_lock))
		reap_and_unlock(cache, REAPS_PER_MISS);
}

void pindown_reap_work(struct work_struct *work)
{
	pindown_reap(container_of(work, struct pindown_cache, reap_work.work));
}

int pindown_collect(struct pindown_cache *cache, u64 *cookie)
{
	struct pindown_entry *entry = take_first(cache, &cache->retired);

	if (!entry)
		return -ENOENT;
	*cookie = entry->cookie;
	pindown_entry_free(entry);
	return 0;
}
