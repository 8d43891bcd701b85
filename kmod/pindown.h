/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module's objects. Its files are declared below from the bottom up: each
 * calls only those before it.
 *
 * Lock order:
 *   cache->attached_sem
 *     pindown_caches_lock, or cache->reap_lock, or mmap_lock
 *       the shrinker's list_lru lock, or cache->lock
 *
 * The notifier and the shrinker take only the last two, which are spinlocks.
 */
#ifndef PINDOWN_H
#define PINDOWN_H

#undef pr_fmt
#define pr_fmt(fmt) "pindown: " fmt

#include <linux/interval_tree.h>
#include <linux/mmu_notifier.h>
#include <linux/pindown.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>

#include "compat.h"

/* What a limit applies to. A cache is charged to one account of each scope. */
enum pindown_scope {
	PINDOWN_CACHE,
	PINDOWN_PROCESS,
	PINDOWN_USER,
	PINDOWN_DEVICE,
	PINDOWN_NODE,
	PINDOWN_NR_SCOPES
};

enum pindown_unit { PINDOWN_BYTES, PINDOWN_ENTRIES, PINDOWN_NR_UNITS };

struct pindown_account {
	atomic_long_t used[PINDOWN_NR_UNITS];
	struct hlist_node link;
	unsigned long key;
	enum pindown_scope scope;
	unsigned int users;
};

/* What a cache has pinned on one NUMA node: the shrinker's view of it. */
struct pindown_loan {
	struct list_head link;
	struct pindown_cache *cache;
	atomic_long_t bytes;
	atomic_long_t recalled;		/* bytes that the shrinker wants back */
	atomic_long_t returning;	/* evicted for it, and not yet unpinned */
};

/* A huge page that entries pin in part. It is charged whole, and once. */
struct pindown_huge_page {
	struct interval_tree_node node;	/* at its first page frame */
	struct pindown_loan *loan;
	unsigned long bytes;
	unsigned int users;
};

/* A PD of user space, held so that it cannot be freed. */
struct pindown_pd {
	struct ib_pd *pd;
	struct file *file;
};

struct pindown_mr {
	struct ib_mr *mr;
	struct ib_rdmacg_object cgroup;
};

/* A request, or what an entry serves. */
struct pindown_range {
	unsigned long start;
	unsigned long end;
	u64 iova_offset;
	u32 access;			/* with PINDOWN_ACCESS_EXACT */
};

enum pindown_state {
	PINDOWN_PENDING,	/* an ioctl owns it */
	PINDOWN_OFFERED,	/* TRACK: waits for COMMIT */
	PINDOWN_LIVE,		/* in the index, and in a queue */
	PINDOWN_DEAD,		/* waits for its holders */
	PINDOWN_DOOMED,		/* waits to be deregistered */
	PINDOWN_RETIRED,	/* TRACK: waits for COLLECT */
};

struct pindown_entry {
	struct mmu_interval_notifier notifier;
	struct interval_tree_node index;
	struct list_head link;		/* in a queue, doomed or retired */
	struct pindown_cache *cache;
	struct pindown_range range;
	struct pindown_mr mr;
	u64 cookie;			/* TRACK: the caller's name for its MR */
	struct pindown_slot *slot;
	atomic64_t *word;		/* user space can write this */
	struct pindown_loan *loan;
	struct pindown_huge_page *huge[2];	/* at either end */
	unsigned long charge;		/* bytes, beside those of huge[] */
	unsigned long seq;		/* from mmu_interval_read_begin() */
	unsigned long last_used;	/* jiffies */
	u32 id;				/* of its slot */
	u32 hits;			/* as last read from the word */
	int nid;
	u8 state;
	bool recheck;
	bool used;			/* since eviction last passed it */
	bool proven;			/* which queue it is in */
	bool charged;			/* if not, it is never cached */
};

/* An event that may be a mere split, from its start to its end. */
struct pindown_split {
	struct mmu_notifier notifier;		/* hears of the end */
	const struct mmu_notifier_range *event;	/* only compared */
	unsigned long block;
	struct page **pages;			/* of the block; only compared */
	unsigned long nr_noted;
};

#define PINDOWN_GHOST_BITS 10

