/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_LIMITS_INTERNAL_H
#define PINDOWN_LIMITS_INTERNAL_H

#include "limits.h"

/* evict.c */
bool pindown_update_order(struct pindown_cache *cache, unsigned long address);
unsigned long pindown_evict_for_limit(struct pindown_cache *cache,
				      const struct pindown_entry *newcomer, unsigned long patience);
unsigned long pindown_evict_overlapping(struct pindown_entry *pending);
unsigned long pindown_evict_for_pressure(struct pindown_node_usage *usage);

#endif
