/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * /dev/pindown: a cache of RDMA memory registrations, kept coherent with the
 * caller's address space.
 *
 * A descriptor becomes a cache through PINDOWN_IOC_ATTACH, or a monitor of plain
 * ranges through PINDOWN_IOC_MONITOR. Any descriptor can inspect and flush the
 * caches that its user may see.
 *
 * A cache lives until its descriptor is closed and its table unmapped. An ioctl
 * names it by id, on any descriptor, with 0 for the descriptor's own. So a
 * process can map each cache's table, close that descriptor, and work on all its
 * caches through one more. When the address space ends, held entries stay, as
 * plain MRs would, for as long as another process has the PD's uverbs descriptor.
 *
 * Every argument starts with its own size, and may grow at its end: the kernel
 * takes any size from that of ABI 1 up, reads missing fields as zero, and writes
 * no more than it was given. Fields named reserved must be zero.
 *
 * Errors that every ioctl shares:
 *
 *   ENOTTY    no such ioctl
 *   EINVAL    size is too small, or a flag or a reserved field is not known
 *   E2BIG     size is larger than the kernel's, and the excess is not zero
 *   EFAULT    the argument cannot be read or written
 *   ENOMEM    no memory
 *
 * and those that only a cache's own process may call:
 *
 *   ENOTCONN  the id is 0, and the descriptor is not attached
 *   EPERM     the id is 0, and another address space attached the descriptor
 *   ESRCH     the caller's address space has no cache with this id
 *   ENODEV    the cache was detached, or its device was removed
 */
#ifndef _UAPI_LINUX_PINDOWN_H
#define _UAPI_LINUX_PINDOWN_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PINDOWN_ABI_VERSION 1

/*
 * The shared table is two arrays of PINDOWN_MAX_SLOTS elements, each mapped
 * MAP_SHARED at its offset: struct pindown_slot (read-only) and struct
 * pindown_word. Their elements 0 are a struct pindown_header and a struct
 * pindown_notes. Elements beyond the first 1,024, and beyond twice header.nr_slots,
 * may raise SIGBUS. A child inherits neither array. A mapping of less than a whole
 * array can grow with mremap(): see pindown_ioc_acquire.
 *
 * To acquire: find a slot that matches and whose word has no PINDOWN_WORD_SLOW
 * bit. Add HOLDER and HIT to the word, and read it with acquire ordering. If it
 * has no such bit, the slot now stands still: match it again, then read its
 * keys. If either check fails, release it, and take the HIT back as well.
 *
 * To release: subtract HOLDER, with release ordering. If the word is then DEAD
 * and has no holder, call PINDOWN_IOC_REAP.
 */
#define PINDOWN_MAX_SLOTS	(1U << 20)
#define PINDOWN_MMAP_SLOTS	0
#define PINDOWN_MMAP_WORDS	0x10000000

#define PINDOWN_WORD_HOLDER	0x0000000000000001ULL
#define PINDOWN_WORD_HOLDERS	0x00000000000fffffULL
#define PINDOWN_WORD_FULL	0x0000000000080000ULL /* no room for a holder */
#define PINDOWN_WORD_DEAD	0x0000000000100000ULL
#define PINDOWN_WORD_RECHECK	0x0000000000200000ULL /* protections changed */
#define PINDOWN_WORD_GENERATION	0x00000000ffc00000ULL /* grows on slot reuse */
#define PINDOWN_WORD_HIT	0x0000000100000000ULL /* counts in the top half */
#define PINDOWN_WORD_SLOW \
	(PINDOWN_WORD_FULL | PINDOWN_WORD_DEAD | PINDOWN_WORD_RECHECK)

/* One to a cache line, so that threads on different buffers share none. */
struct pindown_word {
	__aligned_u64 value;
	__aligned_u64 unused[7];	/* by the kernel: the process may keep notes here */
};

/* The rights that can be cached, with the values of enum ibv_access_flags. */
#define PINDOWN_ACCESS_LOCAL_WRITE	0x00000001U
#define PINDOWN_ACCESS_REMOTE		0x0000000eU /* write, read, atomic */
#define PINDOWN_ACCESS_RELAXED		0x00100000U
#define PINDOWN_ACCESS_CACHEABLE \
	(PINDOWN_ACCESS_LOCAL_WRITE | PINDOWN_ACCESS_REMOTE | PINDOWN_ACCESS_RELAXED)
/* In a slot's access: it came from PINDOWN_ACQUIRE_FOR_WINDOWS. */
#define PINDOWN_ACCESS_BIND		0x00000010U
/* In a slot's access: it serves its own range only, and no part of it. */
#define PINDOWN_ACCESS_EXACT		0x80000000U

/**
 * struct pindown_slot - an entry, as the hit path sees it
 * @start: first byte
 * @end: the byte after the last
 * @iova_offset: a byte's iova less its address
 * @access: the rights, which a request must equal, and PINDOWN_ACCESS_EXACT
 * @lkey: local key
 * @rkey: remote key
 * @plain_access: @access if @iova_offset is zero, else all ones: one comparison
 *	for both
 * @serial: differs from that of the slot's earlier entries, and is zero once
 *	this one is dead. It lags behind the word, so it only saves a vain hold.
 * @mapped: nonzero while no part of the range can have been unmapped
 * @margin: a request should leave out less than 2 to this power of bytes, at either
 *	end of the entry. Its holder would pin them too. ACQUIRE can raise it.
 * @reserved: zero beyond those two
 */
