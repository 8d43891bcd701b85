// SPDX-License-Identifier: GPL-2.0
/*
 * Memory pressure takes idle pins back. list_lru files each cache's usage under
 * its cgroup and NUMA node, so reclaim meets, waits for and is credited with only
 * those that matter to it. The shrinker just asks; a worker evicts and deregisters.
 */
#include "internal.h"

#define ROUND_WAIT (HZ / 20)	/* in each round of reclaim */
#define STUCK_AFTER (5 * HZ)	/* a worker that takes longer is not waited for */
#define MAX_WALK 128UL		/* usages seen under list_lru's lock; they take turns */

static struct shrinker *shrinker;
static struct list_lru usages;
static bool usages_ready;

static void finish_request(struct pindown_node_usage *usage)
{
	if (atomic_dec_and_test(&usage->nr_requests))
		wake_up_all(&pindown_reclaim_wait);
}

static void reclaim_work(struct work_struct *work)
{
	struct pindown_node_usage *usage =
		container_of(work, struct pindown_node_usage, reclaim_work);
	long wanted = atomic_long_xchg(&usage->wanted, 0);
	unsigned long bytes;

	while (wanted > 0 && (bytes = pindown_evict_for_pressure(usage)))
		wanted -= bytes;
	pindown_reap(usage->cache);
	WRITE_ONCE(usage->last_progress, jiffies);
	finish_request(usage);
}

/**
 * pindown_usage_get() - a cache's usage of a NUMA node, which is made if need be
 * @cache: of the current process, whose cgroup a new usage is filed under
 * @nid: the node
 *
 * Context: May sleep.
 * Return: the usage, or NULL.
 */
struct pindown_node_usage *pindown_usage_get(struct pindown_cache *cache, int nid)
{
	struct pindown_node_usage *first, *usage = READ_ONCE(cache->usage[nid]);

	if (usage)
		return usage;
	usage = pindown_alloc_for_lru(pindown_usage_slab, &usages, nid);
	if (!usage)
		return NULL;
	INIT_LIST_HEAD(&usage->link);
	INIT_LIST_HEAD(&usage->entries);
	INIT_WORK(&usage->reclaim_work, reclaim_work);
	usage->cache = cache;

	first = cmpxchg(&cache->usage[nid], NULL, usage);
	if (first) {
		kmem_cache_free(pindown_usage_slab, usage);
		return first;
	}
	list_lru_add_obj(&usages, &usage->link);
	return usage;
}

/**
 * pindown_usages_unlist() - take a cache out of the shrinker's sight
 * @cache: with no live entry, now or later
 *
 * Context: Sleeps until the workers have finished.
 */
void pindown_usages_unlist(struct pindown_cache *cache)
{
	struct pindown_node_usage *usage;
	int nid;

	for_each_node(nid) {
		usage = cache->usage[nid];
		if (!usage)
			continue;
		list_lru_del_obj(&usages, &usage->link);
		flush_work(&usage->reclaim_work);
	}
}

/* One round of reclaim, in pages. */
struct round {
	unsigned long seen;	/* usages */
	unsigned long total;
	unsigned long wanted;	/* shared out over the usages by size */
	unsigned long freed;
	bool busy;
};

#define to_usage(item) list_entry(item, struct pindown_node_usage, link)

static PINDOWN_LRU_WALKER(count_usage)
{
	struct pindown_node_usage *usage = to_usage(item);
	struct round *round = arg;

	round->seen++;
	round->total += PHYS_PFN(READ_ONCE(usage->bytes) + atomic_long_read(&usage->unpinning));
	return LRU_SKIP;
}

static PINDOWN_LRU_WALKER(request_share)
{
	struct pindown_node_usage *usage = to_usage(item);
	unsigned long bytes = READ_ONCE(usage->bytes);
	const struct round *round = arg;

	WRITE_ONCE(usage->last_request, jiffies);
	if (bytes) {
		atomic_long_add(DIV_ROUND_UP(bytes * round->wanted, round->total), &usage->wanted);
		if (atomic_inc_return(&usage->nr_requests) == 1)
			WRITE_ONCE(usage->last_progress, jiffies);
		if (!queue_work(pindown_wq, &usage->reclaim_work))
			finish_request(usage);
	}
	return LRU_SKIP;
}

