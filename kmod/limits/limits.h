/* SPDX-License-Identifier: GPL-2.0 */
/* Which idle entries go: at a limit, under memory pressure, or after the idle time. */
#ifndef PINDOWN_LIMITS_H
#define PINDOWN_LIMITS_H

#include "cache/cache.h"

/* limits.c */
void pindown_note_memcg(struct pindown_cache *cache);
u64 pindown_largest_entry(const struct pindown_cache *cache);
bool pindown_fit_limits(struct pindown_cache *cache);
bool pindown_charge_if_it_fits(struct pindown_entry *pending);

/* shrinker.c */
int pindown_shrinker_init(void);
void pindown_shrinker_exit(void);
struct pindown_node_usage *pindown_usage_get(struct pindown_cache *cache, int nid);
void pindown_usages_unlist(struct pindown_cache *cache);

/* sweep.c */
void pindown_sweeper_init(struct pindown_sweeper *sweeper);
void pindown_sweep_later(struct pindown_cache *cache);

#endif