struct pindown_slot {
	__aligned_u64 start;
	__aligned_u64 end;
	__aligned_u64 iova_offset;
	__u32 access;
	__u32 lkey;
	__u32 rkey;
	__u32 plain_access;
	__u32 serial;

	__extension__ union {
		__u32 reserved[5];
		struct {
			__u32 mapped;
			__u32 margin;
		};
	};
};

/* Where @mapped and @margin are in @reserved. */
#define PINDOWN_SLOT_MAPPED	0
#define PINDOWN_SLOT_MARGIN	1

/* What becomes of keys with remote rights, from the strictest up. */
enum pindown_policy {
	PINDOWN_POLICY_OFF = 1,		/* never cached */
	PINDOWN_POLICY_EXACT = 2,	/* reused for the same bytes */
	PINDOWN_POLICY_COVERING = 3,	/* reused for any part, and merged */
};

/**
 * struct pindown_header - the state of the cache
 * @nr_slots: one more than the highest slot ever used
 * @policy: the enum pindown_policy in force
 * @nr_retired: how many registrations wait for PINDOWN_IOC_COLLECT
 * @detached: 1 once DETACH, VACATE or the device's removal has ended the cache
 * @nr_kept: how many registrations the driver has refused to end, and are to be tried
 *	again. Their keys still work. Read it after @nr_retired, with acquire ordering.
 * @reserved: zero beyond those two
 */
struct pindown_header {
	__u32 nr_slots;
	__u32 policy;
	__u32 nr_retired;

	__extension__ union {
		__u32 reserved[13];
		struct {
			__u32 detached;
			__u32 nr_kept;
		};
	};
};

/**
 * struct pindown_notes - counts that the process keeps, and QUERY repeats
 * @word: as of a slot that is dead
 * @passed_on: requests that it took to verbs instead
 * @passed_on_by_policy: those of them that PINDOWN_POLICY_OFF kept from the cache
 * @unused: by the kernel
 */
struct pindown_notes {
	__aligned_u64 word;
	__aligned_u64 passed_on;
	__aligned_u64 passed_on_by_policy;
	__aligned_u64 unused[5];
};

#define PINDOWN_IOC_TYPE 0xBD
#define PINDOWN_IOC(nr) _IO(PINDOWN_IOC_TYPE, nr)

/* Library mode: the caller registers and deregisters, and the kernel only tracks. */
#define PINDOWN_ATTACH_TRACK		(1U << 0)
/* Cache hugetlb memory too. */
#define PINDOWN_ATTACH_HUGETLB		(1U << 1)
/* Cache even where a peer's send-with-invalidate can kill a key unseen. */
#define PINDOWN_ATTACH_TRUST_PEERS	(1U << 2)

/**
 * struct pindown_ioc_attach - make this descriptor a cache for a PD
 * @size: sizeof(struct pindown_ioc_attach)
 * @version: PINDOWN_ABI_VERSION
 * @flags: PINDOWN_ATTACH_*
 * @uverbs_fd: the descriptor on which the PD was allocated
 * @device_index: the RDMA device's index
 * @pd_handle: the PD's handle on @uverbs_fd
 * @pd_number: ignored
 * @id: output, the cache's id on this node
 * @job: a label for QUERY to repeat: any bytes, ending in a NUL
 * @driver: output, the device's enum rdma_driver_id
 * @in_rdma_cgroup: output, whether an rdma.max may bind the caller
 * @memory_limit: output, the tightest memory.max over the caller, in bytes
 *
 * The PD cannot be freed until the cache is detached or closed.
 *
 *   EINVAL      @job has no NUL
 *   EPROTO      @version is not one that the module speaks
 *   EISCONN     the descriptor is already a cache or a monitor
 *   EBADF       @uverbs_fd is not open
 *   ENOTSOCK    @uverbs_fd is not a uverbs descriptor
 *   ENODEV      no such device
 *   ENOENT      @uverbs_fd has no PD with this handle on this device
 *   EBUSY       the PD is being freed
 *   EOPNOTSUPP  the kernel does not register on this driver: use TRACK
 *   EREMOTE     peers can invalidate keys on this driver: see TRUST_PEERS
 */
struct pindown_ioc_attach {
	__u32 size;
	__u32 version;
	__u32 flags;
	__s32 uverbs_fd;
	__u32 device_index;
	__u32 pd_handle;
	__u32 pd_number;
	__u32 id;
	char job[64];
	__u32 driver;
	__u32 in_rdma_cgroup;
	__aligned_u64 memory_limit;
};

#define PINDOWN_IOC_ATTACH PINDOWN_IOC(0)

/**
 * struct pindown_ioc_detach - drop every entry, held or not, and the PD
 * @size: sizeof(struct pindown_ioc_detach)
 * @reserved: zero
 * @id: the cache
 *
 * The last close does the same, but a child's copy of the descriptor delays it.
 * COLLECT and QUERY still work afterwards.
 */
