// SPDX-License-Identifier: GPL-2.0
/* /dev/pindown: the ioctls, and the module's life. */
#include "pindown.h"

#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/nospec.h>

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
};

struct call {
	struct file *file;
	struct pindown_cache *cache;
	union argument arg;
};

static struct pindown_cache *file_cache(struct file *file)
{
	/* Pairs with the cmpxchg() in do_attach(). */
	return smp_load_acquire(&file->private_data);
}

/* A descriptor that was inherited or passed on gives no access to its cache. */
static struct pindown_cache *own_cache(struct file *file)
{
	struct pindown_cache *cache = file_cache(file);

	if (!cache)
		return ERR_PTR(-ENOTCONN);
	return cache->mm == current->mm ? cache : ERR_PTR(-EPERM);
}

/* Sets call->cache, to be put after the call. */
static int find_cache(struct call *call, u32 id, bool next)
{
	struct pindown_cache *cache;

	if (id || next) {
		call->cache = pindown_find_visible(id, next);
		return call->cache ? 0 : -ESRCH;
	}
	cache = own_cache(call->file);
	if (IS_ERR(cache))
		return PTR_ERR(cache);
	kref_get(&cache->ref);
	call->cache = cache;
	return 0;
}

static int do_attach(struct call *call)
{
	struct pindown_cache *cache;

	if (file_cache(call->file))
		return -EISCONN;
	cache = pindown_attach(&call->arg.attach);
	if (IS_ERR(cache))
		return PTR_ERR(cache);
	if (cmpxchg(&call->file->private_data, NULL, cache)) {
		pindown_detach(cache);
		pindown_cache_put(cache);
		return -EISCONN;
	}
	call->arg.attach.id = cache->id;
	return 0;
}

static int do_detach(struct call *call)
{
	int err = call->arg.detach.reserved ? -EINVAL : find_cache(call, 0, false);

	if (!err)
		pindown_detach(call->cache);
	return err;
}

static int do_acquire(struct call *call)
{
	return pindown_acquire(call->cache, &call->arg.acquire);
}

static int do_commit(struct call *call)
{
	return pindown_commit(call->cache, &call->arg.commit);
}

static int do_collect(struct call *call)
{
	if (call->arg.collect.reserved)
		return -EINVAL;
	return find_cache(call, 0, false) ?:
	       pindown_collect(call->cache, &call->arg.collect.cookie);
}

static int do_reap(struct call *call)
{
	return pindown_reap_slot(call->cache, call->arg.reap.slot);
}

static int do_invalidate(struct call *call)
{
	return pindown_invalidate(call->cache, &call->arg.invalidate);
}

static int do_configure(struct call *call)
{
	return pindown_configure(call->cache, &call->arg.configure);
}

static int do_flush(struct call *call)
{
	struct pindown_ioc_flush *cmd = &call->arg.flush;
	int err = cmd->flags ? -EINVAL : find_cache(call, cmd->id, false);

	if (!err)
		cmd->count = pindown_flush(call->cache, cmd->min_length);
	return err;
}

static int do_query(struct call *call)
{
	struct pindown_ioc_query *cmd = &call->arg.query;
	int err;

	if (cmd->flags & ~PINDOWN_QUERY_NEXT)
		return -EINVAL;
	err = find_cache(call, cmd->id, cmd->flags & PINDOWN_QUERY_NEXT);
	if (!err)
		pindown_query(call->cache, cmd);
	return err;
}

static int do_list(struct call *call)
{
	return find_cache(call, call->arg.list.id, false) ?:
	       pindown_list(call->cache, &call->arg.list);
}

static int do_node(struct call *call)
{
	pindown_node_info(&call->arg.node);
	return 0;
}

#define ATTACHED BIT(0)		/* runs on the own cache, which stays attached */
#define REPLIES BIT(1)

/* @least is the struct's size in ABI 1, and stays when the struct grows. */
#define IOCTL(NAME, name, least, how)					\
	[_IOC_NR(PINDOWN_IOC_##NAME)] = {				\
		do_##name, (least), sizeof(struct pindown_ioc_##name), (how) \
	}

static const struct operation {
	int (*run)(struct call *call);
	unsigned int least_size;
	unsigned int size;
	unsigned int how;
} operations[] = {
	IOCTL(ATTACH, attach, 32, REPLIES),
	IOCTL(DETACH, detach, 8, 0),
	IOCTL(ACQUIRE, acquire, 40, ATTACHED | REPLIES),
	IOCTL(COMMIT, commit, 24, ATTACHED),
	IOCTL(COLLECT, collect, 16, REPLIES),
	IOCTL(REAP, reap, 8, ATTACHED),
	IOCTL(INVALIDATE, invalidate, 32, ATTACHED | REPLIES),
	IOCTL(CONFIGURE, configure, 32, ATTACHED),
	IOCTL(FLUSH, flush, 24, REPLIES),
	IOCTL(QUERY, query, 344, REPLIES),
	IOCTL(LIST, list, 24, REPLIES),
	IOCTL(NODE, node, 280, REPLIES),
};

static int run_attached(const struct operation *op, struct call *call)
{
	struct pindown_cache *cache = own_cache(call->file);
	int err;

	if (IS_ERR(cache))
		return PTR_ERR(cache);
	if (down_read_killable(&cache->attached_sem))
		return -EINTR;
	call->cache = cache;
	err = cache->attached ? op->run(call) : -ENODEV;
	call->cache = NULL;
	up_read(&cache->attached_sem);
	return err;
}

static long pindown_ioctl(struct file *file, unsigned int request,
			  unsigned long address)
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

	call.file = file;
	call.cache = NULL;
	err = op->how & ATTACHED ? run_attached(op, &call) : op->run(&call);
	if (call.cache)
		pindown_cache_put(call.cache);
	if (err || !(op->how & REPLIES) ||
	    !copy_to_user(user, &call.arg, min(size, op->size)))
		return err;

	if (request == PINDOWN_IOC_ACQUIRE)
		pindown_undo_acquire(file_cache(file), call.arg.acquire.slot);
	return -EFAULT;
}

static int pindown_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct pindown_cache *cache = own_cache(file);

	return IS_ERR(cache) ? PTR_ERR(cache) : pindown_table_mmap(cache, vma);
}

static void pindown_show_fdinfo(struct seq_file *out, struct file *file)
{
	struct pindown_cache *cache = file_cache(file);

	if (cache)
		pindown_fdinfo(cache, out);
}

static int pindown_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;
	return nonseekable_open(inode, file);
}

static int pindown_release(struct inode *inode, struct file *file)
{
	struct pindown_cache *cache = file->private_data;

	if (cache) {
		pindown_detach(cache);
		pindown_cache_put(cache);
	}
	return 0;
}

static const struct file_operations pindown_fops = {
	.owner = THIS_MODULE,
	.open = pindown_open,
	.release = pindown_release,
	.unlocked_ioctl = pindown_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = pindown_mmap,
	.show_fdinfo = pindown_show_fdinfo,
};

static struct miscdevice pindown_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "pindown",
	.fops = &pindown_fops,
	/* It grants nothing to a user who cannot open a uverbs device. */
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
	ib_unregister_client(&pindown_client);
	pindown_shrinker_exit();
	destroy_workqueue(pindown_wq);
	kmem_cache_destroy(pindown_entry_slab);
}

/* If built in, after uverbs: see load_after_uverbs. */
late_initcall(pindown_init);
module_exit(pindown_exit);

MODULE_DESCRIPTION("Registration cache for RDMA user memory");
MODULE_VERSION("0.1.0");
MODULE_LICENSE("GPL");
