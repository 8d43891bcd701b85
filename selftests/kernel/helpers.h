/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * What the test programs share. A helper that cannot do its job says why and
 * aborts, which fails the test.
 */
#ifndef PINDOWN_SELFTEST_HELPERS_H
#define PINDOWN_SELFTEST_HELPERS_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <linux/pindown.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

/* A program includes the harness first. Emulation with KASAN needs minutes. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 900

#define MiB		(1UL << 20)
#define PAGE		((size_t)getpagesize())
#define TABLE_SIZE	(PINDOWN_MAX_SLOTS * sizeof(struct pindown_slot))
#define STATES_SIZE	(PINDOWN_MAX_WATCHES * sizeof(uint32_t))
#define LOCAL_ACCESS	IBV_ACCESS_LOCAL_WRITE
#define REMOTE_ACCESS	(LOCAL_ACCESS | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define NOBODY		65534
#define PARAMETERS	"/sys/module/pindown/parameters/"
#define CGROUPS		"/sys/fs/cgroup/"
/* A value of pindown_ioc_wait.seen with which WAIT does not sleep. */
#define NEVER_SEEN	UINT32_MAX

/* The assertion of helpers and of child processes, where the harness's do not work. */
#define require(condition) require_at(condition, #condition, __FILE__, __LINE__)
void require_at(bool holds, const char *what, const char *file, int line);

/* Waits for a kernel worker. The deadline is only there to end a failing test. */
#define eventually(condition) ({					\
	time_t __deadline = deadline();					\
	bool __holds;							\
									\
	do {								\
		__holds = (condition);					\
	} while (!__holds && sleep_before(__deadline));			\
	__holds;							\
})
double seconds(void);
time_t deadline(void);
bool sleep_before(time_t deadline);

/* Processes. A status is the value of the child's expression, or 128 + a signal. */
#define spawn(expression) ({						\
	pid_t __child = fork_child();					\
									\
	if (!__child)							\
		_exit(expression);					\
	__child;							\
})
#define in_child(expression) wait_for(spawn(expression))
pid_t fork_child(void);
int wait_for(pid_t child);
void become(uid_t uid);
void limit_memlock(size_t bytes);
size_t pinned_bytes(pid_t pid);

/* Files. @pattern is a glob for a whole line; the number is the one after @label. */
bool exists(const char *path);
bool has_line(const char *path, const char *pattern);
unsigned long read_number(const char *path, const char *label);
void write_file(const char *path, const char *text);

/* The machine. Only a disposable guest is changed, and undo_changes() restores it. */
void skip_all_without_devices(void);
size_t total_memory(void);
bool in_guest(void);
bool has_memory_cgroups(void);
void change_setting(const char *path, const char *value);
void enable_controller(const char *name);
void create_cgroup(const char *path);
void limit_cgroup(const char *path, size_t bytes);
void limit_rdma_objects(const char *cgroup, const struct ibv_pd *pd, size_t count);
void enter_cgroup(const char *path);
void undo_changes(void);

/* Buffers: small anonymous pages between guard pages, so that no two entries merge. */
char *map_buffer(size_t size);
void replace_pages(char *buffer, size_t size);
void unmap_buffer(char *buffer, size_t size);
void fill_page(char *page, uint64_t seed);
bool page_is_filled(const char *page, uint64_t seed);

/* RDMA devices. Without a @name: $PINDOWN_TEST_DEVICE, or else the first. */
struct ibv_pd *open_pd(const char *name);
bool is_iwarp(const struct ibv_pd *pd);
size_t count_mrs(void);

/* /dev/pindown. Functions that return an int return 0 or an errno. */
struct cache {
	int fd;
	uint32_t id;
	struct ibv_pd *pd;
	struct pindown_slot *slots;
	struct pindown_word *words;
};

#define pindown_ioctl(fd, request, argument) ({				\
	typeof(argument) __argument = (argument);			\
									\
	__argument->size = sizeof(*__argument);				\
	ioctl_errno(fd, request, __argument);				\
})
int ioctl_errno(int fd, unsigned long request, void *argument);
int mmap_errno(int fd, size_t length, int prot, int flags, off_t offset);
int open_pindown(void);
struct pindown_ioc_attach attach_request(struct ibv_pd *pd);
struct pindown_ioc_acquire acquire_request(const void *start, size_t length, uint32_t access);

struct cache cache_open(struct ibv_pd *pd, uint32_t attach_flags);
void cache_close(const struct cache *cache);
int cache_acquire(const struct cache *cache, const void *start, size_t length, uint32_t access,
		  uint32_t *slot);
/* For a TRACK cache this registers too, and the cookie is the struct ibv_mr. */
__u32 cache_hold(const struct cache *cache, char *start, size_t length, __u32 access);
void cache_release(const struct cache *cache, uint32_t slot);
int cache_detach(const struct cache *cache);
struct pindown_ioc_query cache_query(const struct cache *cache);
struct pindown_header cache_header(const struct cache *cache);
uint64_t cache_word(const struct cache *cache, uint32_t slot);
bool is_dead(const struct cache *cache, uint32_t slot);

struct monitor {
	int fd;
	uint32_t *states;
};

struct monitor monitor_open(void);
void monitor_close(const struct monitor *monitor);
/* The watch's cookie is @start. */
int monitor_watch(const struct monitor *monitor, const void *start, size_t length,
		  uint32_t access, uint32_t *handle);
int monitor_unwatch(const struct monitor *monitor, uint32_t handle);
uint32_t watch_state(const struct monitor *monitor, uint32_t handle);

/* Two connected queue pairs on one PD, which move a page at a time. */
struct loopback {
	char *page;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *sender, *receiver;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *client, *server;
};

enum key_type { LKEY, RKEY };

struct loopback loopback_open(struct ibv_pd *pd);
void loopback_close(struct loopback *loop);
/* Copy between @loop->page and the page that a key has at @iova. A failure breaks @loop. */
bool loopback_read(struct loopback *loop, enum key_type type, uint32_t key, const char *iova);
bool loopback_write(struct loopback *loop, enum key_type type, uint32_t key, const char *iova);
/* Whether a key reads and writes the pages that the process sees. Overwrites them. */
bool key_moves_data(struct loopback *loop, enum key_type type, uint32_t key, char *start,
		    size_t length);

#endif
