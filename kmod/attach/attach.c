// SPDX-License-Identifier: GPL-2.0
/* A cache's life, from attach to close or the removal of its device. */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/user_namespace.h>

#include "base/base.h"
#include "internal.h"
#include "limits/limits.h"
#include "owner/owner.h"
#include "report/report.h"
#include "request/request.h"

#define LAST_RETRIES 3		/* of MRs that the driver keeps, before their PD is let go */
#define LAST_RETRY_MS 100
#define ATTACH_FLAGS (PINDOWN_ATTACH_TRACK | PINDOWN_ATTACH_HUGETLB | PINDOWN_ATTACH_TRUST_PEERS)

/* Held for reading while a device is looked up and attached, so that it stays. */
static DECLARE_RWSEM(devices_sem);
static DEFINE_XARRAY(devices);

static int check_driver(struct ib_device *device, u32 flags)
{
	struct module *driver = device->ops.owner;

	if (pindown_peers_can_invalidate(device) && !(flags & PINDOWN_ATTACH_TRUST_PEERS))
		return -EREMOTE;
	if ((flags & PINDOWN_ATTACH_TRACK) ||
	    (pindown_takes_null_udata(device) && READ_ONCE(pindown_kernel_mrs)))
		return 0;

	pr_info_ratelimited("%s: the kernel does not register on driver %s\n",
			    dev_name(&device->dev), module_name(driver));
	return -EOPNOTSUPP;
}

/**
 * pindown_check_device_name() - PINDOWN_IOC_DEVICE
 * @cmd: the argument
 *
 * Context: May sleep. A device that is being renamed may be missed.
 */
int pindown_check_device_name(const struct pindown_ioc_device *cmd)
{
	struct ib_device *device;
	unsigned long index;
	int err = -ENODEV;

	if ((cmd->flags & ~ATTACH_FLAGS) || !memchr(cmd->name, 0, sizeof(cmd->name)))
		return -EINVAL;

	down_read(&devices_sem);
	xa_for_each(&devices, index, device)
		if (!strncmp(device->name, cmd->name, sizeof(cmd->name)) &&
		    rdma_dev_access_netns(device, current->nsproxy->net_ns))
			err = check_driver(device, cmd->flags);
	up_read(&devices_sem);
	return err;
}

static int hold_pd(struct pindown_pd *held, const struct pindown_ioc_attach *cmd)
{
	struct ib_device *device = xa_load(&devices, cmd->device_index);
	int err;

	lockdep_assert_held(&devices_sem);

	if (!device)
		return -ENODEV;
	err = pindown_pd_hold(held, device, cmd->uverbs_fd, cmd->pd_handle);
	if (err)
		return err;
	err = check_driver(device, cmd->flags);
	if (err)
		pindown_pd_drop(held);
	return err;
}

/* Making a watcher is dear, and must not hold up a device's removal, so this comes first. */
static int check_request(const struct pindown_ioc_attach *cmd)
{
	struct pindown_pd held;
	int err;

	if (cmd->version != PINDOWN_ABI_VERSION)
		return -EPROTO;
	if ((cmd->flags & ~ATTACH_FLAGS) || !memchr(cmd->job, 0, sizeof(cmd->job)))
		return -EINVAL;

	down_read(&devices_sem);
	err = hold_pd(&held, cmd);
	if (!err)
		pindown_pd_drop(&held);
	up_read(&devices_sem);
	return err;
}

static struct pindown_cache *new_cache(u32 flags)
{
	struct pindown_watcher *watcher = pindown_watcher_get();
	struct pindown_cache *cache;

	if (IS_ERR(watcher))
		return ERR_CAST(watcher);
	cache = kzalloc(struct_size(cache, usage, nr_node_ids), GFP_KERNEL_ACCOUNT);
	if (!cache) {
		pindown_watcher_put(watcher);
		return ERR_PTR(-ENOMEM);
	}

	kref_init(&cache->ref);
	cache->watcher = watcher;
	cache->owner = flags & PINDOWN_ATTACH_TRACK ? &pindown_library_owner :
						      &pindown_kernel_owner;
	cache->window_owner = &pindown_library_owner;
	cache->identity.flags = flags;
	cache->identity.uid = current_euid();
	cache->identity.user_ns = get_user_ns(current_user_ns());
	cache->identity.pid = get_pid(task_tgid(current));
	get_task_comm(cache->identity.comm, current->group_leader);
	cache->settings = (struct pindown_settings){
		.limit = { PINDOWN_UNLIMITED, PINDOWN_UNLIMITED },
		.idle_ms = PINDOWN_UNLIMITED,
		.policy = PINDOWN_POLICY_EXACT,
	};
	cache->policy = PINDOWN_POLICY_OFF;
	cache->cgroup = pindown_rdma_cgroup();
	pindown_note_memcg(cache);

