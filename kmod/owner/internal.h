/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_OWNER_INTERNAL_H
#define PINDOWN_OWNER_INTERNAL_H

#include "owner.h"

/* uverbs.c */
int pindown_mr_register(struct pindown_mr *mr, struct ib_pd *pd,
			const struct pindown_range *range);
int pindown_mr_deregister(struct pindown_mr *mr);

#endif
