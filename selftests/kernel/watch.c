// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A monitor tells when the pages of a range change. Only the tests that pin open a device. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define BUFFER_SIZE	(4 * PAGE)
/* What one page table maps. */
#define BLOCK_SIZE	(PAGE / sizeof(uint64_t) * PAGE)
#define CGROUP		CGROUPS "pindown-watch"

FIXTURE(watch) {
	struct monitor monitor;
	char *buffer;
	uint32_t handle;
};

FIXTURE_SETUP(watch)
{
	self->monitor = monitor_open();
	self->buffer = map_buffer(BUFFER_SIZE);
	memset(self->buffer, 1, BUFFER_SIZE);
}

FIXTURE_TEARDOWN(watch)
{
	monitor_close(&self->monitor);
	undo_changes();
}

static int watch(FIXTURE_DATA(watch) * self, const void *start, size_t length, uint32_t access)
{
	return monitor_watch(&self->monitor, start, length, access, &self->handle);
}

static int watch_buffer(FIXTURE_DATA(watch) * self)
{
	return watch(self, self->buffer, BUFFER_SIZE, LOCAL_ACCESS);
}

static uint32_t state(FIXTURE_DATA(watch) * self)
{
	return watch_state(&self->monitor, self->handle);
}

static int recheck(FIXTURE_DATA(watch) * self)
{
	struct pindown_ioc_recheck request = { .handle = self->handle };

	return pindown_ioctl(self->monitor.fd, PINDOWN_IOC_RECHECK, &request);
}

static int next_change(FIXTURE_DATA(watch) * self, struct pindown_ioc_next_change *change)
{
	return pindown_ioctl(self->monitor.fd, PINDOWN_IOC_NEXT_CHANGE, change);
}

static int poll_events(int fd, int timeout_ms)
{
	struct pollfd request = { .fd = fd, .events = POLLIN };

	require(poll(&request, 1, timeout_ms) >= 0);
	return request.revents;
}

TEST_F(watch, munmap_changes_a_watch_for_good)
{
	ASSERT_EQ(0, watch_buffer(self));
	memset(self->buffer, 2, BUFFER_SIZE);
	EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, state(self));

	ASSERT_EQ(0, munmap(self->buffer + PAGE, PAGE));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(self));
	replace_pages(self->buffer, BUFFER_SIZE);
	EXPECT_EQ(ESTALE, recheck(self));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(self));
}

TEST_F(watch, a_discard_changes_only_the_watches_on_its_pages)
{
	uint32_t before, after;

	ASSERT_EQ(0, monitor_watch(&self->monitor, self->buffer, PAGE, 0, &before));
	ASSERT_EQ(0, monitor_watch(&self->monitor, self->buffer + 2 * PAGE, PAGE, 0, &after));
	ASSERT_EQ(0, watch(self, self->buffer + PAGE - 1, 2, 0));

	ASSERT_EQ(0, madvise(self->buffer + PAGE, PAGE, MADV_DONTNEED));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(self));
	EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, watch_state(&self->monitor, before));
	EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, watch_state(&self->monitor, after));
}

TEST_F(watch, after_mprotect_recheck_follows_the_rights)
{
	ASSERT_EQ(0, watch_buffer(self));
	ASSERT_EQ(0, mprotect(self->buffer, BUFFER_SIZE, PROT_READ));

	/* A kernel that may copy a write-protected page, though pinned, ends the watch. */
	if (state(self) == PINDOWN_WATCH_CHANGED) {
		EXPECT_EQ(ESTALE, recheck(self));
		EXPECT_EQ(POLLIN, poll_events(self->monitor.fd, 0));
		return;
	}
	EXPECT_EQ(PINDOWN_WATCH_SUSPECT, state(self));
	EXPECT_EQ(EFAULT, recheck(self));
	ASSERT_EQ(0, mprotect(self->buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE));
	EXPECT_EQ(PINDOWN_WATCH_SUSPECT, state(self));
	EXPECT_EQ(0, recheck(self));
	EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, state(self));
	EXPECT_EQ(0, poll_events(self->monitor.fd, 0));
}

