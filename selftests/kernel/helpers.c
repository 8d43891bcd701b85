// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Processes, files, settings, buffers and caches, as the tests set them up. */
#include <fcntl.h>
#include <fnmatch.h>
#include <grp.h>
#include <limits.h>
#include <linux/rtnetlink.h>
#include <rdma/rdma_netlink.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "kselftest.h"
#include "helpers.h"

#define MAX_WAIT_SECONDS 60
#define MAX_CHANGES 16

/* What this process has to undo. An empty value stands for a cgroup to remove. */
static struct change {
	char path[128];
	char value[64];
} changes[MAX_CHANGES];
static int nr_changes;

void require_at(bool holds, const char *what, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "# %s:%d: failed: %s (last errno: %m)\n", file, line, what);
	undo_changes();
	abort();
}

double seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

time_t deadline(void)
{
	return seconds() + MAX_WAIT_SECONDS;
}

bool sleep_before(time_t deadline)
{
	usleep(5000);
	return seconds() < deadline;
}

pid_t fork_child(void)
{
	pid_t parent = getpid(), child;

	fflush(NULL);
	child = fork();
	require(child >= 0);
	if (!child) {
		nr_changes = 0;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		/* No signal comes for a parent that has ended already. */
		if (getppid() != parent)
			_exit(1);
	}
	return child;
}

int wait_for(pid_t child)
{
	int status;

	require(waitpid(child, &status, 0) == child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Drops root for good, but keeps the right to pin. */
void become(uid_t uid)
{
	const struct rlimit unlimited = { RLIM_INFINITY, RLIM_INFINITY };

	require(!setrlimit(RLIMIT_MEMLOCK, &unlimited));
	require(!setgroups(0, NULL) && !setgid(uid) && !setuid(uid));
	/* A change of user resets both. */
	require(!prctl(PR_SET_DUMPABLE, 1) && !prctl(PR_SET_PDEATHSIG, SIGKILL));
}

/* It binds only a process that has dropped root. */
void limit_memlock(size_t bytes)
{
	const struct rlimit limit = { bytes, bytes };

	require(!setrlimit(RLIMIT_MEMLOCK, &limit));
}

size_t pinned_bytes(pid_t pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	return read_number(path, "VmPin:") * 1024;
}

bool exists(const char *path)
{
	return !access(path, F_OK);
}

/* The first line that matches, for the caller to free, or NULL. */
static char *find_line(const char *path, const char *pattern)
{
	FILE *file = fopen(path, "r");
	char *line = NULL;
	bool found = false;
	size_t size;

	if (!file)
		return NULL;
	while (!found && getline(&line, &size, file) > 0) {
		*strchrnul(line, '\n') = '\0';
		found = !fnmatch(pattern, line, 0);
	}
	fclose(file);
	if (found)
		return line;
	free(line);
	return NULL;
}

bool has_line(const char *path, const char *pattern)
{
	char *line = find_line(path, pattern);
	bool found = line;

	free(line);
	return found;
}

unsigned long read_number(const char *path, const char *label)
{
	char pattern[64], *line;
	unsigned long number;

	snprintf(pattern, sizeof(pattern), "%s*", label);
	line = find_line(path, pattern);
	require_at(line, path, __FILE__, __LINE__);
	number = strtoul(line + strlen(label), NULL, 10);
	free(line);
	return number;
}

void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_TRUNC);
	ssize_t length = strlen(text);

	require_at(fd >= 0 && write(fd, text, length) == length, path, __FILE__, __LINE__);
	close(fd);
}

/* A guest is set up for these tests, so there a missing device is a failure. */
void skip_all_without_devices(void)
{
	if (in_guest())
		return;
	if (access("/dev/pindown", R_OK | W_OK))
		ksft_exit_skip("needs /dev/pindown: load the module\n");
	if (!exists("/dev/infiniband"))
		ksft_exit_skip("needs an RDMA device, such as rxe or siw\n");
}

size_t total_memory(void)
{
	return sysconf(_SC_PHYS_PAGES) * PAGE;
}

bool in_guest(void)
{
	return has_line("/proc/cmdline", "*pindown_guest*");
}

bool has_memory_cgroups(void)
{
	return has_line(CGROUPS "cgroup.controllers", "*memory*");
}

