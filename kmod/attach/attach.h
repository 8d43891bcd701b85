/* SPDX-License-Identifier: GPL-2.0 */
/* A cache's life: attaching, outliving its process, giving way to others, and closing. */
#ifndef PINDOWN_ATTACH_H
#define PINDOWN_ATTACH_H

#include "cache/cache.h"

/* attach.c */
extern struct ib_client pindown_client;
int pindown_check_device_name(const struct pindown_ioc_device *cmd);
struct pindown_cache *pindown_attach(const struct pindown_ioc_attach *cmd);
void pindown_detach(struct pindown_cache *cache);

/* orphan.c */
void pindown_close_or_orphan(struct pindown_cache *cache);
int pindown_bequeath(struct pindown_cache *cache);
void pindown_orphans_exit(void);
int pindown_disown(struct pindown_ioc_disown *cmd);

/* yield.c */
int pindown_check(const struct pindown_ioc_check *cmd);
void pindown_yield(void);
int pindown_vacate(const struct pindown_ioc_vacate *cmd);

#endif
