/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A cache and its entries: how they are stored, charged for and freed. The folders
 * above decide when. This one reaches them only through an owner's operations.
 *
 * Lock order:
 *   cache->attached_sem
 *     the list of devices, or mmap_lock, or reaper.lock
 *       pindown_charge_lock()
 *         the shrinker's list_lru lock, or the watcher's lock
 *
 * The notifier and the shrinker take only the last two, which are spinlocks.
 * "The lock" of a cache is that of its watcher.
 */
#ifndef PINDOWN_CACHE_H
#define PINDOWN_CACHE_H

#include "account.h"
#include "compat.h"
#include "compat_rdma.h"
#include "ghosts.h"
#include "lru.h"
#include "mm/mm.h"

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

/* Only ranges of one kind can stand in for each other. */
static inline bool pindown_same_kind(const struct pindown_range *a, const struct pindown_range *b)
{
	return a->access == b->access && a->iova_offset == b->iova_offset;
}

/* The bytes that pinning @range takes. */
static inline unsigned long pindown_pinned_size(const struct pindown_range *range)
{
	return PAGE_ALIGN(range->end) - (range->start & PAGE_MASK);
}

enum pindown_state {
	PINDOWN_PENDING,	/* an ioctl owns it */
	PINDOWN_OFFERED,	/* user space is registering it */
	PINDOWN_LIVE,		/* cached */
	PINDOWN_UNKEPT,		/* over a limit: shared, but only while it is held */
	PINDOWN_DEAD,		/* waits for its holders */
	PINDOWN_QUEUED,		/* waits to be deregistered, or tried again */
	PINDOWN_RETIRED,	/* waits for user space to collect it */
};

/* What a cache has pinned on one NUMA node: the shrinker's view of it. */
struct pindown_node_usage {
	struct list_head link;		/* in the shrinker's list_lru */
	struct pindown_cache *cache;
	struct list_head entries;	/* a clock, under the cache's lock */
	unsigned long nr_entries;
	unsigned long bytes;		/* of those entries */

	struct work_struct reclaim_work;
	atomic_t nr_requests;		/* that the work has yet to finish */
	unsigned long last_progress;	/* jiffies */
	atomic_long_t wanted;		/* bytes that the shrinker has asked for */
	unsigned long last_request;	/* jiffies */

	atomic_long_t unpinning;	/* of entries that are done with, and still pinned */
	unsigned long last_unpin;	/* jiffies: the last unpin, or when this wait began */
	atomic_long_t unpinned;		/* for reclaim, and not yet reported to it */
};

/* Under its cache's lock, except while it is PENDING and for what never changes. */
struct pindown_entry {
	struct pindown_cache *cache;
	struct pindown_range range;
	u8 state;

	struct pindown_span span;	/* in the watcher's index */
	struct rb_node index;		/* in the cache's, while LIVE or UNKEPT */

	u32 id;				/* of its slot */
	struct pindown_slot *slot;
	atomic64_t *word;		/* user space can write this */
	union {				/* the owner's name for the MR */
		struct pindown_mr mr;
		u64 cookie;
	};

	struct pindown_charge charge;
	struct list_head uncharge_link;	/* it is gone, but its bytes still count */
	bool charged;			/* if not, it is never cached */
	u8 margin;			/* as in its slot */
	u8 reason;			/* for its miss */
	bool passing;			/* see pindown_lru_should_pass() */
	bool kept;			/* by the driver, at an attempt to deregister it */
	bool disowned;			/* some of its holds end when the process leaves */
	u32 other_holds;		/* then: at most this many do not */
	unsigned long uncharged;	/* the bytes that its death gave back */

	union {
		u64 miss_began;			/* PENDING or OFFERED: ns */
		struct pindown_lru_item lru;	/* LIVE */
		struct list_head reap_link;	/* QUEUED or RETIRED */
	};
	struct pindown_node_usage *usage;
	struct list_head usage_link;	/* LIVE */
	int nid;

	unsigned long last_used;	/* jiffies */
	u32 hits;			/* as last read from the word */
	bool used_under_pressure;	/* since the shrinker last passed it */
};

/* Who registers and deregisters: the kernel, or the library through libibverbs. */
struct pindown_owner_ops {
	/* Publish a pending entry, offer it or abandon it. Returns 0 or an errno. */
	int (*register_entry)(struct pindown_entry *entry, struct pindown_ioc_acquire *cmd);
	/* Returns whether the entry can be freed. May sleep. */
	bool (*deregister_entry)(struct pindown_entry *entry);
	/* Whether the current task can count on queued entries to be unpinned soon. */
	bool (*worth_waiting_for)(const struct pindown_cache *cache);
	/* Whether a registered entry's pages are sure to be pinned. */
	bool pins;
};