static void record_change(const char *path, const char *old_value)
{
	struct change *change = &changes[nr_changes];

	require(in_guest() && nr_changes < MAX_CHANGES);
	snprintf(change->path, sizeof(change->path), "%s", path);
	snprintf(change->value, sizeof(change->value), "%s", old_value);
	nr_changes++;
}

void change_setting(const char *path, const char *value)
{
	char *old_value = find_line(path, "?*");

	require_at(old_value, path, __FILE__, __LINE__);
	record_change(path, old_value);
	free(old_value);
	write_file(path, value);
}

void enable_controller(const char *name)
{
	const char *controllers = CGROUPS "cgroup.subtree_control";
	char text[32];

	snprintf(text, sizeof(text), "*%s*", name);
	if (has_line(controllers, text))
		return;
	snprintf(text, sizeof(text), "-%s", name);
	record_change(controllers, text);
	text[0] = '+';
	write_file(controllers, text);
}

void create_cgroup(const char *path)
{
	enable_controller("memory");
	record_change(path, "");
	require(!mkdir(path, 0755) || errno == EEXIST);
}

static void write_cgroup(const char *path, const char *name, size_t value)
{
	char file[PATH_MAX], text[32];

	snprintf(file, sizeof(file), "%s/%s", path, name);
	snprintf(text, sizeof(text), "%zu", value);
	write_file(file, text);
}

void limit_cgroup(const char *path, size_t bytes)
{
	write_cgroup(path, "memory.max", bytes);
}

/* This is undone first: if a cgroup is removed with a limit set, Linux later writes to it. */
void limit_rdma_objects(const char *cgroup, const struct ibv_pd *pd, size_t count)
{
	const char *device = pd->context->device->name;
	char file[PATH_MAX], text[128];

	snprintf(file, sizeof(file), "%s/rdma.max", cgroup);
	snprintf(text, sizeof(text), "%s hca_object=max", device);
	record_change(file, text);
	snprintf(text, sizeof(text), "%s hca_object=%zu", device, count);
	write_file(file, text);
}

void enter_cgroup(const char *path)
{
	write_cgroup(path, "cgroup.procs", getpid());
}

void undo_changes(void)
{
	while (nr_changes) {
		const struct change *change = &changes[--nr_changes];

		if (*change->value)
			write_file(change->path, change->value);
		else
			require(eventually(!rmdir(change->path)));
	}
}

char *map_buffer(size_t size)
{
	char *guard = mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(guard != MAP_FAILED);
	replace_pages(guard + PAGE, size);
	return guard + PAGE;
}

