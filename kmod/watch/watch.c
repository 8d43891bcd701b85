// SPDX-License-Identifier: GPL-2.0
/* Watches: a span and a shared word, for callers that keep their own keys. */
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/unistd.h>
#include <asm/syscall.h>

#include "base/base.h"
#include "compat.h"
#include "compat_rdma.h"
#include "internal.h"

#define STATES_BYTES (PINDOWN_MAX_WATCHES * sizeof(u32))
#define ZEROES STATES_BYTES	/* the offset of a page that stays empty */

struct pindown_watch {
	struct pindown_span span;
	struct pindown_monitor *monitor;
	struct list_head change_link;
	struct pindown_handle *handle;
	u64 cookie;
	unsigned int check;		/* PINDOWN_CHECK_* */

	/* For PINDOWN_WATCH_PINNING. */
	const struct task_struct *pinner;	/* only compared */
	bool changed_by_pinner;
	bool was_pinned;		/* when it changed */
	unsigned long changed_at;	/* an instruction of the process, or 0 */
};

#define to_watch(member) container_of(member, struct pindown_watch, span)

static void set_state(struct pindown_watch *watch, enum pindown_watch_state state)
{
	/* Seen before the mapping changes. Pairs with user space's acquiring load. */
	smp_store_mb(*watch->handle->state, state);
}

/* uverbs takes its commands by these two calls. Reclaim within one can unmap what is pinned. */
static bool is_being_pinned(const struct pindown_watch *watch)
{
	long call;

	if (watch->pinner != current || (current->flags & PF_MEMALLOC))
		return false;
	call = syscall_get_nr(current, task_pt_regs(current));
	return call == __NR_ioctl || call == __NR_write;
}

/* A stack also keeps ranges that it never pinned, as over TCP, and those cannot be stale. */
static void note_change(struct pindown_watch *watch)
{
	struct mm_struct *mm = watch->monitor->watcher->notifier.mm;

	watch->was_pinned = atomic64_read(&mm->pinned_vm);
	if (current->mm != mm)
		return;
	watch->was_pinned &= pindown_page_at(watch->span.node.start) != PINDOWN_PAGE_UNPINNED;
	watch->changed_at = instruction_pointer(task_pt_regs(current));
}

static void watch_suspicion_changed(struct pindown_span *span)
{
	struct pindown_watch *watch = to_watch(span);

	set_state(watch, pindown_span_suspect(span) || watch->changed_by_pinner ?
			 PINDOWN_WATCH_SUSPECT : PINDOWN_WATCH_UNCHANGED);
}

static bool watch_forgives(struct pindown_span *span)
{
	struct pindown_watch *watch = to_watch(span);

	if (!is_being_pinned(watch))
		return false;
	note_change(watch);
	watch->changed_by_pinner = true;
	watch_suspicion_changed(span);
	return true;
}

static void watch_lost(struct pindown_span *span, enum pindown_cause cause)
{
	struct pindown_watch *watch = to_watch(span);
	struct pindown_monitor *monitor = watch->monitor;

	if (watch->pinner)
		note_change(watch);
	pindown_span_unwatch(monitor->watcher, span);
	set_state(watch, PINDOWN_WATCH_CHANGED);
	/* A poller joins the queue before it takes the lock to look at the list. */
	if (list_empty(&monitor->changes) && waitqueue_active(&monitor->wait))
		queue_work(system_dfl_wq, &monitor->wake_work);
	list_add_tail(&watch->change_link, &monitor->changes);
}

/* User space decides how many wait, so they are not woken under the watcher's lock. */
static void wake_pollers(struct work_struct *work)
{
	struct pindown_monitor *monitor = container_of(work, struct pindown_monitor, wake_work);

	wake_up_interruptible_poll(&monitor->wait, EPOLLIN | EPOLLRDNORM);
}

static const struct pindown_span_ops watch_ops = {
	.lost = watch_lost,
	.forgives = watch_forgives,
	.suspicion_changed = watch_suspicion_changed,
};

