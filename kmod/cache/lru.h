/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PINDOWN_LRU_H
#define PINDOWN_LRU_H

#include <linux/list.h>

/* Times count the items that have been added, and wrap. Zero is no time. */
struct pindown_lru_item {
	struct list_head link;
	u32 last_use;
	bool passing;			/* which queue it is in */
	bool waited;			/* it was in use when its turn came */
	bool reused;
};

/* The order of eviction. It takes no lock: its owner has one. */
struct pindown_lru {
	struct list_head kept;		/* the least recently used first */
	struct list_head passing;	/* came back too late to be worth keeping */
	unsigned long nr_items;
	u32 now;
	u32 last_loop;			/* when the sign of one was seen */
};

static inline struct pindown_lru_item *pindown_lru_oldest(struct pindown_lru *lru)
{
	return list_first_entry_or_null(&lru->kept, struct pindown_lru_item, link);
}

static inline bool pindown_lru_is_older(const struct pindown_lru_item *item, u32 time)
{
	return (s32)(item->last_use - time) < 0;
}

void pindown_lru_init(struct pindown_lru *lru);
void pindown_lru_add(struct pindown_lru *lru, struct pindown_lru_item *item, bool passing);
void pindown_lru_del(struct pindown_lru *lru, struct pindown_lru_item *item);
void pindown_lru_hit(struct pindown_lru *lru, struct pindown_lru_item *item);
void pindown_lru_spare(struct pindown_lru *lru, struct pindown_lru_item *item);
bool pindown_lru_should_pass(struct pindown_lru *lru, u32 last_use, bool reused,
			     bool oldest_in_use);
struct pindown_lru_item *pindown_lru_victim(struct pindown_lru *lru, unsigned long attempt,
					    bool for_passing);

#endif
