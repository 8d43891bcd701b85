// SPDX-License-Identifier: GPL-2.0
/*
 * What the kernel offers. This file is no part of the module: probe.sh compiles
 * it with the module's flags, and writes the answers to probed.h for compat*.h.
 *
 * A probe has two halves. The first must compile only with the feature, and the
 * second only without it. So a probe that fails for any other reason stops the
 * build, and is never taken for a missing feature.
 *
 * Warnings are off, so a half must fail with a real error, as these macros do.
 * The names are not HAVE_*, because vendor OFED defines hundreds of those.
 */
#include <linux/mm.h>
#include <linux/list_lru.h>
#include <linux/mmu_notifier.h>
#include <linux/sched.h>
#include <linux/shrinker.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#include <rdma/ib_verbs.h>

#define DECLARED(name) _Static_assert(sizeof(typeof(name) *), "")
/* Clashes with any function, variable or enumerator of that name. */
#define UNDECLARED(name) struct pindown_undeclared *name(void)
#define MEMBER(type, name) DECLARED(((struct type *)0)->name)
#define TYPE_IS(name, type) _Static_assert(__builtin_types_compatible_p(typeof(name), type), "")

/* fork() must leave a pinned page with the parent. */
#ifdef KERNEL_HAS_EARLY_COW
MEMBER(mm_struct, write_protect_seq);
#else
#error "pindown needs Linux 5.10.3 or its backports: this kernel is too old"
#endif

#ifdef KERNEL_HAS_NOTIFIER_MM
MEMBER(mmu_notifier, mm);
#else
#error "pindown needs the MMU notifiers of Linux 5.10: this kernel has older ones, as EL 8 does"
#endif

#ifdef KERNEL_HAS_VMA_LOOKUP
DECLARED(vma_lookup);
#else
UNDECLARED(vma_lookup);
#endif

#ifdef KERNEL_HAS_VM_FLAGS_MOD
DECLARED(vm_flags_mod);
#else
UNDECLARED(vm_flags_mod);
#endif

#ifdef KERNEL_HAS_FOLIO_MAYBE_DMA_PINNED
DECLARED(folio_maybe_dma_pinned);
#else
UNDECLARED(folio_maybe_dma_pinned);
#endif

#ifdef KERNEL_HAS_ANON_EXCLUSIVE
DECLARED(PG_anon_exclusive);
#else
UNDECLARED(PG_anon_exclusive);
#endif

#ifdef KERNEL_HAS_EXEC_STATE
MEMBER(task_struct, exec_state);
#else
#include <linux/sched/coredump.h>
DECLARED(get_dumpable);
#endif

#ifdef KERNEL_HAS_SYSTEM_DFL_WQ
DECLARED(system_dfl_wq);
#else
UNDECLARED(system_dfl_wq);
#endif

/*
 * A kernel that wants this call oopses without it. In case it is ever renamed,
 * the second half also looks for the older lists, which every cgroup has from its start.
 */
#ifdef KERNEL_HAS_KMEM_CACHE_ALLOC_LRU
#ifndef kmem_cache_alloc_lru
DECLARED(kmem_cache_alloc_lru);
#endif
#else
UNDECLARED(kmem_cache_alloc_lru);
#if defined(CONFIG_MEMCG) && !defined(CONFIG_SLOB)
MEMBER(list_lru_node, memcg_lrus);
#endif
#endif

#ifdef KERNEL_HAS_SHRINKER_ALLOC
DECLARED(shrinker_alloc);
#else
UNDECLARED(shrinker_alloc);
#endif

#ifdef KERNEL_HAS_NAMELESS_SHRINKER
TYPE_IS(register_shrinker, int (struct shrinker *));
#elif !defined(KERNEL_HAS_SHRINKER_ALLOC)
TYPE_IS(register_shrinker, int (struct shrinker *, const char *, ...));
#endif

#ifdef KERNEL_HAS_LIST_LRU_ADD_OBJ
DECLARED(list_lru_add_obj);
#else
UNDECLARED(list_lru_add_obj);
#endif

#ifdef KERNEL_HAS_LIST_LRU_WALK_LOCK
TYPE_IS(list_lru_walk_cb,
	enum lru_status (*)(struct list_head *, struct list_lru_one *, spinlock_t *, void *));
#else
TYPE_IS(list_lru_walk_cb, enum lru_status (*)(struct list_head *, struct list_lru_one *, void *));
#endif

#ifdef KERNEL_HAS_DEVICE_MR_ACCESS
TYPE_IS(ib_check_mr_access, int (struct ib_device *, unsigned int));
#else
TYPE_IS(ib_check_mr_access, int (int));
#endif

#ifdef KERNEL_HAS_IONIC
DECLARED(RDMA_DRIVER_IONIC);
#else
UNDECLARED(RDMA_DRIVER_IONIC);
#endif
