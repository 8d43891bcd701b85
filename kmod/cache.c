// SPDX-License-Identifier: GPL-2.0
/* A cache's life, from attach to close or device removal, and its settings. */
#include "pindown.h"

#include <linux/moduleparam.h>
#include <linux/sched/mm.h>
#include <linux/user_namespace.h>

/* These three are under pindown_caches_lock. */
unsigned int pindown_admin_policy = PINDOWN_POLICY_COVERING;
struct pindown_counters pindown_closed_counters;
static DEFINE_XARRAY(devices);

static void kill_remote(struct pindown_entry *entry, void *unused)
{
	if (entry->state == PINDOWN_LIVE &&
	    (entry->range.access & PINDOWN_ACCESS_REMOTE))
		pindown_kill(entry, PINDOWN_CAUSE_REQUEST);
}

static void apply_policy(struct pindown_cache *cache)
{
	u32 policy = min(cache->own_policy, pindown_admin_policy);

	lockdep_assert_held(&pindown_caches_lock);

	if (policy == cache->policy)
		return;
	/* A pending entry that this misses meets the new policy in publish(). */
	spin_lock(&cache->lock);
	WRITE_ONCE(cache->policy, policy);
	WRITE_ONCE(cache->header->policy, policy);
	spin_unlock(&cache->lock);
	pindown_visit(cache, kill_remote, NULL);
}

static const char *const policy_names[] = { "off", "exact", "covering" };

static int set_admin_policy(const char *text, const struct kernel_param *param)
{
	int index = sysfs_match_string(policy_names, text);
	struct pindown_cache *cache;
	unsigned long id;

	if (index < 0) {
		pr_err("remote takes off, exact or covering\n");
		return index;
	}
	mutex_lock(&pindown_caches_lock);
	pindown_admin_policy = PINDOWN_POLICY_OFF + index;
	xa_for_each(&pindown_caches, id, cache)
		apply_policy(cache);
	mutex_unlock(&pindown_caches_lock);
	return 0;
}

static int get_admin_policy(char *text, const struct kernel_param *param)
{
	return sprintf(text, "%s\n",
		       policy_names[pindown_admin_policy - PINDOWN_POLICY_OFF]);
}

static const struct kernel_param_ops policy_ops = {
	.set = set_admin_policy,
	.get = get_admin_policy,
};

module_param_cb(remote, &policy_ops, NULL, 0644);
MODULE_PARM_DESC(remote, "The loosest policy for remote keys: off, exact or covering");

int pindown_configure(struct pindown_cache *cache,
		      const struct pindown_ioc_configure *cmd)
{
	if (cmd->policy < PINDOWN_POLICY_OFF || cmd->policy > PINDOWN_POLICY_COVERING)
		return -EINVAL;

	mutex_lock(&pindown_caches_lock);
	WRITE_ONCE(cache->own_limit[PINDOWN_BYTES], cmd->max_bytes);
	WRITE_ONCE(cache->own_limit[PINDOWN_ENTRIES], cmd->max_entries);
	WRITE_ONCE(cache->own_idle_ms, cmd->idle_ms);
	cache->own_policy = cmd->policy;
	apply_policy(cache);
	mutex_unlock(&pindown_caches_lock);

	pindown_fit_limits(cache);
	pindown_reap(cache);
	mod_delayed_work(system_dfl_wq, &cache->sweep_work, 0);
	return 0;
}

struct invalidation {
	struct pindown_ioc_invalidate *cmd;
	u64 last;
};

static void kill_by_key(struct pindown_entry *entry, void *arg)
{
	const struct invalidation *which = arg;
	u32 key = which->cmd->key;

	if (entry->state == PINDOWN_LIVE && entry->range.start <= which->last &&
	    entry->range.end > which->cmd->start &&
	    (entry->slot->lkey == key || entry->slot->rkey == key)) {
		pindown_kill(entry, PINDOWN_CAUSE_REQUEST);
		which->cmd->count++;
	}
}

