/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_ATTACH_INTERNAL_H
#define PINDOWN_ATTACH_INTERNAL_H

#include "attach.h"

/* attach.c */
void pindown_close(struct pindown_cache *cache);

/* orphan.c */
void pindown_review_orphans(kuid_t uid);

#endif
