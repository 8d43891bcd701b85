// SPDX-License-Identifier: GPL-2.0
/*
 * Which entry of a cache serves a request, in one descent however many overlap.
 *
 * Entries are sorted by kind (rights and iova), then by start, then by end. A new
 * entry kills those that it covers, so among entries that serve their parts a
 * later start means a later end. Only the last to start at or before a request
 * can then cover it. Where racing misses break that order, it costs a miss.
 *
 * Every function here that takes a cache or an entry needs the cache's lock.
 */
#include "internal.h"

#define to_entry(link) rb_entry_safe(link, struct pindown_entry, index)

/**
 * pindown_serves() - whether an entry's key will do for a request
 * @have: the entry's range
 * @want: the request
 */
bool pindown_serves(const struct pindown_range *have, const struct pindown_range *want)
{
	if (!pindown_same_kind(have, want))
		return false;
	if (want->access & PINDOWN_ACCESS_EXACT)
		return have->start == want->start && have->end == want->end;
	return have->start <= want->start && have->end >= want->end;
}

static bool sorts_before(const struct pindown_range *a, const struct pindown_range *b)
{
	if (a->access != b->access)
		return a->access < b->access;
	if (a->iova_offset != b->iova_offset)
		return a->iova_offset < b->iova_offset;
	return a->start != b->start ? a->start < b->start : a->end < b->end;
}

/**
 * pindown_index_add() - make an entry findable
 * @entry: in no index
 */
void pindown_index_add(struct pindown_entry *entry)
{
	struct rb_root *root = &entry->cache->index;
	struct rb_node **link = &root->rb_node, *parent = NULL;

	while (*link) {
		parent = *link;
		link = sorts_before(&entry->range, &to_entry(parent)->range) ?
		       &parent->rb_left : &parent->rb_right;
	}
	rb_link_node(&entry->index, parent, link);
	rb_insert_color(&entry->index, root);
}

/**
 * pindown_index_remove() - undo pindown_index_add()
 * @entry: in its cache's index
 */
void pindown_index_remove(struct pindown_entry *entry)
{
	rb_erase(&entry->index, &entry->cache->index);
}

/* The last entry that does not sort after @key, whatever its kind. */
static struct rb_node *last_up_to(struct pindown_cache *cache, const struct pindown_range *key)
{
	struct rb_node *link = cache->index.rb_node, *found = NULL;

	lockdep_assert_held(&cache->watcher->lock);

	while (link) {
		if (sorts_before(key, &to_entry(link)->range)) {
			link = link->rb_left;
		} else {
			found = link;
			link = link->rb_right;
		}
	}
	return found;
}

/**
 * pindown_index_before() - the last entry of a kind to start at or before an address
 * @cache: the cache
 * @kind: has the rights and the iova offset
 * @address: the address
 */
struct pindown_entry *pindown_index_before(struct pindown_cache *cache,
					   const struct pindown_range *kind,
					   unsigned long address)
{
	struct pindown_range key = { address, ULONG_MAX, kind->iova_offset, kind->access };
	struct pindown_entry *entry = to_entry(last_up_to(cache, &key));

	return entry && pindown_same_kind(&entry->range, kind) ? entry : NULL;
}

/**
 * pindown_index_find() - an entry that serves a request, or NULL
 * @cache: the cache
 * @want: the request
 */
struct pindown_entry *pindown_index_find(struct pindown_cache *cache,
					 const struct pindown_range *want)
{
	struct pindown_entry *entry = want->access & PINDOWN_ACCESS_EXACT ?
				      to_entry(last_up_to(cache, want)) :
				      pindown_index_before(cache, want, want->start);

	return entry && pindown_serves(&entry->range, want) ? entry : NULL;
}

/**
 * pindown_index_inside() - an entry that a new one would make needless, or NULL
 * @cache: the cache
 * @range: of the new entry
 */
struct pindown_entry *pindown_index_inside(struct pindown_cache *cache,
					   const struct pindown_range *range)
{
	struct pindown_range key = *range;
	struct pindown_entry *entry;
	struct rb_node *before;

	/* The first that can qualify comes right after this key. */
	key.end = range->access & PINDOWN_ACCESS_EXACT ? range->end - 1 : 0;
	before = last_up_to(cache, &key);
	entry = to_entry(before ? rb_next(before) : rb_first(&cache->index));
	return entry && pindown_serves(range, &entry->range) ? entry : NULL;
}
