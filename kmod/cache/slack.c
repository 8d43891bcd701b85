// SPDX-License-Identifier: GPL-2.0
/*
 * What a holder pins beyond its request.
 *
 * A 64-byte request that hits a 1 GiB entry pins all of that for as long as it is
 * held, even once the rest is unmapped. Nobody can tell beforehand how long that
 * will be, and a key that was handed out cannot shrink. So an entry serves a part
 * of itself only within a margin, and what the margin could leave pinned, its
 * slack, counts against an allowance: a small share of the caller's limits.
 *
 * A margin only grows. Its slack comes back when the entry is deregistered.
 */
#include "internal.h"

#define MEMLOCK_SHARE 8		/* for the process */
#define MEMCG_SHARE 32		/* for the user. Each child of a fork() may copy the slack. */
#define NODE_SHARE 8		/* for the user, where no cgroup sets a limit */
#define NODE_SHARE_IN_USE 2	/* the same, for parts of an entry that is held anyway */

/**
 * pindown_memlock_limit() - the bytes that the current process may pin, or ULONG_MAX
 */
unsigned long pindown_memlock_limit(void)
{
	unsigned long bytes = rlimit(RLIMIT_MEMLOCK);

	return bytes == RLIM_INFINITY || ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK) ?
	       ULONG_MAX : bytes;
}

static unsigned long slack(const struct pindown_entry *entry, u8 margin)
{
	return min(2 * (BIT(margin) - PAGE_SIZE), pindown_pinned_size(&entry->range) - PAGE_SIZE);
}

static atomic_long_t *counter(const struct pindown_entry *entry, enum pindown_scope scope)
{
	return &entry->cache->accounts.of[scope]->slack;
}

static void count_slack(const struct pindown_entry *entry, long bytes)
{
	atomic_long_add(bytes, counter(entry, PINDOWN_PROCESS));
	atomic_long_add(bytes, counter(entry, PINDOWN_USER));
}

/* @added has been counted already, so racing callers cannot both take the last of it. */
static bool within_allowance(const struct pindown_entry *entry, unsigned long added,
			     unsigned int reserve_shift)
{
	unsigned long of_process = atomic_long_read(counter(entry, PINDOWN_PROCESS));
	unsigned long of_user = atomic_long_read(counter(entry, PINDOWN_USER));
	unsigned long memcg = pindown_memcg_limit(), node = totalram_pages();

	if (of_process << reserve_shift > pindown_memlock_limit() / MEMLOCK_SHARE)
		return false;
	if (memcg < node)
		return PHYS_PFN(of_user << reserve_shift) <= memcg / MEMCG_SHARE;
	if (pindown_is_published(entry) && pindown_holders(atomic64_read(entry->word)))
		return PHYS_PFN(of_user - added) <= node / NODE_SHARE_IN_USE;
	return PHYS_PFN(of_user << reserve_shift) <= node / NODE_SHARE;
}

static bool widen(struct pindown_entry *entry, u8 margin, unsigned int reserve_shift)
{
	unsigned long added = slack(entry, margin) - slack(entry, entry->margin);

	count_slack(entry, added);
	if (!within_allowance(entry, added, reserve_shift)) {
		count_slack(entry, -added);
		return false;
	}
	entry->margin = margin;
	if (pindown_is_published(entry))
		WRITE_ONCE(entry->slot->margin, margin);
	return true;
}

static u8 any_part(const struct pindown_entry *entry)
{
	return fls_long(entry->range.end - entry->range.start - 1);
}

/**
 * pindown_allow_part() - see that an entry's margin covers a request, if it can
 * @entry: pending, or else the caller holds the cache's lock
 * @part: which @entry serves
 *
 * Context: The entry's process.
 */
bool pindown_allow_part(struct pindown_entry *entry, const struct pindown_range *part)
{
	u8 needed = fls_long((part->start - entry->range.start) | (entry->range.end - part->end));

	return needed <= entry->margin || widen(entry, any_part(entry), 0) ||
	       widen(entry, needed, 0);
}

/**
 * pindown_allow_parts_early() - spare a new entry's first part its ioctl
 * @entry: pending
 *
 * Most entries never serve a part, so this leaves half of the allowance alone.
 *
 * Context: The entry's process.
 */
void pindown_allow_parts_early(struct pindown_entry *entry)
{
	if (!(entry->range.access & PINDOWN_ACCESS_EXACT) && any_part(entry) > entry->margin)
		widen(entry, any_part(entry), 1);
}

/**
 * pindown_return_slack() - give back what an entry's margin took
 * @entry: about to be freed
 */
void pindown_return_slack(struct pindown_entry *entry)
{
	if (entry->margin > PAGE_SHIFT)
		count_slack(entry, -slack(entry, entry->margin));
}
