/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_WATCH_INTERNAL_H
#define PINDOWN_WATCH_INTERNAL_H

#include "watch.h"

struct pindown_watch;

/* A watch's number and shared state, which a later watch will use again. */
struct pindown_handle {
	u32 number;
	u32 *state;			/* user space can only read this */

	/* Under the watcher's lock. */
	struct pindown_watch *watch;	/* or NULL while it is free */
	struct pindown_handle *next_free;
};

/* handles.c */
int pindown_handles_grow(struct pindown_monitor *monitor);
void pindown_handles_free(struct pindown_monitor *monitor);
struct pindown_handle *pindown_handle_take(struct pindown_monitor *monitor,
					   struct pindown_watch *watch);
void pindown_handle_give_back(struct pindown_monitor *monitor, struct pindown_handle *handle);
struct pindown_watch *pindown_find_watch(struct pindown_monitor *monitor, u32 number);

#endif
