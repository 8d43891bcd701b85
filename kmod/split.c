// SPDX-License-Identifier: GPL-2.0
/*
 * Splitting a mapping or a huge page reports the whole PMD-sized block around
 * the cut as cleared, exactly as discarding that block does. Only the pages tell
 * the two apart. So a span's pages are noted before such an event, the span is
 * suspect meanwhile, and it is lost at the event's end unless all are still there.
 *
 * A watch pins nothing, so a discarded page could be freed and come back at the
 * same address. Each noted page is therefore held until the end. That would
 * defeat a collapse or a move, so only pages that are pinned anyway are noted.
 */
#include "compat.h"
#include "watcher.h"

/* Noting and comparing hold a spinlock; spans can overlap, and blocks can be vast. */
#define MAX_NOTED_PAGES 2048U
/* Where the next write would copy a page that is write-protected, that page is lost. */
#define GUP_FLAGS (PINS_SURVIVE_WRITE_PROTECTION ? 0 : FOLL_WRITE)

/**
 * pindown_split_init() - prepare a watcher's notes
 * @split: zeroed
 *
 * Context: May sleep.
 */
int pindown_split_init(struct pindown_split *split)
{
	INIT_LIST_HEAD(&split->spans);
	split->pages = kvmalloc_array(MAX_NOTED_PAGES, sizeof(*split->pages),
				      GFP_KERNEL_ACCOUNT);
	return split->pages ? 0 : -ENOMEM;
}

/**
 * pindown_split_free() - undo pindown_split_init()
 * @split: of a watcher that hears of no more events, not even of the end of one
 */
void pindown_split_free(struct pindown_split *split)
{
	pindown_split_put_pages(split);
	kvfree(split->pages);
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
	struct page **pages;
	int i, count, found;

	if (!may_be_split(event) || (split->event && split->event != event))
		return false;
	split->event = event;

	count = pages_in_block(span, event, &address);
	if (count > MAX_NOTED_PAGES - split->nr_tried)
		return false;
	split->nr_tried += count;
	span->first_noted = split->nr_pages;
	pages = split->pages + split->nr_pages;
	found = max(get_user_pages_fast_only(address, count, GUP_FLAGS, pages), 0);

	/* Migration and reclaim lock a page, and want its pin gone. */
	for (i = 0; i < found; i++)
		if (!page_maybe_dma_pinned(pages[i]) || PageLocked(pages[i]))
			break;
	if (i < count) {
		release_pages(pages, found);
		return false;
	}
	split->nr_pages += count;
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
	struct page **noted = split->pages + span->first_noted, *pages[32];
	unsigned long address;
	int found, left = pages_in_block(span, split->event, &address);
	bool same = true;

	for (; same && left; left -= found, noted += found, address += found * PAGE_SIZE) {
		found = min_t(int, left, ARRAY_SIZE(pages));
		found = max(get_user_pages_fast_only(address, found, GUP_FLAGS, pages), 0);
		same = found && !memcmp(pages, noted, found * sizeof(*pages));
		release_pages(pages, found);
	}
	return same;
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
	release_pages(split->pages, split->nr_pages);
	split->nr_pages = 0;
	split->nr_tried = 0;
}
