// SPDX-License-Identifier: GPL-2.0
/* /dev/pindown: the ioctls, and the module's life. */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/nospec.h>

#include "attach/attach.h"
#include "cache/cache.h"
#include "compat.h"
#include "limits/limits.h"
#include "mm/mm.h"
#include "owner/owner.h"
#include "report/report.h"
#include "request/request.h"
#include "watch/watch.h"

/* An open file: a cache, a monitor or neither, once and for all. */
struct descriptor {
	struct mutex role_lock;
	struct pindown_cache *cache;
	struct pindown_monitor *monitor;
	struct mm_struct *opener;	/* only compared */
};

union argument {
	u32 size;
	struct pindown_ioc_attach attach;
	struct pindown_ioc_detach detach;
	struct pindown_ioc_acquire acquire;
	struct pindown_ioc_commit commit;
	struct pindown_ioc_collect collect;
	struct pindown_ioc_reap reap;
	struct pindown_ioc_invalidate invalidate;
	struct pindown_ioc_configure configure;
	struct pindown_ioc_flush flush;
	struct pindown_ioc_query query;
	struct pindown_ioc_list list;
	struct pindown_ioc_node node;
	struct pindown_ioc_monitor monitor;
	struct pindown_ioc_watch watch;
	struct pindown_ioc_unwatch unwatch;
	struct pindown_ioc_recheck recheck;
	struct pindown_ioc_next_change next_change;
	struct pindown_ioc_replaced replaced;
	struct pindown_ioc_wait wait;
	struct pindown_ioc_bequeath bequeath;
	struct pindown_ioc_check check;
	struct pindown_ioc_yield yield;
	struct pindown_ioc_vacate vacate;
	struct pindown_ioc_disown disown;
	struct pindown_ioc_device device;
	struct pindown_ioc_guard guard;
	struct pindown_ioc_job job;
};

/* An ioctl in progress. What it has found and locked is let go when it ends. */
struct call {
	struct descriptor *descriptor;
	struct pindown_monitor *monitor;
	struct pindown_cache *cache;
	bool holds_attached_sem;
	union argument arg;
};

static struct pindown_cache *cache_of(struct descriptor *descriptor)
{
	/* Pairs with do_attach(). */
	return smp_load_acquire(&descriptor->cache);
}

static struct pindown_monitor *monitor_of(struct descriptor *descriptor)
{
	/* Pairs with do_monitor(). */
	return smp_load_acquire(&descriptor->monitor);
}

/* A descriptor that was inherited or passed on gives no access to its cache. */
static int find_own(struct call *call, u32 id)
{
	unsigned long index = id;

	if (id) {
		call->cache = pindown_cache_get(&pindown_caches, &index, id);
		return call->cache && pindown_is_mine(call->cache) ? 0 : -ESRCH;
	}
	call->cache = cache_of(call->descriptor);
	if (!call->cache)
		return -ENOTCONN;
	kref_get(&call->cache->ref);
	return pindown_is_mine(call->cache) ? 0 : -EPERM;
}

static int find_attached(struct call *call, u32 id)
{
	int err = find_own(call, id);

	if (err)
		return err;
	if (down_read_killable(&call->cache->attached_sem))
		return -EINTR;
	call->holds_attached_sem = true;
	return call->cache->attached ? 0 : -ENODEV;
}

static int find_visible(struct call *call, u32 id, bool next)
{
	if (!id && !next)
		return find_own(call, 0);
	call->cache = pindown_find_visible(id, next);
	return call->cache ? 0 : -ESRCH;
}

static int find_monitor(struct call *call)
{
	call->monitor = monitor_of(call->descriptor);
	if (!call->monitor)
		return -ENOTCONN;
	return call->monitor->watcher->notifier.mm == current->mm ? 0 : -EPERM;
}

static int do_attach(struct call *call)
{
	struct descriptor *descriptor = call->descriptor;
	struct pindown_cache *cache = ERR_PTR(-EISCONN);

	mutex_lock(&descriptor->role_lock);
	if (!descriptor->cache && !descriptor->monitor)
		cache = pindown_attach(&call->arg.attach);
	if (!IS_ERR(cache)) {
		call->arg.attach.id = cache->id;
		call->arg.attach.driver = cache->identity.driver;
		call->arg.attach.in_rdma_cgroup = !!cache->cgroup.own;
		call->arg.attach.memory_limit =
			PFN_PHYS(min(pindown_memcg_limit(), PHYS_PFN(ULONG_MAX)));
		/* Pairs with cache_of(). */
		smp_store_release(&descriptor->cache, cache);
	}
	mutex_unlock(&descriptor->role_lock);
	return PTR_ERR_OR_ZERO(cache);
}

