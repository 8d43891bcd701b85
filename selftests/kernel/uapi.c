// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The ioctls and the shared table do what linux/pindown.h says. */
#include <fcntl.h>
#include <fnmatch.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <signal.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define BUFFER_SIZE	(16 * PAGE)
#define CGROUP		CGROUPS "pindown-uapi"

/* An argument's second word is its flags, a reserved field, a slot, an id or a descriptor. */
static const struct ioctl_case {
	unsigned long request;
	uint32_t released_size;
	uint32_t size;
	int bad_second_word;	/* the errno, on an attached descriptor */
} ioctls[] = {
	{ PINDOWN_IOC_ATTACH, 32, sizeof(struct pindown_ioc_attach), EISCONN },
	{ PINDOWN_IOC_DETACH, 8, sizeof(struct pindown_ioc_detach), EINVAL },
	{ PINDOWN_IOC_ACQUIRE, 40, sizeof(struct pindown_ioc_acquire), EINVAL },
	{ PINDOWN_IOC_COMMIT, 24, sizeof(struct pindown_ioc_commit), ENOENT },
	{ PINDOWN_IOC_COLLECT, 16, sizeof(struct pindown_ioc_collect), EINVAL },
	{ PINDOWN_IOC_REAP, 8, sizeof(struct pindown_ioc_reap), ENOENT },
	{ PINDOWN_IOC_INVALIDATE, 32, sizeof(struct pindown_ioc_invalidate), EINVAL },
	{ PINDOWN_IOC_CONFIGURE, 32, sizeof(struct pindown_ioc_configure), EINVAL },
	{ PINDOWN_IOC_FLUSH, 24, sizeof(struct pindown_ioc_flush), EINVAL },
	{ PINDOWN_IOC_QUERY, 344, sizeof(struct pindown_ioc_query), EINVAL },
	{ PINDOWN_IOC_LIST, 24, sizeof(struct pindown_ioc_list), ESRCH },
	{ PINDOWN_IOC_NODE, 280, sizeof(struct pindown_ioc_node), 0 },
	{ PINDOWN_IOC_MONITOR, 8, sizeof(struct pindown_ioc_monitor), EINVAL },
	{ PINDOWN_IOC_WATCH, 40, sizeof(struct pindown_ioc_watch), ENOTCONN },
	{ PINDOWN_IOC_UNWATCH, 8, sizeof(struct pindown_ioc_unwatch), ENOTCONN },
	{ PINDOWN_IOC_RECHECK, 8, sizeof(struct pindown_ioc_recheck), ENOTCONN },
	{ PINDOWN_IOC_NEXT_CHANGE, 16, sizeof(struct pindown_ioc_next_change), ENOTCONN },
	{ PINDOWN_IOC_WAIT, 16, sizeof(struct pindown_ioc_wait), ESRCH },
	{ PINDOWN_IOC_CHECK, 24, sizeof(struct pindown_ioc_check), EINVAL },
	{ PINDOWN_IOC_YIELD, 8, sizeof(struct pindown_ioc_yield), EINVAL },
	{ PINDOWN_IOC_VACATE, 12, sizeof(struct pindown_ioc_vacate), EBADF },
	{ PINDOWN_IOC_DISOWN, 32, sizeof(struct pindown_ioc_disown), ESRCH },
	{ PINDOWN_IOC_BEQUEATH, 8, sizeof(struct pindown_ioc_bequeath), ESRCH },
	{ PINDOWN_IOC_DEVICE, 72, sizeof(struct pindown_ioc_device), EINVAL },
	{ PINDOWN_IOC_REPLACED, 40, sizeof(struct pindown_ioc_replaced), ENOTCONN },
	{ PINDOWN_IOC_GUARD, 88, sizeof(struct pindown_ioc_guard), EINVAL },
	{ PINDOWN_IOC_JOB, 472, sizeof(struct pindown_ioc_job), 0 },
};

#define NR_IOCTLS (sizeof(ioctls) / sizeof(*ioctls))

FIXTURE(uapi) {
	struct ibv_pd *pd;
	struct loopback loop;
	struct cache cache;
	char *buffer;
	size_t pinned_at_start;
	uint32_t slot;
};

FIXTURE_SETUP(uapi)
{
	self->pd = open_pd(NULL);
	self->loop = loopback_open(self->pd);
	self->cache = cache_open(self->pd, 0);
	self->buffer = map_buffer(BUFFER_SIZE);
	self->pinned_at_start = pinned_bytes(getpid());
}

FIXTURE_TEARDOWN(uapi)
{
	cache_close(&self->cache);
	loopback_close(&self->loop);
	undo_changes();
}

static int acquire(FIXTURE_DATA(uapi) * self, const void *start, size_t length, uint32_t access)
{
	return cache_acquire(&self->cache, start, length, access, &self->slot);
}

static int acquire_buffer(FIXTURE_DATA(uapi) * self)
{
	return acquire(self, self->buffer, BUFFER_SIZE, REMOTE_ACCESS);
}

static uint32_t rkey(FIXTURE_DATA(uapi) * self)
{
	return self->cache.slots[self->slot].rkey;
}

static size_t newly_pinned(FIXTURE_DATA(uapi) * self)
{
	return pinned_bytes(getpid()) - self->pinned_at_start;
}

TEST_F(uapi, a_miss_publishes_a_slot_whose_key_moves_data)
{
	ASSERT_EQ(0, acquire_buffer(self));
	EXPECT_EQ((uintptr_t)self->buffer, self->cache.slots[self->slot].start);
	EXPECT_EQ(REMOTE_ACCESS | PINDOWN_ACCESS_EXACT, self->cache.slots[self->slot].access);
	EXPECT_EQ(1, cache_word(&self->cache, self->slot) &
		     (PINDOWN_WORD_HOLDERS | PINDOWN_WORD_SLOW));
	EXPECT_TRUE(key_moves_data(&self->loop, RKEY, rkey(self), self->buffer, BUFFER_SIZE));

	ASSERT_EQ(0, acquire_buffer(self));
	EXPECT_EQ(1, cache_query(&self->cache).counters.hits);
	EXPECT_EQ(1, cache_query(&self->cache).counters.registrations);
}

