/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The watcher of an address space. Its clients, caches and monitors, give it
 * spans of addresses, and it tells them when the pages there change.
 */
#ifndef PINDOWN_MM_H
#define PINDOWN_MM_H

#include <linux/interval_tree.h>
#include <linux/mmu_notifier.h>
#include <linux/pindown.h>

/* A walk of the spans lets others have the lock after this many. */
#define PINDOWN_BATCH 64
#define PINDOWN_MAX_EVENTS 16

struct pindown_span;

/*
 * All are called under the watcher's lock, in any task and from reclaim. They
 * must not sleep or allocate.
 */
struct pindown_span_ops {
	/* The pages are about to change. The span is now unwatched, or for a CHANGE muted. */
	void (*lost)(struct pindown_span *span, enum pindown_cause cause);
	/* Optional, and asked before a CHANGE is a loss: whether the span goes on all the same. */
	bool (*forgives)(struct pindown_span *span);
	/* The answer of pindown_span_suspect() may have changed. */
	void (*suspicion_changed)(struct pindown_span *span);
};

struct pindown_span {
	struct interval_tree_node node;	/* whole pages */
	const struct pindown_span_ops *ops;
	struct list_head split_link;	/* while its pages are being compared */
	u16 first_noted;		/* its place in pindown_split.ptes */
	bool watched;
	bool pinned;			/* by its client, until it is muted */
	bool muted;			/* it hears only of its unmapping */
	bool reprotected;		/* since the mappings were last checked */
};

/* An mmu_notifier event between its start and its end. */
struct pindown_event {
	const struct mmu_notifier_range *id;	/* only compared */
	unsigned long start;
	unsigned long end;
	bool keeps_pages;
};

/* The one event at a time that is suspected of being a mere split: see split.c. */
struct pindown_split {
	const struct mmu_notifier_range *event;	/* only compared */
	struct list_head spans;
	pte_t *ptes;
	unsigned int nr_noted;		/* or tried in vain */
	struct page **held;		/* of the spans that are not pinned */
	unsigned int nr_held;
};

struct pindown_watcher {
	struct mmu_notifier notifier;
	void *client_data;		/* set once by a client, and freed with the watcher */

	/* Guards what follows, the spans, and whatever the clients' ops touch. */
	spinlock_t lock;
	struct rb_root_cached spans;
	struct list_head walks;		/* those that have dropped the lock */
	struct pindown_split split;
	struct pindown_event events[PINDOWN_MAX_EVENTS];
	unsigned int nr_events;
	struct pindown_event overflow;	/* one range around all further events */
	unsigned int nr_overflowed;
	unsigned long nr_spans;
	unsigned long nr_watches;
	bool exited;
};

/* Whether a span's pages have been the same since it began to be watched. */
static inline bool pindown_span_intact(const struct pindown_span *span)
{
	return READ_ONCE(span->watched) && !READ_ONCE(span->muted);
}

/* Stop caring about a span's pages. The caller holds the watcher's lock. */
static inline void pindown_span_mute(struct pindown_span *span)
{
	list_del_init(&span->split_link);
	span->muted = true;
}

/* Whether a span's pages are still there, but must be confirmed before they are used. */
static inline bool pindown_span_suspect(const struct pindown_span *span)
{
	return span->reprotected || !list_empty(&span->split_link);
}

/* mappings.c */
#define PINDOWN_CHECK_WRITE	BIT(0)	/* the memory must be writable */
#define PINDOWN_CHECK_HUGETLB	BIT(1)	/* hugetlb memory will do */
#define PINDOWN_CHECK_FINAL	BIT(2)	/* no pinning follows to confirm the answer */
#define PINDOWN_CHECK_ANY_RIGHTS BIT(3)	/* only the pages matter, and not their rights */
#define PINDOWN_CHECK_ANY_PKEY	BIT(4)	/* memory with a protection key will do */
int pindown_check_mappings(unsigned long start, unsigned long end, unsigned int how);

/* page_table.c */
enum pindown_page { PINDOWN_PAGE_ABSENT, PINDOWN_PAGE_UNPINNED, PINDOWN_PAGE_PINNED };
enum pindown_page pindown_page_at(unsigned long address);
bool pindown_has_pinned_page(unsigned long address);

/* watcher.c */
typedef void pindown_span_fn(struct pindown_span *span, void *arg);
struct pindown_watcher *pindown_watcher_get(void);
void pindown_watcher_put(struct pindown_watcher *watcher);
void pindown_watchers_wait(void);
void pindown_span_init(struct pindown_span *span, const struct pindown_span_ops *ops,
		       unsigned long start, unsigned long end);
bool pindown_span_watch(struct pindown_watcher *watcher, struct pindown_span *span);
void pindown_span_unwatch(struct pindown_watcher *watcher, struct pindown_span *span);
void pindown_span_confirm(struct pindown_span *span);
void pindown_watcher_walk(struct pindown_watcher *watcher, unsigned long start,
			  unsigned long last, bool may_sleep, pindown_span_fn *visit,
			  void *arg);

#endif
