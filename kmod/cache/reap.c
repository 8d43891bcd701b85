// SPDX-License-Identifier: GPL-2.0
/* Deregistration. It takes page locks and driver locks, so it cannot run where entries die. */
#include <linux/sched/signal.h>

#include "cache.h"

#define REAPS_PER_MISS 16

static struct pindown_entry *take_queued(struct pindown_cache *cache)
{
	struct pindown_entry *entry;

	pindown_lock(cache);
	entry = list_first_entry_or_null(&cache->reaper.queued, struct pindown_entry, reap_link);
	if (entry) {
		list_del(&entry->reap_link);
		cache->reaper.nr_taken++;
	}
	pindown_unlock(cache);
	return entry;
}

/* The caller holds the reaper's lock. Returns whether any entry was queued. */
static bool reap_one(struct pindown_cache *cache)
{
	struct pindown_entry *entry = take_queued(cache);
	unsigned int saved;

	if (!entry)
		return false;
	/* If a driver allocates, the shrinker must not wait for this task. */
	saved = memalloc_nofs_save();
	pindown_finish_uncharge(entry);
	if (pindown_owner_of(entry)->deregister_entry(entry))
		pindown_entry_free(entry);
	memalloc_nofs_restore(saved);
	cond_resched();
	return true;
}

static int lock_reaper(struct pindown_reaper *reaper, bool killable)
{
	if (killable)
		return fatal_signal_pending(current) ? -EINTR : mutex_lock_killable(&reaper->lock);
	mutex_lock(&reaper->lock);
	return 0;
}

/* Misses may go on adding to the queue, so this stops at what was its end. */
static void reap(struct pindown_cache *cache, bool killable)
{
	struct pindown_reaper *reaper = &cache->reaper;
	unsigned long end;

	if (lock_reaper(reaper, killable))
		return;
	pindown_lock(cache);
	list_splice_tail_init(&reaper->failed, &reaper->queued);
	end = reaper->nr_added;
	pindown_unlock(cache);
	while ((long)(end - reaper->nr_taken) > 0 && reap_one(cache)) {
		if (!atomic_read(&reaper->nr_waiting) && !fatal_signal_pending(current))
			continue;
		mutex_unlock(&reaper->lock);
		if (lock_reaper(reaper, killable))
			return;
	}
	mutex_unlock(&reaper->lock);
}

/**
 * pindown_reap() - deregister, or retire, all that was queued or had failed before the call
 * @cache: the cache
 *
 * A task that is killed leaves the rest to the workers.
 *
 * Context: Any task. Sleeps, also for whoever is reaping already.
 */
void pindown_reap(struct pindown_cache *cache)
{
	reap(cache, true);
}

/**
 * pindown_reap_to_the_end() - the same, even in a task that is killed
 * @cache: being closed or detached
 */
void pindown_reap_to_the_end(struct pindown_cache *cache)
{
	reap(cache, false);
}

/**
 * pindown_reap_for_miss() - save the worker its trouble, but take no backlog
 * @cache: the cache
 * @evicted: whether the miss has taken the room of other entries. Their pins should
 *	go before its own come, so it waits if another task is deregistering one.
 *
 * Context: May sleep.
 */
void pindown_reap_for_miss(struct pindown_cache *cache, bool evicted)
{
	struct pindown_reaper *reaper = &cache->reaper;
	int left = REAPS_PER_MISS, err;

	if (evicted) {
		atomic_inc(&reaper->nr_waiting);
		err = mutex_lock_killable(&reaper->lock);
		atomic_dec(&reaper->nr_waiting);
		if (err)
			return;
	} else if (list_empty(&reaper->queued) || !mutex_trylock(&reaper->lock)) {
		return;
	}
	while (left-- && reap_one(cache))
		;
	mutex_unlock(&reaper->lock);
}

/**
 * pindown_retry_later() - keep an entry that could not be deregistered
 * @entry: queued or retired, and on no list. A sweep reaps it, at the latest.
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_retry_later(struct pindown_entry *entry)
{
	entry->state = PINDOWN_QUEUED;
	list_add_tail(&entry->reap_link, &entry->cache->reaper.failed);
	entry->cache->reaper.nr_added++;
	entry->cache->table.header->nr_kept += !entry->kept;
	entry->kept = true;
}

/**
 * pindown_give_up_retrying() - forget the MRs that the driver still keeps
 * @cache: being detached
 *
 * Context: May sleep.
 */
void pindown_give_up_retrying(struct pindown_cache *cache)
{
	struct pindown_entry *entry, *next;
	LIST_HEAD(failed);

	/* Under the reaper's lock, since a flush may be retrying one of them. */
	mutex_lock(&cache->reaper.lock);
	pindown_lock(cache);
	cache->reaper.closed = true;
	list_splice_init(&cache->reaper.failed, &failed);
	pindown_unlock(cache);
	mutex_unlock(&cache->reaper.lock);

	list_for_each_entry_safe(entry, next, &failed, reap_link) {
		pindown_entry_free(entry);
		cond_resched();
	}
}

static void reap_work(struct work_struct *work)
{
	struct pindown_cache *cache = container_of(work, struct pindown_cache, reaper.work.work);

	pindown_finish_uncharges(cache);
	pindown_reap(cache);
}

/**
 * pindown_reaper_init() - prepare a cache's reaper
 * @reaper: part of the cache
 */
void pindown_reaper_init(struct pindown_reaper *reaper)
{
	INIT_LIST_HEAD(&reaper->to_uncharge);
	INIT_LIST_HEAD(&reaper->queued);
	INIT_LIST_HEAD(&reaper->retired);
	INIT_LIST_HEAD(&reaper->failed);
	mutex_init(&reaper->lock);
	INIT_DELAYED_WORK(&reaper->work, reap_work);
}
