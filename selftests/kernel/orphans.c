// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A held key lasts as a plain MR would: past its process, until its uverbs file is closed. */
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define SEED 7

FIXTURE(orphans) {
	struct ibv_pd *pd;
	struct loopback loop;
	__u32 attach_flags;
	int fd;
	size_t mrs_at_start;
};

FIXTURE_VARIANT(orphans) {
	__u32 attach_flags;
};

FIXTURE_VARIANT_ADD(orphans, kernel_registers) {
	.attach_flags = 0,
};

FIXTURE_VARIANT_ADD(orphans, caller_registers) {
	.attach_flags = PINDOWN_ATTACH_TRACK,
};

FIXTURE_SETUP(orphans)
{
	self->mrs_at_start = count_mrs();
	self->pd = open_pd(NULL);
	self->loop = loopback_open(self->pd);
	self->attach_flags = variant->attach_flags;
	self->fd = open_pindown();
}

/* Every test ends with the last close, which must leave nothing. */
FIXTURE_TEARDOWN(orphans)
{
	loopback_close(&self->loop);
	ibv_close_device(self->pd->context);
	EXPECT_TRUE(eventually(count_mrs() == self->mrs_at_start));
}

/* Besides the loopback's. */
static size_t new_mrs(FIXTURE_DATA(orphans) * self)
{
	return count_mrs() - self->mrs_at_start - 1;
}

/* A process that caches on the test's PD, and the page that it holds. */
struct owner {
	pid_t pid;
	struct pindown_ioc_disown hold;
	__u32 rkey;
	char *page;
};

static int run_owner(FIXTURE_DATA(orphans) * self, int nr_holds, int ready)
{
	struct cache cache = cache_open(self->pd, self->attach_flags);
	struct owner owner = {
		.pid = getpid(),
		.hold = { .id = cache.id, .uverbs_fd = self->pd->context->cmd_fd },
		.page = map_buffer(PAGE),
	};

	fill_page(owner.page, SEED);
	while (nr_holds--)
		owner.hold.slot = cache_hold(&cache, owner.page, PAGE, REMOTE_ACCESS);
	owner.hold.lkey = cache.slots[owner.hold.slot].lkey;
	owner.rkey = cache.slots[owner.hold.slot].rkey;
	/* With TRACK, an idle entry's MR would be this process's to deregister. */
	if (!self->attach_flags)
		cache_release(&cache, cache_hold(&cache, map_buffer(PAGE), PAGE, REMOTE_ACCESS));
	require(write(ready, &owner, sizeof(owner)) == sizeof(owner));
	return pause();
}

static struct owner start_owner(FIXTURE_DATA(orphans) * self, int nr_holds)
{
	struct owner owner;
	int ready[2];

	require(!pipe(ready));
	spawn(run_owner(self, nr_holds, ready[1]));
	close(ready[1]);
	require(read(ready[0], &owner, sizeof(owner)) == sizeof(owner));
	close(ready[0]);
	return owner;
}

static void end_owner(const struct owner *owner)
{
	require(!kill(owner->pid, SIGKILL) && wait_for(owner->pid) == 128 + SIGKILL);
}

static struct owner make_orphan(FIXTURE_DATA(orphans) * self, int nr_holds)
{
	struct owner owner = start_owner(self, nr_holds);

	end_owner(&owner);
	return owner;
}

/* YIELD first closes the orphans that are due, so no worker has to be waited for. */
static bool key_lives(FIXTURE_DATA(orphans) * self, const struct owner *owner)
{
	struct pindown_ioc_yield yield = {};

	require(!pindown_ioctl(self->fd, PINDOWN_IOC_YIELD, &yield));
	return loopback_read(&self->loop, RKEY, owner->rkey, owner->page) &&
	       page_is_filled(self->loop.page, SEED);
}

static bool cache_exists(FIXTURE_DATA(orphans) * self, const struct owner *owner)
{
	struct pindown_ioc_query query = { .id = owner->hold.id };

	return !pindown_ioctl(self->fd, PINDOWN_IOC_QUERY, &query);
}

static int disown(FIXTURE_DATA(orphans) * self, struct pindown_ioc_disown *hold)
{
	return pindown_ioctl(self->fd, PINDOWN_IOC_DISOWN, hold);
}

