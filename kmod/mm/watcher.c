// SPDX-License-Identifier: GPL-2.0
/*
 * One mmu_notifier and one index of spans for an address space.
 *
 * A client watches a span first and pins its pages afterwards. An event that
 * starts later finds the span in the index. One that started earlier has not,
 * and may still replace the pages:
 *
 *	client				madvise(MADV_DONTNEED)
 *					event_starts(): no span yet
 *	pindown_span_watch()
 *	pin the old pages
 *					discard them
 *					event_ends()
 *
 * So the range of each event is kept until its end, and a span that overlaps one
 * is refused. Nobody waits for an event.
 */
#include <linux/sched/signal.h>

#include "base/base.h"
#include "compat.h"
#include "internal.h"

/*
 * Reclaim and truncation may have to walk all of a process's spans. It has room
 * for its entries, as many watches, and as many entries that are held but not kept.
 */
#define SPANS_PER_ENTRY 3
#define ALWAYS_ALLOWED_SPANS 4096

static atomic_t nr_watchers;

#define to_watcher(member) container_of(member, struct pindown_watcher, notifier)
#define to_span(member) container_of(member, struct pindown_span, node)

/* A walk's place in the index, which pindown_span_unwatch() moves past a span that goes. */
struct walk {
	struct list_head link;
	struct interval_tree_node *next;
	unsigned long start;
	unsigned long last;
};

static void advance(struct walk *walk)
{
	walk->next = interval_tree_iter_next(walk->next, walk->start, walk->last);
}

/**
 * pindown_watcher_walk() - visit each span that overlaps a range
 * @watcher: the watcher
 * @start: first byte
 * @last: last byte
 * @may_sleep: whether the caller may
 * @visit: runs under the lock, and may unwatch its span but no other
 * @arg: for @visit
 *
 * Context: The caller holds the watcher's lock, which this drops between
 * batches. It may miss the spans that are added meanwhile.
 */
void pindown_watcher_walk(struct pindown_watcher *watcher, unsigned long start,
			  unsigned long last, bool may_sleep, pindown_span_fn *visit,
			  void *arg)
	__must_hold(&watcher->lock)
{
	struct walk walk = { .start = start, .last = last };
	struct pindown_span *span;
	unsigned int visited = 0;

	walk.next = interval_tree_iter_first(&watcher->spans, start, last);
	while (walk.next) {
		span = to_span(walk.next);
		advance(&walk);
		visit(span, arg);
		if (++visited % PINDOWN_BATCH)
			continue;

		list_add(&walk.link, &watcher->walks);
		spin_unlock(&watcher->lock);
		if (may_sleep)
			cond_resched();
		spin_lock(&watcher->lock);
		list_del(&walk.link);
	}
}

/**
 * pindown_span_init() - prepare a span that is not watched yet
 * @span: zeroed
 * @ops: how its client hears of changes
 * @start: first byte
 * @end: the byte after the last
 */
void pindown_span_init(struct pindown_span *span, const struct pindown_span_ops *ops,
		       unsigned long start, unsigned long end)
{
	span->node.start = start & PAGE_MASK;
	span->node.last = PAGE_ALIGN(end) - 1;
	span->ops = ops;
	INIT_LIST_HEAD(&span->split_link);
}

static bool overlaps(const struct pindown_event *event, const struct pindown_span *span)
{
	return event->start <= span->node.last && event->end > span->node.start;
}

/**
 * pindown_span_watch() - start to watch a span
 * @watcher: the watcher
 * @span: not watched. It comes out suspect if its rights are changing just now.
 *
 * Context: The caller holds the watcher's lock. Calls none of the span's ops.
 * Return: false, with nothing done, if its pages may be changing just now, or
 * the watcher is full.
 */
bool pindown_span_watch(struct pindown_watcher *watcher, struct pindown_span *span)
{
	struct pindown_event *event;

	lockdep_assert_held(&watcher->lock);

	if (watcher->nr_spans >= ALWAYS_ALLOWED_SPANS &&
	    watcher->nr_spans / SPANS_PER_ENTRY >=
	    pindown_admin_limit(PINDOWN_PROCESS, PINDOWN_ENTRIES))
		return false;
	if (watcher->nr_overflowed && overlaps(&watcher->overflow, span))
		return false;
	for (event = watcher->events; event < watcher->events + watcher->nr_events; event++) {
		if (!overlaps(event, span))
			continue;
		if (!event->keeps_pages)
			return false;
		span->reprotected = true;
	}
	interval_tree_insert(&span->node, &watcher->spans);
	watcher->nr_spans++;
	span->watched = true;
	span->muted = false;
	return true;
}

