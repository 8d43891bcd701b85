// SPDX-License-Identifier: GPL-2.0
/* The kernel owns the MRs: it registers in the ioctl, and deregisters at any time. */
#include "internal.h"
#include "request/request.h"

/* Faulting pages in can raise events too, so a second attempt is common. */
#define MAX_ATTEMPTS 3

/* Whether an event has overtaken the registration, and has ended since. */
static bool watch_again(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	bool again;

	if (pindown_span_intact(&entry->span))
		return false;
	pindown_lock(cache);
	pindown_span_unwatch(cache->watcher, &entry->span);
	again = pindown_span_watch(cache->watcher, &entry->span);
	cache->counters.registrations += again;
	cache->counters.races += again;
	pindown_unlock(cache);
	return again;
}

/* An MR that cannot be taken back serves its caller, but must not be cached. */
static bool take_back(struct pindown_entry *entry)
{
	if (!pindown_mr_deregister(&entry->mr))
		return true;
	pindown_lock(entry->cache);
	pindown_span_mute(&entry->span);
	pindown_unlock(entry->cache);
	return false;
}

static int register_now(struct pindown_entry *entry, struct pindown_ioc_acquire *cmd)
{
	int attempt = 1, err;

	do {
		err = pindown_mr_register(&entry->mr, entry->cache->pd.pd, &entry->range);
		if (err)
			break;
		if (attempt++ == MAX_ATTEMPTS || !watch_again(entry) || !take_back(entry)) {
			pindown_publish(entry, entry->mr.mr->lkey, entry->mr.mr->rkey);
			return 0;
		}
		err = pindown_check_range(entry->cache, &entry->range);
	} while (!err);

	pindown_abandon(entry);
	return err;
}

static bool deregister_now(struct pindown_entry *entry)
{
	if (!pindown_mr_deregister(&entry->mr))
		return true;
	pindown_lock(entry->cache);
	pindown_retry_later(entry);
	pindown_unlock(entry->cache);
	return false;
}

/* The library owns the entries for memory windows, and those may be the ones that are queued. */
static bool unless_left_to_the_library(const struct pindown_cache *cache)
{
	return !READ_ONCE(cache->has_offered) || pindown_library_owner.worth_waiting_for(cache);
}

const struct pindown_owner_ops pindown_kernel_owner = {
	.register_entry = register_now,
	.deregister_entry = deregister_now,
	.worth_waiting_for = unless_left_to_the_library,
	.pins = true,
};
