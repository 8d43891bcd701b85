// SPDX-License-Identifier: GPL-2.0
/* Finding a cache, and keeping it from being freed. */
#include <linux/user_namespace.h>

#include "cache.h"

/* By id, from attach to close. */
DEFINE_XARRAY_ALLOC1(pindown_caches);

/**
 * pindown_cache_get() - a reference to the first cache in a range of ids
 * @caches: pindown_caches, or an account's members
 * @id: the lowest id that will do; on return, that of the cache
 * @last: the highest
 *
 * Context: Any. Takes no lock.
 * Return: the cache, which may be detached, or NULL.
 */
struct pindown_cache *pindown_cache_get(struct xarray *caches, unsigned long *id,
					unsigned long last)
{
	struct pindown_cache *cache;

	rcu_read_lock();
	cache = xa_find(caches, id, last, XA_PRESENT);
	while (cache && !kref_get_unless_zero(&cache->ref))
		cache = xa_find_after(caches, id, last, XA_PRESENT);
	rcu_read_unlock();
	return cache;
}

static void free_cache(struct kref *ref)
{
	struct pindown_cache *cache = container_of(ref, struct pindown_cache, ref);
	int nid;

	WARN_ON_ONCE(!xa_empty(&cache->entries));
	for_each_node(nid)
		if (cache->usage[nid])
			kmem_cache_free(pindown_usage_slab, cache->usage[nid]);
	xa_destroy(&cache->entries);
	pindown_ghosts_free(&cache->ghosts);
	pindown_pages_free(&cache->table.pages);
	pindown_accounts_put(&cache->accounts);
	pindown_watcher_put(cache->watcher);
	put_pid(cache->identity.pid);
	put_user_ns(cache->identity.user_ns);
	kfree_rcu(cache, rcu);
}

/**
 * pindown_cache_put() - drop a reference
 * @cache: the cache
 *
 * Context: Any task. May sleep.
 */
void pindown_cache_put(struct pindown_cache *cache)
{
	kref_put(&cache->ref, free_cache);
}

/**
 * pindown_visit_entries() - visit every entry of a cache, in whatever state
 * @cache: the cache
 * @visit: runs under the lock, which is dropped between entries
 * @arg: for @visit
 *
 * Context: May sleep.
 */
void pindown_visit_entries(struct pindown_cache *cache, pindown_entry_fn *visit, void *arg)
{
	struct pindown_entry *entry;
	unsigned long slot;

	pindown_lock(cache);
	xa_for_each(&cache->entries, slot, entry) {
		visit(entry, arg);
		pindown_unlock(cache);
		cond_resched();
		pindown_lock(cache);
	}
	pindown_unlock(cache);
}
