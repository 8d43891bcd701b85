/* SPDX-License-Identifier: GPL-2.0 */
/* What a process asks of its cache: a key, an invalidation, a flush or a setting. */
#ifndef PINDOWN_REQUEST_H
#define PINDOWN_REQUEST_H

#include "cache/cache.h"

/* miss.c */
int pindown_check_range(struct pindown_cache *cache, const struct pindown_range *range);
void pindown_abandon(struct pindown_entry *entry);
void pindown_publish(struct pindown_entry *entry, u32 lkey, u32 rkey);

/* acquire.c */
int pindown_acquire(struct pindown_cache *cache, struct pindown_ioc_acquire *cmd);
void pindown_undo_acquire(struct pindown_cache *cache, u32 slot);
int pindown_reap_slot(struct pindown_cache *cache, u32 slot);

/* control.c */
extern unsigned int pindown_admin_policy;
void pindown_apply_policy(struct pindown_cache *cache);
int pindown_configure(struct pindown_cache *cache, const struct pindown_ioc_configure *cmd);
int pindown_invalidate(struct pindown_cache *cache, struct pindown_ioc_invalidate *cmd);
u32 pindown_flush(struct pindown_cache *cache, u64 min_length);

#endif
