/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PINDOWN_GHOSTS_H
#define PINDOWN_GHOSTS_H

#include <linux/types.h>

/* What is remembered of an entry that has gone. */
struct pindown_ghost {
	u16 mark;		/* of its address; zero for none */
	u8 cause;		/* enum pindown_cause */
	bool reused;		/* these two are for pindown_lru_should_pass() */
	u32 last_use;
};

/* It takes no lock: its owner has one. */
struct pindown_ghosts {
	struct pindown_ghost *cells;
	unsigned int bits;	/* of their number */
	bool any;
};

int pindown_ghosts_init(struct pindown_ghosts *ghosts, unsigned long nr_entries);
void pindown_ghosts_free(struct pindown_ghosts *ghosts);
bool pindown_ghosts_too_few(const struct pindown_ghosts *ghosts, unsigned long nr_entries);
void pindown_ghosts_add(struct pindown_ghosts *ghosts, unsigned long address,
			struct pindown_ghost ghost);
struct pindown_ghost pindown_ghosts_find(const struct pindown_ghosts *ghosts,
					 unsigned long address);

#endif