/* An aligned block inside a larger mapping, with a watch on its first page. */
static char *watch_in_a_block(FIXTURE_DATA(watch) * self)
{
	char *mapping = map_buffer(2 * BLOCK_SIZE);
	char *block = mapping + (-(uintptr_t)mapping & (BLOCK_SIZE - 1));

	*block = 1;
	require(!watch(self, block, PAGE, LOCAL_ACCESS));
	return block;
}

/* The kernel reports the whole block around a cut, just as it does a discard of that block. */
TEST_F(watch, a_pinned_watch_survives_a_cut_but_not_a_discard_of_its_block)
{
	struct ibv_pd *pd;
	char *block;

	if (!in_guest() && !exists("/dev/infiniband"))
		SKIP(return, "needs an RDMA device, such as rxe or siw");
	pd = open_pd(NULL);
	block = watch_in_a_block(self);
	ASSERT_NE(NULL, ibv_reg_mr(pd, block, PAGE, LOCAL_ACCESS));
	ASSERT_EQ(0, munmap(block + 8 * PAGE, PAGE));
	EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, state(self));
	EXPECT_EQ(0, poll_events(self->monitor.fd, 0));

	block = watch_in_a_block(self);
	ASSERT_NE(NULL, ibv_reg_mr(pd, block, PAGE, LOCAL_ACCESS));
	ASSERT_EQ(0, madvise(block, BLOCK_SIZE, MADV_DONTNEED));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(self));
}

TEST_F(watch, a_cut_leaves_an_unpinned_watch_in_no_doubt)
{
	char *block = watch_in_a_block(self);
	bool changed;

	/* It may end the watch, on a kernel that reports it, but must then say so. */
	ASSERT_EQ(0, munmap(block + 8 * PAGE, PAGE));
	changed = state(self) == PINDOWN_WATCH_CHANGED;
	EXPECT_NE(PINDOWN_WATCH_SUSPECT, state(self));
	EXPECT_EQ(changed ? POLLIN : 0, poll_events(self->monitor.fd, 0));

	block = watch_in_a_block(self);
	ASSERT_EQ(0, madvise(block, BLOCK_SIZE, MADV_DONTNEED));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(self));
}

static int watch_with(FIXTURE_DATA(watch) * self, uint32_t flags, uint32_t ends)
{
	struct pindown_ioc_watch request = {
		.access = LOCAL_ACCESS,
		.start = (uintptr_t)self->buffer,
		.length = BUFFER_SIZE,
		.flags = flags,
		.ends = ends,
	};
	int err = pindown_ioctl(self->monitor.fd, PINDOWN_IOC_WATCH, &request);

	self->handle = request.handle;
	return err;
}

static int recheck_with(FIXTURE_DATA(watch) * self, uint32_t flags)
{
	struct pindown_ioc_recheck request = { .handle = self->handle, .flags = flags };

	return pindown_ioctl(self->monitor.fd, PINDOWN_IOC_RECHECK, &request);
}

TEST_F(watch, any_rights_binds_the_start_of_a_watch_but_not_its_recheck)
{
	ASSERT_EQ(0, watch_with(self, PINDOWN_WATCH_ANY_RIGHTS, 0));
	ASSERT_EQ(0, mprotect(self->buffer, BUFFER_SIZE, PROT_NONE));
	/* As above, some kernels end the watch. */
	if (state(self) != PINDOWN_WATCH_CHANGED) {
		EXPECT_EQ(0, recheck(self));
		EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, state(self));
	}
	EXPECT_EQ(EFAULT, watch_with(self, PINDOWN_WATCH_ANY_RIGHTS, 0));
}

TEST_F(watch, only_any_rights_goes_with_a_protection_key)
{
	int key = pkey_alloc(0, 0);

	if (key < 0)
		SKIP(return, "needs protection keys");
	ASSERT_EQ(0, watch_buffer(self));
	ASSERT_EQ(0, pkey_mprotect(self->buffer, PAGE, PROT_READ | PROT_WRITE, key));
	EXPECT_EQ(state(self) == PINDOWN_WATCH_CHANGED ? ESTALE : EFAULT, recheck(self));
	EXPECT_EQ(EOPNOTSUPP, watch_buffer(self));
	ASSERT_EQ(0, watch_with(self, PINDOWN_WATCH_ANY_RIGHTS, 0));
	EXPECT_EQ(0, recheck(self));
}

