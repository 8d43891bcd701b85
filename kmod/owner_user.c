// SPDX-License-Identifier: GPL-2.0
/*
 * User space owns the MRs (PINDOWN_ATTACH_TRACK). ACQUIRE offers it a range, COMMIT
 * brings the keys, and COLLECT hands back the MRs that the cache is done with.
 */
#include "cache.h"

static int offer(struct pindown_entry *entry, struct pindown_ioc_acquire *cmd)
{
	cmd->flags |= PINDOWN_ACQUIRE_PENDING;
	pindown_lock(entry->cache);
	entry->state = PINDOWN_OFFERED;
	pindown_unlock(entry->cache);
	return 0;
}

static bool retire(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	if (!entry->cookie)
		return true;
	pindown_lock(cache);
	entry->state = PINDOWN_RETIRED;
	list_add_tail(&entry->reap_link, &cache->reaper.retired);
	cache->table.header->nr_retired++;
	pindown_unlock(cache);
	return false;
}

const struct pindown_owner_ops pindown_user_owner = {
	.register_entry = offer,
	.deregister_entry = retire,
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
 * pindown_collect() - free a retired entry
 * @cache: attached or not
 * @cookie: set to the entry's, for the caller to deregister
 *
 * Context: Takes the cache's lock.
 * Return: 0, or -ENOENT if there is none.
 */
int pindown_collect(struct pindown_cache *cache, u64 *cookie)
{
	struct pindown_entry *entry;

	pindown_lock(cache);
	entry = list_first_entry_or_null(&cache->reaper.retired, struct pindown_entry, reap_link);
	if (entry) {
		list_del(&entry->reap_link);
		cache->table.header->nr_retired--;
	}
	pindown_unlock(cache);
	if (!entry)
		return -ENOENT;
	*cookie = entry->cookie;
	pindown_entry_free(entry);
	return 0;
}
