// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Pins are asked back: by COLLECT and WAIT in a process, and CHECK, YIELD and VACATE beyond it. */
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define IDLE_SIZE	(4 * PAGE)
#define MAX_NEIGHBOURS	8
#define USER		1001
#define OTHER_USER	1002
#define JOB_CGROUP	CGROUPS "pindown-job"
#define OTHER_CGROUP	CGROUPS "pindown-other"
#define SERVER_CGROUP	JOB_CGROUP "/server"
#define SIDECAR_CGROUP	JOB_CGROUP "/sidecar"

FIXTURE(yield) {
	struct ibv_pd *pd;
	int fd;
	pid_t neighbours[MAX_NEIGHBOURS];
	int nr_neighbours;
};

FIXTURE_SETUP(yield)
{
	self->pd = open_pd(NULL);
	self->fd = open_pindown();
}

FIXTURE_TEARDOWN(yield)
{
	while (self->nr_neighbours--) {
		kill(self->neighbours[self->nr_neighbours], SIGKILL);
		EXPECT_EQ(128 + SIGKILL, wait_for(self->neighbours[self->nr_neighbours]));
	}
	undo_changes();
}

/* Its pages are there already, so that registering them raises no event. */
static __u32 hold_new_buffer(const struct cache *cache, size_t size)
{
	return cache_hold(cache, memset(map_buffer(size), 1, size), size, LOCAL_ACCESS);
}

static void add_idle_entry(const struct cache *cache)
{
	cache_release(cache, hold_new_buffer(cache, IDLE_SIZE));
}

static void retire_an_entry(const struct cache *cache)
{
	struct pindown_ioc_flush flush = {};

	add_idle_entry(cache);
	require(!pindown_ioctl(cache->fd, PINDOWN_IOC_FLUSH, &flush));
}

/* NULL if none waits. */
static struct ibv_mr *collect(const struct cache *cache, __u32 flags)
{
	struct pindown_ioc_collect request = { .flags = flags };
	int err = pindown_ioctl(cache->fd, PINDOWN_IOC_COLLECT, &request);

	require(!err || err == ENOENT);
	return err ? NULL : (void *)(uintptr_t)request.cookie;
}

static __u32 nr_retired(const struct cache *cache)
{
	const struct pindown_header *header = (void *)cache->slots;

	return __atomic_load_n(&header->nr_retired, __ATOMIC_ACQUIRE);
}

static struct pindown_ioc_wait wait_for_work(const struct cache *cache, __u32 seen)
{
	struct pindown_ioc_wait wait = { .seen = seen };

	require(!pindown_ioctl(cache->fd, PINDOWN_IOC_WAIT, &wait));
	return wait;
}

TEST_F(yield, a_peek_leaves_a_registration_first_in_the_queue)
{
	struct cache cache = cache_open(self->pd, PINDOWN_ATTACH_TRACK);
	struct ibv_mr *first;

	EXPECT_EQ(NULL, collect(&cache, PINDOWN_COLLECT_PEEK));
	retire_an_entry(&cache);
	first = collect(&cache, PINDOWN_COLLECT_PEEK);
	ASSERT_NE(NULL, first);
	retire_an_entry(&cache);
	EXPECT_EQ(first, collect(&cache, PINDOWN_COLLECT_PEEK));
	EXPECT_EQ(2, nr_retired(&cache));

	EXPECT_EQ(first, collect(&cache, 0));
	EXPECT_NE(first, collect(&cache, PINDOWN_COLLECT_PEEK));
	EXPECT_EQ(1, nr_retired(&cache));
}

