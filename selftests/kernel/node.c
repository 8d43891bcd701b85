// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What a full node asks of the module: many PDs, entries, caches, mappings and events. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/time.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define BUFFER_SIZE	(16 * PAGE)
#define NR_PDS		8
#define NR_OVERLAPPING	2000
/* Entries may pin eight times the pages of their cache, and each of those spans up to two. */
#define BALLAST		(NR_OVERLAPPING / 3 * PAGE)
/* More than the module can remember one by one. */
#define MAX_STALLED	24

FIXTURE(node) {
	struct ibv_pd *pd;
	struct loopback loop;
	struct cache cache;
	char *buffer;
	size_t pinned_at_start;
};

FIXTURE_SETUP(node)
{
	self->pd = open_pd(NULL);
	self->loop = loopback_open(self->pd);
	self->cache = cache_open(self->pd, 0);
	self->buffer = map_buffer(BUFFER_SIZE);
	memset(self->buffer, 1, BUFFER_SIZE);
	self->pinned_at_start = pinned_bytes(getpid());
}

FIXTURE_TEARDOWN(node)
{
	cache_close(&self->cache);
	loopback_close(&self->loop);
	undo_changes();
}

/* With remote rights an entry serves only its own range, so none merge. */
static uint32_t hold(const struct cache *cache, const char *start, size_t length)
{
	uint32_t slot;

	require(!cache_acquire(cache, start, length, REMOTE_ACCESS, &slot));
	return slot;
}

static void use(const struct cache *cache, const char *start, size_t length)
{
	cache_release(cache, hold(cache, start, length));
}

static bool moves_data(FIXTURE_DATA(node) * self, uint32_t slot, char *start, size_t length)
{
	return key_moves_data(&self->loop, RKEY, self->cache.slots[slot].rkey, start, length);
}

static size_t newly_pinned(FIXTURE_DATA(node) * self)
{
	return pinned_bytes(getpid()) - self->pinned_at_start;
}

static uint64_t evictions(const struct cache *cache)
{
	return cache_query(cache).counters.deaths[PINDOWN_CAUSE_LIMIT];
}

static uint64_t node_bytes(const struct cache *cache)
{
	struct pindown_ioc_node node = {};

	require(!pindown_ioctl(cache->fd, PINDOWN_IOC_NODE, &node));
	return node.used.bytes;
}

static void limit_cache(const struct cache *cache, uint64_t max_bytes)
{
	struct pindown_ioc_configure configure = {
		.policy = PINDOWN_POLICY_EXACT,
		.max_bytes = max_bytes,
		.max_entries = PINDOWN_UNLIMITED,
		.idle_ms = PINDOWN_UNLIMITED,
	};

	require(!pindown_ioctl(cache->fd, PINDOWN_IOC_CONFIGURE, &configure));
}

static void set_parameter(const char *path, size_t value)
{
	char text[32];

	snprintf(text, sizeof(text), "%zu", value);
	change_setting(path, text);
}

TEST_F(node, overlapping_entries_count_their_pages_once)
{
	struct pindown_ioc_invalidate first = { .start = (uintptr_t)self->buffer, .length = 1 };
	struct cache *cache = &self->cache;

	limit_cache(cache, 12 * PAGE);
	use(cache, self->buffer, 8 * PAGE);
	use(cache, self->buffer + 4 * PAGE, 8 * PAGE);
	use(cache, self->buffer + 5 * PAGE + 1, 2 * PAGE);
	EXPECT_EQ(3, cache_query(cache).entries);
	EXPECT_EQ(12 * PAGE, cache_query(cache).bytes);
	EXPECT_EQ(0, evictions(cache));

	ASSERT_EQ(0, pindown_ioctl(cache->fd, PINDOWN_IOC_INVALIDATE, &first));
	EXPECT_EQ(8 * PAGE, cache_query(cache).bytes);
}

TEST_F(node, the_pds_of_a_process_count_their_pages_once)
{
	struct cache caches[NR_PDS];
	int i;

	if (!in_guest())
		SKIP(return, "changes module parameters: needs pindown_guest");
	ASSERT_TRUE(eventually(!node_bytes(&self->cache)));
	set_parameter(PARAMETERS "process_bytes", BUFFER_SIZE);
	set_parameter(PARAMETERS "user_bytes", BUFFER_SIZE);
	set_parameter(PARAMETERS "node_bytes", BUFFER_SIZE);

	for (i = 0; i < NR_PDS; i++) {
		caches[i] = cache_open(ibv_alloc_pd(self->pd->context), 0);
		use(&caches[i], self->buffer, BUFFER_SIZE);
	}
	for (i = 0; i < NR_PDS; i++) {
		EXPECT_EQ(BUFFER_SIZE, node_bytes(&self->cache));
		EXPECT_EQ(BUFFER_SIZE, cache_query(&caches[i]).bytes);
		EXPECT_EQ(0, evictions(&caches[i]));
		cache_close(&caches[i]);
	}
	EXPECT_EQ(0, node_bytes(&self->cache));
}

