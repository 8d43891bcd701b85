// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A holder pins little more than it asked for, and idle entries do not pile up. */
#include "kselftest_harness.h"
#include "helpers.h"

/* A process may leave an eighth of RLIMIT_MEMLOCK to slack, and a 32nd of memory.max. */
#define ALLOWANCE	(128 * PAGE)
#define MEMLOCK		(8 * ALLOWANCE)
#define MEMORY_MAX	(32 * ALLOWANCE)
#define LARGE		(4 * ALLOWANCE)
#define JOB_CGROUP	CGROUPS "pindown-margins"

FIXTURE(margins) {
	struct loopback loop;
	struct cache cache;
	char *buffer;
	size_t pinned_at_start;
};

FIXTURE_SETUP(margins)
{
	struct ibv_pd *pd;

	become(NOBODY);
	pd = open_pd(NULL);
	self->loop = loopback_open(pd);
	self->cache = cache_open(pd, 0);
	self->buffer = map_buffer(LARGE);
	self->pinned_at_start = pinned_bytes(getpid());
}

FIXTURE_TEARDOWN(margins)
{
	cache_close(&self->cache);
	loopback_close(&self->loop);
}

static size_t newly_pinned(FIXTURE_DATA(margins) * self)
{
	return pinned_bytes(getpid()) - self->pinned_at_start;
}

static __u32 hold(const struct cache *cache, char *start, size_t length)
{
	return cache_hold(cache, start, length, LOCAL_ACCESS);
}

/* Leaves an idle entry, and returns its slot. */
static __u32 use(const struct cache *cache, char *start, size_t length)
{
	__u32 slot = hold(cache, start, length);

	cache_release(cache, slot);
	return slot;
}

static size_t margin(const struct cache *cache, __u32 slot)
{
	return 1UL << cache->slots[slot].margin;
}

static size_t length_of(const struct cache *cache, __u32 slot)
{
	return cache->slots[slot].end - cache->slots[slot].start;
}

/* Whether a new entry of @size serves the page in its middle. */
static bool serves_a_page(const struct cache *cache, size_t size)
{
	char *buffer = map_buffer(size);
	__u32 whole = use(cache, buffer, size);

	return use(cache, buffer + size / 2, PAGE) == whole;
}

TEST_F(margins, a_small_entry_serves_any_part_from_the_start)
{
	const size_t size = ALLOWANCE / 8;
	__u32 slot;

	limit_memlock(MEMLOCK);
	slot = use(&self->cache, self->buffer, size);
	EXPECT_LE(size, margin(&self->cache, slot));
	EXPECT_EQ(slot, use(&self->cache, self->buffer + size - 1, 1));
}

TEST_F(margins, without_a_limit_a_large_entry_serves_a_small_part)
{
	if (!in_guest())
		SKIP(return, "must be in no cgroup with a limit: needs pindown_guest");
	EXPECT_TRUE(serves_a_page(&self->cache, LARGE));
}

TEST_F(margins, acquire_raises_a_margin_as_far_as_the_limit_allows)
{
	const size_t left_out = ALLOWANCE / 16;
	struct cache *cache = &self->cache;
	__u32 slot;

	limit_memlock(MEMLOCK);
	slot = use(cache, self->buffer, LARGE);
	ASSERT_GE(left_out, margin(cache, slot));
	EXPECT_EQ(slot, use(cache, self->buffer + 1, LARGE - 2));

	EXPECT_EQ(slot, use(cache, self->buffer + left_out, LARGE - left_out));
	EXPECT_LT(left_out, margin(cache, slot));
	EXPECT_EQ(slot, use(cache, self->buffer, LARGE - left_out));

	EXPECT_NE(slot, use(cache, self->buffer, LARGE - ALLOWANCE));
	EXPECT_GE(ALLOWANCE / 2, margin(cache, slot));
}

TEST_F(margins, a_small_part_of_a_large_entry_pins_only_itself)
{
	char *part = self->buffer + LARGE / 2;
	struct cache *cache = &self->cache;
	__u32 whole, slot;

	limit_memlock(MEMLOCK);
	whole = use(cache, self->buffer, LARGE);
	slot = hold(cache, part, PAGE);
	ASSERT_NE(whole, slot);
	EXPECT_EQ(LOCAL_ACCESS | PINDOWN_ACCESS_EXACT, cache->slots[slot].access);
	EXPECT_EQ(PAGE, length_of(cache, slot));

	/* Both are cached. */
	EXPECT_EQ(slot, use(cache, part, PAGE));
	EXPECT_EQ(whole, use(cache, self->buffer, LARGE));
	EXPECT_EQ(2, cache_query(cache).counters.misses);

	ASSERT_EQ(0, munmap(self->buffer, LARGE / 2));
	EXPECT_TRUE(eventually(newly_pinned(self) == PAGE));
	EXPECT_TRUE(key_moves_data(&self->loop, LKEY, cache->slots[slot].lkey, part, PAGE));
}