TEST_F(uapi, munmap_of_an_idle_buffer_unpins_it_and_ends_its_rkey)
{
	uint32_t old_rkey;

	ASSERT_EQ(0, acquire_buffer(self));
	old_rkey = rkey(self);
	cache_release(&self->cache, self->slot);
	ASSERT_EQ(BUFFER_SIZE, newly_pinned(self));

	unmap_buffer(self->buffer, BUFFER_SIZE);
	EXPECT_TRUE(is_dead(&self->cache, self->slot));
	ASSERT_TRUE(eventually(!newly_pinned(self)));
	EXPECT_FALSE(loopback_write(&self->loop, RKEY, old_rkey, self->buffer));
}

TEST_F(uapi, a_held_entry_outlives_munmap_until_its_release)
{
	struct pindown_ioc_reap reap = {};

	fill_page(self->buffer, 7);
	ASSERT_EQ(0, acquire_buffer(self));
	replace_pages(self->buffer, BUFFER_SIZE);

	reap.slot = self->slot;
	EXPECT_EQ(ENOENT, pindown_ioctl(self->cache.fd, PINDOWN_IOC_REAP, &reap));
	EXPECT_TRUE(loopback_read(&self->loop, RKEY, rkey(self), self->buffer));
	EXPECT_TRUE(page_is_filled(self->loop.page, 7));
	cache_release(&self->cache, self->slot);
	EXPECT_EQ(0, newly_pinned(self));
}

TEST_F(uapi, bad_ranges_and_rights_are_refused_and_leak_nothing)
{
	struct pindown_ioc_acquire skewed = acquire_request(self->buffer, PAGE, 0);
	char *start = self->buffer;

	EXPECT_EQ(EFAULT, acquire(self, NULL, PAGE, 0));
	EXPECT_EQ(EFAULT, acquire(self, start, BUFFER_SIZE + 1, 0));
	EXPECT_EQ(EFAULT, acquire(self, start, SIZE_MAX / 2, 0));
	EXPECT_EQ(EINVAL, acquire(self, start, 0, 0));
	EXPECT_EQ(EINVAL, acquire(self, start, SIZE_MAX, 0));
	EXPECT_EQ(EINVAL, acquire(self, start, SIZE_MAX - (uintptr_t)start, 0));
	EXPECT_EQ(EINVAL, acquire(self, start, PAGE, IBV_ACCESS_REMOTE_WRITE));
	EXPECT_EQ(EINVAL, acquire(self, start, PAGE, PINDOWN_ACCESS_EXACT));
	EXPECT_EQ(EOPNOTSUPP, acquire(self, start, PAGE, IBV_ACCESS_MW_BIND));
	ASSERT_EQ(0, mprotect(start, PAGE, PROT_READ));
	EXPECT_EQ(EFAULT, acquire(self, start, PAGE, LOCAL_ACCESS));
	skewed.iova = 1;
	EXPECT_EQ(EINVAL, pindown_ioctl(self->cache.fd, PINDOWN_IOC_ACQUIRE, &skewed));

	EXPECT_EQ(0, cache_query(&self->cache).entries);
	EXPECT_EQ(0, newly_pinned(self));
}

TEST_F(uapi, every_ioctl_checks_its_size)
{
	uint32_t newer[256] = { sizeof(newer) };
	const struct ioctl_case *each;
	int fd = self->cache.fd;

	for (each = ioctls; each < ioctls + NR_IOCTLS; each++) {
		uint32_t argument[256] = { each->released_size - 1 };

		EXPECT_EQ(EINVAL, ioctl_errno(fd, each->request, argument))
			TH_LOG("ioctl %#lx", each->request);
		argument[0] = each->size + sizeof(*argument);
		argument[each->size / sizeof(*argument)] = 1;
		EXPECT_EQ(E2BIG, ioctl_errno(fd, each->request, argument))
			TH_LOG("ioctl %#lx", each->request);
		argument[0] = UINT32_MAX;
		EXPECT_EQ(E2BIG, ioctl_errno(fd, each->request, argument))
			TH_LOG("ioctl %#lx", each->request);
		EXPECT_EQ(EFAULT, ioctl_errno(fd, each->request, NULL))
			TH_LOG("ioctl %#lx", each->request);
	}
	EXPECT_EQ(0, ioctl_errno(fd, PINDOWN_IOC_NODE, newer));
	EXPECT_EQ(ENOTTY, ioctl_errno(fd, PINDOWN_IOC(NR_IOCTLS), newer));
	EXPECT_EQ(ENOTTY, ioctl_errno(fd, _IOWR(PINDOWN_IOC_TYPE, 2, int), newer));
}

/* Passes only the released part of @argument, and puts a guard page right behind it. */
static int call_as_released(int fd, unsigned long request, void *argument)
{
	uint32_t size = ioctls[_IOC_NR(request)].released_size;
	char *page = map_buffer(PAGE), *copy = page + PAGE - size;
	int err;

	memcpy(copy, argument, size);
	memcpy(copy, &size, sizeof(size));
	err = ioctl_errno(fd, request, copy);
	memcpy(argument, copy, size);
	unmap_buffer(page, PAGE);
	return err;
}

