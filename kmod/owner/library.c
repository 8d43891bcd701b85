// SPDX-License-Identifier: GPL-2.0
/*
 * The library owns the MRs: all of them in library mode (PINDOWN_ATTACH_TRACK), and
 * else those for memory windows. ACQUIRE offers it a range, COMMIT brings the keys,
 * and COLLECT hands back the MRs that the cache is done with.
 */
#include <linux/sched/signal.h>

#include "owner.h"
#include "request/request.h"

/* The thread that deregisters for all caches of an address space. */
struct pindown_collector {
	wait_queue_head_t wait;		/* for it, and for those who wait for it */
	atomic_t calls;			/* how often it was given work */
	bool present;
};

/**
 * pindown_collector_init() - make room for the collector, if this is the process's first cache
 * @cache: new
 *
 * Context: May sleep.
 * Return: 0 or -ENOMEM.
 */
int pindown_collector_init(struct pindown_cache *cache)
{
	struct pindown_collector *collector = kzalloc(sizeof(*collector), GFP_KERNEL_ACCOUNT);

	if (!collector)
		return -ENOMEM;
	init_waitqueue_head(&collector->wait);
	if (cmpxchg(&cache->watcher->client_data, NULL, collector))
		kfree(collector);
	return 0;
}

static struct pindown_collector *collector_of(const struct pindown_cache *cache)
{
	return READ_ONCE(cache->watcher->client_data);
}

/**
 * pindown_wake_collector() - end the WAIT of a cache's process
 * @cache: the cache
 */
void pindown_wake_collector(struct pindown_cache *cache)
{
	atomic_inc(&collector_of(cache)->calls);
	wake_up_all(&collector_of(cache)->wait);
}

static bool has_collector(const struct pindown_cache *cache)
{
	return READ_ONCE(collector_of(cache)->present) && !READ_ONCE(cache->watcher->exited);
}

/* A collector may be slow on purpose, so it can hold up only its own user. */
static bool collector_is_ours(const struct pindown_cache *cache)
{
	return has_collector(cache) &&
	       (pindown_is_mine(cache) || uid_eq(cache->identity.uid, current_euid()));
}

static int offer(struct pindown_entry *entry, struct pindown_ioc_acquire *cmd)
{
	cmd->flags |= PINDOWN_ACQUIRE_PENDING;
	pindown_lock(entry->cache);
	entry->state = PINDOWN_OFFERED;
	WRITE_ONCE(entry->cache->has_offered, true);
	pindown_unlock(entry->cache);
	return 0;
}

static bool retire(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	/* uverbs is about to destroy such an MR, and after any window that is bound to it. */
	if (!entry->cookie || READ_ONCE(cache->device_gone))
		return true;
	pindown_lock(cache);
	entry->state = PINDOWN_RETIRED;
	list_add_tail(&entry->reap_link, &cache->reaper.retired);
	cache->table.header->nr_retired++;
	pindown_unlock(cache);
	pindown_wake_collector(cache);
	return false;
}

const struct pindown_owner_ops pindown_library_owner = {
	.register_entry = offer,
	.deregister_entry = retire,
	.worth_waiting_for = collector_is_ours,
};

/**
 * pindown_commit() - PINDOWN_IOC_COMMIT
 * @cache: attached, and of the current process
 * @cmd: the argument
 *
 * Context: May sleep.
 */
int pindown_commit(struct pindown_cache *cache, const struct pindown_ioc_commit *cmd)
{
	struct pindown_entry *entry;

	if (cmd->reserved)
		return -EINVAL;
	pindown_lock(cache);
	entry = xa_load(&cache->entries, cmd->slot);
	if (entry && entry->state == PINDOWN_OFFERED)
		entry->state = PINDOWN_PENDING;
	else
		entry = NULL;
	pindown_unlock(cache);
	if (!entry)
		return -ENOENT;

	entry->cookie = cmd->cookie;
	if (cmd->cookie)
		pindown_publish(entry, cmd->lkey, cmd->rkey);
	else
		pindown_abandon(entry);
	return 0;
}

/**
 * pindown_collect() - PINDOWN_IOC_COLLECT
 * @cache: attached or not
 * @flags: PINDOWN_COLLECT_*
 * @cookie: set to that of the first retired entry
 *
 * Context: Takes the cache's lock.
 * Return: 0, or -ENOENT if there is none.
 */
int pindown_collect(struct pindown_cache *cache, u32 flags, u64 *cookie)
{
	struct pindown_header *header = cache->table.header;
	struct pindown_entry *entry;

	pindown_lock(cache);
	/* Closing waits for retries, and an orphan is closed by a worker that all users share. */
	if (flags == PINDOWN_COLLECT_RETRY && (cache->reaper.closed || pindown_is_left(cache)))
		flags = 0;
	entry = list_first_entry_or_null(&cache->reaper.retired, struct pindown_entry, reap_link);
	if (entry)
		*cookie = entry->cookie;
	if (entry && flags != PINDOWN_COLLECT_PEEK) {
		list_del(&entry->reap_link);
		if (flags == PINDOWN_COLLECT_RETRY)
			pindown_retry_later(entry);
		/* After nr_kept has grown. Pairs with user space's acquiring load. */
		smp_store_release(&header->nr_retired, header->nr_retired - 1);
	}
	pindown_unlock(cache);
	if (!entry)
		return -ENOENT;
	if (!flags)
		pindown_entry_free(entry);
	if (list_empty(&cache->reaper.retired))
		wake_up_all(&collector_of(cache)->wait);
	return 0;
}

/**
 * pindown_wait_for_work() - PINDOWN_IOC_WAIT
 * @cache: of the current process, attached or not
 * @cmd: the argument
 *
 * Context: Sleeps.
 */
void pindown_wait_for_work(struct pindown_cache *cache, struct pindown_ioc_wait *cmd)
{
	struct pindown_collector *collector = collector_of(cache);

	WRITE_ONCE(collector->present, true);
	wait_event_interruptible_timeout(collector->wait,
					 atomic_read(&collector->calls) != cmd->seen, HZ);
	cmd->seen = atomic_read(&collector->calls);
	cmd->alone = atomic_read(&current->signal->live) == 1;
}

/**
 * pindown_wait_for_collector() - wait until a cache's process has taken what is retired
 * @cache: the cache
 * @deadline: in jiffies
 *
 * Context: Sleeps.
 */
void pindown_wait_for_collector(struct pindown_cache *cache, unsigned long deadline)
{
	long left = deadline - jiffies;

	if (left > 0 && has_collector(cache))
		wait_event_killable_timeout(collector_of(cache)->wait,
					    list_empty(&cache->reaper.retired), left);
}
