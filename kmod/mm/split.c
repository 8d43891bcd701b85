// SPDX-License-Identifier: GPL-2.0
/*
 * Splitting a mapping or a huge page reports the whole PMD-sized block around
 * the cut as cleared, exactly as discarding that block does. Only the pages tell
 * the two apart. So a span's pages are noted before such an event, the span is
 * suspect meanwhile, and it is lost at the event's end unless all are still there.
 *
 * A discarded page could be freed and come back at the same address, unless one
 * of the kernel's MRs pins it. Any other span's pages, such as a watch's, are
 * therefore held until the end. That would defeat a collapse or a move, so they
 * are noted only if something else pins them anyway.
 */
#include <linux/pagemap.h>

#include "compat.h"
#include "internal.h"

/* Noting and comparing hold a spinlock; spans can overlap, and blocks can be vast. */
#define MAX_NOTED_PAGES 2048U

/**
 * pindown_split_init() - prepare a watcher's notes
 * @split: zeroed
 *
 * Context: May sleep.
 */
int pindown_split_init(struct pindown_split *split)
{
	INIT_LIST_HEAD(&split->spans);
	split->ptes = kvmalloc_array(MAX_NOTED_PAGES, sizeof(*split->ptes), GFP_KERNEL_ACCOUNT);
	split->held = kvmalloc_array(MAX_NOTED_PAGES, sizeof(*split->held), GFP_KERNEL_ACCOUNT);
	if (split->ptes && split->held)
		return 0;
	pindown_split_free(split);
	return -ENOMEM;
}

/**
 * pindown_split_free() - undo pindown_split_init()
 * @split: of a watcher that hears of no more events, not even of the end of one
 */
void pindown_split_free(struct pindown_split *split)
{
	pindown_split_put_pages(split);
	kvfree(split->ptes);
	kvfree(split->held);
}

/* How many of the span's pages lie in the event's block, and from which @address. */
static unsigned int pages_in_block(const struct pindown_span *span,
				   const struct mmu_notifier_range *event,
				   unsigned long *address)
{
	*address = max(span->node.start, event->start);
	return (min(span->node.last + 1, event->end) - *address) >> PAGE_SHIFT;
}

static bool may_be_split(const struct mmu_notifier_range *event)
{
	return event->event == MMU_NOTIFY_CLEAR && event->mm == current->mm &&
	       IS_ALIGNED(event->start, PMD_SIZE) &&
	       event->end - event->start == PMD_SIZE;
}

static bool hold_pages(struct pindown_split *split, unsigned long address, int count)
{
	struct page **pages = split->held + split->nr_held;
	int i, found = max(get_user_pages_fast_only(address, count, 0, pages), 0);

	for (i = 0; i < found; i++)
		if (!page_maybe_dma_pinned(pages[i]))
			break;
	if (i < count) {
		release_pages(pages, found);
		return false;
	}
	split->nr_held += count;
	return true;
}

/**
 * pindown_split_note() - let a span's fate wait for the end of an event, if it can
 * @split: the watcher's
 * @span: overlaps @event
 * @event: is starting
 *
 * Context: The event's task, under the watcher's lock.
 * Return: whether the span is now on @split->spans. Even if not, @split->event
 * may now be @event, whose end must then call pindown_split_put_pages().
 */
bool pindown_split_note(struct pindown_split *split, struct pindown_span *span,
			const struct mmu_notifier_range *event)
{
	unsigned long address;
	pte_t *ptes;
	int count;

	if (!may_be_split(event) || (split->event && split->event != event))
		return false;
	split->event = event;

	count = pages_in_block(span, event, &address);
	if (count > MAX_NOTED_PAGES - split->nr_noted)
		return false;
	span->first_noted = split->nr_noted;
	ptes = split->ptes + split->nr_noted;
	split->nr_noted += count;
	if ((!span->pinned && !hold_pages(split, address, count)) ||
	    !pindown_copy_ptes(address, count, ptes))
		return false;
	/* Migration and reclaim of a huge page lock it, and want its pin gone. */
	if (PageLocked(pte_page(ptes[0])))
		return false;
	list_add(&span->split_link, &split->spans);
	return true;
}

/**
 * pindown_split_spared() - whether a span still has the pages that were noted
 * @split: whose event is ending
 * @span: on @split->spans
 *
 * Context: The event's task, under the watcher's lock.
 */
bool pindown_split_spared(struct pindown_split *split, struct pindown_span *span)
{
	unsigned long address;
	int count = pages_in_block(span, split->event, &address);

	return pindown_same_pages(address, count, split->ptes + span->first_noted);
}

/**
 * pindown_split_put_pages() - let go of the noted pages
 * @split: with no span left on it
 *
 * Context: The event's task. Needs no lock: until @split->event is cleared, no
 * other event touches the notes.
 */
void pindown_split_put_pages(struct pindown_split *split)
{
	release_pages(split->held, split->nr_held);
	split->nr_held = 0;
	split->nr_noted = 0;
}
