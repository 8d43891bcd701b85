/* SPDX-License-Identifier: GPL-2.0 */
/* What only this folder calls. */
#ifndef PINDOWN_REPORT_INTERNAL_H
#define PINDOWN_REPORT_INTERNAL_H

#include "report.h"

/* readers.c */
struct pindown_readers pindown_readers_of(const struct pindown_cache *cache);
struct pindown_readers pindown_readers_of_current(void);
bool pindown_may_read(const struct pindown_readers *readers, struct pid *pid,
		      struct user_namespace *user_ns);

/* jobs.c */
void pindown_job_count(kuid_t uid, const char *label, const struct pindown_job_sums *more);

#endif