TEST_F(margins, the_caches_of_a_process_share_one_allowance_and_give_it_back)
{
	struct cache other = cache_open(self->cache.pd, 0);
	const size_t size = ALLOWANCE * 3 / 4;
	struct pindown_ioc_flush flush = {};

	limit_memlock(MEMLOCK);
	EXPECT_TRUE(serves_a_page(&self->cache, size));
	EXPECT_FALSE(serves_a_page(&other, size));
	ASSERT_EQ(0, pindown_ioctl(self->cache.fd, PINDOWN_IOC_FLUSH, &flush));
	EXPECT_TRUE(serves_a_page(&other, size));
	cache_close(&other);
}

TEST_F(margins, a_dead_entry_keeps_its_share_for_as_long_as_it_is_held)
{
	const size_t size = ALLOWANCE * 3 / 4;
	struct cache *cache = &self->cache;
	__u32 slot;

	limit_memlock(MEMLOCK);
	slot = use(cache, self->buffer, size);
	ASSERT_EQ(slot, hold(cache, self->buffer, PAGE));
	ASSERT_EQ(0, munmap(self->buffer + PAGE, size - PAGE));
	EXPECT_FALSE(serves_a_page(cache, size));
	cache_release(cache, slot);
	EXPECT_TRUE(serves_a_page(cache, size));
}

static int serve_parts_in_job_cgroup(void)
{
	struct cache cache;

	enter_cgroup(JOB_CGROUP);
	become(NOBODY);
	cache = cache_open(open_pd(NULL), 0);
	require(!serves_a_page(&cache, LARGE));
	require(serves_a_page(&cache, ALLOWANCE / 2));
	return 0;
}

TEST(the_limit_of_a_memory_cgroup_bounds_margins_too)
{
	if (!in_guest())
		SKIP(return, "creates a cgroup: needs pindown_guest");
	if (!has_memory_cgroups())
		SKIP(return, "needs cgroup v2 with CONFIG_MEMCG");
	create_cgroup(JOB_CGROUP);
	limit_cgroup(JOB_CGROUP, MEMORY_MAX);
	EXPECT_EQ(0, in_child(serve_parts_in_job_cgroup()));
	undo_changes();
}

TEST_F(margins, a_miss_merges_with_an_idle_entry_but_not_with_a_held_one)
{
	struct cache *cache = &self->cache;
	__u32 held, slot;

	held = hold(cache, self->buffer, 4 * PAGE);
	slot = use(cache, self->buffer + 2 * PAGE, 4 * PAGE);
	EXPECT_EQ(4 * PAGE, length_of(cache, slot));
	EXPECT_FALSE(is_dead(cache, held));

	slot = use(cache, self->buffer + 4 * PAGE, 4 * PAGE);
	EXPECT_EQ(6 * PAGE, length_of(cache, slot));
	EXPECT_TRUE(eventually(newly_pinned(self) == 10 * PAGE));
}

/* With remote rights each length is an entry of its own. All would pin twice the bound. */
TEST_F(margins, idle_entries_pin_their_pages_eight_times_at_most)
{
	const size_t size = 2 * MiB;
	char *buffer = map_buffer(size);
	struct cache *cache = &self->cache;
	__u32 held = cache_hold(cache, buffer, size, REMOTE_ACCESS);
	int i;

	for (i = 1; i < 16; i++)
		cache_release(cache, cache_hold(cache, buffer, size - i, REMOTE_ACCESS));
	EXPECT_EQ(8, cache_query(cache).entries);
	EXPECT_TRUE(eventually(newly_pinned(self) == 8 * size));
	EXPECT_FALSE(is_dead(cache, held));
}

int main(int argc, char **argv)
{
	skip_all_without_devices();
	if (geteuid())
		ksft_exit_skip("needs root, to choose its limits\n");
	return test_harness_run(argc, argv);
}
