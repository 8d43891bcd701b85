// SPDX-License-Identifier: GPL-2.0
/* The slots and words that a cache shares with user space. */
#include "internal.h"

#define ELEMENT_SIZE sizeof(struct pindown_slot)
#define ARRAY_BYTES (PINDOWN_MAX_SLOTS * ELEMENT_SIZE)
#define FIRST_SLOTS 1024U

static_assert(sizeof(struct pindown_word) == ELEMENT_SIZE);
static_assert(sizeof(struct pindown_header) == ELEMENT_SIZE);
static_assert(sizeof(struct pindown_notes) == ELEMENT_SIZE);

static void mark_all_dead(void *page)
{
	struct pindown_word *words = page;
	unsigned int i;

	for (i = 0; i < PAGE_SIZE / ELEMENT_SIZE; i++)
		words[i].value = PINDOWN_WORD_DEAD;
}

static void *slot_at(struct pindown_table *table, u32 id)
{
	return pindown_pages_at(&table->pages, PINDOWN_MMAP_SLOTS + id * ELEMENT_SIZE, NULL);
}

static void *word_at(struct pindown_table *table, u32 id)
{
	return pindown_pages_at(&table->pages, PINDOWN_MMAP_WORDS + id * ELEMENT_SIZE,
				mark_all_dead);
}

/**
 * pindown_table_init() - make a table that has only its header
 * @table: zeroed. Free its pages even after a failure.
 *
 * Context: May sleep.
 */
int pindown_table_init(struct pindown_table *table)
{
	xa_init_flags(&table->pages, XA_FLAGS_ACCOUNT);
	table->header = slot_at(table, 0);
	table->notes = word_at(table, 0);
	if (!table->header || !table->notes)
		return -ENOMEM;
	table->header->nr_slots = 1;
	return 0;
}

/**
 * pindown_table_place() - find an entry's slot and word, and back every slot up to it
 * @entry: pending, with its id
 *
 * Context: May sleep.
 */
int pindown_table_place(struct pindown_entry *entry)
{
	struct pindown_table *table = &entry->cache->table;
	u32 id = min(READ_ONCE(table->backed) + 1, entry->id);

	for (; id <= entry->id; id++) {
		entry->slot = slot_at(table, id);
		entry->word = word_at(table, id);
		if (!entry->slot || !entry->word)
			return -ENOMEM;
	}
	/* A racing caller may put a lower value back, which is true as well. */
	if (entry->id > READ_ONCE(table->backed))
		WRITE_ONCE(table->backed, entry->id);
	return 0;
}

/**
 * pindown_table_publish() - show an entry to user space, with the caller as a holder
 * @entry: its word comes out DEAD unless it is live
 * @lkey: its local key
 * @rkey: its remote key
 *
 * The word has been DEAD since the slot's last use, so nobody trusts a slot that
 * is half written.
 *
 * Context: The caller holds the cache's lock.
 */
void pindown_table_publish(struct pindown_entry *entry, u32 lkey, u32 rkey)
{
	struct pindown_header *header = entry->cache->table.header;
	struct pindown_slot *slot = entry->slot;
	u64 word, old = atomic64_read(entry->word) & ~PINDOWN_WORD_HOLDERS;
	bool dead = entry->state != PINDOWN_LIVE;

	WRITE_ONCE(slot->start, entry->range.start);
	WRITE_ONCE(slot->end, entry->range.end);
	WRITE_ONCE(slot->iova_offset, entry->range.iova_offset);
	WRITE_ONCE(slot->access, entry->range.access);
	WRITE_ONCE(slot->lkey, lkey);
	WRITE_ONCE(slot->rkey, rkey);
	WRITE_ONCE(slot->plain_access, slot->iova_offset ? U32_MAX : slot->access);
	WRITE_ONCE(slot->mapped, entry->span.watched);
	WRITE_ONCE(slot->margin, entry->margin);
	WRITE_ONCE(slot->serial, dead ? 0 : 2 * entry->cache->counters.misses + 1);

	word = (old + BIT_ULL(__ffs(PINDOWN_WORD_GENERATION))) &
	       PINDOWN_WORD_GENERATION;
	if (dead)
		word |= PINDOWN_WORD_DEAD;
	if (pindown_span_suspect(&entry->span))
		word |= PINDOWN_WORD_RECHECK;
	/*
	 * An addition, because a hit that came too late may have a holder to
	 * take back. Pairs with the acquiring load of a hit.
	 */
	atomic64_fetch_add_release(word - old + PINDOWN_WORD_HOLDER, entry->word);
	if (entry->id >= header->nr_slots)
		WRITE_ONCE(header->nr_slots, entry->id + 1);
}

/*
 * A snapshot or a garbage collector reads all that is mapped, so a fault makes the pages
 * that a table which doubles can have mapped. No more, as some kernels cannot charge them.
 */
static vm_fault_t table_fault(struct vm_fault *fault)
{
	struct pindown_table *table = fault->vma->vm_private_data;
	bool words = fault->pgoff >= PHYS_PFN(PINDOWN_MMAP_WORDS);
	u64 id = (PFN_PHYS(fault->pgoff) - (words ? PINDOWN_MMAP_WORDS : 0)) / ELEMENT_SIZE;
	u32 readable = clamp(2 * READ_ONCE(table->header->nr_slots), FIRST_SLOTS, PINDOWN_MAX_SLOTS);

	if (id < readable && !(words ? word_at(table, id) : slot_at(table, id)))
		return VM_FAULT_OOM;
	return pindown_pages_fault(&table->pages, fault->pgoff, fault);
}

static const struct vm_operations_struct table_ops = {
	.fault = table_fault,
};

/**
 * pindown_table_mmap() - map the start of the slots or of the words
 * @table: which the mapping keeps, through the cache's file
 * @vma: the new mapping
 *
 * A mapping keeps its rights when it grows, and the words come last in the file,
 * so no mremap() makes a slot writable.
 */
int pindown_table_mmap(struct pindown_table *table, struct vm_area_struct *vma)
{
	bool slots = vma->vm_pgoff == PINDOWN_MMAP_SLOTS >> PAGE_SHIFT;
	bool words = vma->vm_pgoff == PINDOWN_MMAP_WORDS >> PAGE_SHIFT;
	unsigned long length = vma->vm_end - vma->vm_start;

	if (!(slots || words) || !(vma->vm_flags & VM_SHARED) || length > ARRAY_BYTES)
		return -EINVAL;
	if (slots && (vma->vm_flags & VM_WRITE))
		return -EACCES;

	vm_flags_mod(vma, VM_DONTCOPY | VM_DONTDUMP | (length == ARRAY_BYTES ? VM_DONTEXPAND : 0),
		     slots ? VM_MAYWRITE : 0);
	vma->vm_private_data = table;
	vma->vm_ops = &table_ops;
	return 0;
}
