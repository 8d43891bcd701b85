// SPDX-License-Identifier: GPL-2.0
/* The address space: which mappings can be cached, and changes to them. */
#include "pindown.h"

#include <linux/hugetlb_inline.h>
#include <linux/magic.h>

/*
 * Whether the pages stay the process's own, even if it writes to them later.
 * fork() raises PROTECTION_PAGE, and leaves pinned pages writable.
 */
static bool leaves_pages(enum mmu_notifier_event event)
{
	if (event == MMU_NOTIFY_PROTECTION_VMA || event == MMU_NOTIFY_SOFT_DIRTY)
		return PINS_SURVIVE_WRITE_PROTECTION;
	return event == MMU_NOTIFY_PROTECTION_PAGE;
}

/* Runs in any task, reclaim included: it never sleeps, allocates or fails. */
static bool invalidate(struct mmu_interval_notifier *notifier,
		       const struct mmu_notifier_range *range,
		       unsigned long seq)
{
	struct pindown_entry *entry =
		container_of(notifier, struct pindown_entry, notifier);
	struct pindown_cache *cache = entry->cache;

	spin_lock(&cache->lock);
	if (leaves_pages(range->event) ||
	    (entry->state == PINDOWN_LIVE && pindown_split_defer(entry, range))) {
		/* No race for a pending entry: it is published with the flag. */
		entry->recheck = true;
		if (entry->state == PINDOWN_LIVE)
			atomic64_fetch_or(PINDOWN_WORD_RECHECK, entry->word);
		goto unlock;
	}

	/* This stops a pending entry: see publish(). */
	mmu_interval_set_seq(notifier, seq);
	if (range->event == MMU_NOTIFY_RELEASE)
		pindown_kill_held(entry);
	else if (entry->state == PINDOWN_LIVE)
		pindown_kill(entry, range->event == MMU_NOTIFY_UNMAP ?
				    PINDOWN_CAUSE_UNMAP : PINDOWN_CAUSE_CHANGE);
unlock:
	spin_unlock(&cache->lock);
	return true;
}

static const struct mmu_interval_notifier_ops notifier_ops = {
	.invalidate = invalidate,
};

int pindown_watch(struct pindown_entry *entry)
{
	return mmu_interval_notifier_insert(&entry->notifier, entry->cache->mm,
					    entry->range.start & PAGE_MASK,
					    pindown_span(&entry->range),
					    &notifier_ops);
}

static bool cacheable(const struct pindown_cache *cache,
		      struct vm_area_struct *vma)
{
	struct inode *inode;

	if (vma->vm_flags & (VM_IO | VM_PFNMAP | VM_MIXEDMAP))
		return false;
	if (vma_is_anonymous(vma))
		return true;
	/* An idle pin can leave the pool empty for a fork or a new mapping. */
	if (is_vm_hugetlb_page(vma))
		return cache->flags & PINDOWN_ATTACH_HUGETLB;
	if (!vma->vm_file)
		return false;

	inode = file_inode(vma->vm_file);
	if (!S_ISREG(inode->i_mode) || IS_DAX(inode))
		return false;
	/* Only unpinning marks pages dirty, so msync() would miss the disk. */
	return !(vma->vm_flags & VM_MAYSHARE) ||
	       inode->i_sb->s_magic == TMPFS_MAGIC;
}

static bool only_pinning_can_tell(struct vm_area_struct *vma)
{
	bool shared = vma->vm_flags & VM_MAYSHARE, huge = is_vm_hugetlb_page(vma);

	/* userfaultfd protects single pages. */
	if (vma->vm_flags & (VM_UFFD_WP | VM_UFFD_RWP))
		return true;
	/* mprotect() drops a shared page table, and reports no loss of pages. */
	if (shared && huge && vma->vm_end - vma->vm_start >= PUD_SIZE)
		return true;
	/* Some kernels always pin for writing, which these mappings refuse. */
	return !(vma->vm_flags & VM_WRITE) && (shared || huge);
}

/*
 * Whether all of @range is mapped, with its rights, to memory that can be
 * cached. If it is @registered already, no pinning follows to confirm the
 * answer, so success must mean that ibv_reg_mr() would succeed.
 */
int pindown_check_mappings(const struct pindown_cache *cache,
			   const struct pindown_range *range, bool registered)
{
	vm_flags_t needed = ib_access_writable(range->access) ? VM_WRITE : VM_READ;
	struct vm_area_struct *vma;
	unsigned long address;

	mmap_assert_locked(cache->mm);

	for (address = range->start; address < range->end; address = vma->vm_end) {
		vma = vma_lookup(cache->mm, address);
		if (!vma || !(vma->vm_flags & needed))
			return -EFAULT;
		if (!cacheable(cache, vma))
			return -EOPNOTSUPP;
		if (registered && only_pinning_can_tell(vma))
			return -EFAULT;
	}
	return 0;
}