TEST_F(uapi, every_ioctl_of_a_cache_works_within_its_released_size)
{
	struct pindown_ioc_invalidate invalidate = {
		.start = (uintptr_t)self->buffer,
		.length = PAGE,
	};
	struct pindown_ioc_configure configure = { .policy = PINDOWN_POLICY_EXACT };
	struct pindown_ioc_acquire request = acquire_request(self->buffer, PAGE, 0);
	struct pindown_ioc_attach attach = attach_request(self->pd);
	struct pindown_ioc_disown disown = { .uverbs_fd = attach.uverbs_fd };
	struct pindown_ioc_wait wait = { .seen = NEVER_SEEN };
	struct pindown_ioc_commit commit = { .cookie = 42 };
	struct pindown_ioc_bequeath bequeath = {};
	struct pindown_ioc_collect collect = {};
	struct pindown_ioc_detach detach = {};
	struct pindown_ioc_flush flush = {};
	struct pindown_ioc_query query = {};
	struct pindown_ioc_list list = {};
	struct pindown_ioc_node node = {};
	struct pindown_ioc_reap reap = {};
	int fd = open_pindown();

	attach.flags |= PINDOWN_ATTACH_TRACK;
	ASSERT_EQ(0, call_as_released(fd, PINDOWN_IOC_ATTACH, &attach));
	ASSERT_EQ(0, call_as_released(fd, PINDOWN_IOC_ACQUIRE, &request));
	commit.slot = request.slot;
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_COMMIT, &commit));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_WAIT, &wait));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_QUERY, &query));
	EXPECT_EQ(attach.id, query.id);
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_LIST, &list));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_NODE, &node));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_FLUSH, &flush));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_INVALIDATE, &invalidate));
	EXPECT_EQ(1, invalidate.count);
	disown.id = attach.id;
	disown.slot = request.slot;
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_DISOWN, &disown));
	reap.slot = request.slot;
	EXPECT_EQ(ENOENT, call_as_released(fd, PINDOWN_IOC_REAP, &reap));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_CONFIGURE, &configure));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_BEQUEATH, &bequeath));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_DETACH, &detach));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_COLLECT, &collect));
	EXPECT_EQ(42, collect.cookie);
}

TEST_F(uapi, every_ioctl_of_a_monitor_works_within_its_released_size)
{
	struct pindown_ioc_watch watch = { .start = (uintptr_t)self->buffer, .length = PAGE };
	struct pindown_ioc_next_change change = {};
	struct pindown_ioc_monitor monitor = {};
	struct pindown_ioc_recheck recheck = {};
	struct pindown_ioc_unwatch unwatch = {};
	int fd = open_pindown();

	ASSERT_EQ(0, call_as_released(fd, PINDOWN_IOC_MONITOR, &monitor));
	ASSERT_EQ(0, call_as_released(fd, PINDOWN_IOC_WATCH, &watch));
	recheck.handle = watch.handle;
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_RECHECK, &recheck));
	replace_pages(self->buffer, PAGE);
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_NEXT_CHANGE, &change));
	unwatch.handle = change.handle;
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_UNWATCH, &unwatch));
}

TEST_F(uapi, every_ioctl_that_needs_no_cache_works_within_its_released_size)
{
	struct pindown_ioc_check check = { .start = (uintptr_t)self->buffer, .length = PAGE };
	struct pindown_ioc_vacate vacate = { .uverbs_fd = open_pd(NULL)->context->cmd_fd };
	struct pindown_ioc_yield yield = {};
	int fd = open_pindown();

	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_CHECK, &check));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_YIELD, &yield));
	EXPECT_EQ(0, call_as_released(fd, PINDOWN_IOC_VACATE, &vacate));
}

TEST_F(uapi, a_device_is_judged_by_name_as_attach_would)
{
	struct pindown_ioc_attach attach = attach_request(self->pd);
	struct pindown_ioc_device device = { .flags = PINDOWN_ATTACH_TRACK };
	int fd = open_pindown();

	attach.flags = device.flags;
	snprintf(device.name, sizeof(device.name), "%s", self->pd->context->device->name);
	EXPECT_EQ(pindown_ioctl(open_pindown(), PINDOWN_IOC_ATTACH, &attach),
		  call_as_released(fd, PINDOWN_IOC_DEVICE, &device));
	device.flags |= PINDOWN_ATTACH_TRUST_PEERS;
	EXPECT_EQ(0, pindown_ioctl(fd, PINDOWN_IOC_DEVICE, &device));
	strcat(device.name, "x");
	EXPECT_EQ(ENODEV, pindown_ioctl(fd, PINDOWN_IOC_DEVICE, &device));
	memset(device.name, 'x', sizeof(device.name));
	EXPECT_EQ(EINVAL, pindown_ioctl(fd, PINDOWN_IOC_DEVICE, &device));
}

TEST_F(uapi, collect_takes_one_known_flag_at_a_time)
{
	struct pindown_ioc_collect both = { .flags = PINDOWN_COLLECT_PEEK | PINDOWN_COLLECT_RETRY };
	struct pindown_ioc_collect unknown = { .flags = PINDOWN_COLLECT_RETRY << 1 };

	EXPECT_EQ(EINVAL, pindown_ioctl(self->cache.fd, PINDOWN_IOC_COLLECT, &both));
	EXPECT_EQ(EINVAL, pindown_ioctl(self->cache.fd, PINDOWN_IOC_COLLECT, &unknown));
}

TEST_F(uapi, unknown_flags_and_slots_are_refused)
{
	const struct ioctl_case *each;

	for (each = ioctls; each < ioctls + NR_IOCTLS; each++) {
		uint32_t argument[256] = { each->size, 0x7fffff00 };
		int err = ioctl_errno(self->cache.fd, each->request, argument);

		EXPECT_EQ(each->bad_second_word, err)
			TH_LOG("ioctl %#lx", each->request);
	}
}

TEST_F(uapi, an_acquire_that_cannot_reply_holds_nothing)
{
	struct pindown_ioc_acquire *request = (void *)map_buffer(PAGE);

	*request = acquire_request(self->buffer, PAGE, 0);
	ASSERT_EQ(0, mprotect(request, PAGE, PROT_READ));
	EXPECT_EQ(EFAULT, ioctl_errno(self->cache.fd, PINDOWN_IOC_ACQUIRE, request));
	EXPECT_EQ(0, cache_query(&self->cache).held_entries);
}

