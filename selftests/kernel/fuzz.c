// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * An unprivileged user calls every ioctl with plausible and with wild arguments,
 * scribbles on the shared words and remaps its memory, from several threads.
 * PINDOWN_FUZZ_SEED and PINDOWN_FUZZ_ROUNDS choose the run.
 *
 * For a new ioctl, write a function that passes a plausible argument to
 * fuzz_ioctl(), and add it to ioctls[].
 */
#include <pthread.h>
#include <stddef.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define ARENA_PAGES	16
#define ARENA_SIZE	(ARENA_PAGES * PAGE)
#define NR_THREADS	3
#define NR_STEPS	700
#define NR_HANDLES	16
#define MAX_IOCTLS	(_IOC_NRMASK + 1)

/* Shared with the test's process. */
struct tally {
	unsigned int accepted[MAX_IOCTLS];
	unsigned int rejected[MAX_IOCTLS];
	unsigned int saw_victim;
};

/* One for each thread. */
struct fuzzer {
	struct cache cache;
	struct monitor monitor;
	struct pindown_ioc_attach attach;
	char *arena;		/* the memory that is registered and remapped */
	char *block;		/* an argument, with room for a size that claims more */
	uint32_t victim_id;	/* a cache that the fuzzer must not see */
	struct tally *tally;
	uint64_t random_state;
	bool detaches;
	bool near_the_end;
};

/* SplitMix64: the same sequence with every libc. */
static uint64_t next_random(struct fuzzer *f)
{
	uint64_t x = f->random_state += 0x9e3779b97f4a7c15ULL;

	x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
	return x ^ (x >> 31);
}

static uint32_t below(struct fuzzer *f, size_t bound)
{
	return next_random(f) % bound;
}

#define one_of(f, ...) ({						\
	const uint64_t __choices[] = { __VA_ARGS__ };			\
									\
	__choices[below(f, sizeof(__choices) / sizeof(uint64_t))];	\
})

static uint32_t nr_slots(struct fuzzer *f)
{
	const struct pindown_header *header = (void *)f->cache.slots;

	return __atomic_load_n(&header->nr_slots, __ATOMIC_ACQUIRE);
}

static char *some_page(struct fuzzer *f)
{
	return f->arena + below(f, ARENA_PAGES) * PAGE;
}

static uint64_t some_address(struct fuzzer *f)
{
	return (uintptr_t)some_page(f) + one_of(f, 0, 99);
}

static uint64_t some_length(struct fuzzer *f)
{
	return 1 + below(f, 4) * PAGE;
}

static uint32_t some_slot(struct fuzzer *f)
{
	return below(f, nr_slots(f) + 1);
}

static uint32_t some_id(struct fuzzer *f)
{
	return one_of(f, 0, f->cache.id, f->victim_id, below(f, 64));
}

/* For the ioctls that only a cache's own process may call: mostly the fuzzer's. */
static uint32_t own_id(struct fuzzer *f)
{
	return below(f, 8) ? one_of(f, 0, f->cache.id) : f->victim_id;
}

static int some_monitor(struct fuzzer *f)
{
	return below(f, 8) ? f->monitor.fd : f->cache.fd;
}

static uint64_t some_limit(struct fuzzer *f)
{
	return below(f, 3) ? PINDOWN_UNLIMITED : below(f, 8) * (1 + below(f, PAGE));
}

static uint64_t wild_value(struct fuzzer *f)
{
	uint64_t bit = 1ULL << below(f, 64);

	return one_of(f, 0, bit, bit - 1, -bit, ~0ULL, below(f, 300), next_random(f));
}

/* Inputs come first in an argument, so the fields further on are left alone. */
static void corrupt_block(struct fuzzer *f, uint32_t size)
{
	uint32_t nr_fields = size < 48 ? size / 4 : 12;
	uint64_t value;

	while (!below(f, 4)) {
		value = wild_value(f);
		memcpy(f->block + 4 * below(f, nr_fields), &value, one_of(f, 4, 8));
	}
}

