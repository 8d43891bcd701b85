// SPDX-License-Identifier: GPL-2.0
/* The kernel owns the MRs: it registers in the ioctl, and deregisters at any time. */
#include "cache.h"

/* Faulting pages in can raise events too, so a second attempt is common. */
#define MAX_ATTEMPTS 3

/* Whether an event has overtaken the registration, and has ended since. */
static bool watch_again(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	bool again;

	if (READ_ONCE(entry->span.watched))
		return false;
	pindown_lock(cache);
	again = pindown_span_watch(cache->watcher, &entry->span);
	cache->counters.registrations += again;
	cache->counters.races += again;
	pindown_unlock(cache);
	return again;
}

static int register_now(struct pindown_entry *entry, struct pindown_ioc_acquire *cmd)
{
	int attempt = 1, err;

	do {
		err = pindown_mr_register(&entry->mr, entry->cache->pd.pd, &entry->range);
		if (err)
			break;
		if (attempt++ == MAX_ATTEMPTS || !watch_again(entry)) {
			pindown_publish(entry, entry->mr.mr->lkey, entry->mr.mr->rkey);
			return 0;
		}
		pindown_mr_deregister(&entry->mr);
		err = pindown_check_pending(entry);
	} while (!err);

	pindown_abandon(entry);
	return err;
}

static bool deregister_now(struct pindown_entry *entry)
{
	pindown_mr_deregister(&entry->mr);
	return true;
}

const struct pindown_owner_ops pindown_kernel_owner = {
	.register_entry = register_now,
	.deregister_entry = deregister_now,
	.unpins = true,
};
