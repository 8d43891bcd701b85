/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PINDOWN_WATCH_H
#define PINDOWN_WATCH_H

#include <linux/poll.h>

#include "mm/mm.h"

/* The watches of one descriptor. */
struct pindown_monitor {
	struct pindown_watcher *watcher;
	struct xarray states;		/* the shared pages */
	wait_queue_head_t wait;
	struct work_struct wake_work;

	struct mutex grow_lock;		/* guards the growth of the next two */
	struct xarray blocks;		/* arrays of struct pindown_handle */
	u32 nr_handles;			/* made so far, free or not */

	/* Under the watcher's lock. */
	struct pindown_handle *free_handles;
	struct list_head changes;	/* those that NEXT_CHANGE has yet to give */
};

struct pindown_monitor *pindown_monitor_new(void);
void pindown_monitor_free(struct pindown_monitor *monitor);
int pindown_monitor_mmap(struct pindown_monitor *monitor, struct vm_area_struct *vma);
__poll_t pindown_monitor_poll(struct pindown_monitor *monitor, struct file *file,
			      poll_table *table);
int pindown_watch_add(struct pindown_monitor *monitor, struct pindown_ioc_watch *cmd);
int pindown_watch_remove(struct pindown_monitor *monitor, u32 handle);
int pindown_watch_recheck(struct pindown_monitor *monitor, const struct pindown_ioc_recheck *cmd);
int pindown_watch_replaced(struct pindown_monitor *monitor, struct pindown_ioc_replaced *cmd);
int pindown_next_change(struct pindown_monitor *monitor,
			struct pindown_ioc_next_change *cmd);

#endif