static int try_attach(struct pindown_ioc_attach request)
{
	int fd = open_pindown(), err = pindown_ioctl(fd, PINDOWN_IOC_ATTACH, &request);

	close(fd);
	return err;
}

#define try_attach_with(request, field, value) ({			\
	struct pindown_ioc_attach __changed = (request);		\
									\
	__changed.field = (value);					\
	try_attach(__changed);						\
})

TEST_F(uapi, attach_needs_the_descriptor_that_owns_the_pd)
{
	struct pindown_ioc_attach good = attach_request(self->pd);

	EXPECT_EQ(0, try_attach(good));
	EXPECT_EQ(EPROTO, try_attach_with(good, version, 99));
	EXPECT_EQ(EINVAL, try_attach_with(good, flags, 1 << 20));
	EXPECT_EQ(EBADF, try_attach_with(good, uverbs_fd, -1));
	EXPECT_EQ(ENOTSOCK, try_attach_with(good, uverbs_fd, open("/dev/null", O_RDWR)));
	EXPECT_EQ(ENOTSOCK, try_attach_with(good, uverbs_fd, open_pindown()));
	EXPECT_EQ(ENOTSOCK, try_attach_with(good, uverbs_fd, self->pd->context->async_fd));
	EXPECT_EQ(ENODEV, try_attach_with(good, device_index, 9999));
	EXPECT_EQ(ENOENT, try_attach_with(good, pd_handle, 9999));
	EXPECT_EQ(ENOENT, try_attach_with(good, pd_handle, self->loop.cq->handle));
	EXPECT_EQ(ENOENT, try_attach_with(good, pd_handle, self->loop.mr->handle));
	EXPECT_EQ(ENOENT, try_attach_with(good, uverbs_fd,
					  ibv_open_device(self->pd->context->device)->cmd_fd));
	EXPECT_EQ(0, try_attach_with(good, pd_number, UINT32_MAX));
}

static struct pindown_ioc_attach attach_reply(struct ibv_pd *pd)
{
	struct pindown_ioc_attach attach = attach_request(pd);
	int fd = open_pindown();

	require(!pindown_ioctl(fd, PINDOWN_IOC_ATTACH, &attach));
	close(fd);
	return attach;
}

TEST_F(uapi, attach_names_the_driver)
{
	const char *name = self->pd->context->device->name;
	uint32_t driver = attach_reply(self->pd).driver;

	EXPECT_NE(RDMA_DRIVER_UNKNOWN, driver);
	if (!fnmatch("rxe*", name, 0))
		EXPECT_EQ(RDMA_DRIVER_RXE, driver);
	if (!fnmatch("mlx5*", name, 0))
		EXPECT_EQ(RDMA_DRIVER_MLX5, driver);
}

TEST_F(uapi, attach_tells_whether_an_rdma_cgroup_binds_the_caller)
{
	if (!in_guest())
		SKIP(return, "makes a cgroup: needs pindown_guest");
	if (!has_memory_cgroups() || !has_line(CGROUPS "cgroup.controllers", "*rdma*"))
		SKIP(return, "needs cgroup v2 with CONFIG_MEMCG and CONFIG_CGROUP_RDMA");
	enable_controller("rdma");
	create_cgroup(CGROUP);
	EXPECT_EQ(0, attach_reply(self->pd).in_rdma_cgroup);
	EXPECT_EQ(1, in_child((enter_cgroup(CGROUP), attach_reply(self->pd).in_rdma_cgroup)));
}

static int guard(struct pindown_ioc_guard *request)
{
	return pindown_ioctl(open_pindown(), PINDOWN_IOC_GUARD, request);
}

static int query_guard(uint32_t id, struct pindown_ioc_query *query)
{
	*query = (struct pindown_ioc_query){ .flags = PINDOWN_QUERY_GUARDS, .id = id };
	return pindown_ioctl(open_pindown(), PINDOWN_IOC_QUERY, query);
}

TEST_F(uapi, a_guards_record_keeps_the_worst_that_it_was_told)
{
	struct pindown_ioc_guard request = { .guard = PINDOWN_UNGUARDED_HOOKS, .job = "job 7" };
	struct pindown_ioc_query query;
	uint32_t id;

	ASSERT_EQ(0, call_as_released(open_pindown(), PINDOWN_IOC_GUARD, &request));
	id = request.id;
	request.guard = PINDOWN_GUARD_WATCHED;
	request.stale_keys = 3;
	ASSERT_EQ(0, guard(&request));
	EXPECT_EQ(id, request.id);

	ASSERT_EQ(0, query_guard(id, &query));
	EXPECT_EQ(PINDOWN_UNGUARDED_HOOKS, query.guard);
	EXPECT_EQ(3, query.stale_keys);
	EXPECT_EQ(1, query.running);
	EXPECT_EQ(getpid(), query.pid);
	EXPECT_STREQ("job 7", query.job);
	if (!geteuid())
		EXPECT_EQ(ESRCH, in_child((become(NOBODY), query_guard(id, &query))));
}

TEST_F(uapi, a_child_gets_a_guards_record_of_its_own_which_outlasts_it)
{
	struct pindown_ioc_guard request = { .guard = PINDOWN_GUARD_WATCHED };
	struct pindown_ioc_query query;
	pid_t child;

	ASSERT_EQ(0, guard(&request));
	request.guard = PINDOWN_UNGUARDED_FAILED;
	child = spawn(guard(&request));
	ASSERT_EQ(0, wait_for(child));

	ASSERT_EQ(0, query_guard(request.id, &query));
	EXPECT_EQ(PINDOWN_GUARD_WATCHED, query.guard);
	query.flags |= PINDOWN_QUERY_NEXT;
	while (query.pid != child)
		ASSERT_EQ(0, pindown_ioctl(self->cache.fd, PINDOWN_IOC_QUERY, &query));
	EXPECT_EQ(PINDOWN_UNGUARDED_FAILED, query.guard);
	EXPECT_EQ(0, query.running);
}