TEST_F(orphans, a_held_key_outlives_its_process_and_an_idle_one_does_not)
{
	struct owner owner = make_orphan(self, 1);

	EXPECT_TRUE(eventually(new_mrs(self) == 1));
	EXPECT_TRUE(key_lives(self, &owner));
	EXPECT_TRUE(cache_exists(self, &owner));
}

/* Each has the file open, which the other must not take for a user. */
TEST_F(orphans, two_on_one_file_go_with_its_last_close)
{
	struct owner first = make_orphan(self, 1), second = make_orphan(self, 1);

	EXPECT_TRUE(key_lives(self, &first));
	EXPECT_TRUE(key_lives(self, &second));
}

TEST_F(orphans, those_of_one_file_go_and_those_of_another_stay)
{
	FIXTURE_DATA(orphans) second = *self;
	struct owner first = make_orphan(self, 1), other, last;

	second.pd = open_pd(NULL);
	other = make_orphan(&second, 1);
	last = make_orphan(self, 1);
	ASSERT_TRUE(cache_exists(self, &other));

	ASSERT_EQ(0, ibv_close_device(second.pd->context));
	EXPECT_TRUE(eventually(!cache_exists(self, &other) && new_mrs(self) == 2));
	EXPECT_TRUE(key_lives(self, &first));
	EXPECT_TRUE(key_lives(self, &last));
}

TEST_F(orphans, the_last_disown_ends_the_key_or_hands_it_over)
{
	struct owner owner = make_orphan(self, 2);

	owner.hold.cookie = 1;
	ASSERT_EQ(0, disown(self, &owner.hold));
	EXPECT_EQ(0, owner.hold.cookie);
	EXPECT_TRUE(key_lives(self, &owner));

	ASSERT_EQ(0, disown(self, &owner.hold));
	EXPECT_EQ(!!variant->attach_flags, !!owner.hold.cookie);
	EXPECT_EQ(!!variant->attach_flags, new_mrs(self));
	EXPECT_TRUE(eventually(!cache_exists(self, &owner)));
	EXPECT_EQ(ESRCH, disown(self, &owner.hold));
}

TEST_F(orphans, an_early_disown_takes_effect_when_the_owner_ends)
{
	struct owner owner = start_owner(self, 1);

	EXPECT_EQ(0, disown(self, &owner.hold));
	EXPECT_EQ(0, owner.hold.cookie);
	EXPECT_TRUE(key_lives(self, &owner));

	end_owner(&owner);
	EXPECT_TRUE(eventually(!cache_exists(self, &owner)));
	if (!variant->attach_flags)
		EXPECT_EQ(0, new_mrs(self));
}

#define disown_with(self, owner, field, value) ({			\
	struct pindown_ioc_disown __changed = (owner).hold;		\
									\
	__changed.field = (value);					\
	disown(self, &__changed);					\
})

TEST_F(orphans, disown_needs_the_uverbs_file_and_the_key)
{
	struct owner owner = make_orphan(self, 1);

	EXPECT_EQ(EINVAL, disown_with(self, owner, reserved, 1));
	EXPECT_EQ(EBADF, disown_with(self, owner, uverbs_fd, -1));
	EXPECT_EQ(ESRCH, disown_with(self, owner, uverbs_fd, self->fd));
	EXPECT_EQ(ESRCH, disown_with(self, owner, uverbs_fd, open_pd(NULL)->context->cmd_fd));
	EXPECT_EQ(ESRCH, disown_with(self, owner, id, 0));
	EXPECT_EQ(ENOENT, disown_with(self, owner, slot, 0));
	EXPECT_EQ(ENOENT, disown_with(self, owner, slot, UINT32_MAX));
	EXPECT_EQ(ENOENT, disown_with(self, owner, lkey, ~owner.hold.lkey));
	EXPECT_TRUE(key_lives(self, &owner));
}

TEST_F(orphans, a_bequeathed_key_outlives_its_cache)
{
	struct cache cache = cache_open(self->pd, self->attach_flags);
	struct owner owner = { .hold.id = cache.id, .page = map_buffer(PAGE) };
	struct pindown_ioc_bequeath bequeath = {};
	__u32 slot;

	fill_page(owner.page, SEED);
	slot = cache_hold(&cache, owner.page, PAGE, REMOTE_ACCESS);
	owner.rkey = cache.slots[slot].rkey;
	ASSERT_EQ(0, pindown_ioctl(cache.fd, PINDOWN_IOC_BEQUEATH, &bequeath));
	EXPECT_TRUE(is_dead(&cache, slot));
	EXPECT_EQ(ENODEV, cache_acquire(&cache, owner.page, PAGE, 0, &slot));
	cache_close(&cache);
	EXPECT_TRUE(key_lives(self, &owner));
	EXPECT_TRUE(cache_exists(self, &owner));
}

