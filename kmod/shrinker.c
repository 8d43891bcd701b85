// SPDX-License-Identifier: GPL-2.0
/*
 * Memory pressure recalls idle pins. list_lru files each loan under the cgroup
 * and the NUMA node of its own memory, so reclaim meets only the loans that
 * matter to it. The shrinker just asks; a worker evicts and deregisters.
 */
#include "pindown.h"

#define RECALL_WAIT (HZ / 20)	/* in each round of reclaim */
#define RECALL_STUCK (5 * HZ)	/* after this, nobody waits for the workers */

static struct shrinker *shrinker;
static struct list_lru loans;
static bool loans_ready;
static struct kmem_cache *loan_slab;

static atomic_t recalls_running;
static unsigned long last_progress;	/* jiffies */
static atomic_long_t bytes_returned;
static DECLARE_WAIT_QUEUE_HEAD(recalls_done);

struct pindown_loan *pindown_loan_get(struct pindown_cache *cache, int nid)
{
	struct pindown_loan *first, *loan = READ_ONCE(cache->loans[nid]);

	if (loan)
		return loan;
	loan = pindown_alloc_for_lru(loan_slab, &loans, nid);
	if (!loan)
		return NULL;
	INIT_LIST_HEAD(&loan->link);
	loan->cache = cache;

	first = cmpxchg(&cache->loans[nid], NULL, loan);
	if (first) {
		kmem_cache_free(loan_slab, loan);
		return first;
	}
	list_lru_add_obj(&loans, &loan->link);
	return loan;
}

/* The cache has no entries left. */
void pindown_loans_free(struct pindown_cache *cache)
{
	int nid;

	for_each_node(nid)
		if (cache->loans[nid])
			list_lru_del_obj(&loans, &cache->loans[nid]->link);
	flush_work(&cache->recall_work);
	for_each_node(nid)
		if (cache->loans[nid])
			kmem_cache_free(loan_slab, cache->loans[nid]);
}

void pindown_recall_work(struct work_struct *work)
{
	struct pindown_cache *cache =
		container_of(work, struct pindown_cache, recall_work);
	struct pindown_loan *loan;
	unsigned long bytes;
	long wanted;
	int nid;

	for_each_node(nid) {
		loan = READ_ONCE(cache->loans[nid]);
		if (!loan)
			continue;
		for (wanted = atomic_long_xchg(&loan->recalled, 0); wanted > 0;
		     wanted -= bytes) {
			bytes = pindown_evict_one(cache, nid, PINDOWN_CAUSE_PRESSURE);
			if (!bytes)
				break;
			atomic_long_add(bytes, &loan->returning);
		}
		pindown_reap(cache);
		atomic_long_add(atomic_long_xchg(&loan->returning, 0), &bytes_returned);
	}
	WRITE_ONCE(last_progress, jiffies);
	if (atomic_dec_and_test(&recalls_running))
		wake_up_all(&recalls_done);
}

static PINDOWN_LRU_WALKER(count_loan)
{
	struct pindown_loan *loan = list_entry(item, struct pindown_loan, link);

	*(unsigned long *)arg += (atomic_long_read(&loan->bytes) +
				  atomic_long_read(&loan->returning)) >> PAGE_SHIFT;
	return LRU_SKIP;
}

static unsigned long walk_loans(struct shrink_control *sc, list_lru_walk_cb walker,
				void *arg)
{
	unsigned long all = ULONG_MAX;

	return list_lru_walk_one(&loans, sc->nid, sc->memcg, walker, arg, &all);
}

/* Counts held pages too: a release makes no system call that would tell. */
static unsigned long count_pages(struct shrinker *unused, struct shrink_control *sc)
{
	unsigned long pages = 0;

	/* Pairs with pindown_shrinker_init(). */
	if (!smp_load_acquire(&loans_ready) || !list_lru_shrink_count(&loans, sc))
		return SHRINK_EMPTY;
	walk_loans(sc, count_loan, &pages);
	return pages;
}

struct recall {
	unsigned long wanted;	/* pages, shared out over the loans by size */
	unsigned long total;
};

static PINDOWN_LRU_WALKER(recall_loan)
{
	struct pindown_loan *loan = list_entry(item, struct pindown_loan, link);
	const struct recall *recall = arg;
	unsigned long bytes = atomic_long_read(&loan->bytes);

	if (bytes) {
		atomic_long_add(DIV_ROUND_UP(bytes * recall->wanted, recall->total),
				&loan->recalled);
		if (atomic_inc_return(&recalls_running) == 1)
			WRITE_ONCE(last_progress, jiffies);
		if (!queue_work(pindown_wq, &loan->cache->recall_work) &&
		    atomic_dec_and_test(&recalls_running))
			wake_up_all(&recalls_done);
	}
	return LRU_SKIP;
}

/*
 * Unpinning frees no page by itself, so this waits for it: reclaim's next round
 * can then swap the pages. A large entry takes several rounds, and each must
 * wait, or reclaim runs out of retries first. But deregistering takes page
 * locks, which a caller without __GFP_FS may hold.
 */
static unsigned long scan_pages(struct shrinker *unused, struct shrink_control *sc)
{
	long before = atomic_long_read(&bytes_returned);
	struct recall recall = { .wanted = sc->nr_to_scan };

	walk_loans(sc, count_loan, &recall.total);
	if (!recall.total)
		return SHRINK_STOP;
	walk_loans(sc, recall_loan, &recall);

	if (!(sc->gfp_mask & __GFP_FS) ||
	    time_after(jiffies, READ_ONCE(last_progress) + RECALL_STUCK))
		return 0;
	if (!wait_event_timeout(recalls_done, !atomic_read(&recalls_running),
				RECALL_WAIT))
		return SHRINK_STOP;
	return (atomic_long_read(&bytes_returned) - before) >> PAGE_SHIFT ?:
	       SHRINK_STOP;
}

static struct shrinker shrinker_model = {
	.count_objects = count_pages,
	.scan_objects = scan_pages,
	.batch = SZ_1M >> PAGE_SHIFT,
	/* Cheaper to make again than a page that is read from a disk. */
	.seeks = 1,
	.flags = SHRINKER_NUMA_AWARE | SHRINKER_MEMCG_AWARE,
};

int pindown_shrinker_init(void)
{
	loan_slab = KMEM_CACHE(pindown_loan, SLAB_ACCOUNT);
	if (!loan_slab)
		return -ENOMEM;
	shrinker = pindown_shrinker_new(&shrinker_model);
	if (!shrinker)
		goto destroy_slab;
	if (list_lru_init_memcg(&loans, shrinker))
		goto free_shrinker;
	/* Pairs with count_pages(), which reclaim may be calling already. */
	smp_store_release(&loans_ready, true);
	return 0;

free_shrinker:
	shrinker_free(shrinker);
destroy_slab:
	kmem_cache_destroy(loan_slab);
	return -ENOMEM;
}

void pindown_shrinker_exit(void)
{
	shrinker_free(shrinker);
	list_lru_destroy(&loans);
	kmem_cache_destroy(loan_slab);
}