static PINDOWN_LRU_WALKER(note_busy)
{
	struct pindown_node_usage *usage = to_usage(item);
	struct round *round = arg;
	bool evicting = atomic_read(&usage->nr_requests) &&
			jiffies - READ_ONCE(usage->last_progress) < STUCK_AFTER;
	bool unpinning = atomic_long_read(&usage->unpinning) &&
			 jiffies - READ_ONCE(usage->last_unpin) < STUCK_AFTER;

	round->busy |= (evicting || unpinning) &&
		       usage->cache->owner->worth_waiting_for(usage->cache);
	return LRU_SKIP;
}

static PINDOWN_LRU_WALKER(take_credit)
{
	struct round *round = arg;

	round->freed += PHYS_PFN(atomic_long_xchg(&to_usage(item)->unpinned, 0));
	return LRU_ROTATE;
}

static void walk(struct shrink_control *sc, list_lru_walk_cb walker, struct round *round)
{
	unsigned long most = min(list_lru_shrink_count(&usages, sc), MAX_WALK);

	list_lru_walk_one(&usages, sc->nid, sc->memcg, walker, round, &most);
}

static bool workers_busy(struct shrink_control *sc)
{
	struct round round = {};

	walk(sc, note_busy, &round);
	return round.busy;
}

/* Counts held pages too: a release makes no system call that would tell. */
static unsigned long count_pages(struct shrinker *unused, struct shrink_control *sc)
{
	struct round round = {};
	unsigned long all;

	/* Pairs with pindown_shrinker_init(). */
	if (!smp_load_acquire(&usages_ready))
		return SHRINK_EMPTY;
	all = list_lru_shrink_count(&usages, sc);
	walk(sc, count_usage, &round);
	if (!round.seen)
		return SHRINK_EMPTY;
	/* Scale up for the usages not seen, so that reclaim scans even if these are empty. */
	return all > round.seen ? max(round.total * all / round.seen, all) : round.total;
}

/*
 * Unpinning frees no page by itself, so this waits for it: reclaim's next round
 * can then swap the pages. A large entry takes several rounds, and each must
 * wait, or reclaim runs out of retries first. But deregistering takes page
 * locks, which a caller without __GFP_FS may hold.
 */
static unsigned long scan_pages(struct shrinker *unused, struct shrink_control *sc)
{
	struct round round = { .wanted = sc->nr_to_scan };
	bool may_wait = sc->gfp_mask & __GFP_FS;

	walk(sc, count_usage, &round);
	if (round.total) {
		walk(sc, request_share, &round);
		if (may_wait)
			wait_event_timeout(pindown_reclaim_wait, !workers_busy(sc), ROUND_WAIT);
	}
	walk(sc, take_credit, &round);
	return round.freed ?: may_wait ? SHRINK_STOP : 0;
}

static struct shrinker shrinker_model = {
	.count_objects = count_pages,
	.scan_objects = scan_pages,
	.batch = SZ_1M >> PAGE_SHIFT,
	/* Cheaper to make again than a page that is read from a disk. */
	.seeks = 1,
	.flags = SHRINKER_NUMA_AWARE | SHRINKER_MEMCG_AWARE,
};

/**
 * pindown_shrinker_init() - register the shrinker, when the module loads
 */
int pindown_shrinker_init(void)
{
	pindown_usage_slab = KMEM_CACHE(pindown_node_usage, SLAB_ACCOUNT);
	if (!pindown_usage_slab)
		return -ENOMEM;
	shrinker = pindown_shrinker_new(&shrinker_model);
	if (!shrinker)
		goto destroy_slab;
	if (list_lru_init_memcg(&usages, shrinker))
		goto free_shrinker;
	/* Pairs with count_pages(), which reclaim may be calling already. */
	smp_store_release(&usages_ready, true);
	return 0;

free_shrinker:
	shrinker_free(shrinker);
destroy_slab:
	kmem_cache_destroy(pindown_usage_slab);
	return -ENOMEM;
}

/**
 * pindown_shrinker_exit() - undo pindown_shrinker_init(), once no cache is left
 */
void pindown_shrinker_exit(void)
{
	shrinker_free(shrinker);
	list_lru_destroy(&usages);
	kmem_cache_destroy(pindown_usage_slab);
}
