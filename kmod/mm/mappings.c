// SPDX-License-Identifier: GPL-2.0
/* Which mappings can be watched and cached. */
#include <linux/hugetlb.h>
#include <linux/magic.h>
#include <linux/pkeys.h>

#include "compat.h"
#include "mm.h"

static bool cacheable(struct vm_area_struct *vma, unsigned int how)
{
	struct inode *inode;

	if (vma->vm_flags & (VM_IO | VM_PFNMAP | VM_MIXEDMAP))
		return false;
	if (vma_is_anonymous(vma))
		return true;
	/* An idle pin can leave the pool empty for a fork or a new mapping. */
	if (is_vm_hugetlb_page(vma))
		return how & PINDOWN_CHECK_HUGETLB;
	if (!vma->vm_file)
		return false;

	inode = file_inode(vma->vm_file);
	if (!S_ISREG(inode->i_mode) || IS_DAX(inode))
		return false;
	/* Only unpinning marks pages dirty, so msync() would miss what the adapter wrote. */
	return !(vma->vm_flags & VM_MAYSHARE) || !(vma->vm_flags & VM_MAYWRITE) ||
	       inode->i_sb->s_magic == TMPFS_MAGIC;
}

static bool only_pinning_can_tell(struct vm_area_struct *vma, unsigned int how)
{
	bool shared = vma->vm_flags & VM_MAYSHARE, huge = is_vm_hugetlb_page(vma);

	/* mprotect() drops a shared page table, and reports no loss of pages. */
	if (shared && huge && vma->vm_end - vma->vm_start >= PUD_SIZE)
		return true;
	if (how & PINDOWN_CHECK_ANY_RIGHTS)
		return false;
	/* userfaultfd protects single pages. */
	if (vma->vm_flags & (VM_UFFD_WP | VM_UFFD_RWP))
		return true;
	/* Some kernels always pin for writing, which these mappings may have allowed before. */
	return (vma->vm_flags & (VM_MAYWRITE | VM_WRITE)) == VM_MAYWRITE && (shared || huge);
}

/**
 * pindown_check_mappings() - whether a range is all mapped to cacheable memory
 * @start: first byte
 * @end: the byte after the last
 * @how: PINDOWN_CHECK_*. With FINAL, success means that ibv_reg_mr() would succeed.
 *
 * Context: The caller holds the current task's mmap lock. Rights change only
 * under that lock for writing, so the answer holds for as long.
 * Return: 0, -EFAULT for a hole or missing rights, or -EOPNOTSUPP.
 */
int pindown_check_mappings(unsigned long start, unsigned long end, unsigned int how)
{
	vm_flags_t needed = how & PINDOWN_CHECK_WRITE ? VM_WRITE : VM_READ;
	struct vm_area_struct *vma;

	mmap_assert_locked(current->mm);

	for (; start < end; start = vma->vm_end) {
		vma = vma_lookup(current->mm, start);
		if (!vma || !((vma->vm_flags & needed) || (how & PINDOWN_CHECK_ANY_RIGHTS)))
			return -EFAULT;
		if (!cacheable(vma, how))
			return -EOPNOTSUPP;
		/* A thread changes its rights to a key with no system call. */
		if (vma_pkey(vma) && !(how & PINDOWN_CHECK_ANY_PKEY))
			return how & PINDOWN_CHECK_FINAL ? -EFAULT : -EOPNOTSUPP;
		if ((how & PINDOWN_CHECK_FINAL) && only_pinning_can_tell(vma, how))
			return -EFAULT;
	}
	return 0;
}
