// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Fails each allocation, user copy and deregistration in the life of a cache or monitor in turn. */
#include <fcntl.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define BUFFER_SIZE	(4 * PAGE)
#define FAIL_NTH	"/proc/thread-self/fail-nth"
#define DEBUGFS		"/sys/kernel/debug/"

FIXTURE(fail_nth) {
	struct loopback loop;
	struct pindown_ioc_attach attach;
	struct cache cache;
	char *buffer;
	int fail_nth_fd;
	unsigned int nth;
	unsigned int sites_left;	/* until the fault; zero once it has struck */
};

FIXTURE_VARIANT(fail_nth) {
	uint32_t attach_flags;
};

FIXTURE_VARIANT_ADD(fail_nth, kernel_registers) {
	.attach_flags = 0,
};

FIXTURE_VARIANT_ADD(fail_nth, caller_registers) {
	.attach_flags = PINDOWN_ATTACH_TRACK,
};

FIXTURE_SETUP(fail_nth)
{
	struct ibv_pd *pd = open_pd(NULL);

	self->loop = loopback_open(pd);
	self->attach = attach_request(pd);
	self->attach.flags |= variant->attach_flags;
	self->fail_nth_fd = open(FAIL_NTH, O_RDWR);
	ASSERT_LE(0, self->fail_nth_fd);

	change_setting(DEBUGFS "failslab/ignore-gfp-wait", "N");
	change_setting(DEBUGFS "failslab/verbose", "0");
	change_setting(DEBUGFS "fail_page_alloc/ignore-gfp-wait", "N");
	change_setting(DEBUGFS "fail_page_alloc/ignore-gfp-highmem", "N");
	change_setting(DEBUGFS "fail_page_alloc/min-order", "0");
	change_setting(DEBUGFS "fail_page_alloc/verbose", "0");
	change_setting(DEBUGFS "fail_usercopy/verbose", "0");
}

FIXTURE_TEARDOWN(fail_nth)
{
	loopback_close(&self->loop);
	undo_changes();
}

static void set_fail_nth(int fd, unsigned int nth)
{
	char text[16];
	int length = snprintf(text, sizeof(text), "%u", nth);

	/* The fault can strike this very write. */
	while (pwrite(fd, text, length, 0) < 0)
		require(errno == EFAULT);
}

static void arm(FIXTURE_DATA(fail_nth) * self)
{
	if (self->sites_left)
		set_fail_nth(self->fail_nth_fd, self->sites_left);
}

static void disarm(FIXTURE_DATA(fail_nth) * self)
{
	char text[16] = "";

	if (!self->sites_left)
		return;
	/* Reading the count is a site too. If the fault strikes there, the next call gets it. */
	self->sites_left = pread(self->fail_nth_fd, text, sizeof(text) - 1, 0) > 0 ? atoi(text) : 1;
	set_fail_nth(self->fail_nth_fd, 0);
}

/* Fault sites are counted across these calls, and not between them. */
#define with_faults(self, call) ({					\
	typeof(call) __result;						\
									\
	arm(self);							\
	__result = (call);						\
	disarm(self);							\
	__result;							\
})

/*
 * An ioctl may fail only if the fault strikes it, and must then succeed when it
 * is made again. But a copy that fails on the way out leaves the work done, and
 * the second call says so with @if_done.
 */
static void __must_ioctl(FIXTURE_DATA(fail_nth) * self, unsigned long request, void *argument,
			 uint32_t size, int if_done)
{
	bool armed = self->sites_left, good;
	char original[1024];
	int err;

	require(size <= sizeof(original));
	memcpy(argument, &size, sizeof(size));
	memcpy(original, argument, size);
	err = with_faults(self, ioctl_errno(self->cache.fd, request, argument));
	if (!err)
		return;

	good = armed && !self->sites_left && (err == ENOMEM || err == EFAULT);
	if (good) {
		memcpy(argument, original, size);
		err = ioctl_errno(self->cache.fd, request, argument);
		good = !err || err == if_done;
	}
	if (!good)
		ksft_print_msg("fault %u: ioctl %#lx gave errno %d\n", self->nth, request, err);
	require(good);
}