struct pindown_ioc_detach {
	__u32 size;
	__u32 reserved;
	__u32 id;
};

#define PINDOWN_IOC_DETACH PINDOWN_IOC(1)

/* Input: fail with ENOENT instead of registering. */
#define PINDOWN_ACQUIRE_PROBE	(1U << 0)
/* Output, with TRACK or FOR_WINDOWS: register the range given back, then call COMMIT. */
#define PINDOWN_ACQUIRE_PENDING	(1U << 1)
/* Input: register no more than the pages asked for. */
#define PINDOWN_ACQUIRE_NO_MERGE (1U << 2)
/* Input: an entry to bind memory windows over, with local rights only. */
#define PINDOWN_ACQUIRE_FOR_WINDOWS (1U << 3)

/**
 * struct pindown_ioc_acquire - hold an entry for a range, registering if need be
 * @size: sizeof(struct pindown_ioc_acquire)
 * @flags: PINDOWN_ACQUIRE_*
 * @start: first byte; on return, that of the entry
 * @length: bytes; on return, those of the entry
 * @iova: the address by which work requests name @start; on return, likewise
 * @access: enum ibv_access_flags
 * @slot: output, the slot, whose word counts the caller as a holder
 * @id: the cache
 * @mapped_slots: a new entry gets a slot below this; 0 for PINDOWN_MAX_SLOTS
 *
 * An entry that a limit or a race keeps out of the cache comes back DEAD: good
 * for its holders, and gone with the last release. If it was a limit, further
 * ACQUIREs share the entry for as long as it is held and its pages stay.
 *
 * A part of an entry whose other pages the caller's limits could not spare gets an
 * entry of its own, with PINDOWN_ACCESS_EXACT.
 *
 * An entry FOR_WINDOWS is exact, has PINDOWN_ACCESS_BIND, and needs writable memory.
 * Every policy allows it. The caller registers it and collects it, as with TRACK: a
 * window that was left bound would keep the kernel from deregistering an MR of its own.
 *
 *   EINVAL      empty or overflowing range, impossible rights, or @iova and
 *               @start differ in their page offset
 *   EFAULT      the range is not mapped, or not with these rights
 *   EOPNOTSUPP  these rights or this memory are never cached: use verbs
 *   ENOENT      PROBE found no entry
 *   ENOSPC      every mapped slot is in use, or the entry has too many holders
 *   ENOMEM      also RLIMIT_MEMLOCK, or the adapter's limit
 *   EAGAIN      the rdma cgroup's limit
 *   EBUSY       a VACATE of the PD is under way
 *   EINTR       a fatal signal
 *   others      as the driver gives them to ibv_reg_mr()
 */
struct pindown_ioc_acquire {
	__u32 size;
	__u32 flags;
	__aligned_u64 start;
	__aligned_u64 length;
	__aligned_u64 iova;
	__u32 access;
	__u32 slot;
	__u32 id;
	__u32 mapped_slots;
};

#define PINDOWN_IOC_ACQUIRE PINDOWN_IOC(2)

/**
 * struct pindown_ioc_commit - publish the keys of a PENDING entry, and hold it
 * @size: sizeof(struct pindown_ioc_commit)
 * @slot: from ACQUIRE
 * @lkey: local key
 * @rkey: remote key
 * @cookie: given back by COLLECT; zero drops the entry instead
 * @id: the cache
 * @reserved: zero
 *
 *   ENOENT  the slot is not pending
 */
struct pindown_ioc_commit {
	__u32 size;
	__u32 slot;
	__u32 lkey;
	__u32 rkey;
	__aligned_u64 cookie;
	__u32 id;
	__u32 reserved;
};

#define PINDOWN_IOC_COMMIT PINDOWN_IOC(3)

/* Leave it first in the queue. */
#define PINDOWN_COLLECT_PEEK	(1U << 0)
/* It could not be deregistered: queue it again within two seconds. */
#define PINDOWN_COLLECT_RETRY	(1U << 1)

/**
 * struct pindown_ioc_collect - take a registration that TRACK has finished with
 * @size: sizeof(struct pindown_ioc_collect)
 * @reserved: zero
 * @cookie: output, from COMMIT; the caller deregisters it
 * @id: the cache
 * @flags: PINDOWN_COLLECT_*
 *
 * A caller that looks with PEEK, deregisters, and only then takes the entry lets
 * reclaim and YIELD wait for the pins.
 *
 *   ENOENT  none waits
 */
struct pindown_ioc_collect {
	__u32 size;
	__u32 reserved;
	__aligned_u64 cookie;
	__u32 id;
	__u32 flags;
};

#define PINDOWN_IOC_COLLECT PINDOWN_IOC(4)

/**
 * struct pindown_ioc_reap - deregister a dead entry after its last release
 * @size: sizeof(struct pindown_ioc_reap)
 * @slot: the entry's slot
 * @id: the cache
 *
 *   ENOENT  the slot has no dead entry without holders (the kernel may have
 *           been first)
 */
struct pindown_ioc_reap {
	__u32 size;
	__u32 slot;
	__u32 id;
};

