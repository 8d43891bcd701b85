// SPDX-License-Identifier: GPL-2.0
/*
 * Entries that have gone, by the address at which they started. A ghost tells a miss
 * its reason, and the order of eviction that it is in a loop. One can overwrite
 * another, which costs no more than a worse guess.
 */
#include <linux/jhash.h>
#include <linux/log2.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "ghosts.h"

#define LEAST_CELLS 256UL
#define CELLS_PER_ENTRY 4

/**
 * pindown_ghosts_init() - make an empty table
 * @ghosts: set
 * @nr_entries: how many its cache has
 *
 * Context: May sleep.
 */
int pindown_ghosts_init(struct pindown_ghosts *ghosts, unsigned long nr_entries)
{
	ghosts->any = false;
	ghosts->bits = order_base_2(max(CELLS_PER_ENTRY * nr_entries, LEAST_CELLS));
	ghosts->cells = kvcalloc(BIT(ghosts->bits), sizeof(*ghosts->cells),
				 GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	return ghosts->cells ? 0 : -ENOMEM;
}

/**
 * pindown_ghosts_free() - undo pindown_ghosts_init()
 * @ghosts: made or zeroed
 *
 * Context: May sleep.
 */
void pindown_ghosts_free(struct pindown_ghosts *ghosts)
{
	kvfree(ghosts->cells);
}

/**
 * pindown_ghosts_too_few() - whether a table that is in use should give way to a larger one
 * @ghosts: the table
 * @nr_entries: how many its cache has
 */
bool pindown_ghosts_too_few(const struct pindown_ghosts *ghosts, unsigned long nr_entries)
{
	/* A miss asks without the lock: a wrong answer costs only what the table remembers. */
	return data_race(ghosts->any && CELLS_PER_ENTRY * nr_entries > BIT(ghosts->bits));
}

/* Not hash_64(), under which buffers of some sizes would share a few cells. */
static u32 hash_of(unsigned long address)
{
	return jhash_2words(lower_32_bits(address), upper_32_bits(address), 0);
}

static struct pindown_ghost *cell_of(const struct pindown_ghosts *ghosts, u32 hash)
{
	return &ghosts->cells[hash & (BIT(ghosts->bits) - 1)];
}

static u16 mark_of(u32 hash)
{
	return hash >> 16 | 1;
}

/**
 * pindown_ghosts_add() - remember an entry
 * @ghosts: the table
 * @address: of its first byte
 * @ghost: with no mark yet
 */
void pindown_ghosts_add(struct pindown_ghosts *ghosts, unsigned long address,
			struct pindown_ghost ghost)
{
	u32 hash = hash_of(address);

	ghosts->any = true;
	ghost.mark = mark_of(hash);
	*cell_of(ghosts, hash) = ghost;
}

/**
 * pindown_ghosts_find() - the last entry to have started at an address
 * @ghosts: the table
 * @address: the address
 *
 * Return: its ghost, or one that is all zero.
 */
struct pindown_ghost pindown_ghosts_find(const struct pindown_ghosts *ghosts,
					 unsigned long address)
{
	u32 hash = hash_of(address);
	struct pindown_ghost ghost = *cell_of(ghosts, hash);

	return ghost.mark == mark_of(hash) ? ghost : (struct pindown_ghost){};
}
