// SPDX-License-Identifier: GPL-2.0
/*
 * Which idle entry goes, and when.
 *
 * A new entry waits in a probation queue, and moves to the proven queue if it
 * is used again before its turn. Proven entries get a second chance, as on a
 * clock, and are looked at only while probation is short. A scan through cold
 * buffers therefore takes no more than probation's share.
 *
 * An entry that comes back soon after losing its probation (a ghost) starts out
 * proven, and takes a proven entry's room. So a new working set pushes the old
 * one out, while in a loop that outgrows the limit the ghosts push each other
 * out, and the rest of the loop stays.
 */
#include "pindown.h"

#include <linux/hash.h>
#include <linux/vmstat.h>

#define PROBATION_SHARE 4	/* one entry in this many */
#define PATIENCE 256UL		/* steps, when a caller waits for room */
#define MAX_SWEEP_MS 2000ULL	/* a word's hit count must not wrap in this */
#define MIN_SWEEP_MS 10ULL

static u16 *ghost_of(const struct pindown_entry *entry, u16 *mark)
{
	u32 hash = hash_64(entry->range.start, PINDOWN_GHOST_BITS + 16);

	*mark = hash | 1;
	return &entry->cache->ghosts[hash >> 16];
}

static u64 idle_ms(const struct pindown_cache *cache)
{
	return min(READ_ONCE(cache->own_idle_ms),
		   READ_ONCE(pindown_idle_ms) ?: U64_MAX);
}

unsigned long pindown_sweep_period(const struct pindown_cache *cache)
{
	/* A process must not be able to keep a worker busy on its behalf. */
	u64 least = MIN_SWEEP_MS + READ_ONCE(cache->header->nr_slots) / 64;

	return msecs_to_jiffies(min(max(idle_ms(cache) / 4, least), MAX_SWEEP_MS));
}

/* Make a pending entry live. */
void pindown_enqueue(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;

	lockdep_assert_held(&cache->lock);

	entry->state = PINDOWN_LIVE;
	cache->nr_probation += !entry->proven;
	list_add_tail(&entry->link,
		      entry->proven ? &cache->proven : &cache->probation);
	interval_tree_insert(&entry->index, &cache->index);
}

/* Probation has its turn anyway once a search has taken @steps in vain. */
static struct pindown_entry *next_in_line(struct pindown_cache *cache,
					  unsigned long steps)
{
	unsigned long entries = pindown_used(cache, PINDOWN_CACHE, PINDOWN_ENTRIES);
	bool ghost = READ_ONCE(cache->ghost_returns);
	bool proven_first = (ghost || cache->nr_probation < entries / PROBATION_SHARE) &&
			    steps < min(entries - cache->nr_probation, PATIENCE);

	if (!cache->nr_probation || (proven_first && !list_empty(&cache->proven)))
		return list_first_entry_or_null(&cache->proven, struct pindown_entry, link);
	/* In a loop the oldest entry is the next to be used. */
	return list_entry(ghost ? cache->probation.prev : cache->probation.next,
			  struct pindown_entry, link);
}

/* Evict the entry, or send it to the back. Returns whether it went. */
static bool judge(struct pindown_entry *entry, int nid, bool spare_used,
		  enum pindown_cause cause)
{
	struct pindown_cache *cache = entry->cache;
	u16 mark, *ghost = ghost_of(entry, &mark);

	if (nid == NUMA_NO_NODE || nid == entry->nid) {
		pindown_observe(entry);
		if (!(spare_used && entry->used) && pindown_kill_idle(entry, cause)) {
			if (!entry->proven)
				WRITE_ONCE(*ghost, mark);
			return true;
		}
		entry->used = false;
	}
	cache->nr_probation -= !entry->proven;
	entry->proven = true;
	list_move_tail(&entry->link, &cache->proven);
	return false;
}