#define PINDOWN_IOC_REAP PINDOWN_IOC(5)

/* Kill only entries whose lkey or rkey is key. */
#define PINDOWN_INVALIDATE_KEY	(1U << 0)

/**
 * struct pindown_ioc_invalidate - kill the entries that overlap a range
 * @size: sizeof(struct pindown_ioc_invalidate)
 * @flags: PINDOWN_INVALIDATE_*
 * @start: first byte
 * @length: bytes
 * @key: see PINDOWN_INVALIDATE_KEY
 * @count: output, how many died
 * @id: the cache
 * @reserved: zero
 *
 * Idle ones are deregistered on return, held ones at their last release. If the
 * driver refuses, here or in FLUSH, pindown_header.nr_kept tells.
 *
 *   EINVAL  empty or overflowing range
 */
struct pindown_ioc_invalidate {
	__u32 size;
	__u32 flags;
	__aligned_u64 start;
	__aligned_u64 length;
	__u32 key;
	__u32 count;
	__u32 id;
	__u32 reserved;
};

#define PINDOWN_IOC_INVALIDATE PINDOWN_IOC(6)

#define PINDOWN_UNLIMITED (~0ULL)

/**
 * struct pindown_ioc_configure - set this cache's own limits and policy
 * @size: sizeof(struct pindown_ioc_configure)
 * @policy: enum pindown_policy; a change kills the entries with remote rights
 * @max_bytes: or PINDOWN_UNLIMITED
 * @max_entries: or PINDOWN_UNLIMITED
 * @idle_ms: how long an unused entry stays, or PINDOWN_UNLIMITED
 * @id: the cache
 * @reserved: zero
 *
 * The administrator's settings hold wherever they are stricter. A shorter @idle_ms
 * takes effect within two seconds.
 */
struct pindown_ioc_configure {
	__u32 size;
	__u32 policy;
	__aligned_u64 max_bytes;
	__aligned_u64 max_entries;
	__aligned_u64 idle_ms;
	__u32 id;
	__u32 reserved;
};

#define PINDOWN_IOC_CONFIGURE PINDOWN_IOC(7)

/*
 * FLUSH, QUERY and LIST also work on the caches of other processes. A caller
 * sees a cache if the process that attached it is in the caller's PID
 * namespace, and it is the caller's own, or one that ptrace(2) counts as the
 * caller's (dumpable, of the same user and group, with no further capability),
 * or the caller has CAP_SYS_ADMIN over its user namespace. Any other cache
 * gives ESRCH, like one that does not exist.
 */

/**
 * struct pindown_ioc_flush - deregister idle entries
 * @size: sizeof(struct pindown_ioc_flush)
 * @flags: zero
 * @min_length: spare the entries that are shorter
 * @id: the cache
 * @count: output, how many went
 */
struct pindown_ioc_flush {
	__u32 size;
	__u32 flags;
	__aligned_u64 min_length;
	__u32 id;
	__u32 count;
};

#define PINDOWN_IOC_FLUSH PINDOWN_IOC(8)

/* Why an entry left the cache. */
enum pindown_cause {
	PINDOWN_CAUSE_UNMAP,	/* munmap, mremap, brk, MAP_FIXED */
	PINDOWN_CAUSE_CHANGE,	/* its pages were discarded, copied or moved */
	PINDOWN_CAUSE_EXIT,	/* exit, exec, close, or device removal */
	PINDOWN_CAUSE_REQUEST,	/* INVALIDATE, or a change of policy */
	PINDOWN_CAUSE_FLUSH,
	PINDOWN_CAUSE_MERGE,	/* a larger entry took its place */
	PINDOWN_CAUSE_LIMIT,
	PINDOWN_CAUSE_PRESSURE,	/* reclaim or compaction */
	PINDOWN_CAUSE_IDLE,
	PINDOWN_NR_CAUSES
};

/**
 * struct pindown_counters - events since the cache was attached
 * @hits: acquires served by an entry; the process can falsify this one
 * @misses: acquires served by a new registration
 * @registrations: MRs made, those lost to a race included
 * @rechecks: acquires that checked protections again
 * @races: registrations that an invalidation overtook
 * @unkept: misses that a limit or a race kept out of the cache
 * @refused: acquires of memory that is never cached
 * @reserved: zero
 * @deaths: by enum pindown_cause
 */
struct pindown_counters {
	__aligned_u64 hits;
	__aligned_u64 misses;
	__aligned_u64 registrations;
	__aligned_u64 rechecks;
	__aligned_u64 races;
	__aligned_u64 unkept;
	__aligned_u64 refused;
	__aligned_u64 reserved;
	__aligned_u64 deaths[16];
};

/* Why a request missed. It is a guess, from the entries near it and those that lately went. */
enum pindown_reason {
	PINDOWN_REASON_FIRST_USE,
	PINDOWN_REASON_UNMAPPED,	/* or its pages changed otherwise */
	PINDOWN_REASON_SHAPE,		/* it is cached with another length or other rights */
	PINDOWN_REASON_EXACT,		/* the same, and PINDOWN_POLICY_COVERING would have hit */
	PINDOWN_REASON_LIMIT,		/* evicted, or never kept */
	PINDOWN_REASON_IDLE,
	PINDOWN_REASON_GIVEN_BACK,	/* under pressure, or on request */
	PINDOWN_NR_REASONS
};