/* Sends @argument, at times corrupted. Returns whether it now holds the kernel's reply. */
static bool __fuzz_ioctl(struct fuzzer *f, int fd, unsigned long request, void *argument,
			 uint32_t size)
{
	unsigned int *counts;
	uint32_t sent_size;
	char *sent;
	int err;

	memset(f->block, 0, PAGE);
	memcpy(f->block, argument, size);
	memcpy(f->block, &size, sizeof(size));
	corrupt_block(f, size);
	/* The kernel writes a list wherever it is told to, the fuzzer's own stack included. */
	if (request == PINDOWN_IOC_LIST)
		((struct pindown_ioc_list *)f->block)->entries =
			below(f, 8) ? some_address(f) : one_of(f, 0, -PAGE);

	/* Now and then, an argument that runs into the guard page. */
	sent = below(f, 50) ? f->block : f->arena + ARENA_SIZE - below(f, 64);
	err = ioctl_errno(fd, request, sent);
	counts = err ? f->tally->rejected : f->tally->accepted;
	__atomic_add_fetch(&counts[_IOC_NR(request)], 1, __ATOMIC_RELAXED);

	/* The kernel took the fields beyond a shortened size, such as an id, as zero. */
	memcpy(&sent_size, f->block, sizeof(sent_size));
	memset(argument, 0, size);
	memcpy(argument, f->block, sent_size < size ? sent_size : size);
	return !err && sent == f->block;
}

#define fuzz_ioctl_on(f, fd, request, argument) \
	__fuzz_ioctl(f, fd, request, argument, sizeof(*(argument)))
#define fuzz_ioctl(f, request, argument) fuzz_ioctl_on(f, (f)->cache.fd, request, argument)

/* For the id in each reply that has one. */
static void note_id(struct fuzzer *f, uint32_t id)
{
	if (id == f->victim_id)
		__atomic_add_fetch(&f->tally->saw_victim, 1, __ATOMIC_RELAXED);
}

static unsigned long some_request(struct fuzzer *f);

static void fuzz_attach(struct fuzzer *f)
{
	struct pindown_ioc_attach attach = f->attach;
	struct pindown_ioc_detach shortest = {};
	int fd = open_pindown();

	if (fuzz_ioctl_on(f, below(f, 4) ? fd : f->cache.fd, PINDOWN_IOC_ATTACH, &attach))
		note_id(f, attach.id);
	fuzz_ioctl_on(f, fd, some_request(f), &shortest);
	close(fd);
}

static void fuzz_detach(struct fuzzer *f)
{
	struct pindown_ioc_detach detach = { .id = f->victim_id };

	if (fuzz_ioctl(f, PINDOWN_IOC_DETACH, &detach))
		note_id(f, detach.id);
	detach = (struct pindown_ioc_detach){ .id = one_of(f, 0, f->cache.id) };
	fuzz_ioctl(f, PINDOWN_IOC_DETACH, &detach);
}

static void commit_slot(struct fuzzer *f, uint32_t slot)
{
	struct pindown_ioc_commit commit = {
		.slot = slot,
		.lkey = below(f, 9),
		.rkey = below(f, 9),
		.cookie = below(f, 9),
		.id = own_id(f),
	};

	fuzz_ioctl(f, PINDOWN_IOC_COMMIT, &commit);
}