TEST_F(watch, a_watch_ends_another_even_if_it_fails)
{
	uint32_t first;

	ASSERT_EQ(0, watch_buffer(self));
	first = self->handle;
	ASSERT_EQ(0, watch_with(self, 0, first));
	EXPECT_EQ(first, self->handle);
	EXPECT_EQ(EINVAL, watch_with(self, PINDOWN_WATCH_PINNING << 1, first));
	EXPECT_EQ(ENOENT, monitor_unwatch(&self->monitor, first));
	EXPECT_EQ(0, watch_with(self, 0, UINT32_MAX));
}

FIXTURE(pinning) {
	FIXTURE_DATA(watch) watch;
	struct ibv_pd *pd;
};

/* The buffer maps the zero page, which pinning has to replace. */
FIXTURE_SETUP(pinning)
{
	size_t offset;

	if (!in_guest() && !exists("/dev/infiniband"))
		SKIP(return, "needs an RDMA device, such as rxe or siw");
	self->pd = open_pd(NULL);
	self->watch.monitor = monitor_open();
	self->watch.buffer = map_buffer(BUFFER_SIZE);
	for (offset = 0; offset < BUFFER_SIZE; offset += PAGE)
		ASSERT_EQ(0, self->watch.buffer[offset]);
}

FIXTURE_TEARDOWN(pinning)
{
	monitor_close(&self->watch.monitor);
}

static void watch_and_pin(FIXTURE_DATA(pinning) * self, uint32_t flags)
{
	require(!watch_with(&self->watch, flags, 0));
	require(ibv_reg_mr(self->pd, self->watch.buffer, BUFFER_SIZE, LOCAL_ACCESS));
}

static struct pindown_ioc_replaced replaced(FIXTURE_DATA(watch) * self, char *start, size_t length)
{
	struct pindown_ioc_replaced request = {
		.handle = self->handle,
		.start = (uintptr_t)start,
		.length = length,
	};

	require(!pindown_ioctl(self->monitor.fd, PINDOWN_IOC_REPLACED, &request));
	return request;
}

TEST_F(pinning, it_changes_a_watch_that_was_not_told)
{
	watch_and_pin(self, 0);
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(&self->watch));
	EXPECT_EQ(ESTALE, recheck_with(&self->watch, PINDOWN_RECHECK_PINNED));
}

TEST_F(pinning, its_own_changes_are_forgiven_on_request)
{
	watch_and_pin(self, PINDOWN_WATCH_PINNING);
	EXPECT_EQ(PINDOWN_WATCH_SUSPECT, state(&self->watch));
	EXPECT_EQ(ESTALE, recheck(&self->watch));
	EXPECT_EQ(EINVAL, recheck_with(&self->watch, PINDOWN_RECHECK_PINNED << 1));
	EXPECT_EQ(0, recheck_with(&self->watch, PINDOWN_RECHECK_PINNED));
	EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, state(&self->watch));
	EXPECT_EQ(0, poll_events(self->watch.monitor.fd, 0));
}

TEST_F(pinning, a_discard_by_the_same_thread_is_not_forgiven)
{
	watch_and_pin(self, PINDOWN_WATCH_PINNING);
	ASSERT_EQ(0, madvise(self->watch.buffer, PAGE, MADV_DONTNEED));
	EXPECT_EQ(ESTALE, recheck_with(&self->watch, PINDOWN_RECHECK_PINNED));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(&self->watch));
}

static void *recheck_as_if_pinned(void *self)
{
	return (void *)(long)recheck_with(self, PINDOWN_RECHECK_PINNED);
}

/* Another thread cannot know that the change came from a registration. */
TEST_F(pinning, only_the_thread_that_pinned_can_have_it_forgiven)
{
	pthread_t thread;
	void *err;

	watch_and_pin(self, PINDOWN_WATCH_PINNING);
	ASSERT_EQ(0, pthread_create(&thread, NULL, recheck_as_if_pinned, &self->watch));
	ASSERT_EQ(0, pthread_join(thread, &err));
	EXPECT_EQ(ESTALE, (long)err);
	EXPECT_EQ(0, recheck_with(&self->watch, PINDOWN_RECHECK_PINNED));
}

/* The first forgiven change shows that pinning has passed the first block. */
static void *discard_behind_pinning(void *arg)
{
	FIXTURE_DATA(watch) * self = arg;

	while (state(self) == PINDOWN_WATCH_UNCHANGED)
		;
	require(!madvise(self->buffer, BLOCK_SIZE, MADV_DONTNEED));
	return NULL;
}