TEST_F(uapi, a_guard_must_be_well_formed)
{
	struct pindown_ioc_guard request = {};

	EXPECT_EQ(EINVAL, guard(&request));
	request.guard = PINDOWN_UNGUARDED_DISABLED + 1;
	EXPECT_EQ(EINVAL, guard(&request));
	request = (struct pindown_ioc_guard){ .guard = PINDOWN_GUARD_WATCHED, .reserved = 1 };
	EXPECT_EQ(EINVAL, guard(&request));
	request.reserved = 0;
	memset(request.job, 'x', sizeof(request.job));
	EXPECT_EQ(EINVAL, guard(&request));
}

static struct pindown_job_sums job_sums(const char *label, uint32_t uid)
{
	struct pindown_ioc_job request = { .uid = uid };
	int fd = open_pindown();

	snprintf(request.job, sizeof(request.job), "%s", label);
	if (call_as_released(fd, PINDOWN_IOC_JOB, &request))
		abort();
	close(fd);
	return request.sums;
}

static int start_jobs(int fd, int count)
{
	int err = 0, job;

	for (job = 0; job < count && !err; job++) {
		struct pindown_ioc_guard request = { .guard = PINDOWN_GUARD_WATCHED };

		sprintf(request.job, "%d", job);
		err = pindown_ioctl(fd, PINDOWN_IOC_GUARD, &request);
	}
	return err;
}

TEST_F(uapi, a_jobs_sums_outlast_its_records)
{
	struct pindown_ioc_guard request = { .guard = PINDOWN_GUARD_WATCHED, .stale_keys = 2 };
	const int steps = 4200; /* more records than a user may have */
	struct pindown_job_sums sums;
	int step, fd = open_pindown();
	char label[32];

	if (!in_guest())
		SKIP(return, "pushes out this user's records: needs pindown_guest");
	sprintf(label, "long-%d", getpid());
	for (step = 0; step < steps; step++) {
		request.id = 0;
		sprintf(request.job, "%s/%d", label, step);
		ASSERT_EQ(0, pindown_ioctl(fd, PINDOWN_IOC_GUARD, &request));
	}
	request.guard = PINDOWN_UNGUARDED_STATIC;
	request.stale_keys = 3;
	ASSERT_EQ(0, pindown_ioctl(fd, PINDOWN_IOC_GUARD, &request));

	sums = job_sums(label, PINDOWN_ANY_USER);
	EXPECT_EQ(steps - 1, sums.guards[PINDOWN_GUARD_WATCHED]);
	EXPECT_EQ(1, sums.guards[PINDOWN_UNGUARDED_STATIC]);
	EXPECT_EQ(2 * steps + 1, sums.stale_keys);
	EXPECT_EQ(0, job_sums(label, 1).stale_keys);
	EXPECT_EQ(0, in_child(setuid(1) || job_sums(label, PINDOWN_ANY_USER).stale_keys));

	/* One user's many jobs push out no other user's. */
	ASSERT_EQ(0, in_child(setuid(1) || start_jobs(fd, 2100)));
	EXPECT_EQ(2 * steps + 1, job_sums(label, 0).stale_keys);
	EXPECT_EQ(0, job_sums("0", 1).guards[PINDOWN_GUARD_WATCHED]);
	EXPECT_EQ(1, job_sums("2099", 1).guards[PINDOWN_GUARD_WATCHED]);
}

TEST_F(uapi, attach_refuses_a_pd_of_another_device)
{
	struct pindown_ioc_attach ours = attach_request(self->pd), theirs;
	struct ibv_context *context;
	struct ibv_pd *pd;

	if (!in_guest())
		SKIP(return, "adds an RDMA device: needs pindown_guest");
	if (system("command -v ip >/dev/null && command -v rdma >/dev/null"))
		SKIP(return, "needs ip and rdma, from iproute2");
	if (system("ip link add other0 up type dummy"))
		SKIP(return, "needs CONFIG_DUMMY");
	ASSERT_EQ(0, system(is_iwarp(self->pd) ? "rdma link add other type siw netdev other0" :
						 "rdma link add other type rxe netdev other0"));
	pd = open_pd("other");
	context = pd->context;
	theirs = attach_request(pd);

	EXPECT_EQ(0, try_attach(theirs));
	EXPECT_EQ(ENOENT, try_attach_with(theirs, device_index, ours.device_index));
	EXPECT_EQ(ENOENT, try_attach_with(ours, device_index, theirs.device_index));

	EXPECT_EQ(0, ibv_dealloc_pd(pd));
	EXPECT_EQ(0, ibv_close_device(context));
	EXPECT_EQ(0, system("rdma link delete other && ip link delete other0"));
}

static bool log_names_driver(int kmsg, const char *device)
{
	char pattern[128], record[8192];
	ssize_t length;

	snprintf(pattern, sizeof(pattern), "*pindown: %s: * driver [a-z]*\n*", device);
	while ((length = read(kmsg, record, sizeof(record) - 1)) > 0) {
		record[length] = '\0';
		if (!fnmatch(pattern, record, 0))
			return true;
	}
	return false;
}

TEST_F(uapi, a_driver_off_the_list_is_refused_by_name)
{
	int kmsg;

	if (!in_guest())
		SKIP(return, "changes a module parameter: needs pindown_guest");
	kmsg = open("/dev/kmsg", O_RDONLY | O_NONBLOCK);
	ASSERT_EQ(0, lseek(kmsg, 0, SEEK_END));

	change_setting(PARAMETERS "kernel_mrs", "N");
	EXPECT_EQ(EOPNOTSUPP, try_attach(attach_request(self->pd)));
	EXPECT_TRUE(log_names_driver(kmsg, self->pd->context->device->name));
}