/**
 * struct pindown_misses - what the misses of a cache were for, and what they cost
 * @reasons: by enum pindown_reason
 * @ns: the time that they took, with the evictions that made room for them
 * @peak_pinned_bytes: the most that the process had pinned after one, as in VmPin
 */
struct pindown_misses {
	__aligned_u64 reasons[12];
	__aligned_u64 ns;
	__aligned_u64 peak_pinned_bytes;
};

/* Describe the first visible cache whose id is larger than id. */
#define PINDOWN_QUERY_NEXT	(1U << 0)
/*
 * Look among the caches that were detached or closed in the last ten minutes, as
 * they were then. The last 4,096 of a user are kept, and 16,384 in all.
 */
#define PINDOWN_QUERY_ENDED	(1U << 1)
/*
 * Look among the processes that have called GUARD, and are running or ended in the
 * last ten minutes. They have ids of their own, and share the bounds of ENDED. Only
 * the pid, uid, comm and job are filled in, and the fields from guard on.
 */
#define PINDOWN_QUERY_GUARDS	(1U << 2)

/**
 * struct pindown_ioc_query - describe a cache
 * @size: sizeof(struct pindown_ioc_query)
 * @flags: PINDOWN_QUERY_*
 * @id: the cache; on return, the one described. The rest is output.
 * @pid: in the caller's PID namespace
 * @uid: in the caller's user namespace
 * @attach_flags: PINDOWN_ATTACH_*
 * @policy: the enum pindown_policy in force
 * @pd_number: the PD's number (pdn) in the RDMA netlink resource dump
 * @comm: the process's name: any bytes, ending in a NUL
 * @device: the RDMA device's name when it was attached
 * @entries: live entries
 * @bytes: their pages, each counted once and each huge page whole
 * @held_entries: entries with holders, dead ones included
 * @held_bytes: the pages that those span
 * @idle_bytes: the pages that live entries without holders span
 * @counters: events
 * @misses: more on those that were misses
 * @passed_on: from struct pindown_notes, so the process can falsify it
 * @passed_on_by_policy: likewise
 * @job: from ATTACH or GUARD
 * @guard: the worst enum pindown_guard that the process has given
 * @running: 1 if that process has not ended
 * @stale_keys: as it last gave them
 */
struct pindown_ioc_query {
	__u32 size;
	__u32 flags;
	__u32 id;
	__u32 pid;
	__u32 uid;
	__u32 attach_flags;
	__u32 policy;
	__u32 pd_number;
	char comm[16];
	char device[64];
	__aligned_u64 entries;
	__aligned_u64 bytes;
	__aligned_u64 held_entries;
	__aligned_u64 held_bytes;
	__aligned_u64 idle_bytes;
	struct pindown_counters counters;
	struct pindown_misses misses;
	__aligned_u64 passed_on;
	__aligned_u64 passed_on_by_policy;
	char job[64];
	__u32 guard;
	__u32 running;
	__aligned_u64 stale_keys;
};

#define PINDOWN_IOC_QUERY PINDOWN_IOC(9)

/**
 * struct pindown_entry_info - an entry, as LIST gives it
 * @start: first byte
 * @length: bytes
 * @iova: the iova of @start
 * @access: as in struct pindown_slot
 * @lkey: local key
 * @rkey: remote key
 * @holders: zero if it is idle
 * @hits: modulo 2^32
 * @idle_ms: since it was last seen in use
 * @node: the NUMA node of its first page
 * @dead: 1 if it only waits for its holders
 */
struct pindown_entry_info {
	__aligned_u64 start;
	__aligned_u64 length;
	__aligned_u64 iova;
	__u32 access;
	__u32 lkey;
	__u32 rkey;
	__u32 holders;
	__u32 hits;
	__u32 idle_ms;
	__u32 node;
	__u32 dead;
};

/**
 * struct pindown_ioc_list - read a cache's entries, a batch at a time
 * @size: sizeof(struct pindown_ioc_list)
 * @id: the cache
 * @cursor: 0 at first; on return, the value for the next call
 * @count: room in @entries; on return, how many were written, 0 at the end
 * @entries: the address of an array of struct pindown_entry_info
 */
struct pindown_ioc_list {
	__u32 size;
	__u32 id;
	__u32 cursor;
	__u32 count;
	__aligned_u64 entries;
};

#define PINDOWN_IOC_LIST PINDOWN_IOC(10)

struct pindown_amount {
	__aligned_u64 bytes;
	__aligned_u64 entries;
};

/**
 * struct pindown_ioc_node - the node's settings and totals
 * @size: sizeof(struct pindown_ioc_node). The rest is output.
 * @version: PINDOWN_ABI_VERSION
 * @policy: the loosest enum pindown_policy that the administrator allows
 * @kernel_mrs: 0 if every cache must use TRACK
 * @idle_ms: how long an unused entry stays
 * @process_limit: for each address space
 * @user_limit: for each user
 * @node_limit: for all caches together
 * @used: the charge against @node_limit
 * @closed: the counters of all caches that are gone; zero without CAP_SYS_ADMIN
 * @stale_keys: the sum over every GUARD; likewise
 *
 * The settings are module parameters.
 */