static void fuzz_acquire(struct fuzzer *f)
{
	struct pindown_ioc_acquire acquire = {
		.flags = one_of(f, 0, 0, PINDOWN_ACQUIRE_PROBE, PINDOWN_ACQUIRE_NO_MERGE,
				PINDOWN_ACQUIRE_FOR_WINDOWS),
		.start = some_address(f),
		.length = some_length(f),
		.access = one_of(f, 0, LOCAL_ACCESS, REMOTE_ACCESS),
		.id = own_id(f),
		.mapped_slots = one_of(f, 0, 0, below(f, 32)),
	};

	acquire.iova = acquire.start + (below(f, 4) ? 0 : PAGE * wild_value(f));
	if (!fuzz_ioctl(f, PINDOWN_IOC_ACQUIRE, &acquire))
		return;
	note_id(f, acquire.id);
	/* Some entries stay held, or pending. A corrupted id can name another thread's cache. */
	if (!below(f, 4) || (acquire.id && acquire.id != f->cache.id))
		return;
	if (acquire.flags & PINDOWN_ACQUIRE_PENDING)
		commit_slot(f, acquire.slot);
	__atomic_sub_fetch(&f->cache.words[acquire.slot].value, PINDOWN_WORD_HOLDER,
			   __ATOMIC_RELEASE);
}

static void fuzz_commit(struct fuzzer *f)
{
	commit_slot(f, some_slot(f));
}

static void fuzz_collect(struct fuzzer *f)
{
	struct pindown_ioc_collect collect = {
		.id = own_id(f),
		.flags = one_of(f, 0, 0, PINDOWN_COLLECT_PEEK, PINDOWN_COLLECT_RETRY),
	};

	fuzz_ioctl(f, PINDOWN_IOC_COLLECT, &collect);
}

static void fuzz_reap(struct fuzzer *f)
{
	struct pindown_ioc_reap reap = { .slot = some_slot(f), .id = own_id(f) };

	/* Only a slot that was held until now has a chance: the worker takes the others. */
	if (reap.slot && reap.slot < nr_slots(f))
		__atomic_and_fetch(&f->cache.words[reap.slot].value, ~PINDOWN_WORD_HOLDERS,
				   __ATOMIC_RELEASE);
	fuzz_ioctl(f, PINDOWN_IOC_REAP, &reap);
}

static void fuzz_invalidate(struct fuzzer *f)
{
	struct pindown_ioc_invalidate invalidate = {
		.flags = one_of(f, 0, PINDOWN_INVALIDATE_KEY),
		.start = some_address(f),
		.length = some_length(f),
		.key = below(f, 9),
		.id = own_id(f),
	};

	if (fuzz_ioctl(f, PINDOWN_IOC_INVALIDATE, &invalidate))
		note_id(f, invalidate.id);
}

static void fuzz_configure(struct fuzzer *f)
{
	struct pindown_ioc_configure configure = {
		.policy = PINDOWN_POLICY_OFF + below(f, 3),
		.max_bytes = some_limit(f),
		.max_entries = some_limit(f),
		.idle_ms = some_limit(f),
		.id = own_id(f),
	};

	if (fuzz_ioctl(f, PINDOWN_IOC_CONFIGURE, &configure))
		note_id(f, configure.id);
}

static void fuzz_flush(struct fuzzer *f)
{
	struct pindown_ioc_flush flush = { .min_length = some_length(f), .id = some_id(f) };

	if (fuzz_ioctl(f, PINDOWN_IOC_FLUSH, &flush))
		note_id(f, flush.id);
}

static void fuzz_query(struct fuzzer *f)
{
	struct pindown_ioc_query query = {
		.flags = one_of(f, 0, PINDOWN_QUERY_NEXT, PINDOWN_QUERY_ENDED,
				PINDOWN_QUERY_NEXT | PINDOWN_QUERY_ENDED,
				PINDOWN_QUERY_NEXT | PINDOWN_QUERY_GUARDS),
		.id = some_id(f),
	};

	/* Guards have ids of their own. */
	if (fuzz_ioctl(f, PINDOWN_IOC_QUERY, &query) && !(query.flags & PINDOWN_QUERY_GUARDS))
		note_id(f, query.id);
}

static void fuzz_list(struct fuzzer *f)
{
	struct pindown_ioc_list list = {
		.id = some_id(f),
		.cursor = some_slot(f),
		.count = below(f, 99),
	};

	if (fuzz_ioctl(f, PINDOWN_IOC_LIST, &list))
		note_id(f, list.id);
}