TEST_F(uapi, the_administrators_fenced_acts_as_off)
{
	if (!in_guest())
		SKIP(return, "changes a module parameter: needs pindown_guest");
	change_setting(PARAMETERS "remote", "fenced");
	EXPECT_TRUE(has_line(PARAMETERS "remote", "fenced"));
	EXPECT_EQ(PINDOWN_POLICY_OFF, cache_header(&self->cache).policy);
	EXPECT_EQ(EOPNOTSUPP, acquire_buffer(self));
	change_setting(PARAMETERS "remote", "off");
	EXPECT_TRUE(has_line(PARAMETERS "remote", "off"));
}

TEST_F(uapi, configure_does_not_hasten_the_sweep)
{
	struct pindown_ioc_configure configure = {
		.policy = PINDOWN_POLICY_EXACT,
		.max_bytes = PINDOWN_UNLIMITED,
		.max_entries = PINDOWN_UNLIMITED,
	};
	double start = seconds();

	/* The first miss sets a sweep for two seconds later. */
	ASSERT_EQ(0, acquire_buffer(self));
	cache_release(&self->cache, self->slot);
	ASSERT_TRUE(eventually(!pindown_ioctl(self->cache.fd, PINDOWN_IOC_CONFIGURE, &configure) &&
			       is_dead(&self->cache, self->slot)));
	EXPECT_TRUE(seconds() - start > 1.5);
}

static bool is_soft_dirty(const char *page)
{
	int fd = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entry;

	require(pread(fd, &entry, sizeof(entry), (uintptr_t)page / PAGE * sizeof(entry)) > 0);
	close(fd);
	return entry >> 55 & 1;
}

/* Shared, because the kernel leaves the bit of a small private page alone while it is pinned. */
TEST_F(uapi, a_checkpoint_finds_the_pages_of_each_acquire)
{
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int step;

	*page = 1;
	if (!is_soft_dirty(page))
		SKIP(return, "needs CONFIG_MEM_SOFT_DIRTY");
	for (step = 0; step < 3; step++) {
		ASSERT_EQ(0, acquire(self, page, PAGE, REMOTE_ACCESS));
		cache_release(&self->cache, self->slot);
		EXPECT_TRUE(is_soft_dirty(page));
		write_file("/proc/self/clear_refs", "4");
	}
}

TEST_F(uapi, a_protection_key_ends_hits_and_caching)
{
	int key = pkey_alloc(0, 0);

	if (key < 0)
		SKIP(return, "needs protection keys");
	ASSERT_EQ(0, acquire_buffer(self));
	cache_release(&self->cache, self->slot);
	ASSERT_EQ(0, pkey_mprotect(self->buffer + PAGE, PAGE, PROT_READ | PROT_WRITE, key));
	EXPECT_NE(0, cache_word(&self->cache, self->slot) & PINDOWN_WORD_SLOW);
	EXPECT_EQ(EOPNOTSUPP, acquire_buffer(self));
	ASSERT_EQ(0, pkey_mprotect(self->buffer + PAGE, PAGE, PROT_READ | PROT_WRITE, 0));
	EXPECT_EQ(0, acquire_buffer(self));
}

TEST_F(uapi, the_pd_stays_until_detach)
{
	struct ibv_pd *pd = open_pd(NULL);
	struct cache cache = cache_open(pd, 0);
	uint32_t slot;

	ASSERT_EQ(0, cache_acquire(&cache, self->buffer, PAGE, 0, &slot));
	ASSERT_EQ(EBUSY, ibv_dealloc_pd(pd));
	ASSERT_EQ(0, cache_detach(&cache));
	EXPECT_EQ(0, newly_pinned(self));
	EXPECT_EQ(ENODEV, cache_acquire(&cache, self->buffer, PAGE, 0, &slot));
	EXPECT_EQ(0, ibv_dealloc_pd(pd));
}

TEST_F(uapi, a_descriptor_serves_only_its_own_attached_process)
{
	struct pindown_ioc_acquire request = {};

	EXPECT_EQ(ENOTCONN, pindown_ioctl(open_pindown(), PINDOWN_IOC_ACQUIRE, &request));
	EXPECT_EQ(EPERM, in_child(acquire_buffer(self)));
}

/* Takes a TRACK cache through the ioctls that only its own process may call. */
static void call_each_by_id(int fd, uint32_t id, char *buffer, int expected)
{
	struct pindown_ioc_invalidate invalidate = {
		.start = (uintptr_t)buffer,
		.length = PAGE,
		.id = id,
	};
	struct pindown_ioc_configure configure = { .policy = PINDOWN_POLICY_EXACT, .id = id };
	struct pindown_ioc_acquire request = acquire_request(buffer, PAGE, 0);
	struct pindown_ioc_wait wait = { .id = id, .seen = NEVER_SEEN };
	struct pindown_ioc_commit commit = { .cookie = 1, .id = id };
	struct pindown_ioc_collect collect = { .id = id };
	struct pindown_ioc_detach detach = { .id = id };
	struct pindown_ioc_reap reap = { .id = id };

	request.id = id;
	require(pindown_ioctl(fd, PINDOWN_IOC_ACQUIRE, &request) == expected);
	commit.slot = request.slot;
	require(pindown_ioctl(fd, PINDOWN_IOC_COMMIT, &commit) == expected);
	require(pindown_ioctl(fd, PINDOWN_IOC_INVALIDATE, &invalidate) == expected);
	require(pindown_ioctl(fd, PINDOWN_IOC_REAP, &reap) == (expected ?: ENOENT));
	require(pindown_ioctl(fd, PINDOWN_IOC_CONFIGURE, &configure) == expected);
	require(pindown_ioctl(fd, PINDOWN_IOC_WAIT, &wait) == expected);
	require(pindown_ioctl(fd, PINDOWN_IOC_DETACH, &detach) == expected);
	require(pindown_ioctl(fd, PINDOWN_IOC_COLLECT, &collect) == expected);
}