static int do_detach(struct call *call)
{
	struct pindown_ioc_detach *cmd = &call->arg.detach;
	int err = cmd->reserved ? -EINVAL : find_own(call, cmd->id);

	if (!err)
		pindown_detach(call->cache);
	return err;
}

static int do_acquire(struct call *call)
{
	struct pindown_ioc_acquire *cmd = &call->arg.acquire;

	return find_attached(call, cmd->id) ?: pindown_acquire(call->cache, cmd);
}

static int do_commit(struct call *call)
{
	struct pindown_ioc_commit *cmd = &call->arg.commit;

	return find_attached(call, cmd->id) ?: pindown_commit(call->cache, cmd);
}

static int do_collect(struct call *call)
{
	struct pindown_ioc_collect *cmd = &call->arg.collect;

	if (cmd->reserved || cmd->flags > PINDOWN_COLLECT_RETRY)
		return -EINVAL;
	return find_own(call, cmd->id) ?: pindown_collect(call->cache, cmd->flags, &cmd->cookie);
}

static int do_reap(struct call *call)
{
	struct pindown_ioc_reap *cmd = &call->arg.reap;

	return find_attached(call, cmd->id) ?: pindown_reap_slot(call->cache, cmd->slot);
}

static int do_invalidate(struct call *call)
{
	struct pindown_ioc_invalidate *cmd = &call->arg.invalidate;

	return find_attached(call, cmd->id) ?: pindown_invalidate(call->cache, cmd);
}

static int do_configure(struct call *call)
{
	struct pindown_ioc_configure *cmd = &call->arg.configure;

	return find_attached(call, cmd->id) ?: pindown_configure(call->cache, cmd);
}

static int do_flush(struct call *call)
{
	struct pindown_ioc_flush *cmd = &call->arg.flush;
	int err = cmd->flags ? -EINVAL : find_visible(call, cmd->id, false);

	if (!err)
		cmd->count = pindown_flush(call->cache, cmd->min_length);
	return err;
}

static int do_query(struct call *call)
{
	struct pindown_ioc_query *cmd = &call->arg.query;
	int err;

	if (cmd->flags & ~(PINDOWN_QUERY_NEXT | PINDOWN_QUERY_ENDED | PINDOWN_QUERY_GUARDS))
		return -EINVAL;
	if (cmd->flags & (PINDOWN_QUERY_ENDED | PINDOWN_QUERY_GUARDS))
		return pindown_history_query(cmd);
	err = find_visible(call, cmd->id, cmd->flags & PINDOWN_QUERY_NEXT);
	if (!err)
		pindown_query(call->cache, cmd);
	return err;
}

static int do_list(struct call *call)
{
	struct pindown_ioc_list *cmd = &call->arg.list;

	return find_visible(call, cmd->id, false) ?: pindown_list(call->cache, cmd);
}

static int do_node(struct call *call)
{
	pindown_node_info(&call->arg.node);
	if (ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN))
		call->arg.node.stale_keys = pindown_history_stale_keys();
	return 0;
}

static int do_monitor(struct call *call)
{
	struct descriptor *descriptor = call->descriptor;
	struct pindown_monitor *monitor = ERR_PTR(-EISCONN);

	if (call->arg.monitor.flags)
		return -EINVAL;
	mutex_lock(&descriptor->role_lock);
	if (!descriptor->cache && !descriptor->monitor)
		monitor = pindown_monitor_new();
	if (!IS_ERR(monitor)) {
		/* Pairs with monitor_of(). */
		smp_store_release(&descriptor->monitor, monitor);
	}
	mutex_unlock(&descriptor->role_lock);
	return PTR_ERR_OR_ZERO(monitor);
}

static int do_watch(struct call *call)
{
	return find_monitor(call) ?: pindown_watch_add(call->monitor, &call->arg.watch);
}

static int do_unwatch(struct call *call)
{
	return find_monitor(call) ?: pindown_watch_remove(call->monitor, call->arg.unwatch.handle);
}

static int do_recheck(struct call *call)
{
	return find_monitor(call) ?: pindown_watch_recheck(call->monitor, &call->arg.recheck);
}

