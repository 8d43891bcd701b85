// SPDX-License-Identifier: GPL-2.0
/* All that the module knows of uverbs' insides, and of drivers. */
#include <linux/cdev.h>
#include <linux/fault-inject.h>
#include <linux/file.h>
#include <rdma/ib_marshall.h>
#include <rdma/uverbs_std_types.h>

#include "internal.h"

/*
 * When a device is removed, its clients are told in the reverse of the order in
 * which they were loaded, and pindown must let go of the PDs before ib_uverbs
 * frees them. Needing a symbol of that very module makes it load first.
 */
static const void *const load_after_uverbs __used = ib_copy_path_rec_to_user;

/**
 * pindown_takes_null_udata() - whether the kernel can register on a device
 * @device: the device
 *
 * ib_reg_user_mr() and ib_dereg_mr() pass a null udata, which irdma and mthca
 * dereference. A driver belongs here only once its source has been read.
 *
 * hns must never be here, though it does not crash. It takes a null udata to
 * mean kernel memory, so the key would reach a fresh kernel buffer in place of
 * the caller's pages.
 */
bool pindown_takes_null_udata(const struct ib_device *device)
{
	switch (device->ops.driver_id) {
	case RDMA_DRIVER_RXE:		/* never reads it */
	case RDMA_DRIVER_MLX4:		/* never reads it */
	case RDMA_DRIVER_MLX5:		/* only hands it to the ODP path */
	case RDMA_DRIVER_BNXT_RE:	/* these test it first */
	case RDMA_DRIVER_EFA:
	case RDMA_DRIVER_SIW:
		return true;
	default:
		return pindown_is_ionic(device);
	}
}

/**
 * pindown_peers_can_invalidate() - whether a peer may kill an MR, and tell nobody
 * @device: the device
 *
 * iWARP lets a send-with-invalidate kill an ordinary MR, and so does rdmavt.
 * irdma, qedr and erdma run RoCE on their iWARP engines, and tell them nothing
 * that forbids it. So only drivers whose source shows a reason are trusted.
 */
bool pindown_peers_can_invalidate(const struct ib_device *device)
{
	switch (device->ops.driver_id) {
	case RDMA_DRIVER_RXE:		/* refuses it */
	case RDMA_DRIVER_HNS:		/* leaves the permission off, as ionic does */
	case RDMA_DRIVER_EFA:		/* these have no such send */
	case RDMA_DRIVER_MTHCA:
	case RDMA_DRIVER_MLX4:		/* these allow it for other kinds of MR */
	case RDMA_DRIVER_MLX5:
	case RDMA_DRIVER_BNXT_RE:
	case RDMA_DRIVER_OCRDMA:
	case RDMA_DRIVER_VMW_PVRDMA:
		return false;
	default:
		return !pindown_is_ionic(device);
	}
}

/* The uverbsN device of a file, or NULL if it is another kind of file. */
static struct device *uverbs_device(struct file *file)
{
	const struct inode *inode = file_inode(file);
	struct kobject *parent;

	if (!S_ISCHR(inode->i_mode) || !inode->i_cdev)
		return NULL;
	parent = inode->i_cdev->kobj.parent;
	return parent && strstarts(kobject_name(parent), "uverbs") ?
	       kobj_to_dev(parent) : NULL;
}

/*
 * The objects of a file on another adapter may be freed at any moment, by that
 * adapter's removal, so this must be known before one is touched. uverbs tells
 * it only through its sysfs attribute ibdev.
 */
static int check_adapter(struct device *uverbs, struct ib_device *device)
{
	struct attribute *const *attr = uverbs->groups[0]->attrs;
	struct device_attribute *ibdev;
	bool same;
	char *name;

	while (*attr && strcmp((*attr)->name, "ibdev"))
		attr++;
	if (!*attr)
		return -ENOTSOCK;
	ibdev = container_of(*attr, struct device_attribute, attr);

	name = (char *)get_zeroed_page(GFP_KERNEL);
	if (!name)
		return -ENOMEM;
	same = ibdev->show(uverbs, ibdev, name) > 0 && sysfs_streq(name, device->name);
	free_page((unsigned long)name);
	return same ? 0 : -ENOENT;
}

/* Look a PD up, and take its read lock, as uverbs does for the length of a command. */
static struct ib_pd *lock_pd(struct file *file, u32 handle)
{
	struct ib_uobject *uobject;
	int err = -ENOENT;

	uobject = uverbs_idr_class.lookup_get(NULL, file->private_data, handle,
					      UVERBS_LOOKUP_READ);
	if (IS_ERR(uobject))
		return ERR_PTR(err);
	if (uobj_get_object_id(uobject) != UVERBS_OBJECT_PD)
		goto put;
	if (!atomic_add_unless(&uobject->usecnt, 1, -1)) {
		err = -EBUSY;
		goto put;
	}
	if (uobject->object)
		return uobject->object;

