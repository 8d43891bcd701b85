// SPDX-License-Identifier: GPL-2.0
/*
 * Whether some addresses keep their pages. get_user_pages_fast() would tell, but its
 * reference to each page costs many times as much as a copy of the page table.
 *
 * As in that function, no page table is freed while interrupts are off.
 */
#include <linux/pagemap.h>

#include "compat.h"
#include "internal.h"

/* Returns whether it maps a huge page or a page table. */
static bool read_pmd(unsigned long address, pmd_t *pmd)
{
	pgd_t *pgdp = pgd_offset(current->mm, address), pgd = READ_ONCE(*pgdp);
	p4d_t *p4dp, p4d;
	pud_t *pudp, pud;

	if (pgd_none(pgd) || pgd_bad(pgd))
		return false;
	p4dp = p4d_offset_lockless(pgdp, pgd, address);
	p4d = READ_ONCE(*p4dp);
	if (p4d_none(p4d) || p4d_bad(p4d))
		return false;
	pudp = pud_offset_lockless(p4dp, p4d, address);
	pud = READ_ONCE(*pudp);
	if (!pud_present(pud) || pud_leaf(pud) || pud_bad(pud))
		return false;
	*pmd = READ_ONCE(*pmd_offset_lockless(pudp, pud, address));
	return pmd_present(*pmd) && (pmd_leaf(*pmd) || !pmd_bad(*pmd));
}

/* What the entry for a part of a huge page would be, but for its other bits. */
static pte_t part_of(pmd_t pmd, unsigned long index)
{
	return pfn_pte(pmd_pfn(pmd) + index, pmd_write(pmd) ? PAGE_SHARED : PAGE_READONLY);
}

/**
 * pindown_copy_ptes() - the current task's page table entries, from an address on
 * @address: of the first
 * @count: how many; they must not cross a multiple of PMD_SIZE
 * @ptes: set to them
 *
 * Context: Any.
 * Return: whether there are such entries, and all are present.
 */
bool pindown_copy_ptes(unsigned long address, unsigned int count, pte_t *ptes)
{
	unsigned long flags, i = 0;
	pte_t *table;
	pmd_t pmd;

	local_irq_save(flags);
	if (!read_pmd(address, &pmd))
		goto out;
	if (pmd_leaf(pmd)) {
		for (; i < count; i++)
			ptes[i] = part_of(pmd, pte_index(address) + i);
		goto out;
	}
	for (table = pte_offset_kernel(&pmd, address); i < count; i++) {
		ptes[i] = READ_ONCE(table[i]);
		if (!pte_present(ptes[i]))
			break;
	}
out:
	local_irq_restore(flags);
	return i == count;
}

/* Where the next write would copy a page that is write-protected, that page is lost. */
static bool same_page(pte_t was, pte_t is)
{
	return pte_present(is) && pte_pfn(is) == pte_pfn(was) &&
	       (PINS_SURVIVE_WRITE_PROTECTION || pte_write(is));
}

/**
 * pindown_same_pages() - whether the current task still has the pages of some entries
 * @address: as for pindown_copy_ptes()
 * @count: likewise
 * @ptes: from it. The caller has kept their pages from being freed.
 *
 * Context: Any.
 */
bool pindown_same_pages(unsigned long address, unsigned int count, const pte_t *ptes)
{
	unsigned long flags, i = 0;
	pte_t *table, pte;
	pmd_t pmd;

	local_irq_save(flags);
	if (!read_pmd(address, &pmd))
		goto out;
	if (pmd_leaf(pmd)) {
		while (i < count && same_page(ptes[i], part_of(pmd, pte_index(address) + i)))
			i++;
		goto out;
	}
	for (table = pte_offset_kernel(&pmd, address); i < count; i++) {
		pte = READ_ONCE(table[i]);
		if (!pte_same(pte, ptes[i]) && !same_page(ptes[i], pte))
			break;
	}
out:
	local_irq_restore(flags);
	return i == count;
}

/**
 * pindown_page_at() - what the current task has mapped at an address
 * @address: any
 *
 * The page is not held, so the answer is only a good guess.
 *
 * Context: Any.
 */
enum pindown_page pindown_page_at(unsigned long address)
{
	pte_t pte;

	if (!pindown_copy_ptes(address, 1, &pte) || !pfn_valid(pte_pfn(pte)))
		return PINDOWN_PAGE_ABSENT;
	return page_maybe_dma_pinned(pte_page(pte)) ? PINDOWN_PAGE_PINNED : PINDOWN_PAGE_UNPINNED;
}

/**
 * pindown_has_pinned_page() - whether the current task would find a pinned page at an address
 * @address: any
 *
 * Shared memory keeps a page that was discarded, and gives it back at the next fault.
 *
 * Context: May sleep. Takes the mmap lock.
 */
bool pindown_has_pinned_page(unsigned long address)
{
	enum pindown_page mapped = pindown_page_at(address);
	struct vm_area_struct *vma;
	struct page *page = NULL;
	bool pinned;

	if (mapped != PINDOWN_PAGE_ABSENT || mmap_read_lock_killable(current->mm))
		return mapped == PINDOWN_PAGE_PINNED;
	vma = vma_lookup(current->mm, address);
	if (vma && vma->vm_file && (vma->vm_flags & VM_MAYSHARE))
		page = find_get_page(vma->vm_file->f_mapping,
				     vma->vm_pgoff + PHYS_PFN(address - vma->vm_start));
	mmap_read_unlock(current->mm);
	if (!page)
		return false;
	pinned = page_maybe_dma_pinned(page);
	put_page(page);
	return pinned;
}