TEST_F(node, an_entry_too_large_to_keep_is_shared_until_its_last_release)
{
	struct cache *cache = &self->cache;
	uint32_t slot;

	limit_cache(cache, PAGE);
	slot = hold(cache, self->buffer, BUFFER_SIZE);
	EXPECT_TRUE(is_dead(cache, slot));
	ASSERT_EQ(slot, hold(cache, self->buffer, BUFFER_SIZE));
	EXPECT_EQ(1, cache_query(cache).counters.registrations);
	EXPECT_EQ(0, cache_query(cache).bytes);

	cache_release(cache, slot);
	EXPECT_EQ(BUFFER_SIZE, newly_pinned(self));
	EXPECT_TRUE(moves_data(self, slot, self->buffer, BUFFER_SIZE));
	cache_release(cache, slot);
	EXPECT_EQ(0, newly_pinned(self));
	use(cache, self->buffer, BUFFER_SIZE);
	EXPECT_EQ(2, cache_query(cache).counters.registrations);
}

TEST_F(node, an_entry_too_large_to_keep_is_not_shared_after_a_change)
{
	struct cache *cache = &self->cache;
	uint32_t old, new;

	limit_cache(cache, PAGE);
	old = hold(cache, self->buffer, BUFFER_SIZE);
	ASSERT_EQ(0, madvise(self->buffer + PAGE, PAGE, MADV_DONTNEED));
	new = hold(cache, self->buffer, BUFFER_SIZE);
	EXPECT_NE(old, new);
	EXPECT_TRUE(moves_data(self, new, self->buffer, BUFFER_SIZE));

	ASSERT_EQ(0, mprotect(self->buffer, BUFFER_SIZE, PROT_READ));
	EXPECT_EQ(EFAULT, cache_acquire(cache, self->buffer, BUFFER_SIZE, REMOTE_ACCESS, &new));
}

/*
 * Stalling events. All threads share one CPU, with real-time priorities. A thread
 * discards a buffer again and again, until a timer wakes the test, which has the
 * highest priority, between the start and the end of that event. It stays there
 * until the test sleeps. Each further discarder outranks those before it.
 */
struct discarder {
	pthread_t thread;
	sem_t go;
	bool caught;
	char *buffer;
};

static int set_priority(pthread_t thread, int priority)
{
	struct sched_param param = { .sched_priority = priority };

	return pthread_setschedparam(thread, SCHED_FIFO, &param);
}

static bool take_over_one_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	require(!sched_setaffinity(0, sizeof(cpus), &cpus));
	return !set_priority(pthread_self(), MAX_STALLED + 1);
}

static void *discard(void *arg)
{
	struct discarder *discarder = arg;

	require(!sem_wait(&discarder->go));
	while (!__atomic_load_n(&discarder->caught, __ATOMIC_RELAXED))
		require(!madvise(discarder->buffer, BUFFER_SIZE, MADV_DONTNEED));
	return NULL;
}

/* A watch starts out changed while an event is in flight on its pages. */
static bool in_flight(const struct monitor *monitor, const char *page)
{
	uint32_t handle, state;

	require(!monitor_watch(monitor, page, PAGE, 0, &handle));
	state = watch_state(monitor, handle);
	require(!monitor_unwatch(monitor, handle));
	return state == PINDOWN_WATCH_CHANGED;
}

static void stall_discards(const struct monitor *monitor, struct discarder *discarders, int count,
			   char *arena)
{
	int i;

	memset(arena, 1, count * BUFFER_SIZE);
	for (i = 0; i < count; i++) {
		discarders[i] = (struct discarder){ .buffer = arena + i * BUFFER_SIZE };
		require(!sem_init(&discarders[i].go, 0, 0));
		require(!pthread_create(&discarders[i].thread, NULL, discard, &discarders[i]));
		require(!set_priority(discarders[i].thread, i + 1));
	}
	for (i = 0; i < count; i++) {
		require(!sem_post(&discarders[i].go));
		require(eventually(in_flight(monitor, discarders[i].buffer)));
		__atomic_store_n(&discarders[i].caught, true, __ATOMIC_RELAXED);
	}
}