	/* It was freed between the lookup and the lock. */
	atomic_dec(&uobject->usecnt);
put:
	uverbs_uobject_put(uobject);
	return ERR_PTR(err);
}

/**
 * pindown_pd_hold() - keep a PD of the caller's from being freed
 * @held: set on success
 * @device: the adapter that the PD must be on
 * @uverbs_fd: the descriptor on which it was allocated
 * @handle: its handle there
 *
 * Context: May sleep. The caller keeps @device from being removed, until it has
 * called pindown_pd_drop().
 * Return: 0, or an error of PINDOWN_IOC_ATTACH.
 */
int pindown_pd_hold(struct pindown_pd *held, struct ib_device *device,
		    int uverbs_fd, u32 handle)
{
	struct file *file = fget(uverbs_fd);
	struct device *uverbs;
	struct ib_pd *pd;
	int err;

	if (!file)
		return -EBADF;
	uverbs = uverbs_device(file);
	err = uverbs ? check_adapter(uverbs, device) : -ENOTSOCK;
	pd = err ? ERR_PTR(err) : lock_pd(file, handle);
	if (IS_ERR(pd)) {
		fput(file);
		return PTR_ERR(pd);
	}
	held->pd = pd;
	held->file = file;
	return 0;
}

/**
 * pindown_pd_drop() - undo pindown_pd_hold()
 * @held: with no MR of the kernel's left on it
 */
void pindown_pd_drop(struct pindown_pd *held)
{
	struct ib_uobject *uobject = held->pd->uobject;

	atomic_dec(&uobject->usecnt);
	uverbs_uobject_put(uobject);
	fput(held->file);
}

/**
 * pindown_pd_is_busy() - whether anything but some holds keeps a PD from being freed
 * @held: the PD
 * @nr_holds: how many calls of pindown_pd_hold() to disregard
 */
bool pindown_pd_is_busy(const struct pindown_pd *held, int nr_holds)
{
	return atomic_read(&held->pd->usecnt) || atomic_read(&held->pd->uobject->usecnt) != nr_holds;
}

/**
 * pindown_cgroup_is_full() - whether some rdma.max above the current task allows no more objects
 * @device: which the caller keeps from being removed
 *
 * Context: May sleep.
 */
bool pindown_cgroup_is_full(struct ib_device *device)
{
	struct ib_rdmacg_object probe __maybe_unused;

	if (ib_rdmacg_try_charge(&probe, device, RDMACG_RESOURCE_HCA_OBJECT))
		return true;
	ib_rdmacg_uncharge(&probe, device, RDMACG_RESOURCE_HCA_OBJECT);
	return false;
}

/**
 * pindown_mr_register() - register memory of the current task, within its limits
 * @mr: set on success
 * @pd: held
 * @range: what to register
 *
 * Context: Sleeps, and takes the mmap lock and page locks.
 * Return: 0, or the error that ibv_reg_mr() would give.
 */
int pindown_mr_register(struct pindown_mr *mr, struct ib_pd *pd,
			const struct pindown_range *range)
{
	struct ib_mr *made;
	int err;

	err = ib_rdmacg_try_charge(&mr->cgroup, pd->device,
				   RDMACG_RESOURCE_HCA_OBJECT);
	if (err)
		return err;

	made = ib_reg_user_mr(pd, range->start, range->end - range->start,
			      range->start + range->iova_offset,
			      range->access & PINDOWN_ACCESS_CACHEABLE);
	if (IS_ERR(made)) {
		ib_rdmacg_uncharge(&mr->cgroup, pd->device,
				   RDMACG_RESOURCE_HCA_OBJECT);
		return PTR_ERR(made);
	}
	mr->mr = made;
	return 0;
}

/* No software device ever keeps an MR, so /proc/PID/fail-nth can pretend that one does. */
static bool injected_fault(void)
{
#ifdef CONFIG_FAULT_INJECTION
	static DECLARE_FAULT_ATTR(attr);

	return should_fail(&attr, 1);
#else
	return false;
#endif
}

/**
 * pindown_mr_deregister() - undo pindown_mr_register(), if that succeeded
 * @mr: the MR
 *
 * Context: Any task. Sleeps, and takes page locks.
 * Return: 0, or the driver's error. Then the MR is as it was.
 */
int pindown_mr_deregister(struct pindown_mr *mr)
{
	struct ib_device *device;
	int err;

	if (!mr->mr)
		return 0;
	device = mr->mr->device;
	err = injected_fault() ? -EIO : ib_dereg_mr(mr->mr);
	if (err) {
		pr_err_ratelimited("%s: the driver kept an MR (error %d)\n",
				   dev_name(&device->dev), err);
		return err;
	}
	ib_rdmacg_uncharge(&mr->cgroup, device, RDMACG_RESOURCE_HCA_OBJECT);
	mr->mr = NULL;
	return 0;
}