/**
 * pindown_span_unwatch() - stop watching a span, if it is watched
 * @watcher: the watcher
 * @span: the span
 *
 * Context: The caller holds the watcher's lock.
 */
void pindown_span_unwatch(struct pindown_watcher *watcher, struct pindown_span *span)
{
	struct walk *walk;

	lockdep_assert_held(&watcher->lock);

	if (!span->watched)
		return;
	list_for_each_entry(walk, &watcher->walks, link)
		if (walk->next == &span->node)
			advance(walk);
	interval_tree_remove(&span->node, &watcher->spans);
	list_del_init(&span->split_link);
	watcher->nr_spans--;
	span->watched = false;
}

/**
 * pindown_span_confirm() - end the suspicion that a change of rights has raised
 * @span: watched
 *
 * Context: The caller holds the watcher's lock, and has held the mmap lock since
 * pindown_check_mappings() found all of @span in order.
 */
void pindown_span_confirm(struct pindown_span *span)
{
	span->reprotected = false;
	span->ops->suspicion_changed(span);
}

static void lose(struct pindown_watcher *watcher, struct pindown_span *span,
		 enum pindown_cause cause)
{
	/* Asked first, since muting would take the span off the list of another task's split. */
	if (cause == PINDOWN_CAUSE_CHANGE && span->ops->forgives && span->ops->forgives(span))
		return;
	if (cause == PINDOWN_CAUSE_CHANGE)
		pindown_span_mute(span);
	else
		pindown_span_unwatch(watcher, span);
	span->ops->lost(span, cause);
}

/*
 * Whether the pages stay the process's own, even if it writes to them later.
 * fork() raises PROTECTION_PAGE, and leaves pinned pages writable.
 *
 * SOFT_DIRTY counts as a loss. An adapter's write marks no page, so a checkpoint
 * finds it only if the pages were pinned for writing anew.
 */
static bool keeps_pages(const struct mmu_notifier_range *range)
{
	if (range->event == MMU_NOTIFY_PROTECTION_VMA)
		return PINS_SURVIVE_WRITE_PROTECTION;
	return range->event == MMU_NOTIFY_PROTECTION_PAGE;
}

/* A notifier cannot allocate, so events beyond the array share one range. */
static void remember_event(struct pindown_watcher *watcher,
			   const struct mmu_notifier_range *range)
{
	struct pindown_event event = { range, range->start, range->end, keeps_pages(range) };
	struct pindown_event *overflow = &watcher->overflow;

	if (watcher->nr_events < PINDOWN_MAX_EVENTS) {
		watcher->events[watcher->nr_events++] = event;
	} else if (!watcher->nr_overflowed++) {
		*overflow = event;
	} else {
		overflow->start = min(overflow->start, event.start);
		overflow->end = max(overflow->end, event.end);
	}
}

static void forget_event(struct pindown_watcher *watcher,
			 const struct mmu_notifier_range *range)
{
	unsigned int i;

	for (i = 0; i < watcher->nr_events; i++) {
		if (watcher->events[i].id == range) {
			watcher->events[i] = watcher->events[--watcher->nr_events];
			return;
		}
	}
	if (!WARN_ON_ONCE(!watcher->nr_overflowed))
		watcher->nr_overflowed--;
}

struct start {
	struct pindown_watcher *watcher;
	const struct mmu_notifier_range *range;
};

static void tell_span(struct pindown_span *span, void *arg)
{
	const struct start *start = arg;
	const struct mmu_notifier_range *range = start->range;

	if (span->muted && range->event != MMU_NOTIFY_UNMAP)
		return;
	if (keeps_pages(range)) {
		span->reprotected = true;
		span->ops->suspicion_changed(span);
	} else if (pindown_split_note(&start->watcher->split, span, range)) {
		span->ops->suspicion_changed(span);
	} else {
		lose(start->watcher, span, range->event == MMU_NOTIFY_UNMAP ?
					   PINDOWN_CAUSE_UNMAP : PINDOWN_CAUSE_CHANGE);
	}
}

/* Runs in any task, reclaim included: it never allocates, waits or fails. */
static int event_starts(struct mmu_notifier *notifier,
			const struct mmu_notifier_range *range)
{
	struct pindown_watcher *watcher = to_watcher(notifier);
	struct start start = { watcher, range };

	spin_lock(&watcher->lock);
	remember_event(watcher, range);
	if (range->start < range->end)
		pindown_watcher_walk(watcher, range->start, range->end - 1,
				     mmu_notifier_range_blockable(range), tell_span, &start);
	spin_unlock(&watcher->lock);
	return 0;
}