struct pindown_ioc_node {
	__u32 size;
	__u32 version;
	__u32 policy;
	__u32 kernel_mrs;
	__aligned_u64 idle_ms;
	struct pindown_amount process_limit;
	struct pindown_amount user_limit;
	struct pindown_amount node_limit;
	struct pindown_amount used;
	struct pindown_counters closed;
	__aligned_u64 stale_keys;
};

#define PINDOWN_IOC_NODE PINDOWN_IOC(11)

/*
 * A monitor watches ranges for a caller that keeps its own keys. It needs no PD
 * and pins nothing. Watch a range first and register it afterwards: its key is
 * then good for as long as the watch's state is PINDOWN_WATCH_UNCHANGED.
 *
 * The states are an array of PINDOWN_MAX_WATCHES __u32, by handle, at offset 0 of
 * the descriptor. Any part of it can be mapped, MAP_SHARED and read-only. Read a
 * state with acquire ordering. A child reads PINDOWN_WATCH_CHANGED throughout. The
 * state of a handle that WATCH never gave may raise SIGBUS.
 *
 * poll() gives POLLIN while NEXT_CHANGE has something to give. The ioctls below
 * give ENOTCONN on a descriptor that is no monitor, and EPERM in another address
 * space.
 */
#define PINDOWN_MAX_WATCHES	(1U << 20)

enum pindown_watch_state {
	PINDOWN_WATCH_CHANGED = 0,	/* for good */
	PINDOWN_WATCH_UNCHANGED = 1,
	PINDOWN_WATCH_SUSPECT = 2,	/* RECHECK tells */
};

/**
 * struct pindown_ioc_monitor - make this descriptor a monitor
 * @size: sizeof(struct pindown_ioc_monitor)
 * @flags: zero
 *
 *   EISCONN  the descriptor is already a cache or a monitor
 */
struct pindown_ioc_monitor {
	__u32 size;
	__u32 flags;
};

#define PINDOWN_IOC_MONITOR PINDOWN_IOC(12)

/* RECHECK passes whatever the rights have become, for a cache that never looked at them. */
#define PINDOWN_WATCH_ANY_RIGHTS	(1U << 0)
/*
 * This thread registers the range next. Pinning may copy or migrate a page first, and
 * that leaves the watch only SUSPECT: see PINDOWN_RECHECK_PINNED.
 */
#define PINDOWN_WATCH_PINNING		(1U << 1)

/**
 * struct pindown_ioc_watch - watch the pages of a range
 * @size: sizeof(struct pindown_ioc_watch)
 * @access: the enum ibv_access_flags that the memory must allow
 * @start: first byte
 * @length: bytes
 * @cookie: given back by NEXT_CHANGE
 * @handle: output, the index of its state
 * @reserved: zero
 * @flags: PINDOWN_WATCH_ANY_RIGHTS and PINDOWN_WATCH_PINNING
 * @ends: a handle to UNWATCH first, whatever comes of the rest; or 0
 *
 * If the pages are changing just now, the watch starts out CHANGED.
 *
 *   EINVAL      empty or overflowing range
 *   EFAULT      the range is not mapped, or not with these rights
 *   EOPNOTSUPP  a key for this memory must not be kept, as for ACQUIRE with HUGETLB
 *   ENOSPC      the process has as many watches as it may have entries
 *   EINTR       a fatal signal
 */
struct pindown_ioc_watch {
	__u32 size;
	__u32 access;
	__aligned_u64 start;
	__aligned_u64 length;
	__aligned_u64 cookie;
	__u32 handle;
	__u32 reserved;
	__u32 flags;
	__u32 ends;
};

#define PINDOWN_IOC_WATCH PINDOWN_IOC(13)

/**
 * struct pindown_ioc_unwatch - end a watch, and forget its change if it had one
 * @size: sizeof(struct pindown_ioc_unwatch)
 * @handle: from WATCH, which may now give it out again
 *
 *   ENOENT  no such watch
 */
struct pindown_ioc_unwatch {
	__u32 size;
	__u32 handle;
};

#define PINDOWN_IOC_UNWATCH PINDOWN_IOC(14)

/*
 * The registration of PINDOWN_WATCH_PINNING has just returned, so its changes do not
 * count. From any other thread this flag does nothing.
 */
#define PINDOWN_RECHECK_PINNED	(1U << 0)

/**
 * struct pindown_ioc_recheck - make a SUSPECT watch UNCHANGED, if it is
 * @size: sizeof(struct pindown_ioc_recheck)
 * @handle: from WATCH
 * @flags: PINDOWN_RECHECK_*
 *
 * mprotect(), fork() and NUMA balancing leave the pages, but may take rights away.
 *
 *   ENOENT  no such watch
 *   ESTALE  its pages have changed, or may be changing just now
 *   EFAULT  a new registration might be refused, so the old key must not be used
 *   EINTR   a fatal signal
 */
