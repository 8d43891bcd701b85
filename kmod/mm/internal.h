/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_MM_INTERNAL_H
#define PINDOWN_MM_INTERNAL_H

#include "mm.h"

/* page_table.c */
bool pindown_copy_ptes(unsigned long address, unsigned int count, pte_t *ptes);
bool pindown_same_pages(unsigned long address, unsigned int count, const pte_t *ptes);

/* split.c */
int pindown_split_init(struct pindown_split *split);
void pindown_split_free(struct pindown_split *split);
bool pindown_split_note(struct pindown_split *split, struct pindown_span *span,
			const struct mmu_notifier_range *event);
bool pindown_split_spared(struct pindown_split *split, struct pindown_span *span);
void pindown_split_put_pages(struct pindown_split *split);

#endif