TEST_F(yield, a_registration_to_retry_comes_again_by_itself)
{
	struct cache cache = cache_open(self->pd, PINDOWN_ATTACH_TRACK);
	struct ibv_mr *mr;

	EXPECT_EQ(NULL, collect(&cache, PINDOWN_COLLECT_RETRY));
	retire_an_entry(&cache);
	mr = collect(&cache, PINDOWN_COLLECT_RETRY);
	ASSERT_NE(NULL, mr);
	ASSERT_TRUE(eventually(nr_retired(&cache) == 1));

	/* Now the worker that the flush woke has run, and only a sweep is left to do it. */
	EXPECT_EQ(mr, collect(&cache, PINDOWN_COLLECT_RETRY));
	ASSERT_TRUE(eventually(nr_retired(&cache) == 1));
	EXPECT_EQ(1, cache_header(&cache).nr_kept);
	EXPECT_EQ(mr, collect(&cache, 0));
	EXPECT_EQ(0, cache_header(&cache).nr_kept);
	EXPECT_EQ(NULL, collect(&cache, 0));
}

TEST_F(yield, a_registration_to_retry_comes_once_more_at_detach)
{
	struct cache cache = cache_open(self->pd, PINDOWN_ATTACH_TRACK);
	struct ibv_mr *mr;

	retire_an_entry(&cache);
	mr = collect(&cache, PINDOWN_COLLECT_RETRY);
	ASSERT_NE(NULL, mr);
	ASSERT_EQ(0, cache_detach(&cache));
	EXPECT_EQ(mr, collect(&cache, PINDOWN_COLLECT_RETRY));
	EXPECT_EQ(NULL, collect(&cache, 0));
}

TEST_F(yield, wait_hears_of_every_cache_of_the_process)
{
	struct cache cache = cache_open(self->pd, PINDOWN_ATTACH_TRACK);
	struct cache other = cache_open(self->pd, PINDOWN_ATTACH_TRACK);
	struct pindown_ioc_wait unattached = {};
	__u32 quiet, retired;

	EXPECT_EQ(ENOTCONN, pindown_ioctl(self->fd, PINDOWN_IOC_WAIT, &unattached));
	quiet = wait_for_work(&cache, NEVER_SEEN).seen;
	/* With nothing to hear, it ends all the same. */
	EXPECT_EQ(quiet, wait_for_work(&cache, quiet).seen);

	retire_an_entry(&other);
	retired = wait_for_work(&cache, quiet).seen;
	EXPECT_NE(quiet, retired);

	ASSERT_NE(NULL, collect(&other, 0));
	ASSERT_EQ(0, cache_detach(&other));
	EXPECT_NE(retired, wait_for_work(&cache, retired).seen);
}

static void ignore_signal(int signal)
{
}

TEST_F(yield, a_signal_is_no_error_of_wait)
{
	struct itimerval timer = { { 0, 20000 }, { 0, 20000 } };
	struct sigaction action = { .sa_handler = ignore_signal };
	struct cache cache = cache_open(self->pd, PINDOWN_ATTACH_TRACK);
	struct pindown_ioc_wait wait = wait_for_work(&cache, NEVER_SEEN);

	ASSERT_EQ(0, sigaction(SIGALRM, &action, NULL));
	ASSERT_EQ(0, setitimer(ITIMER_REAL, &timer, NULL));
	EXPECT_EQ(0, pindown_ioctl(cache.fd, PINDOWN_IOC_WAIT, &wait));
	ASSERT_EQ(0, setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));
}

static pthread_barrier_t main_may_exit;

static void *outlive_main_thread(void *arg)
{
	struct cache cache = cache_open(arg, PINDOWN_ATTACH_TRACK);

	require(!wait_for_work(&cache, NEVER_SEEN).alone);
	pthread_barrier_wait(&main_may_exit);
	_exit(!eventually(wait_for_work(&cache, NEVER_SEEN).alone));
}

static int exit_main_thread_first(struct ibv_pd *pd)
{
	pthread_t thread;

	require(!pthread_barrier_init(&main_may_exit, NULL, 2));
	require(!pthread_create(&thread, NULL, outlive_main_thread, pd));
	pthread_barrier_wait(&main_may_exit);
	pthread_exit(NULL);
}