struct pindown_cache {
	struct kref ref;
	u32 id;
	u32 flags;			/* PINDOWN_ATTACH_* */
	u32 pd_number;
	kuid_t uid;
	struct user_namespace *user_ns;
	struct pid *pid;
	struct mm_struct *mm;
	struct ib_device *device;	/* only compared, once detached */
	char comm[TASK_COMM_LEN];
	char device_name[IB_DEVICE_NAME_MAX];
	unsigned long device_entries;

	/* Held for reading by ioctls that need the PD, for writing to detach. */
	struct rw_semaphore attached_sem;
	bool attached;
	struct pindown_pd pd;

	struct xarray pages;		/* of the shared table, by file offset */
	struct pindown_header *header;
	u32 backed;			/* the slots up to this have pages */
	struct pindown_account *accounts[PINDOWN_NR_SCOPES];
	unsigned long passed_over;	/* under pindown_caches_lock */
	bool ghost_returns;		/* room is being made for one */

	/* Guards what follows, and the state, links and flags of each entry. */
	spinlock_t lock;
	struct xarray entries;		/* by slot */
	struct rb_root_cached index;
	struct rb_root_cached huge_pages;
	struct pindown_split split;
	struct list_head probation;	/* new entries, oldest first */
	struct list_head proven;	/* those that were used again */
	struct list_head doomed;
	struct list_head retired;
	unsigned long nr_probation;
	struct pindown_counters counters;
	u16 ghosts[1 << PINDOWN_GHOST_BITS];	/* lately evicted from probation */
	u64 own_limit[PINDOWN_NR_UNITS];
	u64 own_idle_ms;
	u32 own_policy;
	u32 policy;

	/* Held while deregistering, so that a flush can wait for the worker. */
	struct mutex reap_lock;
	struct delayed_work reap_work;
	struct delayed_work sweep_work;
	struct work_struct recall_work;
	unsigned long compactions;	/* as the last sweep saw them */
	struct pindown_loan *loans[];	/* by NUMA node */
};

/* The bytes that pinning @range takes. */
static inline unsigned long pindown_span(const struct pindown_range *range)
{
	return PAGE_ALIGN(range->end) - (range->start & PAGE_MASK);
}

static inline u32 pindown_holders(u64 word)
{
	return word & PINDOWN_WORD_HOLDERS;
}

static inline unsigned long pindown_used(const struct pindown_cache *cache,
					 enum pindown_scope scope,
					 enum pindown_unit unit)
{
	return atomic_long_read(&cache->accounts[scope]->used[unit]);
}

/* params.c */
extern unsigned int pindown_idle_ms;
extern bool pindown_kernel_mrs;
u64 pindown_admin_limit(enum pindown_scope scope, enum pindown_unit unit);

/* uverbs.c */
int pindown_check_driver(struct ib_device *device, u32 attach_flags);
int pindown_pd_hold(struct pindown_pd *held, struct ib_device *device,
		    const struct pindown_ioc_attach *cmd);
void pindown_pd_drop(struct pindown_pd *held);
int pindown_mr_register(struct pindown_mr *mr, struct ib_pd *pd,
			const struct pindown_range *range);
void pindown_mr_deregister(struct pindown_mr *mr);

/* table.c */
int pindown_table_init(struct pindown_cache *cache);
void pindown_table_free(struct pindown_cache *cache);
int pindown_table_mmap(struct pindown_cache *cache, struct vm_area_struct *vma);
int pindown_table_place(struct pindown_entry *entry);
void pindown_table_publish(struct pindown_entry *entry, u32 lkey, u32 rkey,
			   bool dead);

/* account.c */
extern struct mutex pindown_caches_lock;
extern struct xarray pindown_caches;
int pindown_accounts_join(struct pindown_cache *cache);
void pindown_accounts_leave(struct pindown_cache *cache);
u64 pindown_node_used(enum pindown_unit unit);
u64 pindown_limit(const struct pindown_cache *cache, enum pindown_scope scope,
		  enum pindown_unit unit);
u64 pindown_tightest_byte_limit(const struct pindown_cache *cache);
void pindown_charge(struct pindown_entry *entry);
void pindown_charge_huge_page(struct pindown_entry *entry, int end,
			      struct pindown_huge_page *huge,
			      unsigned long covered);