/*
 * Evict an entry of node @nid, or of any, and return the bytes that it spanned.
 * Pressure makes one whole round and spares what is in use; reclaim will ask
 * again if it must. A limit looks at few entries, and then takes any idle one.
 */
unsigned long pindown_evict_one(struct pindown_cache *cache, int nid,
				enum pindown_cause cause)
{
	unsigned long round = pindown_used(cache, PINDOWN_CACHE, PINDOWN_ENTRIES);
	unsigned long step, steps = round, bytes = 0;
	struct pindown_entry *entry;

	if (cause == PINDOWN_CAUSE_LIMIT) {
		round = min(round, PATIENCE);
		steps = 2 * round;
	}
	for (step = 0; step < steps && !bytes; step++) {
		spin_lock(&cache->lock);
		entry = next_in_line(cache, step);
		if (entry && judge(entry, nid, step < round, cause))
			bytes = pindown_span(&entry->range);
		spin_unlock(&cache->lock);
		cond_resched();
	}
	return bytes;
}

/* Compare by user first, so that many small caches are no way to take more. */
static bool heavier(const struct pindown_cache *a, const struct pindown_cache *b,
		    enum pindown_unit unit)
{
	enum pindown_scope scope =
		uid_eq(a->uid, b->uid) ? PINDOWN_CACHE : PINDOWN_USER;

	return pindown_used(a, scope, unit) > pindown_used(b, scope, unit);
}

/* Evict from the heaviest cache of an account, but from no lighter user. */
static unsigned long evict_in_scope(struct pindown_cache *cache,
				    enum pindown_scope scope,
				    enum pindown_unit unit)
{
	static unsigned long search;
	struct pindown_cache *other, *victim;
	unsigned long id, bytes = 0;

	/* The usual case needs no search, and no lock that others share. */
	if (2 * pindown_used(cache, PINDOWN_CACHE, unit) >=
	    pindown_used(cache, scope, unit))
		bytes = pindown_evict_one(cache, NUMA_NO_NODE, PINDOWN_CAUSE_LIMIT);
	if (bytes || scope == PINDOWN_CACHE)
		return bytes;

	mutex_lock(&pindown_caches_lock);
	search++;
	do {
		victim = NULL;
		xa_for_each(&pindown_caches, id, other) {
			if (other->accounts[scope] != cache->accounts[scope] ||
			    other->passed_over == search ||
			    !pindown_used(other, PINDOWN_CACHE, PINDOWN_ENTRIES) ||
			    (!uid_eq(other->uid, cache->uid) &&
			     heavier(cache, other, unit)))
				continue;
			if (!victim || heavier(other, victim, unit))
				victim = other;
		}
		if (!victim)
			break;
		victim->passed_over = search;
		bytes = pindown_evict_one(victim, NUMA_NO_NODE, PINDOWN_CAUSE_LIMIT);
	} while (!bytes);
	mutex_unlock(&pindown_caches_lock);
	return bytes;
}

/* Evict until every account of @cache is within its limits, if that can be. */
bool pindown_fit_limits(struct pindown_cache *cache)
{
	int scope, unit;

	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++)
		for (unit = 0; unit < PINDOWN_NR_UNITS; unit++)
			while (pindown_used(cache, scope, unit) >
			       pindown_limit(cache, scope, unit))
				if (!evict_in_scope(cache, scope, unit))
					return false;
	return true;
}

/* A quarter of RLIMIT_MEMLOCK stays free, for pins that we never hear of. */
unsigned long pindown_memlock_share(void)
{
	unsigned long limit = rlimit(RLIMIT_MEMLOCK);

	if (limit == RLIM_INFINITY ||
	    ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK))
		return ULONG_MAX;
	return limit - limit / 4;
}

static unsigned long pinned_bytes(struct mm_struct *mm)
{
	return atomic64_read(&mm->pinned_vm) << PAGE_SHIFT;
}