/* What user space sees of a cache. */
struct pindown_table {
	struct xarray pages;		/* by file offset */
	struct pindown_header *header;
	const struct pindown_notes *notes;	/* user space can write these */
	u32 backed;			/* the slots up to this have pages */
};

/* Finishes, where sleeping is safe, what an entry's death began under the lock. */
struct pindown_reaper {
	struct list_head to_uncharge;	/* the lists are under the cache's lock */
	struct list_head queued;
	struct list_head retired;
	struct list_head failed;	/* the driver kept their MRs */
	unsigned long nr_added;		/* to either of queued and failed, ever */
	unsigned long nr_taken;		/* from queued, ever; under both locks */
	bool closed;			/* nothing is tried again */
	struct mutex lock;		/* held while deregistering */
	atomic_t nr_waiting;		/* misses, to which a long reap gives the lock */
	struct delayed_work work;
};

struct pindown_sweeper {
	struct delayed_work work;
	unsigned long compactions;	/* as the last sweep saw them */
};

/* Of a cache that its process has left. */
struct pindown_orphan {
	struct list_head link;		/* under the lock of orphan.c */
	struct file *uverbs;		/* a second reference to the PD's */
	bool bequeathed;		/* the process has left it, and lives on */
};

/* What the process has asked for. Each field is read and written on its own. */
struct pindown_settings {
	u64 limit[PINDOWN_NR_UNITS];
	u64 idle_ms;
	u32 policy;
};

/* Who attached what. It never changes, and outlasts the process and the device. */
struct pindown_identity {
	u32 flags;			/* PINDOWN_ATTACH_* */
	kuid_t uid;
	struct user_namespace *user_ns;
	struct pid *pid;
	char comm[TASK_COMM_LEN];
	char job[sizeof_field(struct pindown_ioc_attach, job)];
	const struct ib_device *device;	/* only compared */
	char device_name[IB_DEVICE_NAME_MAX];
	enum rdma_driver_id driver;
	unsigned long device_entries;	/* the adapter's share of keys for caches */
	u32 pd_number;
	u32 pd_handle;
};

/* Those with this user and group, and at least these capabilities; or nobody. */
struct pindown_readers {
	kuid_t uid;
	kgid_t gid;
	kernel_cap_t capabilities;
	bool any;
};

struct pindown_cache {
	struct kref ref;
	struct rcu_head rcu;
	u32 id;
	struct pindown_identity identity;
	struct pindown_watcher *watcher;
	const struct pindown_owner_ops *owner;
	const struct pindown_owner_ops *window_owner;	/* of the entries for memory windows */
	bool has_offered;		/* any entry to user space, ever */

	/* Held for reading by ioctls that need the PD, for writing to detach. */
	struct rw_semaphore attached_sem;
	bool attached;
	bool counted_for_job;		/* under the history's lock */
	bool device_gone;		/* set before that detaches it */
	const void *vacater;		/* a VACATE that keeps it empty; only compared */
	struct pindown_pd pd;

	struct pindown_table table;
	struct pindown_accounts accounts;
	struct pindown_settings settings;
	struct pindown_reaper reaper;
	struct pindown_sweeper sweeper;
	struct pindown_orphan orphan;

	/* Under the lock. */
	struct xarray entries;		/* by slot */
	struct rb_root index;
	struct pindown_lru lru;
	unsigned long next_sample;	/* a slot, for pindown_update_order() */
	struct pindown_ghosts ghosts;
	unsigned long pinned;		/* by live entries: see pindown_overlap_size() */
	struct pindown_counters counters;
	struct pindown_misses misses;
	struct pindown_rdma_cgroup cgroup;	/* of its live entries; read without the lock */
	u32 policy;			/* the one in force */
	unsigned long memcg_entries;	/* see pindown_note_memcg(); read without the lock */
	bool has_refused;		/* any memory, ever; read without the lock */

	struct pindown_node_usage *usage[];	/* by NUMA node */
};

static inline void pindown_lock(struct pindown_cache *cache)
	__acquires(&cache->watcher->lock)
{
	spin_lock(&cache->watcher->lock);
}

static inline void pindown_unlock(struct pindown_cache *cache)
	__releases(&cache->watcher->lock)
{
	spin_unlock(&cache->watcher->lock);
}

static inline bool pindown_is_mine(const struct pindown_cache *cache)
{
	return cache->watcher->notifier.mm == current->mm;
}

static inline bool pindown_is_left(const struct pindown_cache *cache)
{
	return READ_ONCE(cache->watcher->exited) || READ_ONCE(cache->orphan.bequeathed);
}

/* The caller holds a reference to @uverbs. */
static inline bool pindown_is_on_file(const struct pindown_cache *cache, const struct file *uverbs)
{
	return READ_ONCE(cache->attached) && cache->pd.file == uverbs;
}