TEST_F(yield, wait_tells_the_last_thread_that_it_is_alone)
{
	EXPECT_EQ(0, in_child(exit_main_thread_first(self->pd)));
}

static int check(int fd, const void *start, size_t length, __u32 access)
{
	struct pindown_ioc_check request = {
		.access = access,
		.start = (uintptr_t)start,
		.length = length,
	};

	return pindown_ioctl(fd, PINDOWN_IOC_CHECK, &request);
}

TEST_F(yield, check_tells_the_callers_own_mistakes_and_pins_nothing)
{
	char *buffer = map_buffer(2 * PAGE), *holed = map_buffer(3 * PAGE);
	struct cache cache = cache_open(self->pd, 0);
	int fd = self->fd;

	EXPECT_EQ(0, check(fd, buffer, 2 * PAGE, REMOTE_ACCESS));
	EXPECT_EQ(EINVAL, check(fd, buffer, 0, 0));
	EXPECT_EQ(EINVAL, check(fd, buffer, SIZE_MAX, 0));
	EXPECT_EQ(EINVAL, check(fd, buffer, SIZE_MAX - (uintptr_t)buffer, 0));
	EXPECT_EQ(EFAULT, check(fd, NULL, PAGE, 0));
	EXPECT_EQ(EFAULT, check(fd, buffer, 2 * PAGE + 1, 0));
	ASSERT_EQ(0, munmap(holed + PAGE, PAGE));
	EXPECT_EQ(EFAULT, check(fd, holed, 3 * PAGE, 0));
	ASSERT_EQ(0, mprotect(buffer + PAGE, PAGE, PROT_READ));
	EXPECT_EQ(EFAULT, check(fd, buffer, 2 * PAGE, LOCAL_ACCESS));
	EXPECT_EQ(0, check(fd, buffer, 2 * PAGE, IBV_ACCESS_REMOTE_READ));
	EXPECT_EQ(EOPNOTSUPP, check(fd, cache.words, PAGE, 0));
	EXPECT_EQ(0, pinned_bytes(getpid()));
}

static int check_against_memlock(int fd)
{
	char *buffer = map_buffer(3 * PAGE);

	become(USER);
	limit_memlock(2 * PAGE);
	/* What is pinned already might be evicted, so it does not count. */
	require(ibv_reg_mr(open_pd(NULL), buffer, PAGE, 0));
	require(!check(fd, buffer, 2 * PAGE, 0));
	return check(fd, buffer + 1, 2 * PAGE, 0);
}

TEST_F(yield, check_refuses_only_a_range_that_exceeds_memlock_alone)
{
	EXPECT_EQ(ENOMEM, in_child(check_against_memlock(self->fd)));
}

enum collector {
	KERNEL,		/* registers and deregisters */
	SLOW,		/* TRACK, and takes its time */
	DEAF,		/* TRACK, has called WAIT, and never collects */
};

/* Another process, with one idle entry. */
struct neighbour {
	uid_t uid;
	const char *cgroup;
	struct ibv_pd *pd;	/* inherited; it opens its own if there is none */
	enum collector collector;
	bool holds;		/* one more page */
	const char *moves_to;	/* a cgroup, and makes one more idle entry there */
	pid_t pid;
	__u32 id;
};

static void join(uid_t uid, const char *cgroup)
{
	if (cgroup)
		enter_cgroup(cgroup);
	if (uid)
		become(uid);
}

static int run_neighbour(const struct neighbour *it, int ready)
{
	struct cache cache;
	struct ibv_mr *mr;
	__u32 seen = 0;

	join(it->uid, it->cgroup);
	cache = cache_open(it->pd ?: open_pd(NULL), it->collector ? PINDOWN_ATTACH_TRACK : 0);
	add_idle_entry(&cache);
	if (it->moves_to) {
		enter_cgroup(it->moves_to);
		add_idle_entry(&cache);
	}
	if (it->holds)
		hold_new_buffer(&cache, PAGE);
	if (it->collector)
		seen = wait_for_work(&cache, NEVER_SEEN).seen;
	require(write(ready, &cache.id, sizeof(cache.id)) == sizeof(cache.id));

	while (it->collector == SLOW) {
		seen = wait_for_work(&cache, seen).seen;
		while ((mr = collect(&cache, PINDOWN_COLLECT_PEEK))) {
			usleep(100000);
			require(!ibv_dereg_mr(mr) && collect(&cache, 0) == mr);
		}
	}
	return pause();
}