int pindown_invalidate(struct pindown_cache *cache,
		       struct pindown_ioc_invalidate *cmd)
{
	struct invalidation which = { .cmd = cmd };
	struct pindown_entry *entry;

	if ((cmd->flags & ~PINDOWN_INVALIDATE_KEY) || !cmd->length ||
	    check_add_overflow(cmd->start, cmd->length - 1, &which.last))
		return -EINVAL;

	cmd->count = 0;
	if (cmd->flags & PINDOWN_INVALIDATE_KEY) {
		pindown_visit(cache, kill_by_key, &which);
	} else {
		spin_lock(&cache->lock);
		while ((entry = pindown_first(cache, cmd->start, which.last))) {
			pindown_kill(entry, PINDOWN_CAUSE_REQUEST);
			cmd->count++;
			cond_resched_lock(&cache->lock);
		}
		spin_unlock(&cache->lock);
	}
	pindown_reap(cache);
	return 0;
}

static void free_cache(struct kref *ref)
{
	struct pindown_cache *cache = container_of(ref, struct pindown_cache, ref);
	u64 cookie;

	pindown_split_free(cache);
	while (!pindown_collect(cache, &cookie))
		cond_resched();
	xa_destroy(&cache->entries);
	pindown_table_free(cache);
	pindown_accounts_leave(cache);
	mmdrop(cache->mm);
	put_pid(cache->pid);
	put_user_ns(cache->user_ns);
	kfree(cache);
}

void pindown_cache_put(struct pindown_cache *cache)
{
	kref_put(&cache->ref, free_cache);
}

static struct pindown_cache *new_cache(const struct pindown_ioc_attach *cmd)
{
	struct pindown_cache *cache;

	cache = kzalloc(struct_size(cache, loans, nr_node_ids), GFP_KERNEL_ACCOUNT);
	if (!cache)
		return NULL;

	kref_init(&cache->ref);
	cache->flags = cmd->flags;
	cache->pd_number = cmd->pd_number;
	cache->uid = current_euid();
	cache->user_ns = get_user_ns(current_user_ns());
	cache->pid = get_pid(task_tgid(current));
	cache->mm = current->mm;
	mmgrab(cache->mm);
	get_task_comm(cache->comm, current->group_leader);

	init_rwsem(&cache->attached_sem);
	spin_lock_init(&cache->lock);
	mutex_init(&cache->reap_lock);
	xa_init_flags(&cache->pages, XA_FLAGS_ACCOUNT);
	xa_init_flags(&cache->entries, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&cache->probation);
	INIT_LIST_HEAD(&cache->proven);
	INIT_LIST_HEAD(&cache->doomed);
	INIT_LIST_HEAD(&cache->retired);
	INIT_DELAYED_WORK(&cache->reap_work, pindown_reap_work);
	INIT_WORK(&cache->recall_work, pindown_recall_work);
	pindown_sweep_init(cache);

	cache->own_limit[PINDOWN_BYTES] = PINDOWN_UNLIMITED;
	cache->own_limit[PINDOWN_ENTRIES] = PINDOWN_UNLIMITED;
	cache->own_idle_ms = PINDOWN_UNLIMITED;
	cache->own_policy = PINDOWN_POLICY_EXACT;
	return cache;
}

/* Under the lock, a device in the table is not yet being removed. */
static int join_device(struct pindown_cache *cache,
		       const struct pindown_ioc_attach *cmd)
{
	struct ib_device *device = xa_load(&devices, cmd->device_index);
	static u32 next_id;
	int err;

	lockdep_assert_held(&pindown_caches_lock);

	if (!device)
		return -ENODEV;
	err = pindown_pd_hold(&cache->pd, device, cmd);
	if (err)
		return err;

	cache->device = device;
	/* The other half of the adapter's keys is for what is not cached. */
	cache->device_entries = device->attrs.max_mr > 0 ? device->attrs.max_mr / 2 :
							   ULONG_MAX;
	strscpy(cache->device_name, device->name, sizeof(cache->device_name));
	cache->attached = true;
	apply_policy(cache);

	err = pindown_check_driver(device, cmd->flags) ?:
	      pindown_accounts_join(cache) ?:
	      xa_alloc_cyclic(&pindown_caches, &cache->id, cache, xa_limit_31b,
			      &next_id, GFP_KERNEL);
	if (err >= 0)
		return 0;
	pindown_pd_drop(&cache->pd);
	return err;
}