#define must_ioctl(self, request, argument, if_done) \
	__must_ioctl(self, request, argument, sizeof(*(argument)), if_done)

static void *must_map(FIXTURE_DATA(fail_nth) * self, size_t size, int prot, off_t offset)
{
	int fd = self->cache.fd;
	void *table = with_faults(self, mmap(NULL, size, prot, MAP_SHARED, fd, offset));

	if (table == MAP_FAILED)
		table = mmap(NULL, size, prot, MAP_SHARED, fd, offset);
	require(table != MAP_FAILED);
	return table;
}

static uint32_t must_acquire(FIXTURE_DATA(fail_nth) * self, size_t offset, size_t length)
{
	char *start = self->buffer + offset;
	struct pindown_ioc_acquire acquire = acquire_request(start, length, LOCAL_ACCESS);
	struct pindown_ioc_commit commit = { .lkey = 1, .rkey = 1, .cookie = 1 };

	must_ioctl(self, PINDOWN_IOC_ACQUIRE, &acquire, 0);
	commit.slot = acquire.slot;
	if (acquire.flags & PINDOWN_ACQUIRE_PENDING)
		must_ioctl(self, PINDOWN_IOC_COMMIT, &commit, ENOENT);
	if (!(self->attach.flags & PINDOWN_ATTACH_TRACK))
		require(key_moves_data(&self->loop, LKEY, self->cache.slots[acquire.slot].lkey,
				       start, PAGE));
	return acquire.slot;
}

/* Unlike cache_release(), this leaves REAP to the caller. */
static void drop_hold(FIXTURE_DATA(fail_nth) * self, uint32_t slot)
{
	__atomic_sub_fetch(&self->cache.words[slot].value, PINDOWN_WORD_HOLDER, __ATOMIC_RELEASE);
}

static void inspect_and_configure(FIXTURE_DATA(fail_nth) * self)
{
	struct pindown_entry_info entries[4] = {};
	struct pindown_ioc_list list = { .count = 4, .entries = (uintptr_t)entries };
	struct pindown_ioc_configure configure = {
		.policy = PINDOWN_POLICY_COVERING,
		.max_bytes = 256 * PAGE,
		.max_entries = 8,
		.idle_ms = 9999,
	};
	struct pindown_ioc_query query = {};
	struct pindown_ioc_node node = {};

	must_ioctl(self, PINDOWN_IOC_LIST, &list, 0);
	must_ioctl(self, PINDOWN_IOC_QUERY, &query, 0);
	must_ioctl(self, PINDOWN_IOC_NODE, &node, 0);
	must_ioctl(self, PINDOWN_IOC_CONFIGURE, &configure, 0);
}

/* None of these ends a hold of the caller's own, while its address space lasts. */
static void ask_others(FIXTURE_DATA(fail_nth) * self, __u32 id, __u32 held)
{
	struct pindown_ioc_check check = { .start = (uintptr_t)self->buffer, .length = PAGE };
	struct pindown_ioc_vacate vacate = {
		.uverbs_fd = self->attach.uverbs_fd,
		.pd_handle = self->attach.pd_handle + 1,
	};
	struct pindown_ioc_disown disown = {
		.id = id,
		.uverbs_fd = self->attach.uverbs_fd,
		.slot = held,
		.lkey = self->cache.slots[held].lkey,
	};
	struct pindown_ioc_yield yield = {};

	must_ioctl(self, PINDOWN_IOC_CHECK, &check, 0);
	must_ioctl(self, PINDOWN_IOC_YIELD, &yield, 0);
	must_ioctl(self, PINDOWN_IOC_VACATE, &vacate, 0);
	must_ioctl(self, PINDOWN_IOC_DISOWN, &disown, 0);
}

static void collect_at_the_second_try(FIXTURE_DATA(fail_nth) * self)
{
	struct pindown_ioc_collect retry = { .flags = PINDOWN_COLLECT_RETRY };
	struct pindown_ioc_collect peek = { .flags = PINDOWN_COLLECT_PEEK };
	struct pindown_ioc_wait wait = { .seen = NEVER_SEEN };
	struct pindown_ioc_collect take = {};
	struct pindown_ioc_flush flush = {};

	must_ioctl(self, PINDOWN_IOC_WAIT, &wait, 0);
	must_ioctl(self, PINDOWN_IOC_COLLECT, &peek, 0);
	must_ioctl(self, PINDOWN_IOC_COLLECT, &retry, ENOENT);
	must_ioctl(self, PINDOWN_IOC_FLUSH, &flush, 0);
	must_ioctl(self, PINDOWN_IOC_COLLECT, &take, ENOENT);
}