/* Whether it has ever met a limit. */
static inline bool pindown_has_evicted(const struct pindown_cache *cache)
{
	return READ_ONCE(cache->counters.deaths[PINDOWN_CAUSE_LIMIT]);
}

static inline u32 pindown_holders(u64 word)
{
	return word & PINDOWN_WORD_HOLDERS;
}

/* What counts against the bound on overlap. Below a page, the limits on entries will do. */
static inline unsigned long pindown_overlap_size(const struct pindown_range *range)
{
	return range->end - range->start < PAGE_SIZE ? 0 : pindown_pinned_size(range);
}

/* Whether an acquire can get it. */
static inline bool pindown_is_indexed(const struct pindown_entry *entry)
{
	return entry->state == PINDOWN_LIVE || entry->state == PINDOWN_UNKEPT;
}

/* Whether it can have holders. */
static inline bool pindown_is_published(const struct pindown_entry *entry)
{
	return pindown_is_indexed(entry) || entry->state == PINDOWN_DEAD;
}

static inline const struct pindown_owner_ops *pindown_owner_of(const struct pindown_entry *entry)
{
	return entry->range.access & PINDOWN_ACCESS_BIND ? entry->cache->window_owner :
							   entry->cache->owner;
}

/* cache.c */
extern struct xarray pindown_caches;
typedef void pindown_entry_fn(struct pindown_entry *entry, void *arg);
struct pindown_cache *pindown_cache_get(struct xarray *caches, unsigned long *id,
					unsigned long last);
void pindown_cache_put(struct pindown_cache *cache);
void pindown_visit_entries(struct pindown_cache *cache, pindown_entry_fn *visit, void *arg);

/* The body must put each cache. */
#define pindown_for_each_cache(id, cache) \
	for ((id) = 0; ((cache) = pindown_cache_get(&pindown_caches, &(id), ULONG_MAX)); (id)++)

/* table.c */
int pindown_table_init(struct pindown_table *table);
int pindown_table_mmap(struct pindown_table *table, struct vm_area_struct *vma);
void pindown_table_publish(struct pindown_entry *entry, u32 lkey, u32 rkey);

/* index.c */
bool pindown_serves(const struct pindown_range *have, const struct pindown_range *want);
struct pindown_entry *pindown_index_find(struct pindown_cache *cache,
					 const struct pindown_range *want);
struct pindown_entry *pindown_index_before(struct pindown_cache *cache,
					   const struct pindown_range *kind,
					   unsigned long address);
struct pindown_entry *pindown_index_inside(struct pindown_cache *cache,
					   const struct pindown_range *range);

/* charge.c */
void pindown_charge_entry(struct pindown_entry *entry);
void pindown_charge_pinned_pages(struct pindown_entry *entry);
void pindown_uncharge_entry(struct pindown_entry *entry);
void pindown_finish_uncharge(struct pindown_entry *entry);
void pindown_finish_uncharges(struct pindown_cache *cache);
/* usage.c */
extern struct kmem_cache *pindown_usage_slab;
extern wait_queue_head_t pindown_reclaim_wait;

/* slack.c */
unsigned long pindown_memlock_limit(void);
bool pindown_allow_part(struct pindown_entry *entry, const struct pindown_range *part);
void pindown_allow_parts_early(struct pindown_entry *entry);

/* entry.c */
extern struct workqueue_struct *pindown_wq;
extern struct kmem_cache *pindown_entry_slab;
extern const struct pindown_span_ops pindown_entry_ops;
struct pindown_entry *pindown_entry_new(struct pindown_cache *cache,
					const struct pindown_range *range, u32 nr_slots);
void pindown_entry_free(struct pindown_entry *entry);
void pindown_link_entry(struct pindown_entry *entry);
u64 pindown_note_use(struct pindown_entry *entry);
void pindown_queue_dereg(struct pindown_entry *entry);
bool pindown_queue_if_released(struct pindown_entry *entry);
void pindown_kill(struct pindown_entry *entry, enum pindown_cause cause);
void pindown_process_gone(struct pindown_entry *entry);
void pindown_revoke(struct pindown_entry *entry);
bool pindown_kill_idle(struct pindown_entry *entry, enum pindown_cause cause);

/* reap.c */
void pindown_reaper_init(struct pindown_reaper *reaper);
void pindown_reap(struct pindown_cache *cache);
void pindown_reap_to_the_end(struct pindown_cache *cache);
void pindown_reap_for_miss(struct pindown_cache *cache, bool evicted);
void pindown_retry_later(struct pindown_entry *entry);
void pindown_give_up_retrying(struct pindown_cache *cache);

#endif
