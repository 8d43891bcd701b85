// SPDX-License-Identifier: GPL-2.0
/* The table shared with user space. It grows a page at a time. */
#include "pindown.h"

#define ELEMENT_SIZE sizeof(struct pindown_slot)
#define ARRAY_BYTES (PINDOWN_MAX_SLOTS * ELEMENT_SIZE)

static_assert(sizeof(struct pindown_word) == ELEMENT_SIZE);
static_assert(sizeof(struct pindown_header) == ELEMENT_SIZE);

static struct page *add_page(struct pindown_cache *cache, unsigned long offset)
{
	struct page *page, *first;
	struct pindown_word *words;
	unsigned int i;

	page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
	if (!page)
		return NULL;

	words = page_address(page);
	if (offset >= PINDOWN_MMAP_WORDS)
		for (i = 0; i < PAGE_SIZE / ELEMENT_SIZE; i++)
			words[i].value = PINDOWN_WORD_DEAD;

	first = xa_cmpxchg(&cache->pages, offset >> PAGE_SHIFT, NULL, page,
			   GFP_KERNEL_ACCOUNT);
	if (!first)
		return page;
	put_page(page);
	return xa_is_err(first) ? NULL : first;
}

static void *element(struct pindown_cache *cache, unsigned long array, u32 id)
{
	unsigned long offset = array + id * ELEMENT_SIZE;
	struct page *page = xa_load(&cache->pages, offset >> PAGE_SHIFT);

	if (!page)
		page = add_page(cache, offset);
	return page ? page_address(page) + offset_in_page(offset) : NULL;
}

int pindown_table_init(struct pindown_cache *cache)
{
	cache->header = element(cache, PINDOWN_MMAP_SLOTS, 0);
	if (!cache->header || !element(cache, PINDOWN_MMAP_WORDS, 0))
		return -ENOMEM;
	cache->header->nr_slots = 1;
	return 0;
}

void pindown_table_free(struct pindown_cache *cache)
{
	unsigned long index;
	struct page *page;

	xa_for_each(&cache->pages, index, page)
		put_page(page);
	xa_destroy(&cache->pages);
}

/* Find the slot and word of entry->id, and back every slot up to it. */
int pindown_table_place(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	u32 id = min(READ_ONCE(cache->backed), entry->id);

	for (; id <= entry->id; id++) {
		entry->slot = element(cache, PINDOWN_MMAP_SLOTS, id);
		entry->word = element(cache, PINDOWN_MMAP_WORDS, id);
		if (!entry->slot || !entry->word)
			return -ENOMEM;
	}
	/* A racing caller may put a lower value back, which is true as well. */
	if (entry->id > READ_ONCE(cache->backed))
		WRITE_ONCE(cache->backed, entry->id);
	return 0;
}

/*
 * Show an entry to user space, with the caller as a holder. The word has been
 * DEAD since the slot's last use, so nobody trusts a slot that is half written.
 */
void pindown_table_publish(struct pindown_entry *entry, u32 lkey, u32 rkey,
			   bool dead)
{
	struct pindown_header *header = entry->cache->header;
	struct pindown_slot *slot = entry->slot;
	u64 word, old = atomic64_read(entry->word) & ~PINDOWN_WORD_HOLDERS;

	lockdep_assert_held(&entry->cache->lock);

	WRITE_ONCE(slot->start, entry->range.start);
	WRITE_ONCE(slot->end, entry->range.end);
	WRITE_ONCE(slot->iova_offset, entry->range.iova_offset);
	WRITE_ONCE(slot->access, entry->range.access);
	WRITE_ONCE(slot->lkey, lkey);
	WRITE_ONCE(slot->rkey, rkey);
	WRITE_ONCE(slot->plain_access, slot->iova_offset ? U32_MAX : slot->access);
	WRITE_ONCE(slot->serial, dead ? 0 : 2 * entry->cache->counters.misses + 1);

	word = (old + BIT_ULL(__ffs(PINDOWN_WORD_GENERATION))) &
	       PINDOWN_WORD_GENERATION;
	if (dead)
		word |= PINDOWN_WORD_DEAD;
	if (entry->recheck)
		word |= PINDOWN_WORD_RECHECK;
	/*
	 * An addition, because a hit that came too late may have a holder to
	 * take back. Pairs with the acquiring load of a hit.
	 */
	atomic64_fetch_add_release(word - old + PINDOWN_WORD_HOLDER, entry->word);
	if (entry->id >= header->nr_slots)
		WRITE_ONCE(header->nr_slots, entry->id + 1);
}

static vm_fault_t table_fault(struct vm_fault *fault)
{
	struct pindown_cache *cache = fault->vma->vm_private_data;

	fault->page = xa_load(&cache->pages, fault->pgoff);
	if (!fault->page)
		return VM_FAULT_SIGBUS;
	get_page(fault->page);
	return 0;
}

static const struct vm_operations_struct table_ops = {
	.fault = table_fault,
};

/* The mapping holds the file, and the file holds the cache. */
int pindown_table_mmap(struct pindown_cache *cache, struct vm_area_struct *vma)
{
	bool slots = vma->vm_pgoff == PINDOWN_MMAP_SLOTS >> PAGE_SHIFT;
	bool words = vma->vm_pgoff == PINDOWN_MMAP_WORDS >> PAGE_SHIFT;

	if (!(slots || words) || !(vma->vm_flags & VM_SHARED) ||
	    vma->vm_end - vma->vm_start != ARRAY_BYTES)
		return -EINVAL;
	if (slots && (vma->vm_flags & VM_WRITE))
		return -EACCES;

	vm_flags_mod(vma, VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP,
		     slots ? VM_MAYWRITE : 0);
	vma->vm_private_data = cache;
	vma->vm_ops = &table_ops;
	return 0;
}
