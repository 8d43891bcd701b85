/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_REQUEST_INTERNAL_H
#define PINDOWN_REQUEST_INTERNAL_H

#include "request.h"

/* reason.c */
enum pindown_reason pindown_miss_reason(struct pindown_cache *cache,
					const struct pindown_range *want);

/* miss.c */
u32 pindown_access_under_policy(const struct pindown_cache *cache, u32 rights);
unsigned int pindown_checks(const struct pindown_cache *cache, u32 access);
struct pindown_entry *pindown_prepare(struct pindown_cache *cache,
				      const struct pindown_range *range,
				      const struct pindown_range *want, u32 nr_slots);

#endif