static struct neighbour start(FIXTURE_DATA(yield) * self, struct neighbour it)
{
	int ready[2];

	require(!pipe(ready) && self->nr_neighbours < MAX_NEIGHBOURS);
	it.pid = spawn(run_neighbour(&it, ready[1]));
	self->neighbours[self->nr_neighbours++] = it.pid;
	close(ready[1]);
	require(read(ready[0], &it.id, sizeof(it.id)) == sizeof(it.id));
	close(ready[0]);
	return it;
}

static bool has_yielded(FIXTURE_DATA(yield) * self, const struct neighbour *it)
{
	struct pindown_ioc_query query = { .id = it->id };

	require(!pindown_ioctl(self->fd, PINDOWN_IOC_QUERY, &query));
	return query.counters.deaths[PINDOWN_CAUSE_FLUSH];
}

static int yield_as(uid_t uid, const char *cgroup)
{
	struct pindown_ioc_yield request = {};

	join(uid, cgroup);
	return pindown_ioctl(open_pindown(), PINDOWN_IOC_YIELD, &request);
}

TEST_F(yield, it_takes_the_idle_entries_of_the_same_user_only)
{
	struct neighbour ours = start(self, (struct neighbour){ USER, .holds = true });
	struct neighbour theirs = start(self, (struct neighbour){ OTHER_USER });
	struct neighbour roots = start(self, (struct neighbour){});

	if (!has_line("/proc/self/cgroup", "0::/"))
		SKIP(return, "must be in the root cgroup, or all users may be of one job");
	ASSERT_EQ(0, in_child(yield_as(USER, NULL)));
	EXPECT_TRUE(has_yielded(self, &ours));
	EXPECT_EQ(PAGE, pinned_bytes(ours.pid));
	EXPECT_FALSE(has_yielded(self, &theirs));
	EXPECT_FALSE(has_yielded(self, &roots));

	ASSERT_EQ(0, yield_as(0, NULL));
	EXPECT_TRUE(has_yielded(self, &roots));
	EXPECT_FALSE(has_yielded(self, &theirs));
}

TEST_F(yield, it_spares_the_callers_own_caches)
{
	struct cache cache = cache_open(self->pd, 0);

	add_idle_entry(&cache);
	ASSERT_EQ(0, yield_as(0, NULL));
	EXPECT_EQ(0, cache_query(&cache).counters.deaths[PINDOWN_CAUSE_FLUSH]);
}

TEST_F(yield, it_reaches_another_user_only_in_the_same_rdma_cgroup)
{
	struct neighbour in_job, in_other, in_root, ours;

	if (!in_guest())
		SKIP(return, "creates cgroups: needs pindown_guest");
	if (!has_memory_cgroups() || !has_line(CGROUPS "cgroup.controllers", "*rdma*"))
		SKIP(return, "needs cgroup v2 with CONFIG_MEMCG and CONFIG_CGROUP_RDMA");
	enable_controller("rdma");
	create_cgroup(JOB_CGROUP);
	create_cgroup(OTHER_CGROUP);
	in_job = start(self, (struct neighbour){ OTHER_USER, JOB_CGROUP });
	in_other = start(self, (struct neighbour){ OTHER_USER, OTHER_CGROUP });
	in_root = start(self, (struct neighbour){ OTHER_USER });
	ours = start(self, (struct neighbour){ USER, OTHER_CGROUP });

	ASSERT_EQ(0, in_child(yield_as(USER, JOB_CGROUP)));
	EXPECT_TRUE(has_yielded(self, &in_job));
	EXPECT_TRUE(has_yielded(self, &ours));
	EXPECT_FALSE(has_yielded(self, &in_other));
	EXPECT_FALSE(has_yielded(self, &in_root));
}

