/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PINDOWN_LRU_H
#define PINDOWN_LRU_H

#include <linux/list.h>

#define PINDOWN_GHOST_BITS 10

struct pindown_lru_item {
	struct list_head link;
	bool proven;			/* which queue it is in */
};

/* The order of eviction. It takes no lock: its owner has one. */
struct pindown_lru {
	struct list_head probation;	/* new items, oldest first */
	struct list_head proven;	/* those that were used again */
	unsigned long nr_probation;
	unsigned long nr_proven;
	u16 ghosts[1 << PINDOWN_GHOST_BITS];	/* lately evicted from probation */
};

void pindown_lru_init(struct pindown_lru *lru);
void pindown_lru_add(struct pindown_lru *lru, struct pindown_lru_item *item,
		     bool proven);
void pindown_lru_del(struct pindown_lru *lru, struct pindown_lru_item *item);
struct pindown_lru_item *pindown_lru_victim(struct pindown_lru *lru,
					    bool for_ghost, bool probation_first);
void pindown_lru_spare(struct pindown_lru *lru, struct pindown_lru_item *item);
void pindown_lru_add_ghost(struct pindown_lru *lru, unsigned long key);
bool pindown_lru_has_ghost(const struct pindown_lru *lru, unsigned long key);

#endif