/* A block's discard is judged only at its end, and pinning copies pages meanwhile. */
TEST_F(pinning, forgiving_it_does_not_hide_the_discard_of_another_thread)
{
	char *mapping = map_buffer(3 * BLOCK_SIZE);
	char *blocks = mapping + (-(uintptr_t)mapping & (BLOCK_SIZE - 1));
	struct pindown_ioc_watch request = {
		.start = (uintptr_t)blocks,
		.length = 2 * BLOCK_SIZE,
		.flags = PINDOWN_WATCH_PINNING,
	};
	struct ibv_mr *mr;
	pthread_t thread;
	size_t offset;
	int round;

	/* It fails only in a kernel without huge pages. */
	madvise(blocks, 2 * BLOCK_SIZE, MADV_NOHUGEPAGE);
	self->watch.buffer = blocks;
	for (round = 0; round < 10; round++) {
		memset(blocks, 1, BLOCK_SIZE);
		ASSERT_EQ(0, madvise(blocks + BLOCK_SIZE, BLOCK_SIZE, MADV_DONTNEED));
		for (offset = BLOCK_SIZE; offset < 2 * BLOCK_SIZE; offset += PAGE)
			ASSERT_EQ(0, blocks[offset]);
		ASSERT_EQ(0, pindown_ioctl(self->watch.monitor.fd, PINDOWN_IOC_WATCH, &request));
		self->watch.handle = request.handle;

		ASSERT_EQ(0, pthread_create(&thread, NULL, discard_behind_pinning, &self->watch));
		mr = ibv_reg_mr(self->pd, blocks, 2 * BLOCK_SIZE, LOCAL_ACCESS);
		ASSERT_NE(NULL, mr);
		ASSERT_EQ(0, pthread_join(thread, NULL));
		EXPECT_EQ(ESTALE, recheck_with(&self->watch, PINDOWN_RECHECK_PINNED));
		ASSERT_EQ(0, ibv_dereg_mr(mr));
	}
}

TEST_F(pinning, replaced_finds_the_pages_that_are_others_now)
{
	struct pindown_ioc_replaced reply;
	char *buffer = self->watch.buffer;

	watch_and_pin(self, PINDOWN_WATCH_PINNING);
	ASSERT_EQ(0, recheck_with(&self->watch, PINDOWN_RECHECK_PINNED));
	ASSERT_EQ(0, madvise(buffer + PAGE, PAGE, MADV_DONTNEED));
	replace_pages(buffer + 3 * PAGE, PAGE);
	buffer[3 * PAGE] = 1;

	reply = replaced(&self->watch, buffer, BUFFER_SIZE);
	EXPECT_EQ((uintptr_t)buffer + PAGE, reply.start);
	EXPECT_EQ(3 * PAGE, reply.length);
	EXPECT_EQ(2 * PAGE, reply.replaced);
	EXPECT_NE(0, reply.caller);
	EXPECT_EQ(0, replaced(&self->watch, buffer, PAGE).replaced);
	EXPECT_EQ(2 * PAGE, replaced(&self->watch, buffer, SIZE_MAX).replaced);

	reply.handle++;
	EXPECT_EQ(ENOENT, pindown_ioctl(self->watch.monitor.fd, PINDOWN_IOC_REPLACED, &reply));
}

TEST_F(pinning, pages_that_were_never_pinned_are_not_replaced)
{
	ASSERT_EQ(0, watch_with(&self->watch, PINDOWN_WATCH_PINNING, 0));
	replace_pages(self->watch.buffer, BUFFER_SIZE);
	EXPECT_EQ(0, replaced(&self->watch, self->watch.buffer, BUFFER_SIZE).replaced);
}

