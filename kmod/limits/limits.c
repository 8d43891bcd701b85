// SPDX-License-Identifier: GPL-2.0
/*
 * Making room under a limit. Where caches share the limit, a heavy one pays, and
 * never a user who has less than the one who asks. A miss cannot afford to look at
 * every cache of a node, so it draws a few in turn and takes the heaviest of those.
 */
#include "base/base.h"
#include "internal.h"

#define NR_DRAWN 8		/* caches compared, for one eviction */
#define NR_TRIED 3		/* of those, searched for an idle entry */
#define OWN_PATIENCE 256	/* see pindown_evict_for_limit() */
#define OTHERS_PATIENCE 8

/* A cache's entries may pin its pages this many times over, or this much in any case. */
#define MAX_OVERLAP 8
#define FREE_OVERLAP SZ_8M

/* What an entry leaves behind: its slot, its word, its ghosts and the library's hints. */
#define BYTES_PER_SLOT 256
#define TABLE_SHARE 64		/* of memory.max, for a process */

static unsigned long used(const struct pindown_cache *cache, enum pindown_scope scope,
			  enum pindown_unit unit)
{
	return pindown_used(&cache->accounts, scope, unit);
}

static u64 limit(const struct pindown_cache *cache, enum pindown_scope scope,
		 enum pindown_unit unit)
{
	if (scope == PINDOWN_CACHE)
		return READ_ONCE(cache->settings.limit[unit]);
	if (scope == PINDOWN_DEVICE)
		return unit == PINDOWN_ENTRIES ? cache->identity.device_entries : U64_MAX;
	if (scope == PINDOWN_PROCESS && unit == PINDOWN_ENTRIES)
		return min_t(u64, pindown_admin_limit(scope, unit), READ_ONCE(cache->memcg_entries));
	return pindown_admin_limit(scope, unit);
}

/**
 * pindown_note_memcg() - limit a process's entries to what its memory.max can spare
 * @cache: of the current process
 *
 * Reclaim can take entries back, but not the table that they have grown.
 */
void pindown_note_memcg(struct pindown_cache *cache)
{
	unsigned long pages = min(pindown_memcg_limit(), PHYS_PFN(ULONG_MAX));

	WRITE_ONCE(cache->memcg_entries, PFN_PHYS(pages) / TABLE_SHARE / BYTES_PER_SLOT);
}

/* A quarter of RLIMIT_MEMLOCK stays free, for pins that we never hear of. */
static unsigned long memlock_share(void)
{
	unsigned long bytes = pindown_memlock_limit();

	return bytes == ULONG_MAX ? bytes : bytes - bytes / 4;
}

/**
 * pindown_largest_entry() - the most bytes that would fit if all else were evicted
 * @cache: of the current process
 */
u64 pindown_largest_entry(const struct pindown_cache *cache)
{
	u64 bytes = memlock_share();
	int scope;

	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++)
		bytes = min(bytes, limit(cache, scope, PINDOWN_BYTES));
	return bytes;
}

static bool same_user(const struct pindown_cache *a, const struct pindown_cache *b)
{
	return uid_eq(a->identity.uid, b->identity.uid);
}

/* Compare by user first, so that many small caches are no way to take more. */
static bool heavier(const struct pindown_cache *a, const struct pindown_cache *b,
		    enum pindown_unit unit)
{
	enum pindown_scope scope = same_user(a, b) ? PINDOWN_CACHE : PINDOWN_USER;

	return used(a, scope, unit) > used(b, scope, unit);
}

/* A search for room, on behalf of @asker. */
struct search {
	struct pindown_cache *asker;
	enum pindown_scope scope;
	enum pindown_unit unit;
	const struct pindown_entry *newcomer;	/* that needs the room, or NULL */
	bool reap;		/* the pins must be gone when it returns */
};

/* References to the asker and to the next members that could pay, heaviest first. */
static int draw(const struct search *search, struct pindown_cache **drawn)
{
	struct pindown_cache *asker = search->asker, *cache;
	struct pindown_account *account = asker->accounts.of[search->scope];
	unsigned long first = READ_ONCE(account->next_member), id = first, last = ULONG_MAX;
	int count = 1, turn, i;

	kref_get(&asker->ref);
	drawn[0] = asker;
	for (turn = 0; turn < NR_DRAWN; turn++, id++) {
		cache = pindown_cache_get(&account->members, &id, last);
		if (!cache && first && last == ULONG_MAX) {
			id = 0;
			last = first - 1;
			cache = pindown_cache_get(&account->members, &id, last);
		}
		if (!cache)
			break;
		if (cache == asker || !used(cache, PINDOWN_CACHE, PINDOWN_ENTRIES) ||
		    (!same_user(cache, asker) && heavier(asker, cache, search->unit))) {
			pindown_cache_put(cache);
			continue;
		}
		for (i = count++; i && heavier(cache, drawn[i - 1], search->unit); i--)
			drawn[i] = drawn[i - 1];
		drawn[i] = cache;
	}
	WRITE_ONCE(account->next_member, id);
	return count;
}