/* Evict until the current process can pin @bytes more: at most its share. */
static bool fit_memlock(struct pindown_cache *cache, unsigned long bytes)
{
	unsigned long share = pindown_memlock_share(), evicted;
	long excess;

	if (pinned_bytes(cache->mm) <= share - bytes)
		return true;

	pindown_reap(cache);
	for (excess = pinned_bytes(cache->mm) - (share - bytes); excess > 0;
	     excess -= evicted) {
		evicted = evict_in_scope(cache, PINDOWN_PROCESS, PINDOWN_BYTES);
		if (!evicted)
			break;
	}
	pindown_reap(cache);
	return excess <= 0;
}

/* Make room for a charged, pending entry. A race costs only a worse choice. */
bool pindown_fit_entry(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	u16 mark, *ghost = ghost_of(entry, &mark);
	bool fits;

	entry->proven = READ_ONCE(*ghost) == mark;
	WRITE_ONCE(cache->ghost_returns, entry->proven);
	fits = pindown_fit_limits(cache) &&
	       fit_memlock(cache, pindown_span(&entry->range));
	WRITE_ONCE(cache->ghost_returns, false);
	return fits;
}

struct flush {
	u64 min_length;
	u32 count;
};

static void flush_entry(struct pindown_entry *entry, void *arg)
{
	struct flush *flush = arg;

	if (entry->state == PINDOWN_LIVE &&
	    entry->range.end - entry->range.start >= flush->min_length)
		flush->count += pindown_kill_idle(entry, PINDOWN_CAUSE_FLUSH);
	pindown_doom_if_released(entry);
}

u32 pindown_flush(struct pindown_cache *cache, u64 min_length)
{
	struct flush flush = { .min_length = min_length };

	pindown_visit(cache, flush_entry, &flush);
	pindown_reap(cache);
	return flush.count;
}

/*
 * Compaction passes over a pinned anonymous page and raises no event, so the
 * only sign that a pin is in its way is that it ran. kcompactd's background
 * work does not count: nobody waits for that.
 */
static unsigned long compactions(void)
{
	unsigned long sum = 0;
#if defined(CONFIG_COMPACTION) && defined(CONFIG_VM_EVENT_COUNTERS)
	int cpu;

	for_each_online_cpu(cpu)
		sum += per_cpu(vm_event_states, cpu).event[COMPACTMIGRATE_SCANNED] -
		       per_cpu(vm_event_states, cpu).event[KCOMPACTD_MIGRATE_SCANNED];
#endif
	return sum;
}

struct sweep {
	u64 idle_ms;
	enum pindown_cause cause;
};

static void sweep_entry(struct pindown_entry *entry, void *arg)
{
	const struct sweep *sweep = arg;

	if (entry->state == PINDOWN_LIVE) {
		pindown_observe(entry);
		if (jiffies_to_msecs(jiffies - entry->last_used) >= sweep->idle_ms)
			pindown_kill_idle(entry, sweep->cause);
	}
	pindown_doom_if_released(entry);
}

/* Runs while there are entries: ages them, and applies limits that fell. */
static void sweep_work(struct work_struct *work)
{
	struct pindown_cache *cache =
		container_of(work, struct pindown_cache, sweep_work.work);
	struct sweep sweep = { idle_ms(cache), PINDOWN_CAUSE_IDLE };
	unsigned long seen = compactions();

	if ((long)(seen - cache->compactions) > 0 && sweep.idle_ms > MAX_SWEEP_MS / 2)
		sweep = (struct sweep){ MAX_SWEEP_MS / 2, PINDOWN_CAUSE_PRESSURE };
	cache->compactions = seen;

	pindown_visit(cache, sweep_entry, &sweep);
	pindown_fit_limits(cache);
	if (!xa_empty(&cache->entries))
		queue_delayed_work(system_dfl_wq, &cache->sweep_work,
				   pindown_sweep_period(cache));
}

void pindown_sweep_init(struct pindown_cache *cache)
{
	INIT_DELAYED_WORK(&cache->sweep_work, sweep_work);
	cache->compactions = compactions();
}