void replace_pages(char *buffer, size_t size)
{
	require(mmap(buffer, size, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
	/* This fails only on a kernel that has no huge pages to give. */
	madvise(buffer, size, MADV_NOHUGEPAGE);
}

void unmap_buffer(char *buffer, size_t size)
{
	require(!munmap(buffer - PAGE, size + 2 * PAGE));
}

static uint64_t pattern_word(uint64_t seed, size_t index)
{
	return ((seed << 20) + index + 1) * 0x9e3779b97f4a7c15ULL;
}

void fill_page(char *page, uint64_t seed)
{
	size_t i, nr_words = PAGE / sizeof(uint64_t);

	for (i = 0; i < nr_words; i++)
		((uint64_t *)page)[i] = pattern_word(seed, i);
}

bool page_is_filled(const char *page, uint64_t seed)
{
	size_t i, nr_words = PAGE / sizeof(uint64_t);

	for (i = 0; i < nr_words; i++)
		if (((const uint64_t *)page)[i] != pattern_word(seed, i))
			return false;
	return true;
}

struct ibv_pd *open_pd(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **device = list;
	struct ibv_context *context;
	struct ibv_pd *pd;

	require(list);
	name = name ?: getenv("PINDOWN_TEST_DEVICE");
	while (*device && name && strcmp(name, ibv_get_device_name(*device)))
		device++;
	require(*device);
	context = ibv_open_device(*device);
	require(context);
	ibv_free_device_list(list);
	pd = ibv_alloc_pd(context);
	require(pd);
	return pd;
}

bool is_iwarp(const struct ibv_pd *pd)
{
	return pd->context->device->transport_type == IBV_TRANSPORT_IWARP;
}

typedef void (*attribute_fn)(int type, const void *payload, void *arg);

static void walk_attributes(struct rtattr *attr, int left, attribute_fn visit, void *arg)
{
	for (; RTA_OK(attr, left); attr = RTA_NEXT(attr, left)) {
		int type = attr->rta_type & NLA_TYPE_MASK;

		if (type == RDMA_NLDEV_ATTR_RES_SUMMARY ||
		    type == RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY)
			walk_attributes(RTA_DATA(attr), RTA_PAYLOAD(attr), visit, arg);
		else
			visit(type, RTA_DATA(attr), arg);
	}
}

/* Visits the attributes of an RDMA netlink dump. */
static void walk_dump(int command, attribute_fn visit, void *arg)
{
	struct nlmsghdr request = {
		.nlmsg_len = sizeof(request),
		.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
		.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP,
	};
	/* No part of a dump is larger than this, whatever the page size. */
	struct nlmsghdr buffer[8192 / sizeof(struct nlmsghdr)], *message = buffer;
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA), left = 0;

	require(send(fd, &request, sizeof(request), 0) == sizeof(request));
	for (;; message = NLMSG_NEXT(message, left)) {
		if (left <= 0) {
			message = buffer;
			left = recv(fd, buffer, sizeof(buffer), 0);
		}
		require(left > 0 && message->nlmsg_type != NLMSG_ERROR);
		if (message->nlmsg_type == NLMSG_DONE)
			break;
		walk_attributes(NLMSG_DATA(message), NLMSG_PAYLOAD(message, 0), visit, arg);
	}
	close(fd);
}

struct mr_count {
	bool is_next;
	size_t total;
};

static void add_mrs(int type, const void *payload, void *arg)
{
	struct mr_count *count = arg;
	uint64_t number;

	if (type == RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME)
		count->is_next = !strcmp(payload, "mr");
	if (type == RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR && count->is_next) {
		memcpy(&number, payload, sizeof(number));
		count->total += number;
	}
}

/* On all devices. */
size_t count_mrs(void)
{
	struct mr_count count = {};

	walk_dump(RDMA_NLDEV_CMD_RES_GET, add_mrs, &count);
	return count.total;
}

int ioctl_errno(int fd, unsigned long request, void *argument)
{
	return ioctl(fd, request, argument) ? errno : 0;
}

int mmap_errno(int fd, size_t length, int prot, int flags, off_t offset)
{
	return mmap(NULL, length, prot, flags, fd, offset) == MAP_FAILED ? errno : 0;
}

int open_pindown(void)
{
	int fd = open("/dev/pindown", O_RDWR | O_CLOEXEC);

	require(fd >= 0);
	return fd;
}

/* Trusts peers, or iWARP devices would be refused. */
struct pindown_ioc_attach attach_request(struct ibv_pd *pd)
{
	return (struct pindown_ioc_attach){
		.version = PINDOWN_ABI_VERSION,
		.flags = PINDOWN_ATTACH_TRUST_PEERS,
		.uverbs_fd = pd->context->cmd_fd,
		.device_index = ibv_get_device_index(pd->context->device),
		.pd_handle = pd->handle,
	};
}

struct pindown_ioc_acquire acquire_request(const void *start, size_t length, uint32_t access)
{
	return (struct pindown_ioc_acquire){
		.size = sizeof(struct pindown_ioc_acquire),
		.start = (uintptr_t)start,
		.length = length,
		.iova = (uintptr_t)start,
		.access = access,
	};
}

struct cache cache_open(struct ibv_pd *pd, uint32_t attach_flags)
{
	struct pindown_ioc_attach request = attach_request(pd);
	struct cache cache = { .fd = open_pindown(), .pd = pd };

	request.flags |= attach_flags;
	require(!pindown_ioctl(cache.fd, PINDOWN_IOC_ATTACH, &request));
	cache.id = request.id;
	cache.slots = mmap(NULL, TABLE_SIZE, PROT_READ, MAP_SHARED, cache.fd, PINDOWN_MMAP_SLOTS);
	cache.words = mmap(NULL, TABLE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, cache.fd,
			   PINDOWN_MMAP_WORDS);
	require(cache.slots != MAP_FAILED && cache.words != MAP_FAILED);
	return cache;
}

void cache_close(const struct cache *cache)
{
	munmap(cache->slots, TABLE_SIZE);
	munmap(cache->words, TABLE_SIZE);
	close(cache->fd);
}

int cache_acquire(const struct cache *cache, const void *start, size_t length, uint32_t access,
		  uint32_t *slot)
{
	struct pindown_ioc_acquire request = acquire_request(start, length, access);
	int err = pindown_ioctl(cache->fd, PINDOWN_IOC_ACQUIRE, &request);

	*slot = request.slot;
	return err;
}

__u32 cache_hold(const struct cache *cache, char *start, size_t length, __u32 access)
{
	struct pindown_ioc_acquire request = acquire_request(start, length, access);
	struct pindown_ioc_commit commit = {};
	struct ibv_mr *mr;

	require(!pindown_ioctl(cache->fd, PINDOWN_IOC_ACQUIRE, &request));
	if (!(request.flags & PINDOWN_ACQUIRE_PENDING))
		return request.slot;

	mr = ibv_reg_mr(cache->pd, (void *)(uintptr_t)request.start, request.length, access);
	require(mr);
	commit.slot = request.slot;
	commit.lkey = mr->lkey;
	commit.rkey = mr->rkey;
	commit.cookie = (uintptr_t)mr;
	require(!pindown_ioctl(cache->fd, PINDOWN_IOC_COMMIT, &commit));
	return request.slot;
}

void cache_release(const struct cache *cache, uint32_t slot)
{
	struct pindown_ioc_reap reap = { .slot = slot };

	if (__atomic_sub_fetch(&cache->words[slot].value, PINDOWN_WORD_HOLDER, __ATOMIC_RELEASE) &
	    PINDOWN_WORD_DEAD)
		pindown_ioctl(cache->fd, PINDOWN_IOC_REAP, &reap);
}

int cache_detach(const struct cache *cache)
{
	struct pindown_ioc_detach request = {};

	return pindown_ioctl(cache->fd, PINDOWN_IOC_DETACH, &request);
}

struct pindown_ioc_query cache_query(const struct cache *cache)
{
	struct pindown_ioc_query query = {};

	require(!pindown_ioctl(cache->fd, PINDOWN_IOC_QUERY, &query));
	return query;
}

struct pindown_header cache_header(const struct cache *cache)
{
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return *(const struct pindown_header *)cache->slots;
}

uint64_t cache_word(const struct cache *cache, uint32_t slot)
{
	return __atomic_load_n(&cache->words[slot].value, __ATOMIC_ACQUIRE);
}

bool is_dead(const struct cache *cache, uint32_t slot)
{
	return cache_word(cache, slot) & PINDOWN_WORD_DEAD;
}

struct monitor monitor_open(void)
{
	struct monitor monitor = { .fd = open_pindown() };
	struct pindown_ioc_monitor request = {};

	require(!pindown_ioctl(monitor.fd, PINDOWN_IOC_MONITOR, &request));
	monitor.states = mmap(NULL, STATES_SIZE, PROT_READ, MAP_SHARED, monitor.fd, 0);
	require(monitor.states != MAP_FAILED);
	return monitor;
}

void monitor_close(const struct monitor *monitor)
{
	munmap(monitor->states, STATES_SIZE);
	close(monitor->fd);
}

int monitor_watch(const struct monitor *monitor, const void *start, size_t length,
		  uint32_t access, uint32_t *handle)
{
	struct pindown_ioc_watch request = {
		.access = access,
		.start = (uintptr_t)start,
		.length = length,
		.cookie = (uintptr_t)start,
	};
	int err = pindown_ioctl(monitor->fd, PINDOWN_IOC_WATCH, &request);

	*handle = request.handle;
	return err;
}

int monitor_unwatch(const struct monitor *monitor, uint32_t handle)
{
	struct pindown_ioc_unwatch request = { .handle = handle };

	return pindown_ioctl(monitor->fd, PINDOWN_IOC_UNWATCH, &request);
}

uint32_t watch_state(const struct monitor *monitor, uint32_t handle)
{
	return __atomic_load_n(&monitor->states[handle], __ATOMIC_ACQUIRE);
}
