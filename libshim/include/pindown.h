/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * libpindown: keys for any buffer, from the kernel's registration cache.
 *
 * Calls that return int give 0 or an errno value, as verbs does, and pindown_last_error() then
 * says why in words. All are thread-safe, but nothing may use a cache while it is being closed.
 */
#ifndef PINDOWN_H
#define PINDOWN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_pd;
struct pindown_cache;
struct pindown_monitor;

/* What becomes of keys with remote rights. Under EXACT and COVERING one outlives its release. */
enum pindown_remote {
    PINDOWN_REMOTE_OFF = 1,      /* never cached */
    PINDOWN_REMOTE_EXACT = 2,    /* reused only for the same bytes and rights */
    PINDOWN_REMOTE_COVERING = 3, /* reused for any part of their pages, and merged */
    PINDOWN_REMOTE_FENCED = 4,   /* the default: as OFF, but their pages stay pinned if they can */
};

enum pindown_flags {
    PINDOWN_DISABLED = 1 << 0,    /* cache nothing */
    PINDOWN_REQUIRED = 1 << 1,    /* fail to open rather than go on uncached */
    PINDOWN_LIBRARY_MRS = 1 << 2, /* register through libibverbs even where the kernel could */
    PINDOWN_HUGETLB = 1 << 3,     /* cache hugetlb memory too */
    PINDOWN_TRUST_PEERS = 1 << 4, /* cache even where a peer can invalidate a key */
};

#define PINDOWN_NO_LIMIT UINT64_MAX
/* The default of min_fenced_bytes: 0 on mlx5, no limit on Soft-RoCE, and 64 KiB elsewhere. */
#define PINDOWN_BY_DEVICE (UINT64_MAX - 1)

/* The administrator's settings hold wherever they are stricter than these. */
struct pindown_options {
    uint32_t size;             /* set by pindown_options_init() */
    uint32_t flags;            /* enum pindown_flags */
    uint32_t remote;           /* enum pindown_remote */
    uint32_t reserved;         /* zero */
    uint64_t max_bytes;        /* or PINDOWN_NO_LIMIT */
    uint64_t max_entries;      /* or PINDOWN_NO_LIMIT */
    uint64_t idle_ms;          /* how long an unused entry stays, or PINDOWN_NO_LIMIT */
    uint64_t min_fenced_bytes; /* a fenced key for less is a registration of its own */
};

/* Keys that stay good until pindown_release(). It may be moved, but released only once. */
struct pindown_lease {
    uint32_t lkey;
    uint32_t rkey;
    uint64_t token; /* private; zero when nothing is held */
};

enum pindown_mode {
    PINDOWN_MODE_UNCACHED, /* every acquire registers: see pindown_uncached_reason() */
    PINDOWN_MODE_KERNEL,   /* the kernel registers, and unpins by itself */
    PINDOWN_MODE_LIBRARY,  /* libibverbs registers, and a thread of the library unpins */
};

struct pindown_stats {
    uint64_t hits;
    uint64_t misses;        /* acquires that made a registration for the cache */
    uint64_t uncached;      /* acquires that were passed to libibverbs */
    uint64_t registrations; /* MRs made, for the cache or not */
    uint64_t invalidations; /* entries killed by a change to their memory, or on request */
    uint64_t evictions;     /* entries lost to a limit, pressure, idleness or a flush */
    uint64_t rechecks;      /* acquires that asked the kernel after a change of protection */
    uint64_t entries;       /* now in the cache */
    uint64_t bytes;         /* their charge against the limits */
    uint64_t held;          /* entries and uncached registrations that have holders */
};

/* What a key reaches. */
struct pindown_range {
    void *addr;
    size_t length;
    uint64_t iova;
    uint32_t access;
    uint32_t lkey;
    uint32_t rkey;
    uint32_t holders;
};

/* Fills in the defaults and the PINDOWN_* variables. size is sizeof *options. EINVAL: a bad one. */
int pindown_options_init(struct pindown_options *options, size_t size);

/*
 * Opens a cache on pd, which cannot be freed until the cache is closed. Null options mean those of
 * pindown_options_init(). Where the kernel cannot cache, the result works all the same, uncached.
 * Returns null and sets errno on failure.
 */