/* Returns false if a discard ended too soon, as it would if a miss waited for it. */
static bool miss_during_discards(FIXTURE_DATA(node) * self, int count)
{
	char *arena = map_buffer(count * BUFFER_SIZE), *elsewhere = map_buffer(PAGE);
	uint32_t outside, inside[MAX_STALLED];
	struct discarder discarders[MAX_STALLED];
	struct monitor monitor = monitor_open();
	struct cache *cache = &self->cache;
	bool stalled = true;
	int i;

	*elsewhere = 1;
	stall_discards(&monitor, discarders, count, arena);
	outside = hold(cache, elsewhere, PAGE);
	for (i = 0; i < count; i++)
		inside[i] = hold(cache, discarders[i].buffer, PAGE);
	for (i = 0; i < count; i++)
		stalled &= in_flight(&monitor, discarders[i].buffer);
	for (i = 0; i < count; i++)
		require(!pthread_join(discarders[i].thread, NULL));

	require(!is_dead(cache, outside) && moves_data(self, outside, elsewhere, PAGE));
	for (i = 0; i < count; i++) {
		char *page = discarders[i].buffer;
		uint32_t again = hold(cache, page, PAGE);

		require(!stalled || (is_dead(cache, inside[i]) && again != inside[i]));
		require(!is_dead(cache, again) && moves_data(self, again, page, PAGE));
	}
	monitor_close(&monitor);
	return stalled;
}

static bool registering_sleeps(void)
{
	const char *device = getenv("PINDOWN_TEST_DEVICE");

	return device && strncmp(device, "rxe", 3) && strncmp(device, "siw", 3);
}

/* Any sleep of the test's lets the discards go on, and some sleeps are no fault. */
static bool miss_during_stalled_discards(FIXTURE_DATA(node) * self, int count)
{
	int attempt;

	for (attempt = 0; attempt < 10; attempt++)
		if (miss_during_discards(self, count))
			return true;
	return false;
}

TEST_F(node, a_miss_waits_for_no_event_and_is_cached_only_outside_it)
{
	if (registering_sleeps())
		SKIP(return, "an adapter's driver sleeps, which lets the discards go on");
	if (!take_over_one_cpu())
		SKIP(return, "needs the right to use SCHED_FIFO");
	EXPECT_TRUE(miss_during_stalled_discards(self, 1));
}

TEST_F(node, so_it_is_with_more_events_than_the_module_can_list)
{
	if (registering_sleeps())
		SKIP(return, "an adapter's driver sleeps, which lets the discards go on");
	if (!take_over_one_cpu())
		SKIP(return, "needs the right to use SCHED_FIFO");
	EXPECT_TRUE(miss_during_stalled_discards(self, MAX_STALLED));
}

#define MAX_TICKS 1000
static sig_atomic_t ticks;

static void set_timer(long microseconds)
{
	struct itimerval timer = { { 0, microseconds }, { 0, microseconds } };

	setitimer(ITIMER_REAL, &timer, NULL);
}

/* An attach that starts over at each tick ends only when the timer does. */
static void count_tick(int signal)
{
	if (__atomic_add_fetch(&ticks, 1, __ATOMIC_RELAXED) == MAX_TICKS)
		set_timer(0);
}

/* No fixture: only the first attach of a process locks all of its mappings. */
TEST(an_attach_returns_under_a_fast_timer)
{
	struct sigaction action = { .sa_handler = count_tick, .sa_flags = SA_RESTART };
	struct pindown_ioc_attach attach = attach_request(open_pd(NULL));
	const size_t nr_mappings = 20000;
	char *pages = map_buffer(nr_mappings * PAGE);
	int fd = open_pindown(), err;
	size_t i;

	for (i = 0; i < nr_mappings; i += 2)
		ASSERT_EQ(0, mprotect(pages + i * PAGE, PAGE, PROT_READ));
	ASSERT_EQ(0, sigaction(SIGALRM, &action, NULL));
	set_timer(1000);
	err = pindown_ioctl(fd, PINDOWN_IOC_ATTACH, &attach);
	set_timer(0);
	EXPECT_EQ(0, err);
	EXPECT_GT(MAX_TICKS, __atomic_load_n(&ticks, __ATOMIC_RELAXED));
}