static char *stuck_page;

/* Exits if the acquire does not wait after all. */
static void *acquire_for_ever(void *cache)
{
	__u32 slot;

	_exit(cache_acquire(cache, stuck_page, PAGE, LOCAL_ACCESS, &slot));
}

static int bequeath_beside_a_fault(struct ibv_pd *pd, int ready)
{
	int faults = syscall(SYS_userfaultfd, 0);
	struct uffdio_register range = { .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct pindown_ioc_bequeath bequeath = {};
	struct cache cache = cache_open(pd, 0);
	struct uffd_msg fault;
	pthread_t thread;

	stuck_page = map_buffer(PAGE);
	range.range = (struct uffdio_range){ (uintptr_t)stuck_page, PAGE };
	require(!ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	require(!ioctl(faults, UFFDIO_REGISTER, &range));
	require(!pthread_create(&thread, NULL, acquire_for_ever, &cache));
	require(read(faults, &fault, sizeof(fault)) == sizeof(fault) && write(ready, "", 1) == 1);
	return pindown_ioctl(cache.fd, PINDOWN_IOC_BEQUEATH, &bequeath);
}

/* Or the worker that closes everybody's orphans would be the one to wait. */
TEST_F(orphans, bequeath_waits_for_an_acquire_and_can_be_killed)
{
	int ready[2];
	pid_t child;
	char byte;

	if (!exists("/proc/sys/vm/unprivileged_userfaultfd"))
		SKIP(return, "needs CONFIG_USERFAULTFD");
	ASSERT_EQ(0, pipe(ready));
	child = spawn(bequeath_beside_a_fault(self->pd, ready[1]));
	close(ready[1]);
	if (read(ready[0], &byte, 1) != 1) {
		ASSERT_EQ(EFAULT, wait_for(child));
		SKIP(return, "needs a long-term pin to wait for userfaultfd");
	}
	EXPECT_EQ(0, poll(&(struct pollfd){ .fd = ready[0] }, 1, 300));
	kill(child, SIGKILL);
	EXPECT_EQ(128 + SIGKILL, wait_for(child));
}

TEST_F(orphans, a_disown_does_not_outlive_its_hold)
{
	struct cache cache = cache_open(self->pd, self->attach_flags);
	struct owner owner = {
		.hold = { .id = cache.id, .uverbs_fd = self->pd->context->cmd_fd },
		.page = map_buffer(PAGE),
	};
	struct pindown_ioc_bequeath bequeath = {};

	fill_page(owner.page, SEED);
	owner.hold.slot = cache_hold(&cache, owner.page, PAGE, REMOTE_ACCESS);
	ASSERT_EQ(owner.hold.slot, cache_hold(&cache, owner.page, PAGE, REMOTE_ACCESS));
	owner.hold.lkey = cache.slots[owner.hold.slot].lkey;
	owner.rkey = cache.slots[owner.hold.slot].rkey;

	/* A child and its parent both let go of the first hold. */
	ASSERT_EQ(0, disown(self, &owner.hold));
	cache_release(&cache, owner.hold.slot);
	ASSERT_EQ(0, pindown_ioctl(cache.fd, PINDOWN_IOC_BEQUEATH, &bequeath));
	EXPECT_EQ(0, cache_header(&cache).nr_retired);
	cache_close(&cache);
	EXPECT_TRUE(key_lives(self, &owner));
}

TEST_F(orphans, vacate_leaves_a_held_key)
{
	struct pindown_ioc_vacate vacate = {
		.uverbs_fd = self->pd->context->cmd_fd,
		.pd_handle = self->pd->handle,
	};
	struct owner owner = make_orphan(self, 1);

	ASSERT_EQ(EBUSY, pindown_ioctl(self->fd, PINDOWN_IOC_VACATE, &vacate));
	EXPECT_TRUE(key_lives(self, &owner));
}

int main(int argc, char **argv)
{
	skip_all_without_devices();
	if (geteuid())
		ksft_exit_skip("needs root, to see the cache of a process that has ended\n");
	return test_harness_run(argc, argv);
}
