// SPDX-License-Identifier: GPL-2.0
/* What a process or the administrator asks of a whole cache. */
#include <linux/moduleparam.h>

#include "limits/limits.h"
#include "request.h"

unsigned int pindown_admin_policy = PINDOWN_POLICY_COVERING;

static void kill_remote(struct pindown_entry *entry, void *unused)
{
	if (entry->range.access & PINDOWN_ACCESS_REMOTE)
		pindown_kill(entry, PINDOWN_CAUSE_REQUEST);
}

/**
 * pindown_apply_policy() - put the stricter of the two policies in force
 * @cache: the cache, after its own or the administrator's has been set
 *
 * Context: May sleep.
 */
void pindown_apply_policy(struct pindown_cache *cache)
{
	bool changed;
	u32 policy;

	pindown_lock(cache);
	policy = min(READ_ONCE(cache->settings.policy), READ_ONCE(pindown_admin_policy));
	changed = policy != cache->policy;
	WRITE_ONCE(cache->policy, policy);
	WRITE_ONCE(cache->table.header->policy, policy);
	pindown_unlock(cache);

	/* A pending entry that this misses meets the new policy in pindown_publish(). */
	if (changed)
		pindown_visit_entries(cache, kill_remote, NULL);
}

/* Only user space can fence a key, so here "fenced" is another name for "off". */
static const char *const policy_names[] = { "fenced", "off", "exact", "covering" };
static int policy_index = PINDOWN_POLICY_COVERING;

static int set_admin_policy(const char *text, const struct kernel_param *param)
{
	int index = sysfs_match_string(policy_names, text);
	struct pindown_cache *cache;
	unsigned long id;

	if (index < 0) {
		pr_err("remote takes off, fenced, exact or covering\n");
		return index;
	}
	policy_index = index;
	/* Pairs with pindown_attach(): this finds the cache, or that finds the policy. */
	smp_store_mb(pindown_admin_policy, max_t(int, index, PINDOWN_POLICY_OFF));
	pindown_for_each_cache(id, cache) {
		pindown_apply_policy(cache);
		pindown_cache_put(cache);
	}
	return 0;
}

static int get_admin_policy(char *text, const struct kernel_param *param)
{
	return sprintf(text, "%s\n", policy_names[policy_index]);
}

static const struct kernel_param_ops policy_ops = {
	.set = set_admin_policy,
	.get = get_admin_policy,
};

module_param_cb(remote, &policy_ops, NULL, 0644);
MODULE_PARM_DESC(remote, "The loosest policy for remote keys: off, fenced, exact or covering");

/**
 * pindown_configure() - PINDOWN_IOC_CONFIGURE
 * @cache: attached
 * @cmd: the argument
 *
 * Context: May sleep.
 */
int pindown_configure(struct pindown_cache *cache, const struct pindown_ioc_configure *cmd)
{
	if (cmd->reserved || cmd->policy < PINDOWN_POLICY_OFF ||
	    cmd->policy > PINDOWN_POLICY_COVERING)
		return -EINVAL;

	WRITE_ONCE(cache->settings.limit[PINDOWN_BYTES], cmd->max_bytes);
	WRITE_ONCE(cache->settings.limit[PINDOWN_ENTRIES], cmd->max_entries);
	WRITE_ONCE(cache->settings.idle_ms, cmd->idle_ms);
	WRITE_ONCE(cache->settings.policy, cmd->policy);
	pindown_apply_policy(cache);

	if (xa_empty(&cache->entries))
		return 0;
	pindown_fit_limits(cache);
	pindown_reap(cache);
	return 0;
}

struct invalidation {
	struct pindown_cache *cache;
	struct pindown_ioc_invalidate *cmd;
	u64 last;
};

static void kill_if_meant(struct pindown_span *span, void *arg)
{
	struct pindown_entry *entry = container_of(span, struct pindown_entry, span);
	const struct invalidation *meant = arg;
	struct pindown_ioc_invalidate *cmd = meant->cmd;

	if (span->ops != &pindown_entry_ops || entry->cache != meant->cache ||
	    !pindown_is_indexed(entry) || entry->range.start > meant->last ||
	    entry->range.end <= cmd->start)
		return;
	if ((cmd->flags & PINDOWN_INVALIDATE_KEY) && entry->slot->lkey != cmd->key &&
	    entry->slot->rkey != cmd->key)
		return;
	pindown_kill(entry, PINDOWN_CAUSE_REQUEST);
	cmd->count++;
}

/**
 * pindown_invalidate() - PINDOWN_IOC_INVALIDATE
 * @cache: attached
 * @cmd: the argument
 *
 * Context: May sleep.
 */
int pindown_invalidate(struct pindown_cache *cache, struct pindown_ioc_invalidate *cmd)
{
	struct invalidation meant = { cache, cmd };

	if ((cmd->flags & ~PINDOWN_INVALIDATE_KEY) || cmd->reserved || !cmd->length ||
	    check_add_overflow(cmd->start, cmd->length - 1, &meant.last))
		return -EINVAL;

	cmd->count = 0;
	pindown_lock(cache);
	pindown_watcher_walk(cache->watcher, cmd->start, meant.last, true, kill_if_meant, &meant);
	pindown_unlock(cache);
	pindown_reap(cache);
	return 0;
}

struct flush {
	u64 min_length;
	u32 count;
};

static void flush_entry(struct pindown_entry *entry, void *arg)
{
	struct flush *flush = arg;

	if (entry->state == PINDOWN_LIVE &&
	    entry->range.end - entry->range.start >= flush->min_length)
		flush->count += pindown_kill_idle(entry, PINDOWN_CAUSE_FLUSH);
	pindown_queue_if_released(entry);
}

/**
 * pindown_flush() - deregister idle entries
 * @cache: attached or not
 * @min_length: spare the entries that are shorter
 *
 * Context: Any task. May sleep.
 * Return: how many went.
 */
u32 pindown_flush(struct pindown_cache *cache, u64 min_length)
{
	struct flush flush = { .min_length = min_length };

	pindown_visit_entries(cache, flush_entry, &flush);
	pindown_reap(cache);
	return flush.count;
}
