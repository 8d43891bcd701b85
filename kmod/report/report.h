/* SPDX-License-Identifier: GPL-2.0 */
/* What tools see, while a process runs and after it has ended. */
#ifndef PINDOWN_REPORT_H
#define PINDOWN_REPORT_H

#include "cache/cache.h"

/* inspect.c */
struct pindown_cache *pindown_find_visible(u32 id, bool next);
void pindown_query(struct pindown_cache *cache, struct pindown_ioc_query *cmd);
int pindown_list(struct pindown_cache *cache, struct pindown_ioc_list *cmd);
void pindown_count_closed(const struct pindown_counters *counters);
void pindown_node_info(struct pindown_ioc_node *cmd);
void pindown_fdinfo(struct pindown_cache *cache, struct seq_file *out);

/* jobs.c */
int pindown_job_query(struct pindown_ioc_job *cmd);
void pindown_jobs_exit(void);

/* history.c */
void pindown_history_add(struct pindown_cache *cache);
int pindown_history_guard(struct pindown_ioc_guard *cmd);
int pindown_history_query(struct pindown_ioc_query *cmd);
u64 pindown_history_stale_keys(void);
void pindown_history_exit(void);

#endif