TEST_F(yield, it_reaches_a_cousin_only_at_a_limit_and_follows_a_move)
{
	struct neighbour server, moved, outsider;

	if (!in_guest())
		SKIP(return, "creates cgroups: needs pindown_guest");
	if (!has_memory_cgroups() || !has_line(CGROUPS "cgroup.controllers", "*rdma*"))
		SKIP(return, "needs cgroup v2 with CONFIG_MEMCG and CONFIG_CGROUP_RDMA");
	enable_controller("rdma");
	create_cgroup(OTHER_CGROUP);
	create_cgroup(JOB_CGROUP);
	write_file(JOB_CGROUP "/cgroup.subtree_control", "+rdma");
	create_cgroup(SERVER_CGROUP);
	create_cgroup(SIDECAR_CGROUP);
	server = start(self, (struct neighbour){ OTHER_USER, SERVER_CGROUP });
	outsider = start(self, (struct neighbour){ OTHER_USER, OTHER_CGROUP });
	moved = start(self, (struct neighbour){ 0, OTHER_CGROUP, .moves_to = SIDECAR_CGROUP });

	ASSERT_EQ(0, in_child(yield_as(USER, SIDECAR_CGROUP)));
	EXPECT_EQ(0, pinned_bytes(moved.pid));
	EXPECT_FALSE(has_yielded(self, &server));

	limit_rdma_objects(JOB_CGROUP, self->pd, 1);
	ASSERT_EQ(0, in_child(yield_as(USER, SIDECAR_CGROUP)));
	EXPECT_TRUE(has_yielded(self, &server));
	EXPECT_FALSE(has_yielded(self, &outsider));
}

TEST_F(yield, it_waits_for_a_process_that_deregisters_by_itself)
{
	struct neighbour slow = start(self, (struct neighbour){ .collector = SLOW });
	double began = seconds();

	ASSERT_EQ(IDLE_SIZE, pinned_bytes(slow.pid));
	ASSERT_EQ(0, yield_as(0, NULL));
	/* On a busy machine the collector may need more than the whole wait. */
	EXPECT_TRUE(!pinned_bytes(slow.pid) || seconds() - began > 0.9);
}

TEST_F(yield, it_gives_up_on_one_that_never_does)
{
	struct neighbour deaf = start(self, (struct neighbour){ .collector = DEAF });

	ASSERT_EQ(0, yield_as(0, NULL));
	EXPECT_TRUE(has_yielded(self, &deaf));
	EXPECT_EQ(IDLE_SIZE, pinned_bytes(deaf.pid));
}

static int vacate(int fd, const struct ibv_pd *pd)
{
	struct pindown_ioc_vacate request = {
		.uverbs_fd = pd->context->cmd_fd,
		.pd_handle = pd->handle,
	};

	return pindown_ioctl(fd, PINDOWN_IOC_VACATE, &request);
}

TEST_F(yield, vacate_frees_a_pd_of_idle_caches_and_touches_no_other)
{
	struct ibv_pd *sibling = ibv_alloc_pd(self->pd->context), *twin = open_pd(NULL);
	struct neighbour on_sibling = start(self, (struct neighbour){ .pd = sibling });
	struct neighbour on_twin = start(self, (struct neighbour){ .pd = twin });
	struct neighbour on_it = start(self, (struct neighbour){ OTHER_USER, .pd = self->pd });

	ASSERT_EQ(self->pd->handle, twin->handle);
	ASSERT_EQ(EBUSY, ibv_dealloc_pd(self->pd));
	ASSERT_EQ(0, vacate(self->fd, self->pd));
	EXPECT_EQ(0, pinned_bytes(on_it.pid));
	EXPECT_EQ(0, ibv_dealloc_pd(self->pd));
	EXPECT_FALSE(has_yielded(self, &on_sibling));
	EXPECT_FALSE(has_yielded(self, &on_twin));
}

