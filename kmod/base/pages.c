// SPDX-License-Identifier: GPL-2.0
/* Memory that is shared with user space, and grows a page at a time. */
#include "base.h"
#include "compat.h"

/**
 * pindown_pages_at() - the kernel's address of a byte, whose page is made if need be
 * @pages: by file offset
 * @offset: of the byte
 * @init: fills in a new page, which is zeroed; or NULL
 *
 * Context: May sleep. A new page is charged to the caller's cgroup.
 * Return: the address, or NULL.
 */
void *pindown_pages_at(struct xarray *pages, unsigned long offset,
		       void (*init)(void *page))
{
	struct page *first, *page = xa_load(pages, offset >> PAGE_SHIFT);

	if (!page) {
		page = alloc_page(GFP_MAPPABLE | __GFP_ZERO);
		if (!page)
			return NULL;
		if (init)
			init(page_address(page));
		first = xa_cmpxchg(pages, offset >> PAGE_SHIFT, NULL, page,
				   GFP_KERNEL_ACCOUNT);
		if (first) {
			put_page(page);
			page = first;
		}
	}
	return xa_is_err(page) ? NULL : page_address(page) + offset_in_page(offset);
}

/**
 * pindown_pages_fault() - map a page that exists already
 * @pages: by file offset
 * @index: of the page
 * @fault: the fault
 */
vm_fault_t pindown_pages_fault(struct xarray *pages, pgoff_t index, struct vm_fault *fault)
{
	fault->page = xa_load(pages, index);
	if (!fault->page)
		return VM_FAULT_SIGBUS;
	get_page(fault->page);
	return 0;
}

/**
 * pindown_pages_free() - let go of all the pages
 * @pages: which nothing can fault on any more
 */
void pindown_pages_free(struct xarray *pages)
{
	unsigned long index;
	struct page *page;

	xa_for_each(pages, index, page)
		put_page(page);
	xa_destroy(pages);
}
