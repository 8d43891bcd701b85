// SPDX-License-Identifier: GPL-2.0
/*
 * Splitting a mapping or a huge page reports the whole PMD-sized block around
 * the cut as cleared, exactly as discarding that block does. Only the pages tell
 * the two apart. So an entry's pages are noted before such an event, no acquire
 * gets it meanwhile, and it dies at the event's end unless all are still there.
 */
#include "pindown.h"

#define BLOCK_PAGES (PMD_SIZE >> PAGE_SHIFT)
/* The comparison holds a spinlock; entries can overlap, and blocks can be vast. */
#define MAX_NOTED_PAGES 2048

/* The entry's pages in the block: note them, or @compare them with the notes. */
static bool walk(struct pindown_entry *entry, bool compare)
{
	struct pindown_split *split = &entry->cache->split;
	unsigned long address = max(entry->range.start & PAGE_MASK, split->block);
	unsigned long end = min(PAGE_ALIGN(entry->range.end), split->block + PMD_SIZE);
	struct page **noted = split->pages + ((address - split->block) >> PAGE_SHIFT);
	struct page *pages[32];
	bool same = true;
	/* A page that has lost its write permission may be about to be copied. */
	unsigned int flags = PINS_SURVIVE_WRITE_PROTECTION ? 0 : FOLL_WRITE;
	int i, found;

	if (!compare && split->nr_noted + PHYS_PFN(end - address) > MAX_NOTED_PAGES)
		return false;
	for (; same && address < end; address += found * PAGE_SIZE) {
		found = min_t(int, ARRAY_SIZE(pages), (end - address) >> PAGE_SHIFT);
		found = get_user_pages_fast_only(address, found, flags, pages);
		same = found > 0;
		/* The MR pins them, so no other page can take their place. */
		for (i = 0; i < found; i++, noted++, split->nr_noted++) {
			if (!compare)
				*noted = pages[i];
			same &= *noted == pages[i];
			/* Migration and reclaim lock it, and want the pin gone. */
			same &= compare || !PageLocked(pages[i]);
			put_page(pages[i]);
		}
	}
	return same;
}

/* Whether a live entry's fate can wait for the end of @event. */
bool pindown_split_defer(struct pindown_entry *entry,
			 const struct mmu_notifier_range *event)
{
	struct pindown_split *split = &entry->cache->split;

	lockdep_assert_held(&entry->cache->lock);

	if (event->event != MMU_NOTIFY_CLEAR || event->mm != current->mm ||
	    !IS_ALIGNED(event->start, PMD_SIZE) ||
	    event->end - event->start != PMD_SIZE)
		return false;
	if (!split->event) {
		split->event = event;
		split->block = event->start;
		split->nr_noted = 0;
	}
	return split->event == event && walk(entry, false);
}

bool pindown_split_in_doubt(const struct pindown_entry *entry)
{
	const struct pindown_split *split = &entry->cache->split;

	return split->event && entry->range.end > split->block &&
	       entry->range.start < split->block + PMD_SIZE;
}

static void event_ended(struct mmu_notifier *notifier,
			const struct mmu_notifier_range *event)
{
	struct pindown_cache *cache =
		container_of(notifier, struct pindown_cache, split.notifier);
	struct pindown_entry *entry, *next;

	/* Only this task can have stored this value, or can take it away. */
	if (data_race(cache->split.event) != event)
		return;

	spin_lock(&cache->lock);
	for (entry = pindown_first(cache, event->start, event->end - 1); entry;
	     entry = next) {
		next = pindown_next(entry, event->start, event->end - 1);
		if (!walk(entry, true))
			pindown_kill(entry, PINDOWN_CAUSE_CHANGE);
	}
	cache->split.event = NULL;
	spin_unlock(&cache->lock);
}

static const struct mmu_notifier_ops split_ops = {
	.invalidate_range_end = event_ended,
};

int pindown_split_init(struct pindown_cache *cache)
{
	struct pindown_split *split = &cache->split;
	int err;

	split->pages = kvcalloc(BLOCK_PAGES, sizeof(*split->pages), GFP_KERNEL_ACCOUNT);
	if (!split->pages)
		return -ENOMEM;
	split->notifier.ops = &split_ops;
	err = mmu_notifier_register(&split->notifier, cache->mm);
	/* Any signal stops it, and must not leave a process uncached for good. */
	return err == -EINTR ? -ERESTARTNOINTR : err;
}

void pindown_split_free(struct pindown_cache *cache)
{
	if (cache->split.notifier.mm)
		mmu_notifier_unregister(&cache->split.notifier, cache->mm);
	kvfree(cache->split.pages);
}