TEST_F(uapi, an_id_names_a_cache_on_any_descriptor_of_its_process)
{
	int fds[] = { open_pindown(), self->cache.fd, monitor_open().fd }, i;

	for (i = 0; i < sizeof(fds) / sizeof(*fds); i++) {
		struct cache cache = cache_open(self->pd, PINDOWN_ATTACH_TRACK);

		EXPECT_EQ(0, in_child((call_each_by_id(fds[i], cache.id, self->buffer, ESRCH), 0)));
		call_each_by_id(fds[i], cache.id, self->buffer, 0);
		EXPECT_EQ(1, cache_query(&cache).counters.misses);
		cache_close(&cache);
		call_each_by_id(fds[i], cache.id, self->buffer, ESRCH);
	}
	EXPECT_EQ(0, cache_query(&self->cache).counters.misses);
}

TEST_F(uapi, a_cache_lives_on_through_its_mapping)
{
	struct pindown_ioc_acquire request = acquire_request(self->buffer, PAGE, REMOTE_ACCESS);
	struct cache cache = cache_open(self->pd, 0);
	struct pindown_ioc_query query = { .id = cache.id };
	int fd = open_pindown();

	close(cache.fd);
	request.id = cache.id;
	ASSERT_EQ(0, pindown_ioctl(fd, PINDOWN_IOC_ACQUIRE, &request));
	EXPECT_TRUE(key_moves_data(&self->loop, RKEY, cache.slots[request.slot].rkey, self->buffer,
				   PAGE));
	ASSERT_EQ(0, munmap(cache.slots, TABLE_SIZE));
	EXPECT_FALSE(is_dead(&cache, request.slot));
	replace_pages(self->buffer, PAGE);
	EXPECT_TRUE(is_dead(&cache, request.slot));

	ASSERT_EQ(0, munmap(cache.words, TABLE_SIZE));
	EXPECT_TRUE(eventually(pindown_ioctl(fd, PINDOWN_IOC_QUERY, &query) == ESRCH));
	EXPECT_EQ(0, newly_pinned(self));
}

/* Each @index is another exact range. */
static int acquire_below(FIXTURE_DATA(uapi) * self, size_t index, uint32_t mapped_slots)
{
	struct pindown_ioc_acquire request = acquire_request(self->buffer + index, 1, REMOTE_ACCESS);
	int err;

	request.mapped_slots = mapped_slots;
	err = pindown_ioctl(self->cache.fd, PINDOWN_IOC_ACQUIRE, &request);
	self->slot = request.slot;
	return err;
}

TEST_F(uapi, a_table_that_is_mapped_in_part_fills_up_and_grows)
{
	uint32_t i, per_page = PAGE / sizeof(struct pindown_slot);
	struct pindown_slot *slots;
	struct pindown_word *words;

	slots = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, self->cache.fd, PINDOWN_MMAP_SLOTS);
	words = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, self->cache.fd,
		     PINDOWN_MMAP_WORDS);
	ASSERT_TRUE(slots != MAP_FAILED && words != MAP_FAILED);
	EXPECT_EQ(EINVAL, acquire_below(self, 0, PINDOWN_MAX_SLOTS + 1));
	EXPECT_EQ(ENOSPC, acquire_below(self, 0, 1));
	for (i = 1; i < per_page; i++) {
		ASSERT_EQ(0, acquire_below(self, i, per_page));
		ASSERT_GT(per_page, self->slot);
	}
	EXPECT_EQ(ENOSPC, acquire_below(self, per_page, per_page));
	EXPECT_EQ(0, acquire_below(self, 1, per_page));

	slots = mremap(slots, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
	words = mremap(words, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
	ASSERT_TRUE(slots != MAP_FAILED && words != MAP_FAILED);
	ASSERT_EQ(0, acquire_below(self, per_page, 2 * per_page));
	EXPECT_EQ(per_page, self->slot);
	EXPECT_EQ((uintptr_t)self->buffer + per_page, slots[per_page].start);
	words[per_page].value -= PINDOWN_WORD_HOLDER;
	EXPECT_EQ(per_page - 1, cache_query(&self->cache).held_entries);
}

TEST_F(uapi, the_start_of_the_table_can_be_read_before_it_is_used)
{
	uint32_t slot;

	for (slot = 1; slot < 1024; slot++) {
		ASSERT_EQ(0, self->cache.slots[slot].end);
		ASSERT_TRUE(is_dead(&self->cache, slot));
	}
}

static int fill_a_table(struct ibv_pd *pd, size_t most_slots)
{
	char *buffer = map_buffer(2 * most_slots);
	struct cache cache;
	size_t i;

	enter_cgroup(CGROUP);
	cache = cache_open(pd, 0);
	for (i = 0; i < 2 * most_slots; i++)
		cache_release(&cache, cache_hold(&cache, buffer + i, 1, REMOTE_ACCESS));
	/* A new entry takes its slot before it evicts. */
	return cache_header(&cache).nr_slots > most_slots + 8;
}

TEST_F(uapi, a_table_takes_a_small_share_of_a_memory_cgroup)
{
	if (!in_guest())
		SKIP(return, "makes a cgroup: needs pindown_guest");
	if (!has_memory_cgroups())
		SKIP(return, "needs cgroup v2 with CONFIG_MEMCG");
	create_cgroup(CGROUP);
	limit_cgroup(CGROUP, 16 * MiB);
	EXPECT_EQ(0, in_child(fill_a_table(self->pd, 1024)));
}

TEST_F(uapi, no_mremap_makes_a_slot_writable)
{
	size_t both_arrays = PINDOWN_MMAP_WORDS + TABLE_SIZE;
	int fd = self->cache.fd, zero = open("/dev/zero", O_RDONLY);
	char *grown, *copy;

	grown = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, PINDOWN_MMAP_SLOTS);
	ASSERT_NE(MAP_FAILED, grown);
	/* An old size of zero makes a second mapping. */
	copy = mremap(grown, 0, PAGE, MREMAP_MAYMOVE);
	ASSERT_NE(MAP_FAILED, copy);
	grown = mremap(grown, PAGE, both_arrays, MREMAP_MAYMOVE);
	ASSERT_NE(MAP_FAILED, grown);

	EXPECT_EQ(-1, mprotect(copy, PAGE, PROT_READ | PROT_WRITE));
	EXPECT_EQ(-1, mprotect(grown, PAGE, PROT_READ | PROT_WRITE));
	EXPECT_EQ(-1, mprotect(grown + PAGE, PAGE, PROT_READ | PROT_WRITE));
	EXPECT_EQ(-1, read(zero, grown, 1));

	/* The words are writable, but nothing lies behind them. */
	grown = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, PINDOWN_MMAP_WORDS);
	ASSERT_NE(MAP_FAILED, grown);
	grown = mremap(grown, PAGE, both_arrays, MREMAP_MAYMOVE);
	ASSERT_NE(MAP_FAILED, grown);
	EXPECT_EQ(-1, read(zero, grown + TABLE_SIZE, 1));
	EXPECT_EQ(-1, read(zero, grown + PINDOWN_MMAP_WORDS, 1));
}