static void fuzz_node(struct fuzzer *f)
{
	struct pindown_ioc_node node = {};

	fuzz_ioctl(f, PINDOWN_IOC_NODE, &node);
}

static void fuzz_monitor(struct fuzzer *f)
{
	struct pindown_ioc_watch watch = { .start = some_address(f), .length = some_length(f) };
	struct pindown_ioc_monitor monitor = {};
	int fd = open_pindown();

	fuzz_ioctl_on(f, below(f, 4) ? fd : some_monitor(f), PINDOWN_IOC_MONITOR, &monitor);
	/* This watch ends by close(), while other threads change its pages. */
	fuzz_ioctl_on(f, fd, PINDOWN_IOC_WATCH, &watch);
	close(fd);
}

static void fuzz_watch(struct fuzzer *f)
{
	struct pindown_ioc_watch watch = {
		.access = one_of(f, 0, LOCAL_ACCESS, REMOTE_ACCESS),
		.start = some_address(f),
		.length = some_length(f),
		.cookie = next_random(f),
		.flags = below(f, 4),
		.ends = one_of(f, 0, below(f, NR_HANDLES)),
	};

	if (fuzz_ioctl_on(f, some_monitor(f), PINDOWN_IOC_WATCH, &watch))
		require(watch_state(&f->monitor, watch.handle) <= PINDOWN_WATCH_SUSPECT);
}

static void fuzz_unwatch(struct fuzzer *f)
{
	struct pindown_ioc_unwatch unwatch = { .handle = below(f, NR_HANDLES) };

	fuzz_ioctl_on(f, some_monitor(f), PINDOWN_IOC_UNWATCH, &unwatch);
}

static void fuzz_recheck(struct fuzzer *f)
{
	struct pindown_ioc_recheck recheck = { .handle = below(f, NR_HANDLES), .flags = below(f, 2) };

	fuzz_ioctl_on(f, some_monitor(f), PINDOWN_IOC_RECHECK, &recheck);
}

static void fuzz_next_change(struct fuzzer *f)
{
	struct pindown_ioc_next_change change = {};

	fuzz_ioctl_on(f, some_monitor(f), PINDOWN_IOC_NEXT_CHANGE, &change);
}

static void fuzz_replaced(struct fuzzer *f)
{
	struct pindown_ioc_replaced replaced = {
		.handle = below(f, NR_HANDLES),
		.start = some_address(f),
		.length = some_length(f),
	};

	fuzz_ioctl_on(f, some_monitor(f), PINDOWN_IOC_REPLACED, &replaced);
}

static void fuzz_guard(struct fuzzer *f)
{
	struct pindown_ioc_guard guard = {
		.guard = below(f, PINDOWN_UNGUARDED_DISABLED + 2),
		.stale_keys = wild_value(f),
		.id = some_id(f),
	};

	snprintf(guard.job, sizeof(guard.job), "%d/step", (int)below(f, 4));
	fuzz_ioctl(f, PINDOWN_IOC_GUARD, &guard);
}

static void fuzz_job(struct fuzzer *f)
{
	struct pindown_ioc_job job = { .uid = wild_value(f) };

	snprintf(job.job, sizeof(job.job), "%d", (int)below(f, 4));
	fuzz_ioctl(f, PINDOWN_IOC_JOB, &job);
}

/* It sleeps only if a corruption happens on the very count. */
static void fuzz_wait(struct fuzzer *f)
{
	struct pindown_ioc_wait wait = { .id = own_id(f), .seen = NEVER_SEEN };

	if (fuzz_ioctl(f, PINDOWN_IOC_WAIT, &wait))
		note_id(f, wait.id);
}

static void fuzz_check(struct fuzzer *f)
{
	struct pindown_ioc_check check = {
		.access = one_of(f, 0, LOCAL_ACCESS, REMOTE_ACCESS),
		.start = some_address(f),
		.length = some_length(f),
	};

	check.flags = below(f, 2) ? PINDOWN_ASK_PINNED : 0;
	fuzz_ioctl(f, PINDOWN_IOC_CHECK, &check);
}