/*
 * Gives the number in @handle, since another thread can free @watch once the
 * lock is dropped. -EAGAIN if no handle is free.
 */
static int start_watch(struct pindown_watch *watch, u32 *handle)
{
	struct pindown_watcher *watcher = watch->monitor->watcher;
	int err = -ENOSPC;

	spin_lock(&watcher->lock);
	if (watcher->nr_watches >= pindown_admin_limit(PINDOWN_PROCESS, PINDOWN_ENTRIES))
		goto unlock;
	err = -EAGAIN;
	watch->handle = pindown_handle_take(watch->monitor, watch);
	if (!watch->handle)
		goto unlock;
	err = 0;
	*handle = watch->handle->number;
	watcher->nr_watches++;
	if (pindown_span_watch(watcher, &watch->span))
		watch_suspicion_changed(&watch->span);
	else
		watch_lost(&watch->span, PINDOWN_CAUSE_CHANGE);
unlock:
	spin_unlock(&watcher->lock);
	return err;
}

static int check_and_start(struct pindown_watch *watch, u32 *handle)
{
	int err;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	err = pindown_check_mappings(watch->span.node.start, watch->span.node.last + 1,
				     watch->check & ~PINDOWN_CHECK_ANY_RIGHTS);
	if (!err)
		err = start_watch(watch, handle);
	mmap_read_unlock(current->mm);
	return err;
}

/**
 * pindown_watch_add() - PINDOWN_IOC_WATCH
 * @monitor: of the current address space
 * @cmd: the argument
 *
 * Context: May sleep. Takes the mmap lock.
 */
int pindown_watch_add(struct pindown_monitor *monitor, struct pindown_ioc_watch *cmd)
{
	struct pindown_watch *watch;
	u64 end;
	int err;

	if (cmd->ends)
		pindown_watch_remove(monitor, cmd->ends);
	if (cmd->reserved || (cmd->flags & ~(PINDOWN_WATCH_ANY_RIGHTS | PINDOWN_WATCH_PINNING)) ||
	    !cmd->length || check_add_overflow(cmd->start, cmd->length, &end) ||
	    PAGE_ALIGN(end) < end)
		return -EINVAL;

	watch = kzalloc(sizeof(*watch), GFP_KERNEL_ACCOUNT);
	if (!watch)
		return -ENOMEM;
	pindown_span_init(&watch->span, &watch_ops, cmd->start, end);
	INIT_LIST_HEAD(&watch->change_link);
	watch->monitor = monitor;
	watch->cookie = cmd->cookie;
	watch->check = PINDOWN_CHECK_HUGETLB |
		       (ib_access_writable(cmd->access) ? PINDOWN_CHECK_WRITE : 0);
	if (cmd->flags & PINDOWN_WATCH_ANY_RIGHTS)
		watch->check |= PINDOWN_CHECK_ANY_RIGHTS | PINDOWN_CHECK_ANY_PKEY;
	watch->pinner = cmd->flags & PINDOWN_WATCH_PINNING ? current : NULL;

	while ((err = check_and_start(watch, &cmd->handle)) == -EAGAIN) {
		err = pindown_handles_grow(monitor);
		if (err)
			break;
	}
	if (err)
		kfree(watch);
	return err;
}

/**
 * pindown_watch_remove() - PINDOWN_IOC_UNWATCH
 * @monitor: the monitor
 * @handle: as user space gave it
 *
 * Context: Takes the watcher's lock.
 */
int pindown_watch_remove(struct pindown_monitor *monitor, u32 handle)
{
	struct pindown_watcher *watcher = monitor->watcher;
	struct pindown_watch *watch;

	spin_lock(&watcher->lock);
	watch = pindown_find_watch(monitor, handle);
	if (watch) {
		pindown_span_unwatch(watcher, &watch->span);
		set_state(watch, PINDOWN_WATCH_CHANGED);
		list_del(&watch->change_link);
		pindown_handle_give_back(monitor, watch->handle);
		watcher->nr_watches--;
	}
	spin_unlock(&watcher->lock);
	kfree(watch);
	return watch ? 0 : -ENOENT;
}