struct pindown_ioc_recheck {
	__u32 size;
	__u32 handle;
	__u32 flags;
};

#define PINDOWN_IOC_RECHECK PINDOWN_IOC(15)

/**
 * struct pindown_ioc_next_change - hear, once, of a watch that became CHANGED
 * @size: sizeof(struct pindown_ioc_next_change)
 * @handle: output
 * @cookie: output, from WATCH
 *
 *   EAGAIN  there is none
 */
struct pindown_ioc_next_change {
	__u32 size;
	__u32 handle;
	__aligned_u64 cookie;
};

#define PINDOWN_IOC_NEXT_CHANGE PINDOWN_IOC(16)

/**
 * struct pindown_ioc_replaced - which pages of a CHANGED watch are really others now
 * @size: sizeof(struct pindown_ioc_replaced)
 * @handle: from WATCH, with PINDOWN_WATCH_PINNING
 * @start: first byte to look at; on return, that of the first page that was replaced
 * @length: bytes; on return, up to the end of the last such page
 * @replaced: output, how many bytes lie in such pages
 * @caller: output, the instruction at which the process made the first change, or 0
 *
 * Ask while the old pages are still registered: a page counts as replaced if it is
 * not pinned, and none does if they never were. Another registration can hide one.
 * So this is for counting and for unpinning early, and never for keeping a key.
 *
 *   ENOENT  no such watch
 *   EINTR   a fatal signal
 */
struct pindown_ioc_replaced {
	__u32 size;
	__u32 handle;
	__aligned_u64 start;
	__aligned_u64 length;
	__aligned_u64 replaced;
	__aligned_u64 caller;
};

#define PINDOWN_IOC_REPLACED PINDOWN_IOC(24)

/**
 * struct pindown_ioc_wait - sleep until there may be something to COLLECT
 * @size: sizeof(struct pindown_ioc_wait)
 * @id: any cache of the caller's; the wait is for all of them
 * @seen: 0 at first; on return, the value for the next call
 * @alone: output, 1 if every other thread of the process has exited
 *
 * It also returns at a signal, when a cache is detached, and after a second.
 */
struct pindown_ioc_wait {
	__u32 size;
	__u32 id;
	__u32 seen;
	__u32 alone;
};

#define PINDOWN_IOC_WAIT PINDOWN_IOC(17)

/**
 * struct pindown_ioc_bequeath - leave held entries to the others that have the PD
 * @size: sizeof(struct pindown_ioc_bequeath)
 * @id: the cache, or 0 for the descriptor's own
 *
 * For a process that is about to close its uverbs descriptor. All entries die, as
 * at exit. When the cache is closed, those that are held last for as long as any
 * process has that descriptor open. DETACH would revoke them. ACQUIRE gives ENODEV
 * from now on, and COLLECT retries nothing.
 */
struct pindown_ioc_bequeath {
	__u32 size;
	__u32 id;
};

#define PINDOWN_IOC_BEQUEATH PINDOWN_IOC(22)

/* The ioctls below work on any descriptor, and need no cache of the caller's. */

/* Ask only whether every page that is mapped in the range now is pinned. */
#define PINDOWN_ASK_PINNED	(1U << 0)

/**
 * struct pindown_ioc_check - whether evicting could help a registration
 * @size: sizeof(struct pindown_ioc_check)
 * @access: enum ibv_access_flags
 * @start: first byte
 * @length: bytes
 * @flags: PINDOWN_ASK_PINNED, or zero
 * @reserved: zero
 *
 *   EINVAL      empty or overflowing range
 *   ESTALE      with PINDOWN_ASK_PINNED, a page is absent or not pinned
 *   ENOMEM      the range alone exceeds RLIMIT_MEMLOCK
 *   EFAULT      the range is not mapped, or not with these rights
 *   EOPNOTSUPP  this memory is never cached, and the kernel may refuse to pin it
 *   EINTR       a fatal signal
 */
struct pindown_ioc_check {
	__u32 size;
	__u32 access;
	__aligned_u64 start;
	__aligned_u64 length;
	__u32 flags;
	__u32 reserved;
};

#define PINDOWN_IOC_CHECK PINDOWN_IOC(18)

/**
 * struct pindown_ioc_yield - deregister the idle entries of the caller's job
 * @size: sizeof(struct pindown_ioc_yield)
 * @flags: zero
 *
 * Those are the other processes with the caller's user, or in its rdma cgroup if
 * that is not the root. While the caller is at an rdma.max, they are also those whose
 * cgroup shares an ancestor with the caller's, other than the root. A cache is in the
 * cgroup of its last miss. It waits up to a second for those that use TRACK and WAIT.
 */
struct pindown_ioc_yield {
	__u32 size;
	__u32 flags;
};

#define PINDOWN_IOC_YIELD PINDOWN_IOC(19)

/**
 * struct pindown_ioc_vacate - make all caches let go of a PD, if it can then be freed
 * @size: sizeof(struct pindown_ioc_vacate)
 * @uverbs_fd: the descriptor on which the PD was allocated
 * @pd_handle: the PD's handle on @uverbs_fd
 *
 * The PD's caches, the caller's too, yield their idle entries. If nothing but those
 * caches then keeps the PD busy, all are detached; otherwise none is. It waits up to a
 * second for those that use TRACK and WAIT. On a PD without a cache it does nothing.
 *
 *   EBADF  @uverbs_fd is not open
 *   EBUSY  an entry is held or not yet collected, or the PD has another object
 */
