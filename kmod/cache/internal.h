/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_CACHE_INTERNAL_H
#define PINDOWN_CACHE_INTERNAL_H

#include "cache.h"

/* table.c */
int pindown_table_place(struct pindown_entry *entry);

/* index.c */
void pindown_index_add(struct pindown_entry *entry);
void pindown_index_remove(struct pindown_entry *entry);

/* usage.c */
void pindown_unpinning_begins(struct pindown_entry *entry);
void pindown_unpinning_ends(struct pindown_entry *entry);

/* slack.c */
void pindown_return_slack(struct pindown_entry *entry);

#endif
