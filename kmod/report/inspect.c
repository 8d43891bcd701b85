// SPDX-License-Identifier: GPL-2.0
/* What tools see of the caches. */
#include <linux/seq_file.h>

#include "base/base.h"
#include "internal.h"
#include "request/request.h"

static bool visible(const struct pindown_cache *cache)
{
	struct pindown_readers readers;

	if (pindown_is_mine(cache))
		return true;
	readers = pindown_readers_of(cache);
	return pindown_may_read(&readers, cache->identity.pid, cache->identity.user_ns);
}

/**
 * pindown_find_visible() - a reference to a cache that the caller may see
 * @id: its id
 * @next: take the first attached one after @id instead
 *
 * A cache that is detached shows only to its own process, and only by its id.
 *
 * Context: May sleep.
 * Return: the cache, or NULL.
 */
struct pindown_cache *pindown_find_visible(u32 id, bool next)
{
	unsigned long index = (unsigned long)id + next, last = next ? ULONG_MAX : id;
	struct pindown_cache *cache;

	for (; (cache = pindown_cache_get(&pindown_caches, &index, last)); index++) {
		if (READ_ONCE(cache->attached) ? visible(cache) : !next && pindown_is_mine(cache))
			break;
		pindown_cache_put(cache);
		cond_resched();
	}
	return cache;
}

static void tally(struct pindown_entry *entry, void *arg)
{
	struct pindown_ioc_query *cmd = arg;

	if (!pindown_is_published(entry))
		return;
	if (pindown_holders(pindown_note_use(entry))) {
		cmd->held_entries++;
		cmd->held_bytes += pindown_pinned_size(&entry->range);
	} else if (entry->state == PINDOWN_LIVE) {
		cmd->idle_bytes += pindown_pinned_size(&entry->range);
	}
}

/**
 * pindown_query() - PINDOWN_IOC_QUERY
 * @cache: the cache
 * @cmd: the argument
 *
 * Context: May sleep.
 */
void pindown_query(struct pindown_cache *cache, struct pindown_ioc_query *cmd)
{
	pindown_finish_uncharges(cache);
	*cmd = (struct pindown_ioc_query){
		.size = cmd->size,
		.flags = cmd->flags,
		.id = cache->id,
		.pid = pid_vnr(cache->identity.pid),
		.uid = from_kuid_munged(current_user_ns(), cache->identity.uid),
		.attach_flags = cache->identity.flags,
		.policy = READ_ONCE(cache->policy),
		.pd_number = cache->identity.pd_number,
		.entries = pindown_used(&cache->accounts, PINDOWN_CACHE, PINDOWN_ENTRIES),
		.bytes = pindown_used(&cache->accounts, PINDOWN_CACHE, PINDOWN_BYTES),
	};
	strscpy_pad(cmd->comm, cache->identity.comm, sizeof(cmd->comm));
	strscpy_pad(cmd->device, cache->identity.device_name, sizeof(cmd->device));
	memcpy(cmd->job, cache->identity.job, sizeof(cmd->job));
	cmd->passed_on = READ_ONCE(cache->table.notes->passed_on);
	cmd->passed_on_by_policy = READ_ONCE(cache->table.notes->passed_on_by_policy);
	pindown_visit_entries(cache, tally, cmd);

	pindown_lock(cache);
	cmd->counters = cache->counters;
	cmd->misses = cache->misses;
	pindown_unlock(cache);
}

static void describe(struct pindown_entry *entry, struct pindown_entry_info *info)
{
	u32 holders = pindown_holders(pindown_note_use(entry));

	*info = (struct pindown_entry_info){
		.start = entry->range.start,
		.length = entry->range.end - entry->range.start,
		.iova = entry->range.start + entry->range.iova_offset,
		.access = entry->range.access,
		.lkey = entry->slot->lkey,
		.rkey = entry->slot->rkey,
		.holders = holders,
		.hits = entry->hits,
		.idle_ms = jiffies_to_msecs(jiffies - entry->last_used),
		.node = entry->nid,
		.dead = entry->state != PINDOWN_LIVE,
	};
}