/* What must be checked of a watch, which can go as soon as the lock is dropped. */
struct subject {
	unsigned long start, end, check;
};

static struct subject subject_of(const struct pindown_watch *watch)
{
	if (!watch)
		return (struct subject){};
	return (struct subject){ watch->span.node.start, watch->span.node.last + 1, watch->check };
}

/**
 * pindown_watch_recheck() - PINDOWN_IOC_RECHECK
 * @monitor: of the current address space
 * @cmd: the argument
 *
 * Context: May sleep. Takes the mmap lock.
 */
int pindown_watch_recheck(struct pindown_monitor *monitor, const struct pindown_ioc_recheck *cmd)
{
	struct pindown_watcher *watcher = monitor->watcher;
	struct subject checked, now;
	struct pindown_watch *watch;
	int err;

	if (cmd->flags & ~PINDOWN_RECHECK_PINNED)
		return -EINVAL;
	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	spin_lock(&watcher->lock);
	checked = subject_of(pindown_find_watch(monitor, cmd->handle));
	spin_unlock(&watcher->lock);

	err = pindown_check_mappings(checked.start, checked.end,
				     checked.check | PINDOWN_CHECK_FINAL);

	spin_lock(&watcher->lock);
	watch = pindown_find_watch(monitor, cmd->handle);
	now = subject_of(watch);
	if (watch && watch->pinner == current && cmd->flags & PINDOWN_RECHECK_PINNED)
		watch->changed_by_pinner = false;
	if (!watch || memcmp(&checked, &now, sizeof(now)))
		err = -ENOENT;
	else if (!watch->span.watched || !list_empty(&watch->span.split_link) ||
		 watch->changed_by_pinner)
		err = -ESTALE;
	else if (!err)
		pindown_span_confirm(&watch->span);
	spin_unlock(&watcher->lock);
	mmap_read_unlock(current->mm);
	return err;
}

/**
 * pindown_watch_replaced() - PINDOWN_IOC_REPLACED
 * @monitor: of the current address space
 * @cmd: the argument
 *
 * Context: May sleep. Takes the mmap lock.
 */
int pindown_watch_replaced(struct pindown_monitor *monitor, struct pindown_ioc_replaced *cmd)
{
	struct pindown_watch *watch;
	struct subject subject = {};
	unsigned long page, end;

	spin_lock(&monitor->watcher->lock);
	watch = pindown_find_watch(monitor, cmd->handle);
	if (watch && watch->was_pinned)
		subject = subject_of(watch);
	cmd->caller = watch ? watch->changed_at : 0;
	spin_unlock(&monitor->watcher->lock);
	if (!watch)
		return -ENOENT;

	page = max_t(u64, subject.start, cmd->start & PAGE_MASK);
	end = min_t(u64, subject.end, cmd->start + min(cmd->length, U64_MAX - cmd->start));
	cmd->length = 0;
	cmd->replaced = 0;
	for (; page < end; page += PAGE_SIZE) {
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
		if (pindown_has_pinned_page(page))
			continue;
		if (!cmd->replaced)
			cmd->start = page;
		cmd->replaced += PAGE_SIZE;
		cmd->length = page + PAGE_SIZE - cmd->start;
	}
	return 0;
}

/**
 * pindown_next_change() - PINDOWN_IOC_NEXT_CHANGE
 * @monitor: the monitor
 * @cmd: the argument
 *
 * Context: Takes the watcher's lock.
 */
int pindown_next_change(struct pindown_monitor *monitor,
			struct pindown_ioc_next_change *cmd)
{
	struct pindown_watch *watch;

	spin_lock(&monitor->watcher->lock);
	watch = list_first_entry_or_null(&monitor->changes, struct pindown_watch, change_link);
	if (watch) {
		list_del_init(&watch->change_link);
		cmd->handle = watch->handle->number;
		cmd->cookie = watch->cookie;
	}
	spin_unlock(&monitor->watcher->lock);
	return watch ? 0 : -EAGAIN;
}