/* The fuzzer's user has no other process, so this waits for none. */
static void fuzz_yield(struct fuzzer *f)
{
	struct pindown_ioc_yield yield = {};

	fuzz_ioctl(f, PINDOWN_IOC_YIELD, &yield);
}

static void fuzz_device(struct fuzzer *f)
{
	struct pindown_ioc_device device = { .flags = below(f, 9) };

	snprintf(device.name, sizeof(device.name), "%s", getenv("PINDOWN_TEST_DEVICE") ?: "");
	memset(device.name, 'x', one_of(f, 0, below(f, sizeof(device.name) + 1)));
	fuzz_ioctl(f, PINDOWN_IOC_DEVICE, &device);
}

static int some_uverbs_fd(struct fuzzer *f)
{
	return below(f, 8) ? f->attach.uverbs_fd : below(f, 16);
}

static void fuzz_vacate(struct fuzzer *f)
{
	struct pindown_ioc_vacate vacate = {
		.uverbs_fd = some_uverbs_fd(f),
		.pd_handle = one_of(f, f->attach.pd_handle, below(f, 4)),
	};

	fuzz_ioctl(f, PINDOWN_IOC_VACATE, &vacate);
}

static void fuzz_disown(struct fuzzer *f)
{
	struct pindown_ioc_disown disown = {
		.id = some_id(f),
		.uverbs_fd = some_uverbs_fd(f),
		.slot = some_slot(f),
	};

	if (disown.slot < nr_slots(f))
		disown.lkey = f->cache.slots[disown.slot].lkey;
	if (fuzz_ioctl(f, PINDOWN_IOC_DISOWN, &disown))
		note_id(f, disown.id);
}

/* Only near the end of a round, since no ACQUIRE works afterwards. */
static void fuzz_bequeath(struct fuzzer *f)
{
	struct pindown_ioc_bequeath bequeath = { .id = some_id(f) };

	if (f->near_the_end)
		fuzz_ioctl(f, PINDOWN_IOC_BEQUEATH, &bequeath);
}

#define MAX_WEIGHT 8

static const struct {
	void (*fuzz)(struct fuzzer *f);
	unsigned int weight;
} ioctls[] = {
	[_IOC_NR(PINDOWN_IOC_ATTACH)] = { fuzz_attach, 1 },
	/* It would end the round, so run_fuzzer() chooses its time. */
	[_IOC_NR(PINDOWN_IOC_DETACH)] = { fuzz_detach, 0 },
	[_IOC_NR(PINDOWN_IOC_ACQUIRE)] = { fuzz_acquire, MAX_WEIGHT },
	[_IOC_NR(PINDOWN_IOC_COMMIT)] = { fuzz_commit, 1 },
	[_IOC_NR(PINDOWN_IOC_COLLECT)] = { fuzz_collect, 1 },
	[_IOC_NR(PINDOWN_IOC_REAP)] = { fuzz_reap, 1 },
	[_IOC_NR(PINDOWN_IOC_INVALIDATE)] = { fuzz_invalidate, 1 },
	[_IOC_NR(PINDOWN_IOC_CONFIGURE)] = { fuzz_configure, 1 },
	[_IOC_NR(PINDOWN_IOC_FLUSH)] = { fuzz_flush, 1 },
	[_IOC_NR(PINDOWN_IOC_QUERY)] = { fuzz_query, 1 },
	[_IOC_NR(PINDOWN_IOC_LIST)] = { fuzz_list, 1 },
	[_IOC_NR(PINDOWN_IOC_NODE)] = { fuzz_node, 1 },
	[_IOC_NR(PINDOWN_IOC_MONITOR)] = { fuzz_monitor, 1 },
	[_IOC_NR(PINDOWN_IOC_WATCH)] = { fuzz_watch, 3 },
	[_IOC_NR(PINDOWN_IOC_UNWATCH)] = { fuzz_unwatch, 2 },
	[_IOC_NR(PINDOWN_IOC_RECHECK)] = { fuzz_recheck, 2 },
	[_IOC_NR(PINDOWN_IOC_NEXT_CHANGE)] = { fuzz_next_change, 1 },
	[_IOC_NR(PINDOWN_IOC_WAIT)] = { fuzz_wait, 1 },
	[_IOC_NR(PINDOWN_IOC_CHECK)] = { fuzz_check, 1 },
	[_IOC_NR(PINDOWN_IOC_YIELD)] = { fuzz_yield, 1 },
	[_IOC_NR(PINDOWN_IOC_VACATE)] = { fuzz_vacate, 1 },
	[_IOC_NR(PINDOWN_IOC_DISOWN)] = { fuzz_disown, 1 },
	[_IOC_NR(PINDOWN_IOC_BEQUEATH)] = { fuzz_bequeath, 1 },
	[_IOC_NR(PINDOWN_IOC_DEVICE)] = { fuzz_device, 1 },
	[_IOC_NR(PINDOWN_IOC_REPLACED)] = { fuzz_replaced, 1 },
	[_IOC_NR(PINDOWN_IOC_GUARD)] = { fuzz_guard, 1 },
	[_IOC_NR(PINDOWN_IOC_JOB)] = { fuzz_job, 1 },
};

