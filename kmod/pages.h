/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PINDOWN_PAGES_H
#define PINDOWN_PAGES_H

#include <linux/mm.h>

void *pindown_pages_at(struct xarray *pages, unsigned long offset,
		       void (*init)(void *page));
vm_fault_t pindown_pages_fault(struct xarray *pages, pgoff_t index, struct vm_fault *fault);
void pindown_pages_free(struct xarray *pages);

#endif
