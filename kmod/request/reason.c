// SPDX-License-Identifier: GPL-2.0
/* Why a request missed. The answer is for reports alone, so each search is short. */
#include "internal.h"

#define MAX_SPANS 16

static struct pindown_entry *indexed_entry(struct pindown_cache *cache,
					   struct interval_tree_node *node)
{
	struct pindown_entry *entry = container_of(node, struct pindown_entry, span.node);

	return entry->span.ops == &pindown_entry_ops && entry->cache == cache &&
	       pindown_is_indexed(entry) ? entry : NULL;
}

/*
 * Under covering, entries that share a page are merged. So look for a chain of them,
 * from the request's first page to its last. Spans come in the order of their starts.
 */
static bool covering_would_hit(struct pindown_cache *cache, const struct pindown_range *want)
{
	unsigned long last = want->end - 1, joint = want->start, uncovered = want->start;
	struct interval_tree_node *node;
	struct pindown_entry *entry;
	int left = MAX_SPANS;

	for (node = interval_tree_iter_first(&cache->watcher->spans, uncovered, last);
	     node && node->start <= joint && left--;
	     node = interval_tree_iter_next(node, uncovered, last)) {
		entry = indexed_entry(cache, node);
		if (!entry || !pindown_same_kind(&entry->range, want))
			continue;
		if (node->last >= last)
			return true;
		joint = node->last;
		uncovered = joint + 1;
	}
	return false;
}

/* Two buffers that only share the page between them are not the same one. */
static bool same_buffer(const struct pindown_range *a, const struct pindown_range *b)
{
	long shared = min(a->end, b->end) - max(a->start, b->start);

	return shared > (long)PAGE_SIZE || a->start == b->start ||
	       shared == min(a->end - a->start, b->end - b->start);
}

static bool cached_in_another_shape(struct pindown_cache *cache, const struct pindown_range *want)
{
	unsigned long last = want->end - 1;
	struct interval_tree_node *node;
	struct pindown_entry *entry;
	int left = MAX_SPANS;

	for (node = interval_tree_iter_first(&cache->watcher->spans, want->start, last);
	     node && left--; node = interval_tree_iter_next(node, want->start, last)) {
		entry = indexed_entry(cache, node);
		if (entry && same_buffer(&entry->range, want))
			return true;
	}
	return false;
}

static enum pindown_reason reason_of(struct pindown_ghost ghost)
{
	if (!ghost.mark)
		return PINDOWN_REASON_FIRST_USE;
	switch (ghost.cause) {
	case PINDOWN_CAUSE_UNMAP:
	case PINDOWN_CAUSE_CHANGE:
		return PINDOWN_REASON_UNMAPPED;
	case PINDOWN_CAUSE_MERGE:
		return PINDOWN_REASON_SHAPE;
	case PINDOWN_CAUSE_LIMIT:
		return PINDOWN_REASON_LIMIT;
	case PINDOWN_CAUSE_IDLE:
		return PINDOWN_REASON_IDLE;
	default:
		return PINDOWN_REASON_GIVEN_BACK;
	}
}

/**
 * pindown_miss_reason() - why no entry serves a request
 * @cache: the cache
 * @want: the request
 *
 * Context: The caller holds the cache's lock.
 */
enum pindown_reason pindown_miss_reason(struct pindown_cache *cache,
					const struct pindown_range *want)
{
	if (cache->policy == PINDOWN_POLICY_EXACT && (want->access & PINDOWN_ACCESS_REMOTE) &&
	    covering_would_hit(cache, want))
		return PINDOWN_REASON_EXACT;
	if (cached_in_another_shape(cache, want))
		return PINDOWN_REASON_SHAPE;
	return reason_of(pindown_ghosts_find(&cache->ghosts, want->start));
}