static int do_next_change(struct call *call)
{
	return find_monitor(call) ?: pindown_next_change(call->monitor, &call->arg.next_change);
}

static int do_replaced(struct call *call)
{
	return find_monitor(call) ?: pindown_watch_replaced(call->monitor, &call->arg.replaced);
}

static int do_wait(struct call *call)
{
	int err = find_own(call, call->arg.wait.id);

	if (!err)
		pindown_wait_for_work(call->cache, &call->arg.wait);
	return err;
}

static int do_bequeath(struct call *call)
{
	return find_own(call, call->arg.bequeath.id) ?: pindown_bequeath(call->cache);
}

static int do_check(struct call *call)
{
	return pindown_check(&call->arg.check);
}

static int do_yield(struct call *call)
{
	if (call->arg.yield.flags)
		return -EINVAL;
	pindown_yield();
	return 0;
}

static int do_vacate(struct call *call)
{
	return pindown_vacate(&call->arg.vacate);
}

static int do_disown(struct call *call)
{
	return pindown_disown(&call->arg.disown);
}

static int do_device(struct call *call)
{
	return pindown_check_device_name(&call->arg.device);
}

static int do_guard(struct call *call)
{
	return pindown_history_guard(&call->arg.guard);
}

static int do_job(struct call *call)
{
	return pindown_job_query(&call->arg.job);
}

/* @least is the size with which the struct was released, and stays when it grows. */
#define IOCTL(NAME, name, least, replies)				\
	[_IOC_NR(PINDOWN_IOC_##NAME)] = {				\
		do_##name, (least), sizeof(struct pindown_ioc_##name), (replies) \
	}

static const struct operation {
	int (*run)(struct call *call);
	unsigned int least_size;
	unsigned int size;
	bool replies;
} operations[] = {
	IOCTL(ATTACH, attach, 32, true),
	IOCTL(DETACH, detach, 8, false),
	IOCTL(ACQUIRE, acquire, 40, true),
	IOCTL(COMMIT, commit, 24, false),
	IOCTL(COLLECT, collect, 16, true),
	IOCTL(REAP, reap, 8, false),
	IOCTL(INVALIDATE, invalidate, 32, true),
	IOCTL(CONFIGURE, configure, 32, false),
	IOCTL(FLUSH, flush, 24, true),
	IOCTL(QUERY, query, 344, true),
	IOCTL(LIST, list, 24, true),
	IOCTL(NODE, node, 280, true),
	IOCTL(MONITOR, monitor, 8, false),
	IOCTL(WATCH, watch, 40, true),
	IOCTL(UNWATCH, unwatch, 8, false),
	IOCTL(RECHECK, recheck, 8, false),
	IOCTL(NEXT_CHANGE, next_change, 16, true),
	IOCTL(WAIT, wait, 16, true),
	IOCTL(CHECK, check, 24, false),
	IOCTL(YIELD, yield, 8, false),
	IOCTL(VACATE, vacate, 12, false),
	IOCTL(DISOWN, disown, 32, true),
	IOCTL(BEQUEATH, bequeath, 8, false),
	IOCTL(DEVICE, device, 72, false),
	IOCTL(REPLACED, replaced, 40, true),
	IOCTL(GUARD, guard, 88, true),
	IOCTL(JOB, job, 472, true),
};

/* The reply could not be written, so nobody else would let go of what it names. */
static void undo(struct call *call, unsigned int request)
{
	if (request == PINDOWN_IOC_ACQUIRE)
		pindown_undo_acquire(call->cache, call->arg.acquire.slot);
	if (request == PINDOWN_IOC_WATCH)
		pindown_watch_remove(call->monitor, call->arg.watch.handle);
}

static long pindown_ioctl(struct file *file, unsigned int request, unsigned long address)
{
	void __user *user = (void __user *)address;
	unsigned int nr = _IOC_NR(request);
	const struct operation *op;
	struct call call;
	u32 size;
	int err;

	if (request != PINDOWN_IOC(nr) || nr >= ARRAY_SIZE(operations))
		return -ENOTTY;
	op = &operations[array_index_nospec(nr, ARRAY_SIZE(operations))];

	if (get_user(size, (u32 __user *)user))
		return -EFAULT;
	if (size < op->least_size)
		return -EINVAL;
	if (size > SZ_4K)
		return -E2BIG;
	err = copy_struct_from_user(&call.arg, op->size, user, size);
	if (err)
		return err;

	call.descriptor = file->private_data;
	call.cache = NULL;
	call.holds_attached_sem = false;
	err = op->run(&call);
	if (call.holds_attached_sem)
		up_read(&call.cache->attached_sem);

	if (!err && op->replies && copy_to_user(user, &call.arg, min(size, op->size))) {
		undo(&call, request);
		err = -EFAULT;
	}
	if (call.cache)
		pindown_cache_put(call.cache);
	return err;
}

static int pindown_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct pindown_monitor *monitor = monitor_of(file->private_data);
	struct pindown_cache *cache = cache_of(file->private_data);

	if (monitor)
		return pindown_monitor_mmap(monitor, vma);
	if (!cache)
		return -ENOTCONN;
	return pindown_is_mine(cache) ? pindown_table_mmap(&cache->table, vma) : -EPERM;
}

