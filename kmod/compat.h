/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between kernels, outside RDMA. The KERNEL_HAS_ macros come from probes.c. */
#ifndef PINDOWN_COMPAT_H
#define PINDOWN_COMPAT_H

#include <linux/mm.h>
#include <linux/list_lru.h>
#include <linux/memcontrol.h>
#include <linux/sched/coredump.h>
#include <linux/sched/mm.h>
#include <linux/shrinker.h>
#include <linux/slab.h>

#include "probed.h"

/* The tightest memory.max over the current task, in pages. */
static inline unsigned long pindown_memcg_limit(void)
{
	unsigned long pages = ULONG_MAX;
#ifdef CONFIG_MEMCG
	struct page_counter *counter;
	struct mem_cgroup *memcg;

	rcu_read_lock();
	memcg = mem_cgroup_from_task(current);
	for (counter = memcg ? &memcg->memory : NULL; counter; counter = counter->parent)
		pages = min(pages, READ_ONCE(counter->max));
	rcu_read_unlock();
#endif
	return pages;
}

#ifndef KERNEL_HAS_SYSTEM_DFL_WQ
#define system_dfl_wq system_unbound_wq
#endif

#ifndef VM_UFFD_RWP
#define VM_UFFD_RWP 0
#endif

/*
 * Whether a pinned page that was write-protected stays with its process at the
 * next write. Before Linux 5.19 the pin counts as a second user, so the write
 * goes to a copy.
 */
#ifdef KERNEL_HAS_ANON_EXCLUSIVE
#define PINS_SURVIVE_WRITE_PROTECTION true
#else
#define PINS_SURVIVE_WRITE_PROTECTION false
#endif

/* Linux 5.10 marks a charged page in its map count, so such a page cannot be mapped. */
#ifdef PG_kmemcg
#define GFP_MAPPABLE GFP_KERNEL
#else
#define GFP_MAPPABLE GFP_KERNEL_ACCOUNT
#endif

#ifdef KERNEL_HAS_EXEC_STATE
#include <linux/sched/exec_state.h>
#endif

/* @mm is the task's, or was until it began to exit. The caller holds the task's lock. */
static inline bool pindown_dumpable(struct task_struct *task, struct mm_struct *mm)
{
#ifdef KERNEL_HAS_EXEC_STATE
	return READ_ONCE(rcu_dereference(task->exec_state)->dumpable) ==
	       TASK_DUMPABLE_OWNER;
#else
	return get_dumpable(mm) == SUID_DUMP_USER;
#endif
}

#ifdef KERNEL_HAS_FOLIO_MAYBE_DMA_PINNED
#define page_maybe_dma_pinned(page) folio_maybe_dma_pinned(page_folio(page))
#endif

#ifndef KERNEL_HAS_VMA_LOOKUP
#define vma_lookup(mm, address) find_vma_intersection(mm, address, (address) + 1)
#endif

#ifndef KERNEL_HAS_VM_FLAGS_MOD
static inline void vm_flags_mod(struct vm_area_struct *vma, vm_flags_t set,
				vm_flags_t clear)
{
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
}
#endif

#ifndef KERNEL_HAS_LIST_LRU_ADD_OBJ
#define list_lru_add_obj list_lru_add
#define list_lru_del_obj list_lru_del
#endif

#ifdef KERNEL_HAS_LIST_LRU_WALK_LOCK
#define PINDOWN_LRU_WALKER(name) \
	enum lru_status name(struct list_head *item, struct list_lru_one *list, \
			     spinlock_t *lock, void *arg)
#else
#define PINDOWN_LRU_WALKER(name) \
	enum lru_status name(struct list_head *item, struct list_lru_one *list, \
			     void *arg)
#endif

/*
 * A zeroed object that can be added to @lru, or NULL. list_lru files an object
 * under the NUMA node of its own memory, so no other node than @nid will do.
 */
static inline void *pindown_alloc_for_lru(struct kmem_cache *slab,
					  struct list_lru *lru, int nid)
{
	gfp_t on_node = GFP_KERNEL | __GFP_ZERO | __GFP_THISNODE | __GFP_NOWARN;
#ifdef KERNEL_HAS_KMEM_CACHE_ALLOC_LRU
	struct mem_cgroup *memcg = get_mem_cgroup_from_mm(current->mm);
	struct mem_cgroup *saved = set_active_memcg(memcg);
	void *object;

	/*
	 * Only the first call sets up the cgroup's lists, and only the second
	 * takes a node. Both must see one cgroup, even if the task moves.
	 */
	object = kmem_cache_alloc_lru(slab, lru, GFP_KERNEL);
	if (object) {
		kmem_cache_free(slab, object);
		object = kmem_cache_alloc_node(slab, on_node, nid);
	}
	set_active_memcg(saved);
	mem_cgroup_put(memcg);
	return object;
#else
	return kmem_cache_alloc_node(slab, on_node, nid);
#endif
}

/* A shrinker with the callbacks, flags and tuning of @model, or NULL. */
static inline struct shrinker *pindown_shrinker_new(struct shrinker *model)
{
#ifdef KERNEL_HAS_SHRINKER_ALLOC
	struct shrinker *shrinker = shrinker_alloc(model->flags, "pindown");

	if (shrinker) {
		shrinker->count_objects = model->count_objects;
		shrinker->scan_objects = model->scan_objects;
		shrinker->batch = model->batch;
		shrinker->seeks = model->seeks;
		shrinker_register(shrinker);
	}
	return shrinker;
#elif defined(KERNEL_HAS_NAMELESS_SHRINKER)
	return register_shrinker(model) ? NULL : model;
#else
	return register_shrinker(model, "pindown") ? NULL : model;
#endif
}

#ifndef KERNEL_HAS_SHRINKER_ALLOC
#define shrinker_free unregister_shrinker
#endif

#endif