struct pindown_cache *pindown_attach(const struct pindown_ioc_attach *cmd)
{
	struct pindown_cache *cache;
	int err;

	if (cmd->version != PINDOWN_ABI_VERSION)
		return ERR_PTR(-EPROTO);
	if (cmd->flags & ~(PINDOWN_ATTACH_TRACK | PINDOWN_ATTACH_HUGETLB |
			   PINDOWN_ATTACH_TRUST_PEERS))
		return ERR_PTR(-EINVAL);

	cache = new_cache(cmd);
	if (!cache)
		return ERR_PTR(-ENOMEM);
	err = pindown_table_init(cache) ?: pindown_split_init(cache);
	if (!err) {
		mutex_lock(&pindown_caches_lock);
		err = join_device(cache, cmd);
		mutex_unlock(&pindown_caches_lock);
	}
	if (!err)
		return cache;
	pindown_cache_put(cache);
	return ERR_PTR(err);
}

static void kill_held(struct pindown_entry *entry, void *unused)
{
	pindown_kill_held(entry);
}

void pindown_detach(struct pindown_cache *cache)
{
	u64 *closed = (u64 *)&pindown_closed_counters;
	unsigned int i;

	down_write(&cache->attached_sem);
	if (!cache->attached)
		goto unlock;
	cache->attached = false;

	cancel_delayed_work_sync(&cache->sweep_work);
	pindown_visit(cache, kill_held, NULL);
	pindown_reap(cache);
	pindown_loans_free(cache);
	cancel_delayed_work_sync(&cache->reap_work);
	pindown_pd_drop(&cache->pd);

	/* Last, so that a device's removal finds the cache and waits for this. */
	mutex_lock(&pindown_caches_lock);
	xa_erase(&pindown_caches, cache->id);
	for (i = 0; i < sizeof(cache->counters) / sizeof(u64); i++)
		closed[i] += ((u64 *)&cache->counters)[i];
	mutex_unlock(&pindown_caches_lock);
unlock:
	up_write(&cache->attached_sem);
}

static int add_device(struct ib_device *device)
{
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

struct removal {
	struct work_struct work;
	struct ib_device *device;
};

static void removal_work(struct work_struct *work)
{
	struct ib_device *device = container_of(work, struct removal, work)->device;
	struct pindown_cache *cache;
	unsigned long id;

	mutex_lock(&pindown_caches_lock);
	xa_erase(&devices, device->index);
	xa_for_each(&pindown_caches, id, cache) {
		if (cache->device != device)
			continue;
		kref_get(&cache->ref);
		mutex_unlock(&pindown_caches_lock);
		pindown_detach(cache);
		pindown_cache_put(cache);
		mutex_lock(&pindown_caches_lock);
	}
	mutex_unlock(&pindown_caches_lock);
}

/*
 * In a worker, because ours may be the last reference to a uverbs file. This
 * task's fput() would run only on its return to user space, and before that
 * uverbs waits for the file to be closed.
 */
static void remove_device(struct ib_device *device, void *unused)
{
	struct removal removal = { .device = device };

	INIT_WORK_ONSTACK(&removal.work, removal_work);
	queue_work(system_dfl_wq, &removal.work);
	flush_work(&removal.work);
	destroy_work_on_stack(&removal.work);
}

struct ib_client pindown_client = {
	.name = "pindown",
	.add = add_device,
	.remove = remove_device,
	.no_kverbs_req = true,	/* or EFA is never offered */
};