/* Every ioctl of a cache at least once. */
static void open_use_and_close_cache(FIXTURE_DATA(fail_nth) * self)
{
	struct pindown_ioc_invalidate invalidate = {
		.start = (uintptr_t)self->buffer,
		.length = BUFFER_SIZE,
	};
	struct pindown_ioc_attach attach = self->attach;
	struct pindown_ioc_detach detach = {};
	struct pindown_ioc_flush flush = {};
	struct pindown_ioc_reap reap = {};
	struct cache *cache = &self->cache;

	cache->fd = with_faults(self, open("/dev/pindown", O_RDWR));
	if (cache->fd < 0)
		return;
	must_ioctl(self, PINDOWN_IOC_ATTACH, &attach, EISCONN);
	cache->slots = must_map(self, TABLE_SIZE, PROT_READ, PINDOWN_MMAP_SLOTS);
	cache->words = must_map(self, TABLE_SIZE, PROT_READ | PROT_WRITE, PINDOWN_MMAP_WORDS);

	/* A miss, a merge, and a hit that checks protections again. */
	drop_hold(self, must_acquire(self, 0, 2 * PAGE));
	drop_hold(self, must_acquire(self, PAGE, 2 * PAGE));
	require(!mprotect(self->buffer, BUFFER_SIZE, PROT_READ));
	require(!mprotect(self->buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE));
	reap.slot = must_acquire(self, PAGE, PAGE);
	inspect_and_configure(self);
	ask_others(self, cache_query(cache).id, reap.slot);

	must_ioctl(self, PINDOWN_IOC_INVALIDATE, &invalidate, 0);
	drop_hold(self, reap.slot);
	/* This one may fail: the worker can be first. */
	with_faults(self, pindown_ioctl(cache->fd, PINDOWN_IOC_REAP, &reap));

	drop_hold(self, must_acquire(self, 0, PAGE));
	must_ioctl(self, PINDOWN_IOC_FLUSH, &flush, 0);
	if (attach.flags & PINDOWN_ATTACH_TRACK)
		collect_at_the_second_try(self);

	must_acquire(self, 0, PAGE);
	must_ioctl(self, PINDOWN_IOC_DETACH, &detach, ENODEV);
	munmap(cache->slots, TABLE_SIZE);
	munmap(cache->words, TABLE_SIZE);
	with_faults(self, close(cache->fd));
}

/* The monitor borrows the cache's place for its descriptor. */
static void open_use_and_close_monitor(FIXTURE_DATA(fail_nth) * self)
{
	struct pindown_ioc_watch watch = { .start = (uintptr_t)self->buffer, .length = PAGE };
	struct pindown_ioc_next_change change = {};
	struct pindown_ioc_monitor request = {};
	struct pindown_ioc_recheck recheck = {};
	struct pindown_ioc_unwatch unwatch = {};
	struct monitor monitor;

	monitor.fd = with_faults(self, open("/dev/pindown", O_RDWR));
	if (monitor.fd < 0)
		return;
	self->cache.fd = monitor.fd;
	must_ioctl(self, PINDOWN_IOC_MONITOR, &request, 0);
	monitor.states = must_map(self, STATES_SIZE, PROT_READ, 0);
	must_ioctl(self, PINDOWN_IOC_WATCH, &watch, 0);
	/* A WATCH that failed has left no handle taken. */
	require(watch.handle == 1);
	recheck.handle = watch.handle;
	must_ioctl(self, PINDOWN_IOC_RECHECK, &recheck, 0);
	require(watch_state(&monitor, watch.handle) == PINDOWN_WATCH_UNCHANGED);

	replace_pages(self->buffer, PAGE);
	require(watch_state(&monitor, watch.handle) == PINDOWN_WATCH_CHANGED);
	must_ioctl(self, PINDOWN_IOC_NEXT_CHANGE, &change, EAGAIN);
	unwatch.handle = watch.handle;
	must_ioctl(self, PINDOWN_IOC_UNWATCH, &unwatch, 0);

	/* This one is left for close(). */
	must_ioctl(self, PINDOWN_IOC_WATCH, &watch, 0);
	munmap(monitor.states, STATES_SIZE);
	with_faults(self, close(monitor.fd));
}