struct pindown_cache *pindown_open(struct ibv_pd *pd, const struct pindown_options *options);

/*
 * Whether pindown_open() would cache on the RDMA device of this name. It needs no PD and loads no
 * libibverbs, so a transport can ask before it turns its own cache off.
 */
int pindown_check_device(const char *name, const struct pindown_options *options);

/* The administrator's limit on the policy, or COVERING without the module. OFF allows FENCED. */
enum pindown_remote pindown_allowed_remote(void);

/* Deregisters everything and frees the cache. EBUSY, with nothing changed: a lease is held. */
int pindown_close(struct pindown_cache *cache);

/* Closes even if leases are held. They must not be used or released afterwards. */
void pindown_destroy(struct pindown_cache *cache);

/*
 * Gives keys for a range; access is enum ibv_access_flags. Fails only where ibv_reg_mr() does, with
 * its errno, and on an empty range. A hit takes no lock, allocation or system call.
 */
int pindown_acquire(struct pindown_cache *cache, const void *addr, size_t length, unsigned access,
                    struct pindown_lease *lease);

/* The same, where work requests name addr as iova. */
int pindown_acquire_iova(struct pindown_cache *cache, const void *addr, size_t length,
                         uint64_t iova, unsigned access, struct pindown_lease *lease);

/* The same, but from the cache or not at all. EOPNOTSUPP: register it with verbs yourself. */
int pindown_acquire_cached(struct pindown_cache *cache, const void *addr, size_t length,
                           uint64_t iova, unsigned access, struct pindown_lease *lease);

/*
 * As pindown_acquire() under PINDOWN_REMOTE_FENCED, whatever the policy. The rkey is this lease's
 * alone, reaches only these bytes, and reaches nothing once pindown_release() has returned.
 */
int pindown_acquire_fenced(struct pindown_cache *cache, const void *addr, size_t length,
                           unsigned access, struct pindown_lease *lease);

/* Acquires only if that needs no registration. ENOENT otherwise. */
int pindown_probe(struct pindown_cache *cache, const void *addr, size_t length, unsigned access,
                  struct pindown_lease *lease);

/* Gives the keys back and empties the lease. EINVAL: it is not held. */
int pindown_release(struct pindown_cache *cache, struct pindown_lease *lease);

/*
 * The same, but in a child it also ends the hold that came from the parent, once that has exited.
 * A held key lasts for as long as a plain MR would, through daemon(3).
 */
int pindown_release_inherited(struct pindown_cache *cache, struct pindown_lease *lease);

/* Nonzero if the lease is from the cache, and none of its entry's memory can have been unmapped. */
int pindown_lease_is_mapped(const struct pindown_cache *cache, const struct pindown_lease *lease);

/* Deregisters every idle entry. EIO, here and from an invalidation: the driver keeps an MR. */
int pindown_flush(struct pindown_cache *cache);

/*
 * Call this when something that pins memory or makes an RDMA object fails with error. If idle
 * entries may be the cause it flushes every cache of the process; nonzero means that one more try
 * is worth making.
 */
int pindown_make_room(int error);

/*
 * The same for any errno, since drivers report exhaustion as EIO, EINVAL and more. They need to
 * know the call, so that a mistake which is repeated does not flush each time: its arguments, or
 * any hash of them.
 */
int pindown_make_room_to_register(int error, const void *addr, size_t length, uint64_t iova,
                                  unsigned access);
int pindown_make_room_to_create(int error, uint64_t arguments);

/* For EBUSY from ibv_dealloc_pd(): the caches on that PD let go of it, if it is then free. */
int pindown_vacate_pd(struct ibv_pd *pd);

/*
 * Call this before ibv_close_device(), and pindown_destroy() after it. Keys that are held then
 * last for as long as a child has the device open, as plain MRs would.
 */
int pindown_bequeath(struct pindown_cache *cache);

/* Names the limit behind such a failure to pin length bytes, or returns null if there is none. */
const char *pindown_limit_hit(int error, size_t length);

/* Kills the entries that overlap a range. Holders keep their keys until they release them. */
int pindown_invalidate(struct pindown_cache *cache, const void *addr, size_t length);

/* Kills the entry with this lkey or rkey. ENOENT: the cache has none. */
int pindown_invalidate_key(struct pindown_cache *cache, uint32_t key);