struct pindown_ioc_vacate {
	__u32 size;
	__s32 uverbs_fd;
	__u32 pd_handle;
};

#define PINDOWN_IOC_VACATE PINDOWN_IOC(20)

/**
 * struct pindown_ioc_disown - release a hold that the caller inherited
 * @size: sizeof(struct pindown_ioc_disown)
 * @id: the cache, which is another process's
 * @uverbs_fd: the descriptor of its PD
 * @slot: the entry's slot
 * @lkey: the entry's local key
 * @reserved: zero
 * @cookie: output; if not zero, from COMMIT, and the caller deregisters it
 *
 * The entry dies at once, so it gets no new holder. The hold ends once the cache's own
 * address space has ended, or after BEQUEATH.
 * No entry has slot 0, so that only asks whether @uverbs_fd is still the PD's.
 *
 *   EBADF   @uverbs_fd is not open
 *   ESRCH   no attached cache has this id, and a PD on @uverbs_fd
 *   ENOENT  the slot has no entry with this key
 */
struct pindown_ioc_disown {
	__u32 size;
	__u32 id;
	__s32 uverbs_fd;
	__u32 slot;
	__u32 lkey;
	__u32 reserved;
	__aligned_u64 cookie;
};

#define PINDOWN_IOC_DISOWN PINDOWN_IOC(21)

/**
 * struct pindown_ioc_device - whether ATTACH would take a PD of an RDMA device
 * @size: sizeof(struct pindown_ioc_device)
 * @flags: PINDOWN_ATTACH_*
 * @name: the device's, ending in a NUL
 *
 *   EINVAL      @name has no NUL
 *   ENODEV      no such device in the caller's network namespace
 *   EOPNOTSUPP  as for ATTACH
 *   EREMOTE     as for ATTACH
 */
struct pindown_ioc_device {
	__u32 size;
	__u32 flags;
	char name[64];
};

#define PINDOWN_IOC_DEVICE PINDOWN_IOC(23)

/* What has become of the caches of a process's stacks, from the best down. */
enum pindown_guard {
	PINDOWN_GUARD_WATCHED = 1,	/* each hit reads a watch */
	PINDOWN_GUARD_CACHE_OFF,	/* safe too */
	PINDOWN_UNGUARDED_STATIC,	/* the stack is linked into something else */
	PINDOWN_UNGUARDED_HOOKS,	/* it can rely on its own hooks only */
	PINDOWN_UNGUARDED_FAILED,	/* the guard could not get in front of it */
	PINDOWN_UNGUARDED_DISABLED,	/* the job has opted out */
};

/**
 * struct pindown_ioc_guard - say whether this process is guarded, for QUERY to repeat
 * @size: sizeof(struct pindown_ioc_guard)
 * @guard: enum pindown_guard
 * @stale_keys: how many hits, so far, would have used pages that had been replaced.
 *              One call raises the count by 65,536 at most.
 * @id: 0 at first; on return, the value for the next call
 * @reserved: zero
 * @job: as for ATTACH
 *
 *   EINVAL  @guard is not known, or @job has no NUL
 */
struct pindown_ioc_guard {
	__u32 size;
	__u32 guard;
	__aligned_u64 stale_keys;
	__u32 id;
	__u32 reserved;
	char job[64];
};

#define PINDOWN_IOC_GUARD PINDOWN_IOC(25)

/**
 * struct pindown_job_sums - what the processes of a job have done on this node
 * @guards: how many have called GUARD, by their worst enum pindown_guard
 * @stale_keys: theirs
 * @processes: how many have had a cache that has ended. The rest are of those caches.
 * @counters: as in QUERY
 * @misses: likewise, with the peak of each process once
 * @passed_on: likewise
 * @passed_on_by_policy: likewise
 */
struct pindown_job_sums {
	__aligned_u64 guards[8];
	__aligned_u64 stale_keys;
	__aligned_u64 processes;
	struct pindown_counters counters;
	struct pindown_misses misses;
	__aligned_u64 passed_on;
	__aligned_u64 passed_on_by_policy;
};

#define PINDOWN_ANY_USER 0xffffffffU

/**
 * struct pindown_ioc_job - the sums of a job, however long it has run
 * @size: sizeof(struct pindown_ioc_job)
 * @uid: its user, or PINDOWN_ANY_USER. Only CAP_SYS_ADMIN sees another user's.
 * @job: its label. A process counts for the part of its own label before any slash.
 * @sums: output; zero for a job that is not known
 *
 * The 512 jobs of a user that were last active are kept, and 2,048 in all.
 *
 *   EINVAL  @job has no NUL
 */
struct pindown_ioc_job {
	__u32 size;
	__u32 uid;
	char job[64];
	struct pindown_job_sums sums;
};

#define PINDOWN_IOC_JOB PINDOWN_IOC(26)

#endif