static void hold_overlapping(FIXTURE_DATA(node) * self, uint32_t *slots)
{
	int i;

	for (i = 0; i < NR_OVERLAPPING; i++)
		slots[i] = hold(&self->cache, self->buffer + i / 50, PAGE - i % 50);
}

static int count_flagged(const struct cache *cache, const uint32_t *slots, uint64_t flags)
{
	int i, count = 0;

	for (i = 0; i < NR_OVERLAPPING; i++)
		count += !!(cache_word(cache, slots[i]) & flags);
	return count;
}

TEST_F(node, thousands_of_overlapping_entries_are_found_and_die_at_one_munmap)
{
	uint32_t slots[NR_OVERLAPPING], again[NR_OVERLAPPING];
	struct cache *cache = &self->cache;

	hold(cache, map_buffer(BALLAST), BALLAST);
	hold_overlapping(self, slots);
	hold_overlapping(self, again);
	EXPECT_EQ(0, memcmp(slots, again, sizeof(slots)));
	EXPECT_EQ(1 + NR_OVERLAPPING, cache_query(cache).counters.registrations);
	EXPECT_EQ(BALLAST + 2 * PAGE, cache_query(cache).bytes);
	EXPECT_EQ(0, count_flagged(cache, slots, PINDOWN_WORD_SLOW));

	ASSERT_EQ(0, munmap(self->buffer, PAGE));
	EXPECT_EQ(NR_OVERLAPPING, count_flagged(cache, slots, PINDOWN_WORD_DEAD));
	EXPECT_EQ(NR_OVERLAPPING, cache_query(cache).counters.deaths[PINDOWN_CAUSE_UNMAP]);
	EXPECT_TRUE(eventually(cache_query(cache).bytes == BALLAST));
}

TEST_F(node, thousands_of_overlapping_entries_are_flagged_by_one_mprotect)
{
	uint32_t slots[NR_OVERLAPPING];
	uint64_t flag;

	hold(&self->cache, map_buffer(BALLAST), BALLAST);
	hold_overlapping(self, slots);
	ASSERT_EQ(0, mprotect(self->buffer, PAGE, PROT_READ));
	/* A kernel that may copy a write-protected page, though pinned, kills them instead. */
	flag = is_dead(&self->cache, slots[0]) ? PINDOWN_WORD_DEAD : PINDOWN_WORD_RECHECK;
	EXPECT_EQ(NR_OVERLAPPING, count_flagged(&self->cache, slots, flag));
}

#define NR_LIGHT	32
#define HEAVY_ENTRIES	6

TEST_F(node, beside_full_caches_a_miss_succeeds_and_a_heavy_one_pays)
{
	struct cache light[NR_LIGHT], heavy, *cache = &self->cache;
	uint32_t slot, heavy_slots[HEAVY_ENTRIES];
	bool kept = false;
	int i;

	if (!in_guest())
		SKIP(return, "changes a module parameter: needs pindown_guest");
	ASSERT_TRUE(eventually(!node_bytes(cache)));
	set_parameter(PARAMETERS "user_entries", NR_LIGHT + HEAVY_ENTRIES);
	for (i = 0; i < NR_LIGHT; i++) {
		light[i] = cache_open(self->pd, 0);
		hold(&light[i], self->buffer, PAGE);
	}
	heavy = cache_open(self->pd, 0);
	for (i = 0; i < HEAVY_ENTRIES; i++)
		heavy_slots[i] = hold(&heavy, self->buffer + i, PAGE);

	slot = hold(cache, self->buffer, PAGE);
	EXPECT_TRUE(is_dead(cache, slot));
	EXPECT_TRUE(moves_data(self, slot, self->buffer, PAGE));
	cache_release(cache, slot);
	EXPECT_EQ(0, evictions(&heavy));

	/* Each miss looks at only a few caches, but at the next few each time. */
	for (i = 0; i < HEAVY_ENTRIES; i++)
		cache_release(&heavy, heavy_slots[i]);
	for (i = 0; i < NR_LIGHT && !kept; i++) {
		slot = hold(cache, self->buffer, PAGE);
		kept = !is_dead(cache, slot);
		cache_release(cache, slot);
	}
	EXPECT_TRUE(kept);
	EXPECT_EQ(1, evictions(&heavy));
	for (i = 0; i < NR_LIGHT; i++)
		EXPECT_EQ(1, cache_query(&light[i]).entries);
}

int main(int argc, char **argv)
{
	skip_all_without_devices();
	return test_harness_run(argc, argv);
}
