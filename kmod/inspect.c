// SPDX-License-Identifier: GPL-2.0
/* What tools see of the caches, and who may look. */
#include "pindown.h"

#include <linux/sched/signal.h>
#include <linux/seq_file.h>

/* The test of ptrace_may_access(), which is not exported, without capabilities. */
static bool may_ptrace(struct task_struct *task)
{
	const struct cred *own = current_cred(), *its = __task_cred(task);

	if (!uid_eq(own->fsuid, its->uid) || !gid_eq(own->fsgid, its->gid) ||
	    !uid_eq(own->fsuid, its->euid) || !gid_eq(own->fsgid, its->egid) ||
	    !uid_eq(own->fsuid, its->suid) || !gid_eq(own->fsgid, its->sgid) ||
	    own->user_ns != its->user_ns ||
	    !cap_issubset(its->cap_permitted, own->cap_effective))
		return false;
	/* Pairs with commit_creds(), which ends dumpability first. */
	smp_rmb();
	return pindown_dumpable(task);
}

/* Any thread will do that still has the address space: the first may have left. */
static bool owner_is_traceable(const struct pindown_cache *cache)
{
	struct task_struct *leader, *thread;
	bool found = false, traceable = false;

	rcu_read_lock();
	leader = pid_task(cache->pid, PIDTYPE_TGID);
	if (leader) {
		for_each_thread(leader, thread) {
			task_lock(thread);
			found = thread->mm == cache->mm;
			traceable = found && may_ptrace(thread);
			task_unlock(thread);
			if (found)
				break;
		}
	}
	rcu_read_unlock();
	return traceable;
}

/* Addresses give a layout away, so this follows the rules of ptrace. */
static bool visible(const struct pindown_cache *cache)
{
	if (cache->mm == current->mm)
		return true;
	return pid_vnr(cache->pid) &&
	       (owner_is_traceable(cache) ||
		ns_capable_noaudit(cache->user_ns, CAP_SYS_ADMIN));
}

/* A reference to cache @id, or to the @next visible one after it, or NULL. */
struct pindown_cache *pindown_find_visible(u32 id, bool next)
{
	unsigned long index, first = (unsigned long)id + next;
	struct pindown_cache *cache;

	mutex_lock(&pindown_caches_lock);
	xa_for_each_range(&pindown_caches, index, cache, first,
			  next ? ULONG_MAX : first) {
		if (visible(cache)) {
			kref_get(&cache->ref);
			break;
		}
	}
	mutex_unlock(&pindown_caches_lock);
	return cache;
}

static bool published(const struct pindown_entry *entry)
{
	return entry->state == PINDOWN_LIVE || entry->state == PINDOWN_DEAD;
}

static void tally(struct pindown_entry *entry, void *arg)
{
	struct pindown_ioc_query *cmd = arg;

	if (!published(entry))
		return;
	if (pindown_holders(pindown_observe(entry))) {
		cmd->held_entries++;
		cmd->held_bytes += pindown_span(&entry->range);
	} else if (entry->state == PINDOWN_LIVE) {
		cmd->idle_bytes += pindown_span(&entry->range);
	}
}

void pindown_query(struct pindown_cache *cache, struct pindown_ioc_query *cmd)
{
	*cmd = (struct pindown_ioc_query){
		.size = cmd->size,
		.flags = cmd->flags,
		.id = cache->id,
		.pid = pid_vnr(cache->pid),
		.uid = from_kuid_munged(current_user_ns(), cache->uid),
		.attach_flags = cache->flags,
		.policy = READ_ONCE(cache->policy),
		.pd_number = cache->pd_number,
		.entries = pindown_used(cache, PINDOWN_CACHE, PINDOWN_ENTRIES),
		.bytes = pindown_used(cache, PINDOWN_CACHE, PINDOWN_BYTES),
	};
	strscpy_pad(cmd->comm, cache->comm, sizeof(cmd->comm));
	strscpy_pad(cmd->device, cache->device_name, sizeof(cmd->device));
	pindown_visit(cache, tally, cmd);

	spin_lock(&cache->lock);
	cmd->counters = cache->counters;
	spin_unlock(&cache->lock);
}

static void describe(struct pindown_entry *entry, struct pindown_entry_info *info)
{
	u32 holders = pindown_holders(pindown_observe(entry));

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
		.dead = entry->state == PINDOWN_DEAD,
	};
}

/* The lock is held for one entry at a time, so the owner is not stalled. */
int pindown_list(struct pindown_cache *cache, struct pindown_ioc_list *cmd)
{
	struct pindown_entry_info __user *out = u64_to_user_ptr(cmd->entries);
	struct pindown_entry_info info;
	struct pindown_entry *entry;
	unsigned long slot = cmd->cursor;
	u32 room = cmd->count;
	bool shown;

	for (cmd->count = 0; cmd->count < room; cmd->cursor = ++slot) {
		spin_lock(&cache->lock);
		entry = xa_find(&cache->entries, &slot, ULONG_MAX, XA_PRESENT);
		shown = entry && published(entry);
		if (shown)
			describe(entry, &info);
		spin_unlock(&cache->lock);
		if (!entry)
			break;
		if (shown && copy_to_user(out + cmd->count++, &info, sizeof(info)))
			return -EFAULT;
		cond_resched();
	}
	return 0;
}

static struct pindown_amount admin_limit(enum pindown_scope scope)
{
	return (struct pindown_amount){
		.bytes = pindown_admin_limit(scope, PINDOWN_BYTES),
		.entries = pindown_admin_limit(scope, PINDOWN_ENTRIES),
	};
}

void pindown_node_info(struct pindown_ioc_node *cmd)
{
	*cmd = (struct pindown_ioc_node){
		.size = cmd->size,
		.version = PINDOWN_ABI_VERSION,
		.kernel_mrs = READ_ONCE(pindown_kernel_mrs),
		.idle_ms = READ_ONCE(pindown_idle_ms),
		.process_limit = admin_limit(PINDOWN_PROCESS),
		.user_limit = admin_limit(PINDOWN_USER),
		.node_limit = admin_limit(PINDOWN_NODE),
		.used.bytes = pindown_node_used(PINDOWN_BYTES),
		.used.entries = pindown_node_used(PINDOWN_ENTRIES),
	};
	mutex_lock(&pindown_caches_lock);
	cmd->policy = pindown_admin_policy;
	if (ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN))
		cmd->closed = pindown_closed_counters;
	mutex_unlock(&pindown_caches_lock);
}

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