/**
 * pindown_monitor_poll() - readable while a change waits
 * @monitor: the monitor
 * @file: its file
 * @table: of poll()
 */
__poll_t pindown_monitor_poll(struct pindown_monitor *monitor, struct file *file,
			      poll_table *table)
{
	bool empty;

	poll_wait(file, &monitor->wait, table);
	spin_lock(&monitor->watcher->lock);
	empty = list_empty(&monitor->changes);
	spin_unlock(&monitor->watcher->lock);
	return empty ? 0 : EPOLLIN | EPOLLRDNORM;
}

/* fork() copies no page table here, so a child faults, and gets zeroes: CHANGED. */
static vm_fault_t states_fault(struct vm_fault *fault)
{
	struct pindown_monitor *monitor = fault->vma->vm_private_data;
	bool own = fault->vma->vm_mm == monitor->watcher->notifier.mm;

	/* So that all of it can be read, but only where the reader pays for the pages. */
	if (own && (GFP_MAPPABLE & __GFP_ACCOUNT) &&
	    !pindown_pages_at(&monitor->states, PFN_PHYS(fault->pgoff), NULL))
		return VM_FAULT_OOM;
	return pindown_pages_fault(&monitor->states, own ? fault->pgoff : PHYS_PFN(ZEROES), fault);
}

static const struct vm_operations_struct states_ops = {
	.fault = states_fault,
};

/**
 * pindown_monitor_mmap() - map a part of the states
 * @monitor: which the mapping keeps, through its file
 * @vma: the new mapping
 */
int pindown_monitor_mmap(struct pindown_monitor *monitor, struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & VM_SHARED) ||
	    vma->vm_pgoff + vma_pages(vma) > PHYS_PFN(STATES_BYTES))
		return -EINVAL;
	if (vma->vm_flags & VM_WRITE)
		return -EACCES;
	if (!pindown_pages_at(&monitor->states, ZEROES, NULL))
		return -ENOMEM;

	vm_flags_mod(vma, VM_DONTEXPAND | VM_DONTDUMP, VM_MAYWRITE);
	vma->vm_private_data = monitor;
	vma->vm_ops = &states_ops;
	return 0;
}

/**
 * pindown_monitor_new() - a monitor of the current address space
 *
 * Context: As pindown_watcher_get().
 * Return: the monitor, or an ERR_PTR().
 */
struct pindown_monitor *pindown_monitor_new(void)
{
	struct pindown_watcher *watcher = pindown_watcher_get();
	struct pindown_monitor *monitor;

	if (IS_ERR(watcher))
		return ERR_CAST(watcher);
	monitor = kzalloc(sizeof(*monitor), GFP_KERNEL_ACCOUNT);
	if (!monitor) {
		pindown_watcher_put(watcher);
		return ERR_PTR(-ENOMEM);
	}
	monitor->watcher = watcher;
	xa_init_flags(&monitor->states, XA_FLAGS_ACCOUNT);
	xa_init_flags(&monitor->blocks, XA_FLAGS_ACCOUNT);
	mutex_init(&monitor->grow_lock);
	init_waitqueue_head(&monitor->wait);
	INIT_WORK(&monitor->wake_work, wake_pollers);
	INIT_LIST_HEAD(&monitor->changes);
	return monitor;
}

/**
 * pindown_monitor_free() - end a monitor and its watches
 * @monitor: which has no user and no mapping left
 *
 * Context: Any task. May sleep.
 */
void pindown_monitor_free(struct pindown_monitor *monitor)
{
	u32 handle;

	for (handle = 1; handle < monitor->nr_handles; handle++) {
		pindown_watch_remove(monitor, handle);
		cond_resched();
	}
	cancel_work_sync(&monitor->wake_work);
	pindown_handles_free(monitor);
	pindown_pages_free(&monitor->states);
	pindown_watcher_put(monitor->watcher);
	kfree(monitor);
}