#define NR_IOCTLS (sizeof(ioctls) / sizeof(*ioctls))

/* Or one that does not exist. */
static unsigned long some_request(struct fuzzer *f)
{
	return PINDOWN_IOC(below(f, NR_IOCTLS + 2));
}

static void call_some_ioctl(struct fuzzer *f)
{
	unsigned int nr;

	do
		nr = below(f, NR_IOCTLS);
	while (below(f, MAX_WEIGHT) >= ioctls[nr].weight);
	ioctls[nr].fuzz(f);
}

static void scribble_on_a_word(struct fuzzer *f)
{
	uint32_t used = nr_slots(f), slot;
	uint64_t value;

	if (used <= 1)
		return;
	slot = below(f, used);
	value = one_of(f, wild_value(f), cache_word(&f->cache, slot) ^ (1ULL << below(f, 33)));
	__atomic_store_n(&f->cache.words[slot].value, value, __ATOMIC_RELAXED);
}

static void disturb_memory(struct fuzzer *f)
{
	char *page = some_page(f);

	switch (below(f, 6)) {
	case 0:
		mprotect(page, PAGE, one_of(f, PROT_READ, PROT_NONE));
		break;
	case 1:
		madvise(page, PAGE, MADV_DONTNEED);
		break;
	case 2:
		madvise(f->cache.words, PAGE, MADV_DONTNEED);
		break;
	default:
		mmap(page, PAGE, PROT_READ | PROT_WRITE,
		     (below(f, 4) ? MAP_PRIVATE : MAP_SHARED) | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	}
}

static void *run_fuzzer(void *arg)
{
	struct fuzzer *f = arg;
	unsigned int step, roll;

	f->block = map_buffer(PAGE);
	for (step = 0; step < NR_STEPS; step++) {
		f->near_the_end = step > NR_STEPS * 8 / 10;
		roll = below(f, 100);
		if (roll < 70)
			call_some_ioctl(f);
		else if (roll < 85)
			scribble_on_a_word(f);
		else
			disturb_memory(f);
		if (f->detaches && step == NR_STEPS * 9 / 10)
			fuzz_detach(f);
	}
	unmap_buffer(f->block, PAGE);
	return NULL;
}

/* Rounds take turns in who registers, and in ending by DETACH or by close(). */
static void fuzz_one_cache(struct fuzzer *model, struct ibv_pd *pd, unsigned long round)
{
	struct fuzzer fuzzers[NR_THREADS];
	pthread_t threads[NR_THREADS];
	int i;

	model->arena = map_buffer(ARENA_SIZE);
	model->cache = cache_open(pd, round % 2 ? PINDOWN_ATTACH_TRACK : 0);
	model->monitor = monitor_open();
	for (i = 0; i < NR_THREADS; i++) {
		fuzzers[i] = *model;
		fuzzers[i].random_state = next_random(model);
		fuzzers[i].detaches = !i && round % 4 < 2;
		require(!pthread_create(&threads[i], NULL, run_fuzzer, &fuzzers[i]));
	}
	for (i = 0; i < NR_THREADS; i++)
		require(!pthread_join(threads[i], NULL));
	cache_close(&model->cache);
	monitor_close(&model->monitor);
	unmap_buffer(model->arena, ARENA_SIZE);
}

static uint64_t number_from_env(const char *name, uint64_t fallback)
{
	const char *text = getenv(name);
	uint64_t number;
	char *end;

	if (!text)
		return fallback;
	number = strtoull(text, &end, 0);
	require_at(*text && !*end, name, __FILE__, __LINE__);
	return number;
}

static int fuzz_as_nobody(uint32_t victim_id, struct tally *tally)
{
	unsigned long round, rounds = number_from_env("PINDOWN_FUZZ_ROUNDS", 8);
	struct fuzzer model = {
		.victim_id = victim_id,
		.tally = tally,
		.random_state = number_from_env("PINDOWN_FUZZ_SEED", 1),
	};
	struct ibv_pd *pd;

	become(NOBODY);
	pd = open_pd(NULL);
	model.attach = attach_request(pd);
	for (round = 0; round < rounds; round++)
		fuzz_one_cache(&model, pd, round);
	/* Keys that were bequeathed last until this. */
	require(!ibv_close_device(pd->context));
	require(eventually(!pinned_bytes(getpid())));
	return 0;
}

struct usage {
	struct pindown_amount cached;
	uint64_t mrs;
};

static struct usage node_usage(int fd)
{
	struct pindown_ioc_node node = {};

	require(!pindown_ioctl(fd, PINDOWN_IOC_NODE, &node));
	return (struct usage){ .cached = node.used, .mrs = count_mrs() };
}

static bool node_usage_is(int fd, const struct usage *expected)
{
	struct usage usage = node_usage(fd);

	return !memcmp(&usage, expected, sizeof(usage));
}

TEST(fuzzing_harms_only_the_fuzzer)
{
	struct ibv_pd *pd = open_pd(NULL);
	struct loopback loop = loopback_open(pd);
	struct cache victim = cache_open(pd, 0);
	char *buffer = map_buffer(PAGE);
	struct usage before;
	struct tally *tally;
	unsigned int nr;
	uint32_t slot;

	ASSERT_EQ(ENOTTY, ioctl_errno(victim.fd, PINDOWN_IOC(NR_IOCTLS), NULL))
		TH_LOG("the module has an ioctl that ioctls[] lacks");
	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		     -1, 0);
	ASSERT_NE(MAP_FAILED, tally);
	ASSERT_EQ(0, cache_acquire(&victim, buffer, PAGE, REMOTE_ACCESS, &slot));
	before = node_usage(victim.fd);

	EXPECT_EQ(0, in_child(fuzz_as_nobody(victim.id, tally)));

	for (nr = 0; nr < NR_IOCTLS; nr++) {
		TH_LOG("ioctl %u: %u accepted, %u rejected", nr, tally->accepted[nr],
		       tally->rejected[nr]);
		EXPECT_LT(0, tally->accepted[nr]);
		EXPECT_LT(0, tally->rejected[nr]);
	}
	EXPECT_EQ(0, tally->saw_victim);
	EXPECT_TRUE(eventually(node_usage_is(victim.fd, &before)));
	EXPECT_EQ(1, cache_query(&victim).entries);
	EXPECT_TRUE(key_moves_data(&loop, RKEY, victim.slots[slot].rkey, buffer, PAGE));
	cache_close(&victim);
	loopback_close(&loop);
}

int main(int argc, char **argv)
{
	skip_all_without_devices();
	if (geteuid())
		ksft_exit_skip("needs root, to act as another user\n");
	return test_harness_run(argc, argv);
}