/**
 * pindown_list() - PINDOWN_IOC_LIST
 * @cache: visible to the caller
 * @cmd: the argument
 *
 * Context: May sleep. Locks one entry at a time, so the cache's process is not stalled.
 */
int pindown_list(struct pindown_cache *cache, struct pindown_ioc_list *cmd)
{
	struct pindown_entry_info __user *out = u64_to_user_ptr(cmd->entries);
	struct pindown_entry_info info;
	struct pindown_entry *entry;
	unsigned long slot = cmd->cursor;
	u32 room = cmd->count;
	bool shown;

	for (cmd->count = 0; cmd->count < room; cmd->cursor = ++slot) {
		pindown_lock(cache);
		entry = xa_find(&cache->entries, &slot, ULONG_MAX, XA_PRESENT);
		shown = entry && pindown_is_published(entry);
		if (shown)
			describe(entry, &info);
		pindown_unlock(cache);
		if (!entry)
			break;
		if (shown && copy_to_user(out + cmd->count++, &info, sizeof(info)))
			return -EFAULT;
		cond_resched();
	}
	return 0;
}

static DEFINE_SPINLOCK(closed_lock);
static struct pindown_counters closed_counters;

/**
 * pindown_count_closed() - add to the node's sums
 * @counters: of a cache that has been detached
 */
void pindown_count_closed(const struct pindown_counters *counters)
{
	unsigned int i;

	spin_lock(&closed_lock);
	for (i = 0; i < sizeof(*counters) / sizeof(u64); i++)
		((u64 *)&closed_counters)[i] += ((const u64 *)counters)[i];
	spin_unlock(&closed_lock);
}

static struct pindown_amount admin_limit(enum pindown_scope scope)
{
	return (struct pindown_amount){
		.bytes = pindown_admin_limit(scope, PINDOWN_BYTES),
		.entries = pindown_admin_limit(scope, PINDOWN_ENTRIES),
	};
}

/**
 * pindown_node_info() - PINDOWN_IOC_NODE
 * @cmd: the argument
 */
void pindown_node_info(struct pindown_ioc_node *cmd)
{
	*cmd = (struct pindown_ioc_node){
		.size = cmd->size,
		.version = PINDOWN_ABI_VERSION,
		.policy = READ_ONCE(pindown_admin_policy),
		.kernel_mrs = READ_ONCE(pindown_kernel_mrs),
		.idle_ms = READ_ONCE(pindown_idle_ms),
		.process_limit = admin_limit(PINDOWN_PROCESS),
		.user_limit = admin_limit(PINDOWN_USER),
		.node_limit = admin_limit(PINDOWN_NODE),
		.used.bytes = pindown_node_used(PINDOWN_BYTES),
		.used.entries = pindown_node_used(PINDOWN_ENTRIES),
	};
	if (!ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN))
		return;
	spin_lock(&closed_lock);
	cmd->closed = closed_counters;
	spin_unlock(&closed_lock);
}

/**
 * pindown_fdinfo() - describe a cache in /proc/PID/fdinfo, if the reader may see it
 * @cache: the cache
 * @out: the file
 *
 * Context: May sleep.
 */
void pindown_fdinfo(struct pindown_cache *cache, struct seq_file *out)
{
	struct pindown_ioc_query now = {};

	/* The descriptor may have been passed to another user. */
	if (!visible(cache))
		return;
	pindown_query(cache, &now);
	seq_printf(out, "pindown-id:\t%u\n", now.id);
	seq_printf(out, "pindown-device:\t%s\n", now.device);
	seq_printf(out, "pindown-entries:\t%llu\n", now.entries);
	seq_printf(out, "pindown-bytes:\t%llu\n", now.bytes);
	seq_printf(out, "pindown-held-bytes:\t%llu\n", now.held_bytes);
	seq_printf(out, "pindown-idle-bytes:\t%llu\n", now.idle_bytes);
	seq_printf(out, "pindown-hits:\t%llu\n", now.counters.hits);
	seq_printf(out, "pindown-misses:\t%llu\n", now.counters.misses);
}