static __poll_t pindown_poll(struct file *file, poll_table *table)
{
	struct pindown_monitor *monitor = monitor_of(file->private_data);

	return monitor ? pindown_monitor_poll(monitor, file, table) : EPOLLERR;
}

/* A cache's own descriptor describes it. A plain one describes those of its process. */
static void pindown_show_fdinfo(struct seq_file *out, struct file *file)
{
	struct descriptor *descriptor = file->private_data;
	struct pindown_cache *cache = cache_of(descriptor);
	unsigned long id;

	if (cache) {
		pindown_fdinfo(cache, out);
	} else if (!monitor_of(descriptor)) {
		pindown_for_each_cache(id, cache) {
			if (cache->watcher->notifier.mm == descriptor->opener)
				pindown_fdinfo(cache, out);
			pindown_cache_put(cache);
		}
	}
}

static int pindown_open(struct inode *inode, struct file *file)
{
	struct descriptor *descriptor = kzalloc(sizeof(*descriptor), GFP_KERNEL_ACCOUNT);

	if (!descriptor)
		return -ENOMEM;
	mutex_init(&descriptor->role_lock);
	descriptor->opener = current->mm;
	file->private_data = descriptor;
	return nonseekable_open(inode, file);
}

static int pindown_release(struct inode *inode, struct file *file)
{
	struct descriptor *descriptor = file->private_data;

	if (descriptor->cache)
		pindown_close_or_orphan(descriptor->cache);
	if (descriptor->monitor)
		pindown_monitor_free(descriptor->monitor);
	kfree(descriptor);
	return 0;
}

static const struct file_operations pindown_fops = {
	.owner = THIS_MODULE,
	.open = pindown_open,
	.release = pindown_release,
	.unlocked_ioctl = pindown_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = pindown_mmap,
	.poll = pindown_poll,
	.show_fdinfo = pindown_show_fdinfo,
};

static struct miscdevice pindown_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "pindown",
	.fops = &pindown_fops,
	/* A user who cannot open a uverbs device can only watch their own memory. */
	.mode = 0666,
};

static int __init pindown_init(void)
{
	int err = -ENOMEM;

	pindown_entry_slab = KMEM_CACHE(pindown_entry, SLAB_ACCOUNT);
	if (!pindown_entry_slab)
		return err;
	pindown_wq = alloc_workqueue("pindown", WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	if (!pindown_wq)
		goto destroy_slab;
	err = pindown_shrinker_init();
	if (err)
		goto destroy_workqueue;
	err = ib_register_client(&pindown_client);
	if (err)
		goto exit_shrinker;
	err = misc_register(&pindown_device);
	if (!err)
		return 0;

	ib_unregister_client(&pindown_client);
exit_shrinker:
	pindown_shrinker_exit();
destroy_workqueue:
	destroy_workqueue(pindown_wq);
destroy_slab:
	kmem_cache_destroy(pindown_entry_slab);
	return err;
}

static void __exit pindown_exit(void)
{
	misc_deregister(&pindown_device);
	pindown_orphans_exit();
	ib_unregister_client(&pindown_client);
	pindown_history_exit();
	pindown_jobs_exit();
	pindown_watchers_wait();
	pindown_shrinker_exit();
	destroy_workqueue(pindown_wq);
	kmem_cache_destroy(pindown_entry_slab);
}

/* If built in, after uverbs: see load_after_uverbs. */
late_initcall(pindown_init);
module_exit(pindown_exit);

MODULE_DESCRIPTION("Registration cache for RDMA user memory");
MODULE_VERSION("0.3.0");
MODULE_LICENSE("GPL");