	init_rwsem(&cache->attached_sem);
	xa_init_flags(&cache->entries, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	pindown_lru_init(&cache->lru);
	pindown_reaper_init(&cache->reaper);
	pindown_sweeper_init(&cache->sweeper);
	return cache;
}

static void describe_device(struct pindown_identity *identity, struct ib_pd *pd)
{
	struct ib_device *device = pd->device;

	identity->device = device;
	identity->driver = device->ops.driver_id;
	strscpy(identity->device_name, device->name, sizeof(identity->device_name));
	/* The other half of the adapter's keys is for what is not cached. */
	identity->device_entries = device->attrs.max_mr > 0 ? device->attrs.max_mr / 2 : ULONG_MAX;
	identity->pd_number = pd->res.id;
	identity->pd_handle = pd->uobject->id;
}

/* Give a cache that holds its PD an id, and let others find it. */
static int announce(struct pindown_cache *cache)
{
	static u32 next_id;
	int err;

	err = pindown_accounts_get(&cache->accounts, current->mm, cache->identity.uid,
				   cache->identity.device) ?:
	      xa_alloc_cyclic(&pindown_caches, &cache->id, NULL, xa_limit_31b, &next_id,
			      GFP_KERNEL);
	if (err < 0)
		return err;
	err = pindown_accounts_enlist(&cache->accounts, cache->id, cache);
	if (err) {
		pindown_accounts_delist(&cache->accounts, cache->id);
		xa_erase(&pindown_caches, cache->id);
		return err;
	}
	cache->attached = true;
	xa_store(&pindown_caches, cache->id, cache, GFP_KERNEL);
	return 0;
}

static int join_device(struct pindown_cache *cache, const struct pindown_ioc_attach *cmd)
{
	int err;

	down_read(&devices_sem);
	err = hold_pd(&cache->pd, cmd);
	if (!err) {
		describe_device(&cache->identity, cache->pd.pd);
		err = announce(cache);
		if (err)
			pindown_pd_drop(&cache->pd);
	}
	up_read(&devices_sem);
	return err;
}

/**
 * pindown_attach() - PINDOWN_IOC_ATTACH
 * @cmd: the argument
 *
 * Context: As pindown_watcher_get().
 * Return: a cache for pindown_close(), or an ERR_PTR().
 */
struct pindown_cache *pindown_attach(const struct pindown_ioc_attach *cmd)
{
	struct pindown_cache *cache;
	int err = check_request(cmd);

	if (err)
		return ERR_PTR(err);
	cache = new_cache(cmd->flags);
	if (IS_ERR(cache))
		return cache;
	strscpy(cache->identity.job, cmd->job, sizeof(cache->identity.job));
	err = pindown_table_init(&cache->table) ?: pindown_ghosts_init(&cache->ghosts, 0) ?:
	      pindown_collector_init(cache) ?: join_device(cache, cmd);
	if (err) {
		pindown_cache_put(cache);
		return ERR_PTR(err);
	}
	/* Pairs with set_admin_policy(). */
	smp_mb();
	pindown_apply_policy(cache);
	return cache;
}

static void revoke(struct pindown_entry *entry, void *unused)
{
	pindown_revoke(entry);
}

static void detach(struct pindown_cache *cache)
{
	int retry;

	WRITE_ONCE(cache->table.header->detached, 1);
	pindown_accounts_delist(&cache->accounts, cache->id);
	cancel_delayed_work_sync(&cache->sweeper.work);
	pindown_visit_entries(cache, revoke, NULL);
	pindown_reap_to_the_end(cache);
	pindown_usages_unlist(cache);
	cancel_delayed_work_sync(&cache->reaper.work);
	for (retry = 0; retry < LAST_RETRIES && !list_empty(&cache->reaper.failed); retry++) {
		msleep(LAST_RETRY_MS);
		pindown_reap_to_the_end(cache);
	}
	pindown_give_up_retrying(cache);
	pindown_history_add(cache);

	/* Before the file's count falls. Pairs with others_have_it(). */
	smp_store_mb(cache->attached, false);
	pindown_pd_drop(&cache->pd);
	pindown_count_closed(&cache->counters);
	pindown_wake_collector(cache);
}

/**
 * pindown_detach() - drop every entry, held or not, and the PD
 * @cache: attached or not
 *
 * Context: Any task. Sleeps until the cache's ioctls and workers have finished.
 */
void pindown_detach(struct pindown_cache *cache)
{
	down_write(&cache->attached_sem);
	if (cache->attached)
		detach(cache);
	up_write(&cache->attached_sem);
}

/**
 * pindown_close() - undo pindown_attach()
 * @cache: whose file is gone
 *
 * Context: As pindown_detach().
 */
void pindown_close(struct pindown_cache *cache)
{
	u64 cookie;

	pindown_detach(cache);
	xa_erase(&pindown_caches, cache->id);
	while (!pindown_collect(cache, 0, &cookie))
		cond_resched();
	pindown_cache_put(cache);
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

	down_write(&devices_sem);
	xa_erase(&devices, device->index);
	up_write(&devices_sem);

	pindown_for_each_cache(id, cache) {
		if (cache->identity.device == device) {
			WRITE_ONCE(cache->device_gone, true);
			pindown_detach(cache);
		}
		pindown_cache_put(cache);
	}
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