TEST_F(uapi, the_table_maps_only_from_its_start_and_shared_with_read_only_slots)
{
	int fd = self->cache.fd;

	EXPECT_EQ(EACCES, mmap_errno(fd, TABLE_SIZE, PROT_WRITE, MAP_SHARED, PINDOWN_MMAP_SLOTS));
	EXPECT_EQ(EINVAL, mmap_errno(fd, TABLE_SIZE, PROT_READ, MAP_PRIVATE, PINDOWN_MMAP_SLOTS));
	EXPECT_EQ(EINVAL, mmap_errno(fd, 2 * TABLE_SIZE, PROT_READ, MAP_SHARED, PINDOWN_MMAP_WORDS));
	EXPECT_EQ(EINVAL, mmap_errno(fd, TABLE_SIZE, PROT_READ, MAP_SHARED, PAGE));
	EXPECT_EQ(-1, mprotect(self->cache.slots, PAGE, PROT_WRITE));
}

static int hold_an_entry_and_raise(int signal)
{
	struct cache cache = cache_open(open_pd(NULL), 0);
	size_t mrs = count_mrs();
	uint32_t slot;

	require(!cache_acquire(&cache, map_buffer(PAGE), PAGE, REMOTE_ACCESS, &slot));
	require(count_mrs() == mrs + 1);
	return raise(signal);
}

TEST_F(uapi, exit_and_sigkill_leave_no_mr)
{
	size_t mrs = count_mrs();

	EXPECT_EQ(0, in_child(hold_an_entry_and_raise(0)));
	EXPECT_TRUE(eventually(count_mrs() == mrs));
	EXPECT_EQ(128 + SIGKILL, in_child(hold_an_entry_and_raise(SIGKILL)));
	EXPECT_TRUE(eventually(count_mrs() == mrs));
}

TEST_F(uapi, fdinfo_tells_the_idle_bytes)
{
	char path[64];

	ASSERT_EQ(0, acquire_buffer(self));
	cache_release(&self->cache, self->slot);
	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", self->cache.fd);
	EXPECT_EQ(BUFFER_SIZE, read_number(path, "pindown-idle-bytes:\t"));
}

static bool fdinfo_shows(int fd, uint32_t id)
{
	char path[64], line[64];

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
	snprintf(line, sizeof(line), "pindown-id:\t%u", id);
	return has_line(path, line);
}

TEST_F(uapi, fdinfo_of_a_plain_descriptor_shows_the_caches_of_its_process)
{
	struct cache second = cache_open(self->pd, 0);
	int plain = open_pindown();

	close(second.fd);
	EXPECT_TRUE(fdinfo_shows(plain, self->cache.id));
	EXPECT_TRUE(fdinfo_shows(plain, second.id));
	EXPECT_FALSE(fdinfo_shows(self->cache.fd, second.id));
	EXPECT_EQ(0, in_child(fdinfo_shows(open_pindown(), second.id)));
}

TEST_F(uapi, tracepoints_tell_what_happened)
{
	struct pindown_ioc_flush flush = {};
	char miss[64];

	if (!in_guest())
		SKIP(return, "turns tracing on: needs pindown_guest");
	if (chdir("/sys/kernel/tracing/events") && chdir("/sys/kernel/debug/tracing/events"))
		SKIP(return, "needs tracefs with CONFIG_EVENT_TRACING");
	write_file("../trace", "");
	change_setting("pindown/enable", "1");

	ASSERT_EQ(0, acquire_buffer(self));
	cache_release(&self->cache, self->slot);
	replace_pages(self->buffer, BUFFER_SIZE);
	ASSERT_EQ(0, acquire_buffer(self));
	cache_release(&self->cache, self->slot);
	ASSERT_EQ(0, pindown_ioctl(self->cache.fd, PINDOWN_IOC_FLUSH, &flush));

	snprintf(miss, sizeof(miss), "*pindown_miss: *length=%zu access=0x7 kept=1", BUFFER_SIZE);
	EXPECT_TRUE(has_line("../trace", miss));
	EXPECT_TRUE(has_line("../trace", "*pindown_invalidate: *cause=unmap"));
	EXPECT_TRUE(has_line("../trace", "*pindown_evict: *cause=flush"));
}

int main(int argc, char **argv)
{
	skip_all_without_devices();
	return test_harness_run(argc, argv);
}