TEST_F(pinning, shared_memory_keeps_its_pages_through_a_discard)
{
	char *buffer = self->watch.buffer;

	ASSERT_EQ(buffer, mmap(buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	watch_and_pin(self, PINDOWN_WATCH_PINNING);
	ASSERT_EQ(0, madvise(buffer, BUFFER_SIZE, MADV_DONTNEED));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(&self->watch));
	EXPECT_EQ(0, replaced(&self->watch, buffer, BUFFER_SIZE).replaced);
	ASSERT_EQ(0, madvise(buffer, PAGE, MADV_REMOVE));
	EXPECT_EQ(PAGE, replaced(&self->watch, buffer, BUFFER_SIZE).replaced);
}

static void *replace_a_page(void *page)
{
	/* Most likely the other thread is in poll() by then. */
	usleep(50000);
	replace_pages(page, PAGE);
	return NULL;
}

TEST_F(watch, poll_wakes_and_each_change_is_given_once)
{
	struct pindown_ioc_next_change change = {};
	pthread_t thread;

	ASSERT_EQ(0, watch_buffer(self));
	EXPECT_EQ(0, poll_events(self->monitor.fd, 0));
	EXPECT_EQ(EAGAIN, next_change(self, &change));

	ASSERT_EQ(0, pthread_create(&thread, NULL, replace_a_page, self->buffer));
	EXPECT_EQ(POLLIN, poll_events(self->monitor.fd, -1));
	ASSERT_EQ(0, pthread_join(thread, NULL));
	ASSERT_EQ(0, next_change(self, &change));
	EXPECT_EQ(self->handle, change.handle);
	EXPECT_EQ((uintptr_t)self->buffer, change.cookie);

	replace_pages(self->buffer, BUFFER_SIZE);
	EXPECT_EQ(0, poll_events(self->monitor.fd, 0));
	EXPECT_EQ(EAGAIN, next_change(self, &change));
}

TEST_F(watch, unwatch_forgets_a_watch_and_its_change)
{
	ASSERT_EQ(0, watch_buffer(self));
	replace_pages(self->buffer, BUFFER_SIZE);
	EXPECT_EQ(0, monitor_unwatch(&self->monitor, self->handle));
	EXPECT_EQ(0, poll_events(self->monitor.fd, 0));
	EXPECT_EQ(ENOENT, monitor_unwatch(&self->monitor, self->handle));
	EXPECT_EQ(ENOENT, recheck(self));

	ASSERT_EQ(0, watch_buffer(self));
	EXPECT_EQ(0, monitor_unwatch(&self->monitor, self->handle));
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, state(self));
	replace_pages(self->buffer, BUFFER_SIZE);
	EXPECT_EQ(0, poll_events(self->monitor.fd, 0));
}

#define NR_THREADS	4
#define WATCHES_EACH	700

struct watching_thread {
	pthread_t thread;
	const struct monitor *monitor;
	char *page;
	uint32_t handles[WATCHES_EACH];
};

static void *watch_many_times(void *argument)
{
	struct watching_thread *each = argument;
	int i;

	for (i = 0; i < WATCHES_EACH; i++)
		require(!monitor_watch(each->monitor, each->page, PAGE, 0, &each->handles[i]));
	return NULL;
}

/* Each thread watches a page of its own, and then the first page changes. */
static uint32_t highest_handle_of_many(FIXTURE_DATA(watch) * self)
{
	struct watching_thread threads[NR_THREADS], *each;
	uint32_t highest = 0, *handle;

	for (each = threads; each < threads + NR_THREADS; each++) {
		each->monitor = &self->monitor;
		each->page = self->buffer + (each - threads) * PAGE;
		require(!pthread_create(&each->thread, NULL, watch_many_times, each));
	}
	for (each = threads; each < threads + NR_THREADS; each++)
		require(!pthread_join(each->thread, NULL));
	replace_pages(self->buffer, PAGE);

	for (each = threads; each < threads + NR_THREADS; each++) {
		for (handle = each->handles; handle < each->handles + WATCHES_EACH; handle++) {
			require(*handle);
			require(watch_state(&self->monitor, *handle) ==
				(each == threads ? PINDOWN_WATCH_CHANGED : PINDOWN_WATCH_UNCHANGED));
			require(!monitor_unwatch(&self->monitor, *handle));
			highest = *handle > highest ? *handle : highest;
		}
	}
	return highest;
}

TEST_F(watch, each_watch_has_a_handle_of_its_own_and_handles_are_used_again)
{
	uint32_t highest = highest_handle_of_many(self);

	EXPECT_GT(2 * NR_THREADS * WATCHES_EACH, highest);
	EXPECT_GE(highest, highest_handle_of_many(self));
	EXPECT_EQ(ENOENT, monitor_unwatch(&self->monitor, 0));
	EXPECT_EQ(ENOENT, monitor_unwatch(&self->monitor, highest + 1));
	EXPECT_EQ(ENOENT, monitor_unwatch(&self->monitor, UINT32_MAX));
}