TEST_F(fail_nth, every_fault_is_survived_and_leaks_nothing)
{
	size_t pinned = pinned_bytes(getpid()), mrs = count_mrs();

	if (is_iwarp(self->loop.mr->pd) && !variant->attach_flags)
		SKIP(return, "siw itself leaks the pins if siw_mr_add_mem() fails");

	/* Until a whole life passes before the fault is due. */
	while (!self->sites_left) {
		self->sites_left = ++self->nth;
		self->buffer = map_buffer(BUFFER_SIZE);
		memset(self->buffer, 1, BUFFER_SIZE);
		open_use_and_close_cache(self);
		open_use_and_close_monitor(self);
		unmap_buffer(self->buffer, BUFFER_SIZE);
		ASSERT_EQ(pinned, pinned_bytes(getpid()))
			TH_LOG("fault %u", self->nth);
	}
	TH_LOG("%u faults injected", self->nth - 1);
	EXPECT_LT(30, self->nth);
	EXPECT_EQ(mrs, count_mrs());
}

#define MAX_SITES 8

/*
 * Ends an idle entry with an ioctl, and returns whether the fault struck its
 * deregistration: the one site whose failure the ioctl does not report.
 */
static bool deregistration_fails(FIXTURE_DATA(fail_nth) * self, struct ibv_pd *pd,
				 unsigned long request)
{
	__u32 argument[16] = { sizeof(argument) };
	struct cache cache = cache_open(pd, 0);
	size_t mrs = count_mrs();
	bool struck;

	cache_release(&cache, cache_hold(&cache, self->buffer, PAGE, LOCAL_ACCESS));
	self->sites_left = 1 + self->nth++ % MAX_SITES;
	struck = !with_faults(self, ioctl_errno(cache.fd, request, argument)) && !self->sites_left;
	/* A cache that has let its PD go cannot try later. */
	if (struck && request == PINDOWN_IOC_DETACH)
		require(count_mrs() == mrs);
	if (struck) {
		require(cache_header(&cache).nr_kept || count_mrs() == mrs);
		require(eventually(count_mrs() == mrs && !pinned_bytes(getpid()) &&
				   !cache_header(&cache).nr_kept));
	}
	cache_close(&cache);
	return struck;
}

/* The worker can take the entry first, and no fault strikes there. Hence eventually(). */
TEST(a_deregistration_that_fails_is_tried_again)
{
	FIXTURE_DATA(fail_nth) faults = {
		.buffer = map_buffer(PAGE),
		.fail_nth_fd = open(FAIL_NTH, O_RDWR),
	};
	struct ibv_pd *pd = open_pd(NULL);

	ASSERT_LE(0, faults.fail_nth_fd);
	*faults.buffer = 1;
	EXPECT_TRUE(eventually(deregistration_fails(&faults, pd, PINDOWN_IOC_FLUSH)));
	EXPECT_TRUE(eventually(deregistration_fails(&faults, pd, PINDOWN_IOC_DETACH)));
	EXPECT_EQ(0, ibv_dealloc_pd(pd));
}

int main(int argc, char **argv)
{
	if (!in_guest())
		ksft_exit_skip("changes the settings of fault injection: needs pindown_guest\n");
	if (!exists(DEBUGFS "failslab"))
		ksft_exit_skip("needs CONFIG_FAILSLAB and CONFIG_FAULT_INJECTION_DEBUG_FS\n");
	if (!exists(DEBUGFS "fail_page_alloc"))
		ksft_exit_skip("needs CONFIG_FAIL_PAGE_ALLOC\n");
	if (!exists(DEBUGFS "fail_usercopy"))
		ksft_exit_skip("needs CONFIG_FAULT_INJECTION_USERCOPY\n");
	return test_harness_run(argc, argv);
}
