// SPDX-License-Identifier: GPL-2.0
/*
 * The order of eviction: least recently used, but for loops.
 *
 * In a loop that outgrows the limit, the oldest item is the next to be used, and
 * plain LRU never hits. The sign of such a loop is an item that was evicted without
 * a hit, and comes back when every item here has been used since. As in LIRS, such
 * an item only passes through: it takes the room of the last one that did, and the
 * rest of the loop stays.
 */
#include "lru.h"

/**
 * pindown_lru_init() - make an empty order
 * @lru: zeroed
 */
void pindown_lru_init(struct pindown_lru *lru)
{
	INIT_LIST_HEAD(&lru->kept);
	INIT_LIST_HEAD(&lru->passing);
}

/**
 * pindown_lru_add() - take in a new item
 * @lru: the order
 * @item: in no order
 * @passing: what pindown_lru_should_pass() said of it
 */
void pindown_lru_add(struct pindown_lru *lru, struct pindown_lru_item *item, bool passing)
{
	lru->nr_items++;
	lru->now = lru->now + 1 ?: 1;
	*item = (struct pindown_lru_item){ .last_use = lru->now, .passing = passing };
	list_add_tail(&item->link, passing ? &lru->passing : &lru->kept);
}

/**
 * pindown_lru_del() - take an item out
 * @lru: the order
 * @item: in @lru
 */
void pindown_lru_del(struct pindown_lru *lru, struct pindown_lru_item *item)
{
	lru->nr_items--;
	list_del(&item->link);
}

static void touch(struct pindown_lru *lru, struct pindown_lru_item *item)
{
	item->last_use = lru->now;
	item->passing = false;
	list_move_tail(&item->link, &lru->kept);
}

/**
 * pindown_lru_hit() - note that an item has been used again
 * @lru: the order
 * @item: in @lru
 */
void pindown_lru_hit(struct pindown_lru *lru, struct pindown_lru_item *item)
{
	item->reused = true;
	touch(lru, item);
}

/**
 * pindown_lru_spare() - pass over a victim that is in use
 * @lru: the order
 * @item: in @lru
 *
 * A loop may have several transfers in flight, so a passing item keeps its turn
 * once. That queue then grows until its oldest is idle.
 */
void pindown_lru_spare(struct pindown_lru *lru, struct pindown_lru_item *item)
{
	if (!item->passing || item->waited)
		touch(lru, item);
	item->waited = true;
}

/**
 * pindown_lru_should_pass() - whether an item that comes back should only pass through
 * @lru: the order
 * @last_use: its own, when it was evicted; or zero
 * @reused: likewise
 * @oldest_in_use: whether pindown_lru_oldest() was used later than its time says
 */
bool pindown_lru_should_pass(struct pindown_lru *lru, u32 last_use, bool reused,
			     bool oldest_in_use)
{
	const struct pindown_lru_item *oldest = pindown_lru_oldest(lru);

	if (!last_use || !oldest)
		return false;
	if (!reused)
		lru->last_loop = lru->now;
	/*
	 * An item that returns without ever having been hit is the sign of a loop. For a
	 * while after it, items that had hits may pass through too: keeping one would evict
	 * the item that the loop needs next.
	 */
	if (!lru->last_loop || lru->now - lru->last_loop > lru->nr_items / 4)
		return false;
	return oldest_in_use || !pindown_lru_is_older(oldest, last_use);
}

/**
 * pindown_lru_victim() - the item whose turn it is, to be evicted or spared
 * @lru: the order
 * @attempt: how many have been spared in this search
 * @for_passing: whether the room is for an item that only passes through
 *
 * Return: an item that is still in @lru, or NULL if that is empty.
 */
struct pindown_lru_item *pindown_lru_victim(struct pindown_lru *lru, unsigned long attempt,
					    bool for_passing)
{
	struct pindown_lru_item *oldest = pindown_lru_oldest(lru);
	bool any_passing = !list_empty(&lru->passing);

	if (any_passing && (!attempt || attempt > lru->nr_items || !oldest))
		return list_first_entry(&lru->passing, struct pindown_lru_item, link);
	/* A loop has just begun its second round, and comes to the newest item last. */
	if (for_passing && attempt == any_passing && oldest && !oldest->reused)
		return list_last_entry(&lru->kept, struct pindown_lru_item, link);
	return oldest;
}
