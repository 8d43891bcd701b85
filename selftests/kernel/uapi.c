// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The ioctls and the shared table do what linux/pindown.h says. */
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define BUFFER_SIZE (16 * PAGE)

/* An argument's second word is its flags, a reserved field, a slot or an id. */
static const struct ioctl_case {
	unsigned long request;
	uint32_t size;
	int bad_second_word;	/* the errno, on an attached descriptor */
} ioctls[] = {
	{ PINDOWN_IOC_ATTACH, sizeof(struct pindown_ioc_attach), EISCONN },
	{ PINDOWN_IOC_DETACH, sizeof(struct pindown_ioc_detach), EINVAL },
	{ PINDOWN_IOC_ACQUIRE, sizeof(struct pindown_ioc_acquire), EINVAL },
	{ PINDOWN_IOC_COMMIT, sizeof(struct pindown_ioc_commit), ENOENT },
	{ PINDOWN_IOC_COLLECT, sizeof(struct pindown_ioc_collect), EINVAL },
	{ PINDOWN_IOC_REAP, sizeof(struct pindown_ioc_reap), ENOENT },
	{ PINDOWN_IOC_INVALIDATE, sizeof(struct pindown_ioc_invalidate), EINVAL },
	{ PINDOWN_IOC_CONFIGURE, sizeof(struct pindown_ioc_configure), EINVAL },
	{ PINDOWN_IOC_FLUSH, sizeof(struct pindown_ioc_flush), EINVAL },
	{ PINDOWN_IOC_QUERY, sizeof(struct pindown_ioc_query), EINVAL },
	{ PINDOWN_IOC_LIST, sizeof(struct pindown_ioc_list), ESRCH },
	{ PINDOWN_IOC_NODE, sizeof(struct pindown_ioc_node), 0 },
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
		uint32_t argument[256] = { each->size - 1 };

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
	EXPECT_EQ(ENOENT, try_attach_with(good, uverbs_fd, open_pd(NULL)->context->cmd_fd));
	EXPECT_EQ(ENOENT,
		  in_child(try_attach_with(good, uverbs_fd, open_pd(NULL)->context->cmd_fd)));
}

static bool log_names_driver(int kmsg, const char *driver)
{
	char pattern[64], record[8192];
	ssize_t length;

	snprintf(pattern, sizeof(pattern), "*pindown: * driver %s\n*", driver);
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
	EXPECT_TRUE(log_names_driver(kmsg, is_iwarp(self->pd) ? "siw" : "rdma_rxe"));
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

TEST_F(uapi, the_table_maps_only_whole_and_shared_with_read_only_slots)
{
	int fd = self->cache.fd;

	EXPECT_EQ(EACCES, mmap_errno(fd, TABLE_SIZE, PROT_WRITE, MAP_SHARED, PINDOWN_MMAP_SLOTS));
	EXPECT_EQ(EINVAL, mmap_errno(fd, TABLE_SIZE, PROT_READ, MAP_PRIVATE, PINDOWN_MMAP_SLOTS));
	EXPECT_EQ(EINVAL, mmap_errno(fd, PAGE, PROT_READ, MAP_SHARED, PINDOWN_MMAP_WORDS));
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