static void end_split(struct pindown_watcher *watcher)
{
	struct pindown_split *split = &watcher->split;
	struct pindown_span *span, *next;

	list_for_each_entry_safe(span, next, &split->spans, split_link) {
		list_del_init(&span->split_link);
		if (pindown_split_spared(split, span))
			span->ops->suspicion_changed(span);
		else
			lose(watcher, span, PINDOWN_CAUSE_CHANGE);
	}
	/* Pages that were discarded may be freed now. */
	spin_unlock(&watcher->lock);
	pindown_split_put_pages(split);
	spin_lock(&watcher->lock);
	split->event = NULL;
}

static void event_ends(struct mmu_notifier *notifier,
		       const struct mmu_notifier_range *range)
{
	struct pindown_watcher *watcher = to_watcher(notifier);

	spin_lock(&watcher->lock);
	forget_event(watcher, range);
	if (watcher->split.event == range)
		end_split(watcher);
	spin_unlock(&watcher->lock);
}

static void lose_to_exit(struct pindown_span *span, void *watcher)
{
	lose(watcher, span, PINDOWN_CAUSE_EXIT);
}

static void address_space_exits(struct mmu_notifier *notifier, struct mm_struct *mm)
{
	struct pindown_watcher *watcher = to_watcher(notifier);

	spin_lock(&watcher->lock);
	watcher->exited = true;
	pindown_watcher_walk(watcher, 0, ULONG_MAX, true, lose_to_exit, watcher);
	spin_unlock(&watcher->lock);
}

static struct mmu_notifier *alloc_watcher(struct mm_struct *mm)
{
	struct pindown_watcher *watcher = kzalloc(sizeof(*watcher), GFP_KERNEL_ACCOUNT);

	if (!watcher || pindown_split_init(&watcher->split)) {
		kfree(watcher);
		return ERR_PTR(-ENOMEM);
	}
	spin_lock_init(&watcher->lock);
	INIT_LIST_HEAD(&watcher->walks);
	atomic_inc(&nr_watchers);
	return &watcher->notifier;
}

static void free_watcher(struct mmu_notifier *notifier)
{
	struct pindown_watcher *watcher = to_watcher(notifier);

	WARN_ON_ONCE(watcher->spans.rb_root.rb_node);
	pindown_split_free(&watcher->split);
	kfree(watcher->client_data);
	kfree(watcher);
	if (atomic_dec_and_test(&nr_watchers))
		wake_up_var(&nr_watchers);
}

static const struct mmu_notifier_ops notifier_ops = {
	.invalidate_range_start = event_starts,
	.invalidate_range_end = event_ends,
	.release = address_space_exits,
	.alloc_notifier = alloc_watcher,
	.free_notifier = free_watcher,
};

/**
 * pindown_watcher_get() - a reference to the current address space's watcher
 *
 * The first call takes the lock of every mapping, and gives up at any signal. A
 * profiler's timer would make it start over for ever, so signals wait.
 *
 * Context: An ioctl. Takes the mmap lock for writing.
 * Return: the watcher, or an ERR_PTR().
 */
struct pindown_watcher *pindown_watcher_get(void)
{
	struct mmu_notifier *notifier;
	sigset_t blocked, saved;

	siginitsetinv(&blocked, sigmask(SIGKILL) | sigmask(SIGSTOP));
	sigprocmask(SIG_BLOCK, &blocked, &saved);
	notifier = mmu_notifier_get(&notifier_ops, current->mm);
	sigprocmask(SIG_SETMASK, &saved, NULL);

	if (notifier == ERR_PTR(-EINTR))
		return ERR_PTR(-ERESTARTNOINTR);
	return IS_ERR(notifier) ? ERR_CAST(notifier) : to_watcher(notifier);
}

/**
 * pindown_watcher_put() - undo pindown_watcher_get()
 * @watcher: with none of the caller's spans left
 *
 * Context: Any task. Waits for no grace period.
 */
void pindown_watcher_put(struct pindown_watcher *watcher)
{
	mmu_notifier_put(&watcher->notifier);
}

/**
 * pindown_watchers_wait() - wait until the watchers that were put have been freed
 *
 * Context: The module's exit. An SRCU callback frees them, with this module's code.
 */
void pindown_watchers_wait(void)
{
	wait_var_event(&nr_watchers, !atomic_read(&nr_watchers));
	mmu_notifier_synchronize();
	/* The callback runs with softirqs off, so this waits for its last instruction. */
	synchronize_rcu();
}
