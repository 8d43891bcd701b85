// SPDX-License-Identifier: GPL-2.0
/* All that the module knows of uverbs' insides, and of drivers. */
#include "pindown.h"

#include <linux/cdev.h>
#include <linux/file.h>
#include <rdma/ib_marshall.h>
#include <rdma/uverbs_types.h>

/*
 * When a device is removed, its clients are told in the reverse of the order in
 * which they were loaded, and pindown must let go of the PDs before ib_uverbs
 * frees them. Needing a symbol of that very module makes it load first.
 */
static const void *const load_after_uverbs __used = ib_copy_path_rec_to_user;

/*
 * ib_reg_user_mr() and ib_dereg_mr() pass a null udata, which irdma and mthca
 * dereference. A driver belongs here only once its source has been read.
 *
 * hns must never be here, though it does not crash. It takes a null udata to
 * mean kernel memory, so the key would reach a fresh kernel buffer in place of
 * the caller's pages.
 */
static bool takes_null_udata(const struct ib_device *device)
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

/*
 * Whether a send-with-invalidate may kill an ordinary MR, and tell nobody. iWARP
 * allows that, and so does rdmavt. irdma, qedr and erdma run RoCE on their iWARP
 * engines, and tell them nothing that forbids it. So only drivers whose source
 * shows a reason are trusted.
 */
static bool peers_can_invalidate(struct ib_device *device)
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

int pindown_check_driver(struct ib_device *device, u32 attach_flags)
{
	struct module *driver = device->ops.owner;

	if (peers_can_invalidate(device) &&
	    !(attach_flags & PINDOWN_ATTACH_TRUST_PEERS))
		return -EREMOTE;
	if (attach_flags & PINDOWN_ATTACH_TRACK)
		return 0;
	if (takes_null_udata(device) && READ_ONCE(pindown_kernel_mrs))
		return 0;

	pr_info_ratelimited("%s: the kernel does not register on driver %s\n",
			    dev_name(&device->dev), module_name(driver));
	return -EOPNOTSUPP;
}

static bool is_uverbs(struct file *file)
{
	const struct inode *inode = file_inode(file);
	const struct kobject *device;

	if (!S_ISCHR(inode->i_mode) || !inode->i_cdev)
		return false;
	device = inode->i_cdev->kobj.parent;
	return device && strstarts(kobject_name(device), "uverbs");
}

/*
 * Take the read lock that uverbs takes for the length of a command, if @file
 * owns the PD. The restrack reference keeps @pd and its uobject until then.
 */
static int lock_pd(struct ib_pd *pd, struct file *file, u32 handle)
{
	struct ib_uobject *uobject = pd->uobject;

	if (!uobject || uobject->ufile != file->private_data ||
	    uobject->id != handle)
		return -ENOENT;
	if (!atomic_add_unless(&uobject->usecnt, 1, -1))
		return -EBUSY;
	kref_get(&uobject->ref);
	return 0;
}

/* The caller keeps @device from being removed. */
int pindown_pd_hold(struct pindown_pd *held, struct ib_device *device,
		    const struct pindown_ioc_attach *cmd)
{
	struct file *file = fget(cmd->uverbs_fd);
	struct rdma_restrack_entry *resource;
	struct ib_pd *pd;
	int err;

	if (!file)
		return -EBADF;
	err = -ENOTSOCK;
	if (!is_uverbs(file))
		goto put_file;

	resource = rdma_restrack_get_byid(device, RDMA_RESTRACK_PD,
					  cmd->pd_number);
	err = -ENOENT;
	if (IS_ERR(resource))
		goto put_file;
	pd = container_of(resource, struct ib_pd, res);
	err = lock_pd(pd, file, cmd->pd_handle);
	rdma_restrack_put(resource);
	if (err)
		goto put_file;

	held->pd = pd;
	held->file = file;
	return 0;

put_file:
	fput(file);
	return err;
}

void pindown_pd_drop(struct pindown_pd *held)
{
	struct ib_uobject *uobject = held->pd->uobject;

	atomic_dec(&uobject->usecnt);
	uverbs_uobject_put(uobject);
	fput(held->file);
}

/* Pins memory of, and charges the limits of, the current task. */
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

void pindown_mr_deregister(struct pindown_mr *mr)
{
	struct ib_device *device;
	int err;

	if (!mr->mr)
		return;
	device = mr->mr->device;
	err = ib_dereg_mr(mr->mr);
	if (err)
		pr_err_ratelimited("%s: the driver kept an MR (error %d)\n",
				   dev_name(&device->dev), err);
	ib_rdmacg_uncharge(&mr->cgroup, device, RDMACG_RESOURCE_HCA_OBJECT);
	mr->mr = NULL;
}
