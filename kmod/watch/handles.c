// SPDX-License-Identifier: GPL-2.0
/*
 * The handles of a monitor's watches. A registration cache calls WATCH at every
 * miss, so they are made a block at a time and kept on a free list: xa_alloc()
 * and a search for the state's page would make that call a quarter dearer.
 *
 * A monitor keeps as many as it ever needed at once, charged to the cgroup.
 */
#include <linux/slab.h>

#include "base/base.h"
#include "internal.h"

#define PER_BLOCK 128

/* The states of a block lie in one page. */
static_assert(PAGE_SIZE % (PER_BLOCK * sizeof(u32)) == 0);

static int add_block(struct pindown_monitor *monitor)
{
	u32 first = monitor->nr_handles, *states;
	struct pindown_handle *block;
	int i;

	if (first == PINDOWN_MAX_WATCHES)
		return -ENOSPC;
	states = pindown_pages_at(&monitor->states, first * sizeof(*states), NULL);
	block = kcalloc(PER_BLOCK, sizeof(*block), GFP_KERNEL_ACCOUNT);
	if (!states || !block ||
	    xa_insert(&monitor->blocks, first / PER_BLOCK, block, GFP_KERNEL_ACCOUNT)) {
		kfree(block);
		return -ENOMEM;
	}
	monitor->nr_handles += PER_BLOCK;

	spin_lock(&monitor->watcher->lock);
	/* Backwards, so that they are taken in rising order. Handle 0 means none. */
	for (i = PER_BLOCK - 1; i >= (first ? 0 : 1); i--) {
		block[i].number = first + i;
		block[i].state = &states[i];
		pindown_handle_give_back(monitor, &block[i]);
	}
	spin_unlock(&monitor->watcher->lock);
	return 0;
}

/**
 * pindown_handles_grow() - make more handles, unless one has come free meanwhile
 * @monitor: the monitor
 *
 * Context: May sleep. Takes the watcher's lock.
 * Return: 0, -ENOMEM, or -ENOSPC if there can be no more.
 */
int pindown_handles_grow(struct pindown_monitor *monitor)
{
	int err;

	mutex_lock(&monitor->grow_lock);
	err = READ_ONCE(monitor->free_handles) ? 0 : add_block(monitor);
	mutex_unlock(&monitor->grow_lock);
	return err;
}

/**
 * pindown_handles_free() - free all the handles
 * @monitor: which has no user and no watch left
 */
void pindown_handles_free(struct pindown_monitor *monitor)
{
	struct pindown_handle *block;
	unsigned long index;

	xa_for_each(&monitor->blocks, index, block)
		kfree(block);
	xa_destroy(&monitor->blocks);
}

/**
 * pindown_handle_take() - a free handle, or NULL
 * @monitor: the monitor
 * @watch: which any thread can find from now on
 *
 * Context: The caller holds the watcher's lock.
 */
struct pindown_handle *pindown_handle_take(struct pindown_monitor *monitor,
					   struct pindown_watch *watch)
{
	struct pindown_handle *handle = monitor->free_handles;

	if (handle) {
		WRITE_ONCE(monitor->free_handles, handle->next_free);
		handle->watch = watch;
	}
	return handle;
}

/**
 * pindown_handle_give_back() - undo pindown_handle_take()
 * @monitor: the monitor
 * @handle: whose state is PINDOWN_WATCH_CHANGED
 *
 * Context: The caller holds the watcher's lock.
 */
void pindown_handle_give_back(struct pindown_monitor *monitor, struct pindown_handle *handle)
{
	handle->watch = NULL;
	handle->next_free = monitor->free_handles;
	WRITE_ONCE(monitor->free_handles, handle);
}

/**
 * pindown_find_watch() - the watch that has a handle, or NULL
 * @monitor: the monitor
 * @number: as user space gave it
 *
 * Context: The caller holds the watcher's lock.
 */
struct pindown_watch *pindown_find_watch(struct pindown_monitor *monitor, u32 number)
{
	struct pindown_handle *block = xa_load(&monitor->blocks, number / PER_BLOCK);

	return block ? block[number % PER_BLOCK].watch : NULL;
}