void pindown_lend(struct pindown_entry *entry, struct pindown_loan *loan);
void pindown_uncharge(struct pindown_entry *entry);

/* entry.c */
extern struct workqueue_struct *pindown_wq;
extern struct kmem_cache *pindown_entry_slab;
struct pindown_entry *pindown_entry_new(struct pindown_cache *cache,
					const struct pindown_range *range);
void pindown_entry_free(struct pindown_entry *entry);
struct pindown_entry *pindown_first(struct pindown_cache *cache,
				    unsigned long start, unsigned long last);
struct pindown_entry *pindown_next(struct pindown_entry *entry,
				   unsigned long start, unsigned long last);
typedef void pindown_visit_fn(struct pindown_entry *entry, void *arg);
void pindown_visit(struct pindown_cache *cache, pindown_visit_fn *visit,
		   void *arg);
u64 pindown_observe(struct pindown_entry *entry);
void pindown_doom(struct pindown_entry *entry);
bool pindown_doom_if_released(struct pindown_entry *entry);
void pindown_kill(struct pindown_entry *entry, enum pindown_cause cause);
void pindown_kill_held(struct pindown_entry *entry);
bool pindown_kill_idle(struct pindown_entry *entry, enum pindown_cause cause);
void pindown_reap(struct pindown_cache *cache);
void pindown_try_reap(struct pindown_cache *cache);
void pindown_reap_work(struct work_struct *work);
int pindown_collect(struct pindown_cache *cache, u64 *cookie);

/* split.c */
int pindown_split_init(struct pindown_cache *cache);
void pindown_split_free(struct pindown_cache *cache);
bool pindown_split_defer(struct pindown_entry *entry,
			 const struct mmu_notifier_range *event);
bool pindown_split_in_doubt(const struct pindown_entry *entry);

/* notifier.c */
int pindown_watch(struct pindown_entry *entry);
int pindown_check_mappings(const struct pindown_cache *cache,
			   const struct pindown_range *range, bool registered);

/* evict.c */
void pindown_enqueue(struct pindown_entry *entry);
unsigned long pindown_evict_one(struct pindown_cache *cache, int nid,
				enum pindown_cause cause);
bool pindown_fit_limits(struct pindown_cache *cache);
unsigned long pindown_memlock_share(void);
bool pindown_fit_entry(struct pindown_entry *entry);
u32 pindown_flush(struct pindown_cache *cache, u64 min_length);
void pindown_sweep_init(struct pindown_cache *cache);
unsigned long pindown_sweep_period(const struct pindown_cache *cache);

/* shrinker.c */
int pindown_shrinker_init(void);
void pindown_shrinker_exit(void);
struct pindown_loan *pindown_loan_get(struct pindown_cache *cache, int nid);
void pindown_loans_free(struct pindown_cache *cache);
void pindown_recall_work(struct work_struct *work);

/* cache.c */
extern unsigned int pindown_admin_policy;
extern struct pindown_counters pindown_closed_counters;
extern struct ib_client pindown_client;
struct pindown_cache *pindown_attach(const struct pindown_ioc_attach *cmd);
void pindown_detach(struct pindown_cache *cache);
void pindown_cache_put(struct pindown_cache *cache);
int pindown_configure(struct pindown_cache *cache,
		      const struct pindown_ioc_configure *cmd);
int pindown_invalidate(struct pindown_cache *cache,
		       struct pindown_ioc_invalidate *cmd);

/* acquire.c */
int pindown_acquire(struct pindown_cache *cache, struct pindown_ioc_acquire *cmd);
int pindown_commit(struct pindown_cache *cache,
		   const struct pindown_ioc_commit *cmd);
int pindown_reap_slot(struct pindown_cache *cache, u32 slot);
void pindown_undo_acquire(struct pindown_cache *cache, u32 slot);

/* inspect.c */
struct pindown_cache *pindown_find_visible(u32 id, bool next);
void pindown_query(struct pindown_cache *cache, struct pindown_ioc_query *cmd);
int pindown_list(struct pindown_cache *cache, struct pindown_ioc_list *cmd);
void pindown_node_info(struct pindown_ioc_node *cmd);
void pindown_fdinfo(struct pindown_cache *cache, struct seq_file *out);

#endif
