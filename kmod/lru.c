// SPDX-License-Identifier: GPL-2.0
/*
 * The order of eviction.
 *
 * A new item waits in a probation queue, and moves to the proven queue if it is
 * used again before its turn. Proven items get a second chance, as on a clock,
 * and are looked at only while probation is short. A scan through cold buffers
 * therefore takes no more than probation's share.
 *
 * An item that is evicted from probation leaves a ghost: a mark of its key. If it
 * comes back soon it starts out proven, and takes a proven item's room. So a new
 * working set pushes the old one out, while in a loop that outgrows the limit
 * the returning items push each other out, and the rest of the loop stays.
 */
#include <linux/hash.h>

#include "lru.h"

#define PROBATION_SHARE 4	/* one item in this many */

/**
 * pindown_lru_init() - make an empty order
 * @lru: zeroed
 */
void pindown_lru_init(struct pindown_lru *lru)
{
	INIT_LIST_HEAD(&lru->probation);
	INIT_LIST_HEAD(&lru->proven);
}

/**
 * pindown_lru_add() - put an item at the back of a queue
 * @lru: the order
 * @item: in no queue
 * @proven: whether it skips probation
 */
void pindown_lru_add(struct pindown_lru *lru, struct pindown_lru_item *item,
		     bool proven)
{
	item->proven = proven;
	list_add_tail(&item->link, proven ? &lru->proven : &lru->probation);
	lru->nr_proven += proven;
	lru->nr_probation += !proven;
}

/**
 * pindown_lru_del() - take an item out
 * @lru: the order
 * @item: in @lru
 */
void pindown_lru_del(struct pindown_lru *lru, struct pindown_lru_item *item)
{
	list_del(&item->link);
	lru->nr_proven -= item->proven;
	lru->nr_probation -= !item->proven;
}

/**
 * pindown_lru_victim() - the item whose turn it is, to be evicted or spared
 * @lru: the order
 * @for_ghost: whether the room is for an item that has a ghost
 * @probation_first: for a caller that has spared many proven items in vain
 *
 * Return: an item that is still in @lru, or NULL if that is empty.
 */
struct pindown_lru_item *pindown_lru_victim(struct pindown_lru *lru,
					    bool for_ghost, bool probation_first)
{
	unsigned long with_newcomer = lru->nr_probation + lru->nr_proven + 1;
	bool short_probation = lru->nr_probation < with_newcomer / PROBATION_SHARE;

	if (!lru->nr_probation ||
	    (lru->nr_proven && !probation_first && (for_ghost || short_probation)))
		return list_first_entry_or_null(&lru->proven, struct pindown_lru_item, link);
	/* In a loop the oldest item is the next to be used. */
	return list_entry(for_ghost ? lru->probation.prev : lru->probation.next,
			  struct pindown_lru_item, link);
}

/**
 * pindown_lru_spare() - send an item that is in use to the back, as proven
 * @lru: the order
 * @item: in @lru
 */
void pindown_lru_spare(struct pindown_lru *lru, struct pindown_lru_item *item)
{
	pindown_lru_del(lru, item);
	pindown_lru_add(lru, item, true);
}

/* The top bits choose a cell, and the low 16 are the mark, which is never zero. */
static u32 ghost_hash(unsigned long key)
{
	return hash_64(key, PINDOWN_GHOST_BITS + 16) | 1;
}

/**
 * pindown_lru_add_ghost() - remember that an item was evicted from probation
 * @lru: the order
 * @key: what names the item if it comes back
 */
void pindown_lru_add_ghost(struct pindown_lru *lru, unsigned long key)
{
	WRITE_ONCE(lru->ghosts[ghost_hash(key) >> 16], (u16)ghost_hash(key));
}

/**
 * pindown_lru_has_ghost() - whether an item was lately evicted from probation
 * @lru: the order
 * @key: as for pindown_lru_add_ghost()
 *
 * Context: Needs no lock, since a wrong answer costs only a worse choice.
 */
bool pindown_lru_has_ghost(const struct pindown_lru *lru, unsigned long key)
{
	return READ_ONCE(lru->ghosts[ghost_hash(key) >> 16]) == (u16)ghost_hash(key);
}