/* Finds the entry with this lkey or rkey, by a scan. ENOENT: the cache has none. */
int pindown_lookup_key(struct pindown_cache *cache, uint32_t key, struct pindown_range *range);

/* Applies all but the flags, which stay as they were opened. */
int pindown_configure(struct pindown_cache *cache, const struct pindown_options *options);

/* size is sizeof *stats. */
int pindown_get_stats(struct pindown_cache *cache, struct pindown_stats *stats, size_t size);

enum pindown_mode pindown_get_mode(const struct pindown_cache *cache);

/* Why the mode is PINDOWN_MODE_UNCACHED; null if it is not. */
const char *pindown_uncached_reason(const struct pindown_cache *cache);

/* The cause of this thread's latest failure. */
const char *pindown_last_error(void);

/* Reads a size such as "512M", "2 GiB", "1.5g", "25%" (of the node's memory) or "unlimited". */
int pindown_parse_size(const char *text, uint64_t *bytes);

/* Reads a time such as "30s", "2 min", "1.5h", a number of milliseconds, or "unlimited". */
int pindown_parse_time(const char *text, uint64_t *ms);

/*
 * Calls say() with a line for each PINDOWN_* variable that will not do what its user thinks: one
 * that does not exist (is_unknown), or that the administrator's limit overrides. A program that
 * has not called this gets those lines on stderr, from its first pindown_open().
 */
void pindown_review_variables(void (*say)(void *context, const char *line, int is_unknown),
                              void *context);

/*
 * Watches are for a library that keeps its own keys, and need no PD. Start a watch, and register
 * its range afterwards. The key is then good for as long as the watch says "unchanged".
 */

/* It may be moved, but ended only once. Only the library writes it. */
struct pindown_watch {
    const uint32_t *state;
    const void *addr;
    size_t length;
    uint64_t cookie;
    uint32_t access;
    uint32_t handle; /* zero when nothing is watched */
};

/* A set of watches, with a descriptor of its own. Returns null and sets errno on failure. */
struct pindown_monitor *pindown_monitor_open(void);

/* Ends its watches, which must not be used afterwards. */
void pindown_monitor_close(struct pindown_monitor *monitor);

/* For poll() or epoll: readable while pindown_monitor_next() has something to give. */
int pindown_monitor_fd(const struct pindown_monitor *monitor);

/* Gives, once, the cookie of a watch whose pages have changed. EAGAIN: there is none. */
int pindown_monitor_next(struct pindown_monitor *monitor, uint64_t *cookie);

/*
 * access is the enum ibv_access_flags of the key to come. EFAULT: the range is not mapped with
 * those rights. EOPNOTSUPP: no key for this memory may be kept. ENOSPC: too many watches.
 */
int pindown_watch_start(struct pindown_monitor *monitor, const void *addr, size_t length,
                        unsigned access, uint64_t cookie, struct pindown_watch *watch);

int pindown_watch_end(struct pindown_monitor *monitor, struct pindown_watch *watch);

/*
 * Starts a watch afresh, for a new registration; on failure it has ended. A registration can itself
 * change the pages, by copying them on write, and the next one then does not.
 */
int pindown_watch_renew(struct pindown_monitor *monitor, struct pindown_watch *watch);

/*
 * For a watch that no longer says "unchanged". Gives 0, and it says so again, if only protections
 * changed, as at a fork(), and they still allow its rights. ESTALE or EFAULT: drop the key.
 */
int pindown_watch_recheck(struct pindown_monitor *monitor, const struct pindown_watch *watch);

#define PINDOWN_STATE_UNCHANGED 1

/* One load, for a watch that has started and not ended. Zero in a child. */
static __inline__ int pindown_watch_unchanged(const struct pindown_watch *watch) {
    return __atomic_load_n(watch->state, __ATOMIC_ACQUIRE) == PINDOWN_STATE_UNCHANGED;
}

#ifdef __cplusplus
}
#endif

/* With PINDOWN_NO_INLINE, every acquire and release is a call into the library. */
#if defined(__GNUC__) && defined(__has_include) && !defined(PINDOWN_NO_INLINE)
#if __has_include(<pindown_inline.h>) && __has_include(<linux/pindown.h>)
#include <pindown_inline.h>
#endif
#endif

#endif