static unsigned long evict_from(struct pindown_cache *cache, const struct search *search)
{
	bool own = cache == search->asker;
	unsigned long bytes = pindown_evict_for_limit(cache, own ? search->newcomer : NULL,
						      own ? OWN_PATIENCE : OTHERS_PATIENCE);

	if (bytes && search->reap)
		pindown_reap(cache);
	return bytes;
}

/* Evict one entry of an account. Returns the bytes that it pinned, or zero. */
static unsigned long evict_one(const struct search *search)
{
	struct pindown_cache *asker = search->asker, *drawn[NR_DRAWN + 1];
	bool dominant = 2 * used(asker, PINDOWN_CACHE, search->unit) >=
			used(asker, search->scope, search->unit);
	unsigned long bytes = dominant ? evict_from(asker, search) : 0;
	int i, count, tried = 0;

	if (bytes || search->scope == PINDOWN_CACHE)
		return bytes;

	count = draw(search, drawn);
	for (i = 0; i < count; i++) {
		if (!bytes && (drawn[i] == asker ? !dominant : tried++ < NR_TRIED))
			bytes = evict_from(drawn[i], search);
		pindown_cache_put(drawn[i]);
	}
	return bytes;
}

static bool over_limit(const struct search *search)
{
	return used(search->asker, search->scope, search->unit) >
	       limit(search->asker, search->scope, search->unit);
}

static bool fit_accounts(struct pindown_cache *cache, const struct pindown_entry *newcomer)
{
	struct search search = { .asker = cache, .newcomer = newcomer };

	for (search.scope = 0; search.scope < PINDOWN_NR_SCOPES; search.scope++) {
		for (search.unit = 0; search.unit < PINDOWN_NR_UNITS; search.unit++) {
			if (!over_limit(&search))
				continue;
			pindown_finish_uncharges(cache);
			while (over_limit(&search))
				if (!evict_one(&search))
					return false;
		}
	}
	return true;
}

/**
 * pindown_fit_limits() - evict until each account of a cache is within its limits
 * @cache: the cache
 *
 * Context: Any task. May sleep.
 * Return: false if no idle entry was found while one was still over.
 */
bool pindown_fit_limits(struct pindown_cache *cache)
{
	return fit_accounts(cache, NULL);
}

/*
 * The byte limits count a page once, but the adapter has a translation for each MR.
 * This makes room for @pending alone, so that an old excess costs it no time.
 */
static bool fit_overlap(struct pindown_entry *pending)
{
	struct pindown_cache *cache = pending->cache;
	long bytes = pindown_overlap_size(&pending->range), excess, evicted;

	excess = READ_ONCE(cache->pinned) + bytes -
		 max_t(long, MAX_OVERLAP * used(cache, PINDOWN_CACHE, PINDOWN_BYTES), FREE_OVERLAP);
	for (excess = min(excess, bytes); excess > 0; excess -= evicted) {
		evicted = pindown_evict_overlapping(pending);
		if (!evicted)
			return false;
	}
	return true;
}

static long memlock_excess(unsigned long room)
{
	unsigned long pinned = atomic64_read(&current->mm->pinned_vm) << PAGE_SHIFT;

	return pinned > room ? pinned - room : 0;
}

/* RLIMIT_MEMLOCK counts a page once for each MR, so here every eviction helps. */
static bool fit_memlock(const struct pindown_entry *pending)
{
	struct pindown_cache *cache = pending->cache;
	struct search search = { cache, PINDOWN_PROCESS, PINDOWN_BYTES, pending, true };
	unsigned long room = memlock_share() - pindown_pinned_size(&pending->range), evicted;
	long excess;

	if (!memlock_excess(room))
		return true;

	pindown_reap(cache);
	for (excess = memlock_excess(room); excess > 0; excess -= evicted) {
		evicted = evict_one(&search);
		if (!evicted)
			return false;
	}
	return true;
}

/**
 * pindown_charge_if_it_fits() - charge a new entry, and evict others to make room
 * @pending: of the current process, and not registered yet
 *
 * Context: May sleep.
 * Return: whether it can be kept. If not, the caller must take back any charge.
 */
bool pindown_charge_if_it_fits(struct pindown_entry *pending)
{
	struct pindown_cache *cache = pending->cache;
	unsigned long before = used(cache, PINDOWN_CACHE, PINDOWN_BYTES);
	unsigned long bytes = pindown_pinned_size(&pending->range);
	u64 largest = pindown_largest_entry(cache);
	bool overlaps;

	if (bytes > largest)
		return false;
	pindown_note_memcg(cache);
	if (before > largest / 2 || pindown_has_evicted(cache))
		pending->passing = pindown_update_order(cache, pending->range.start);
	pindown_charge_entry(pending);
	overlaps = used(cache, PINDOWN_CACHE, PINDOWN_BYTES) < before + bytes / 2;
	return (!overlaps || fit_overlap(pending)) && fit_accounts(cache, pending) &&
	       fit_memlock(pending);
}
