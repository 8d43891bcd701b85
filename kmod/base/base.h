/* SPDX-License-Identifier: GPL-2.0 */
/* What every folder may use: the administrator's settings, and pages shared with user space. */
#ifndef PINDOWN_BASE_H
#define PINDOWN_BASE_H

#include <linux/mm.h>
#include <linux/xarray.h>

/* What a limit applies to. A cache is a member of one account of each scope. */
enum pindown_scope {
	PINDOWN_CACHE,
	PINDOWN_PROCESS,
	PINDOWN_USER,
	PINDOWN_DEVICE,
	PINDOWN_NODE,
	PINDOWN_NR_SCOPES
};

enum pindown_unit { PINDOWN_BYTES, PINDOWN_ENTRIES, PINDOWN_NR_UNITS };

/* A fraction has at most six digits. */
#define PINDOWN_SIZE_SCALE 1000000UL

struct pindown_size {
	unsigned long amount;	/* bytes, or percent times PINDOWN_SIZE_SCALE */
	bool percent;		/* of the node's memory, which can change */
};

/* pages.c */
void *pindown_pages_at(struct xarray *pages, unsigned long offset,
		       void (*init)(void *page));
vm_fault_t pindown_pages_fault(struct xarray *pages, pgoff_t index, struct vm_fault *fault);
void pindown_pages_free(struct xarray *pages);

/* params.c */
extern unsigned int pindown_idle_ms;
extern bool pindown_kernel_mrs;
u64 pindown_admin_limit(enum pindown_scope scope, enum pindown_unit unit);

/* size.c */
int pindown_parse_size(const char *text, struct pindown_size *size);
int pindown_parse_time(const char *text, unsigned int *ms);
bool pindown_is_word(const char *text, const char *word);
int pindown_print_size(char *text, const struct pindown_size *size);
u64 pindown_size_in_bytes(const struct pindown_size *size, unsigned long total_pages);

#endif