TEST_F(yield, vacate_frees_a_pd_of_a_process_that_deregisters_by_itself)
{
	start(self, (struct neighbour){ .pd = self->pd, .collector = SLOW });
	ASSERT_EQ(EBUSY, ibv_dealloc_pd(self->pd));
	EXPECT_TRUE(eventually(!vacate(self->fd, self->pd) && !ibv_dealloc_pd(self->pd)));
}

TEST_F(yield, vacate_detaches_the_callers_own_caches_too)
{
	struct cache first = cache_open(self->pd, 0), second = cache_open(self->pd, 0);

	add_idle_entry(&first);
	ASSERT_EQ(0, vacate(self->fd, self->pd));
	EXPECT_EQ(1, cache_header(&first).detached);
	EXPECT_EQ(1, cache_header(&second).detached);
	EXPECT_EQ(0, ibv_dealloc_pd(self->pd));
}

TEST_F(yield, vacate_detaches_nothing_while_an_entry_is_held)
{
	struct cache before = cache_open(self->pd, 0);
	struct neighbour it = start(self, (struct neighbour){ .pd = self->pd, .holds = true });
	struct cache after = cache_open(self->pd, 0);

	EXPECT_EQ(EBUSY, vacate(self->fd, self->pd));
	EXPECT_EQ(PAGE, pinned_bytes(it.pid));
	EXPECT_EQ(0, cache_header(&before).detached);
	add_idle_entry(&before);
	add_idle_entry(&after);
}

TEST_F(yield, vacate_detaches_nothing_while_the_pd_has_another_object)
{
	struct neighbour it = start(self, (struct neighbour){ .pd = self->pd });
	struct ibv_mr *mr = ibv_reg_mr(self->pd, map_buffer(PAGE), PAGE, 0);

	EXPECT_EQ(EBUSY, vacate(self->fd, self->pd));
	/* Only an attached cache shows to another process. */
	EXPECT_TRUE(has_yielded(self, &it));
	ASSERT_EQ(0, ibv_dereg_mr(mr));
	EXPECT_EQ(0, vacate(self->fd, self->pd));
	EXPECT_EQ(0, ibv_dealloc_pd(self->pd));
}

static void *acquire_until_detached(void *cache)
{
	char *page = map_buffer(PAGE);
	__u32 slot;
	int err;

	while ((err = cache_acquire(cache, page, PAGE, LOCAL_ACCESS, &slot)) != ENODEV) {
		require(!err || err == EBUSY);
		usleep(100);
		if (err)
			continue;
		require(!cache_header(cache).detached);
		cache_release(cache, slot);
		usleep(100);
	}
	return NULL;
}

TEST_F(yield, vacate_is_all_or_nothing_beside_a_racing_acquire)
{
	struct cache quiet, busy;
	pthread_t thread;
	int round;

	for (round = 0; round < 50; round++) {
		quiet = cache_open(self->pd, 0);
		busy = cache_open(self->pd, 0);
		ASSERT_EQ(0, pthread_create(&thread, NULL, acquire_until_detached, &busy));
		usleep(100 * round);
		while (vacate(self->fd, self->pd))
			ASSERT_EQ(0, cache_header(&quiet).detached + cache_header(&busy).detached);
		ASSERT_EQ(2, cache_header(&quiet).detached + cache_header(&busy).detached);
		ASSERT_EQ(0, pthread_join(thread, NULL));
		cache_close(&quiet);
		cache_close(&busy);
	}
}

int main(int argc, char **argv)
{
	skip_all_without_devices();
	if (geteuid())
		ksft_exit_skip("needs root, to act as other users\n");
	return test_harness_run(argc, argv);
}