static int use_inherited_monitor(FIXTURE_DATA(watch) * self)
{
	struct pindown_ioc_next_change change = {};

	require(state(self) == PINDOWN_WATCH_CHANGED);
	require(recheck(self) == EPERM);
	require(monitor_unwatch(&self->monitor, self->handle) == EPERM);
	require(next_change(self, &change) == EPERM);
	require(watch_buffer(self) == EPERM);
	return 0;
}

TEST_F(watch, a_child_reads_changed_and_is_refused)
{
	/* fork() leaves shared memory alone, so the parent's state stays. */
	char *shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	ASSERT_EQ(0, watch(self, shared, PAGE, LOCAL_ACCESS));
	ASSERT_EQ(PINDOWN_WATCH_UNCHANGED, state(self));
	EXPECT_EQ(0, in_child(use_inherited_monitor(self)));
	EXPECT_EQ(PINDOWN_WATCH_UNCHANGED, state(self));
}

TEST_F(watch, holes_missing_rights_and_device_memory_are_refused)
{
	struct pindown_ioc_watch reserved = {
		.start = (uintptr_t)self->buffer,
		.length = PAGE,
		.reserved = 1,
	};
	char *start = self->buffer;

	EXPECT_EQ(EINVAL, pindown_ioctl(self->monitor.fd, PINDOWN_IOC_WATCH, &reserved));
	EXPECT_EQ(EINVAL, watch(self, start, 0, 0));
	EXPECT_EQ(EINVAL, watch(self, start, SIZE_MAX, 0));
	EXPECT_EQ(EINVAL, watch(self, start, SIZE_MAX - (uintptr_t)start, 0));
	EXPECT_EQ(EFAULT, watch(self, NULL, PAGE, 0));
	EXPECT_EQ(EFAULT, watch(self, start, BUFFER_SIZE + 1, 0));
	ASSERT_EQ(0, munmap(start + 2 * PAGE, PAGE));
	EXPECT_EQ(EFAULT, watch(self, start, BUFFER_SIZE, 0));
	ASSERT_EQ(0, mprotect(start, PAGE, PROT_READ));
	EXPECT_EQ(EFAULT, watch(self, start, PAGE, LOCAL_ACCESS));
	/* The states are themselves the mapping of a device. */
	EXPECT_EQ(EOPNOTSUPP, watch(self, self->monitor.states, PAGE, 0));

	EXPECT_EQ(0, watch(self, start, PAGE, IBV_ACCESS_REMOTE_READ));
	EXPECT_EQ(1, self->handle);
}

TEST_F(watch, a_watch_that_cannot_reply_is_not_kept)
{
	struct pindown_ioc_watch *request = (void *)map_buffer(PAGE);

	request->size = sizeof(*request);
	request->start = (uintptr_t)self->buffer;
	request->length = PAGE;
	ASSERT_EQ(0, mprotect(request, PAGE, PROT_READ));
	EXPECT_EQ(EFAULT, ioctl_errno(self->monitor.fd, PINDOWN_IOC_WATCH, request));
	replace_pages(self->buffer, BUFFER_SIZE);
	EXPECT_EQ(0, poll_events(self->monitor.fd, 0));
}

TEST_F(watch, only_a_monitor_watches_and_it_is_nothing_else)
{
	struct monitor plain = { .fd = open_pindown() };
	struct pindown_ioc_monitor monitor = {};
	struct pindown_ioc_attach attach = {};

	EXPECT_EQ(ENOTCONN, monitor_watch(&plain, self->buffer, PAGE, 0, &self->handle));
	EXPECT_EQ(POLLERR, poll_events(plain.fd, 0));
	EXPECT_EQ(EISCONN, pindown_ioctl(self->monitor.fd, PINDOWN_IOC_MONITOR, &monitor));
	EXPECT_EQ(EISCONN, pindown_ioctl(self->monitor.fd, PINDOWN_IOC_ATTACH, &attach));
}

