/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between kernels. Kbuild sets the HAVE_ macros. */
#ifndef PINDOWN_COMPAT_H
#define PINDOWN_COMPAT_H

#include <linux/list_lru.h>
#include <linux/mm.h>
#include <linux/shrinker.h>
#include <linux/slab.h>
#include <rdma/ib_verbs.h>

#ifdef CONFIG_CGROUP_RDMA
/* Exported, but declared only in the RDMA core's private header. */
int ib_rdmacg_try_charge(struct ib_rdmacg_object *object,
			 struct ib_device *device, enum rdmacg_resource_type type);
void ib_rdmacg_uncharge(struct ib_rdmacg_object *object,
			struct ib_device *device, enum rdmacg_resource_type type);
#else
#define ib_rdmacg_try_charge(...) 0
#define ib_rdmacg_uncharge(...)
#endif

#ifndef HAVE_VM_FLAGS_MOD
static inline void vm_flags_mod(struct vm_area_struct *vma, vm_flags_t set,
				vm_flags_t clear)
{
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
}
#endif

#ifndef HAVE_LIST_LRU_ADD_OBJ
#define list_lru_add_obj list_lru_add
#define list_lru_del_obj list_lru_del
#endif

#ifdef HAVE_LIST_LRU_WALK_LOCK
#define PINDOWN_LRU_WALKER(name) \
	enum lru_status name(struct list_head *item, struct list_lru_one *list, \
			     spinlock_t *lock, void *arg)
#else
#define PINDOWN_LRU_WALKER(name) \
	enum lru_status name(struct list_head *item, struct list_lru_one *list, \
			     void *arg)
#endif

/* A shrinker with the callbacks, flags and tuning of @model, or NULL. */
static inline struct shrinker *pindown_shrinker_new(struct shrinker *model)
{
#ifdef HAVE_SHRINKER_ALLOC
	struct shrinker *shrinker = shrinker_alloc(model->flags, "pindown");

	if (shrinker) {
		shrinker->count_objects = model->count_objects;
		shrinker->scan_objects = model->scan_objects;
		shrinker->batch = model->batch;
		shrinker->seeks = model->seeks;
		shrinker_register(shrinker);
	}
	return shrinker;
#else
	return register_shrinker(model, "pindown") ? NULL : model;
#endif
}

#ifndef HAVE_SHRINKER_ALLOC
#define shrinker_free unregister_shrinker
#endif

#endif