TEST_F(watch, the_states_map_only_shared_and_read_only)
{
	int fd = self->monitor.fd;

	EXPECT_EQ(0, mmap_errno(fd, PAGE, PROT_READ, MAP_SHARED, STATES_SIZE - PAGE));
	EXPECT_EQ(EINVAL, mmap_errno(fd, PAGE, PROT_READ, MAP_SHARED, STATES_SIZE));
	EXPECT_EQ(EINVAL, mmap_errno(fd, PAGE, PROT_READ, MAP_PRIVATE, 0));
	EXPECT_EQ(EACCES, mmap_errno(fd, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, 0));
	EXPECT_EQ(-1, mprotect(self->monitor.states, PAGE, PROT_READ | PROT_WRITE));
}

TEST_F(watch, the_monitors_of_a_process_share_one_bound)
{
	struct monitor second = monitor_open();
	uint32_t handle;

	if (!in_guest())
		SKIP(return, "changes a module parameter: needs pindown_guest");
	change_setting(PARAMETERS "process_entries", "2");
	ASSERT_EQ(0, monitor_watch(&second, self->buffer, PAGE, 0, &handle));
	ASSERT_EQ(0, monitor_watch(&second, self->buffer, PAGE, 0, &handle));
	EXPECT_EQ(ENOSPC, watch_buffer(self));

	/* A watch that has changed still takes memory, so it still counts. */
	replace_pages(self->buffer, BUFFER_SIZE);
	EXPECT_EQ(ENOSPC, watch_buffer(self));
	ASSERT_EQ(0, monitor_unwatch(&second, handle));
	EXPECT_EQ(0, watch_buffer(self));
	EXPECT_EQ(ENOSPC, watch_buffer(self));
	monitor_close(&second);
	EXPECT_EQ(0, watch_buffer(self));
}

static int watch_in_a_cgroup(char *buffer)
{
	/* Enough to stand out from what a cgroup is charged in advance. */
	const size_t nr_watches = 4 * PAGE, least_bytes_each = 64;
	struct monitor monitor;
	size_t before, i;
	uint32_t handle;

	enter_cgroup(CGROUP);
	monitor = monitor_open();
	before = read_number(CGROUP "/memory.current", "");
	for (i = 0; i < nr_watches; i++)
		require(!monitor_watch(&monitor, buffer, PAGE, 0, &handle));
	require(read_number(CGROUP "/memory.current", "") >= before + nr_watches * least_bytes_each);
	return 0;
}

TEST_F(watch, watches_are_charged_to_the_cgroup)
{
	if (!in_guest())
		SKIP(return, "makes a cgroup: needs pindown_guest");
	if (!has_memory_cgroups())
		SKIP(return, "needs cgroup2 with the memory controller");
	create_cgroup(CGROUP);
	EXPECT_EQ(0, in_child(watch_in_a_cgroup(self->buffer)));
}

/* Lowering memory.high reclaims within a write(), as a registration may within its own call. */
static int state_after_own_reclaim(void)
{
	struct pindown_ioc_watch request = {
		.length = BLOCK_SIZE / 2,
		.flags = PINDOWN_WATCH_PINNING,
	};
	struct monitor monitor;
	char *buffer;

	enter_cgroup(CGROUP);
	monitor = monitor_open();
	buffer = map_buffer(request.length);
	memset(buffer, 1, request.length);
	require(!madvise(buffer, request.length, MADV_FREE));
	request.start = (uintptr_t)buffer;
	require(!pindown_ioctl(monitor.fd, PINDOWN_IOC_WATCH, &request));
	require(watch_state(&monitor, request.handle) == PINDOWN_WATCH_UNCHANGED);
	write_file(CGROUP "/memory.high", "0");
	write_file(CGROUP "/memory.high", "max");
	return watch_state(&monitor, request.handle);
}

TEST_F(watch, reclaim_by_the_thread_that_pins_is_not_forgiven)
{
	if (!in_guest())
		SKIP(return, "makes a cgroup: needs pindown_guest");
	if (!has_memory_cgroups())
		SKIP(return, "needs cgroup2 with the memory controller");
	create_cgroup(CGROUP);
	EXPECT_EQ(PINDOWN_WATCH_CHANGED, in_child(state_after_own_reclaim()));
}

int main(int argc, char **argv)
{
	if (!in_guest() && access("/dev/pindown", R_OK | W_OK))
		ksft_exit_skip("needs /dev/pindown: load the module\n");
	return test_harness_run(argc, argv);
}
