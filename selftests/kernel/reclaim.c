// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Idle pins go back to a machine that needs them. Some tests fill all of its
 * memory, so a small guest is best; with swap and two NUMA nodes none skips.
 */
#include <linux/mempolicy.h>
#include <signal.h>
#include <sys/syscall.h>

#include "kselftest_harness.h"
#include "helpers.h"

#define CHUNK		(4 * MiB)
#define MAX_SLEEPERS	3
#define NUMA_CHUNKS	8
#define JOB_CGROUP	CGROUPS "pindown-job"
#define OTHER_CGROUP	CGROUPS "pindown-other"
#define NODES		"/sys/devices/system/node/"
#define MGLRU		"/sys/kernel/mm/lru_gen/enabled"
#define THP		"/sys/kernel/mm/transparent_hugepage/"
#define VM		"/proc/sys/vm/"

/* A cache, and the means to try its keys. */
struct client {
	struct loopback loop;
	struct cache cache;
};

static struct client client_open(void)
{
	struct ibv_pd *pd = open_pd(NULL);

	return (struct client){ .loop = loopback_open(pd), .cache = cache_open(pd, 0) };
}

static uint32_t hold(struct client *client, char *start, size_t length)
{
	uint32_t slot;

	require(!cache_acquire(&client->cache, start, length, LOCAL_ACCESS, &slot));
	return slot;
}

/* Leaves an idle entry, and returns its slot. */
static uint32_t use(struct client *client, char *start, size_t length)
{
	uint32_t slot = hold(client, start, length);

	cache_release(&client->cache, slot);
	return slot;
}

static bool slot_moves_data(struct client *client, uint32_t slot, char *start, size_t length)
{
	return key_moves_data(&client->loop, LKEY, client->cache.slots[slot].lkey, start, length);
}

static bool acquire_moves_data(struct client *client, char *start, size_t length)
{
	uint32_t slot = hold(client, start, length);
	bool moves = slot_moves_data(client, slot, start, length);

	cache_release(&client->cache, slot);
	return moves;
}

static uint64_t deaths(struct client *client, enum pindown_cause cause)
{
	return cache_query(&client->cache).counters.deaths[cause];
}

/* A stopped process with idle entries, and one held chunk. */
struct sleeper {
	size_t idle_bytes;
	const char *cgroup;
	uid_t uid;
};

/* Once it is continued, checks that whatever was reclaimed kept its data. */
static int run_sleeper(const struct sleeper *sleeper)
{
	size_t i, nr_chunks = sleeper->idle_bytes / CHUNK, last_page = CHUNK - PAGE;
	char **chunks = calloc(nr_chunks, sizeof(*chunks)), *held = map_buffer(CHUNK);
	struct pindown_ioc_acquire probe = acquire_request(held, CHUNK, LOCAL_ACCESS);
	uint32_t held_slot, slot;
	struct client client;

	require(chunks);
	if (sleeper->cgroup)
		enter_cgroup(sleeper->cgroup);
	if (sleeper->uid)
		become(sleeper->uid);
	client = client_open();
	held_slot = hold(&client, held, CHUNK);
	for (i = 0; i < nr_chunks; i++) {
		chunks[i] = map_buffer(CHUNK);
		fill_page(chunks[i] + last_page, i);
		use(&client, chunks[i], CHUNK);
	}

	raise(SIGSTOP);

	for (i = 0; i < nr_chunks; i++) {
		slot = hold(&client, chunks[i], CHUNK);
		require(loopback_read(&client.loop, LKEY, client.cache.slots[slot].lkey,
				      chunks[i] + last_page));
		require(page_is_filled(client.loop.page, i));
		cache_release(&client.cache, slot);
	}
	probe.flags = PINDOWN_ACQUIRE_PROBE;
	require(!pindown_ioctl(client.cache.fd, PINDOWN_IOC_ACQUIRE, &probe));
	require(slot_moves_data(&client, held_slot, held, PAGE));
	return 0;
}

FIXTURE(reclaim) {
	pid_t sleepers[MAX_SLEEPERS];
	int nr_sleepers;
	unsigned long oom_kills;
};

FIXTURE_SETUP(reclaim)
{
	/* Neither age nor background compaction may be what frees the pins. */
	change_setting(PARAMETERS "idle_ms", "0");
	if (exists(VM "compaction_proactiveness"))
		change_setting(VM "compaction_proactiveness", "0");
	/* Nor fragmentation, which wakes kswapd while plenty of memory is free. */
	change_setting(VM "watermark_boost_factor", "0");
	self->oom_kills = read_number("/proc/vmstat", "oom_kill ");
}

FIXTURE_TEARDOWN(reclaim)
{
	while (self->nr_sleepers--) {
		pid_t pid = self->sleepers[self->nr_sleepers];

		/* Unless the test has already waited for it. */
		if (!waitpid(pid, NULL, WNOHANG) && !kill(pid, SIGKILL))
			wait_for(pid);
	}
	undo_changes();
	EXPECT_EQ(self->oom_kills, read_number("/proc/vmstat", "oom_kill "));
}

static pid_t start_sleeper(FIXTURE_DATA(reclaim) * self, struct sleeper sleeper)
{
	pid_t pid = spawn(run_sleeper(&sleeper));
	int status;

	require(self->nr_sleepers < MAX_SLEEPERS);
	self->sleepers[self->nr_sleepers++] = pid;
	require(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
	return pid;
}

static int finish_sleeper(pid_t pid)
{
	kill(pid, SIGCONT);
	return wait_for(pid);
}

static int lock_memory(const char *cgroup, size_t bytes)
{
	if (cgroup)
		enter_cgroup(cgroup);
	write_file("/proc/self/oom_score_adj", "1000");
	return mlock(map_buffer(bytes), bytes) ? errno : 0;
}

/*
 * Without MGLRU, Linux 6.12 can OOM-kill a cgroup whose pages were all pinned
 * once, cache or no cache. Pinning marks a page as referenced, so one round of
 * reclaim activates them all. shrink_lruvec() scans nothing if only the active
 * anonymous list has pages, and refills the inactive one only when statistics
 * that are up to two seconds old call it low. A charge gives up long before.
 * Pages that look unused stay on the inactive list, pinned or not.
 */
static void keep_pages_inactive(pid_t pid)
{
	char clear_refs[64];

	snprintf(clear_refs, sizeof(clear_refs), "/proc/%d/clear_refs", pid);
	if (!exists(MGLRU) || has_line(MGLRU, "0x0000"))
		write_file(clear_refs, "1");
}

static bool has_swap(size_t bytes)
{
	return read_number("/proc/meminfo", "SwapFree:") * 1024 >= bytes;
}

static size_t node_memory(int node)
{
	char path[64], label[32];

	snprintf(path, sizeof(path), NODES "node%d/meminfo", node);
	snprintf(label, sizeof(label), "Node %d MemTotal:", node);
	return exists(path) ? read_number(path, label) * 1024 : 0;
}

static bool has_two_nodes(size_t bytes_each)
{
	return node_memory(0) >= bytes_each && node_memory(1) >= bytes_each;
}

/* Returns whether all pages that are present got there. */
static bool bind_to_node(char *start, size_t length, int node)
{
	unsigned long mask = 1UL << node;

	return !syscall(SYS_mbind, start, length, MPOL_BIND, &mask, 8 * sizeof(mask),
			MPOL_MF_MOVE | MPOL_MF_STRICT);
}

static int node_of(char *page)
{
	int node;

	require(!syscall(SYS_get_mempolicy, &node, NULL, 0UL, page, MPOL_F_NODE | MPOL_F_ADDR));
	return node;
}

static bool move_page_to_node(char *page, int node)
{
	int status;

	syscall(SYS_move_pages, 0, 1UL, &page, &node, &status, MPOL_MF_MOVE);
	return node_of(page) == node;
}

TEST_F(reclaim, a_stopped_process_gives_its_pins_to_the_machine)
{
	size_t tenth = total_memory() / 10, before, after;
	pid_t sleeper;

	if (!has_swap(total_memory()))
		SKIP(return, "needs as much swap as memory");
	/* Or the pressure would begin while the sleeper is still filling its cache. */
	write_file(VM "drop_caches", "3");
	sleeper = start_sleeper(self, (struct sleeper){ .idle_bytes = 6 * tenth });

	before = pinned_bytes(sleeper);
	EXPECT_EQ(0, in_child(lock_memory(NULL, 7 * tenth)));
	after = pinned_bytes(sleeper);
	TH_LOG("VmPin %zu MiB, then %zu MiB", before / MiB, after / MiB);

	EXPECT_GE(before, 6 * tenth);
	EXPECT_GE(after, CHUNK);
	EXPECT_LT(after, 3 * tenth);
	EXPECT_EQ(0, finish_sleeper(sleeper));
}

TEST_F(reclaim, pressure_in_one_cgroup_leaves_another_alone)
{
	size_t untouched, before, after;
	pid_t bystander, sleeper;

	if (!has_memory_cgroups())
		SKIP(return, "needs cgroup v2 with CONFIG_MEMCG");
	if (!has_swap(100 * MiB))
		SKIP(return, "needs 100 MiB of swap");
	create_cgroup(OTHER_CGROUP);
	create_cgroup(JOB_CGROUP);
	limit_cgroup(JOB_CGROUP, 100 * MiB);
	bystander = start_sleeper(self, (struct sleeper){ 25 * MiB, .cgroup = OTHER_CGROUP });
	untouched = pinned_bytes(bystander);
	sleeper = start_sleeper(self, (struct sleeper){ 60 * MiB, .cgroup = JOB_CGROUP });
	keep_pages_inactive(sleeper);

	before = pinned_bytes(sleeper);
	EXPECT_EQ(0, in_child(lock_memory(JOB_CGROUP, 70 * MiB)));
	after = pinned_bytes(sleeper);
	TH_LOG("VmPin %zu MiB, then %zu MiB", before / MiB, after / MiB);

	EXPECT_GE(before, 60 * MiB);
	EXPECT_GE(after, CHUNK);
	EXPECT_LT(after, 30 * MiB);
	EXPECT_EQ(untouched, pinned_bytes(bystander));
	EXPECT_EQ(0, finish_sleeper(sleeper));
	EXPECT_EQ(0, finish_sleeper(bystander));
}

static int register_in_job_cgroup(size_t bytes)
{
	char *first = map_buffer(CHUNK);
	struct client client;
	size_t done;

	enter_cgroup(JOB_CGROUP);
	client = client_open();
	use(&client, first, CHUNK);
	for (done = CHUNK; done < bytes; done += CHUNK) {
		keep_pages_inactive(getpid());
		use(&client, map_buffer(CHUNK), CHUNK);
	}
	require(deaths(&client, PINDOWN_CAUSE_PRESSURE) > 0);
	require(acquire_moves_data(&client, first, PAGE));
	return 0;
}

TEST_F(reclaim, a_registration_under_pressure_reclaims_its_own_idle_pins)
{
	if (!has_memory_cgroups())
		SKIP(return, "needs cgroup v2 with CONFIG_MEMCG");
	if (!has_swap(96 * MiB))
		SKIP(return, "needs 96 MiB of swap");
	create_cgroup(JOB_CGROUP);
	limit_cgroup(JOB_CGROUP, 48 * MiB);
	EXPECT_EQ(0, in_child(register_in_job_cgroup(96 * MiB)));
}

/* The pages scanned by compaction that somebody waits for. */
static unsigned long direct_compaction(void)
{
	if (!exists(VM "compact_memory"))
		return 0;
	return read_number("/proc/vmstat", "compact_migrate_scanned ") -
	       read_number("/proc/vmstat", "compact_daemon_migrate_scanned ");
}

static int count_dead(struct client *client, const uint32_t slots[NUMA_CHUNKS])
{
	int i, dead = 0;

	for (i = 0; i < NUMA_CHUNKS; i++)
		dead += is_dead(&client->cache, slots[i]);
	return dead;
}

#define SPOILT 2

/* Node 0's entries are the oldest and as idle as any: only their node can spare them. */
static int fill_node_1(size_t filler_size)
{
	char *chunks[2][NUMA_CHUNKS], *filler;
	uint32_t slots[2][NUMA_CHUNKS];
	unsigned long compaction;
	struct client client;
	size_t offset;
	int node, i;

	/* Node 0 must have no reason of its own to reclaim. */
	write_file(VM "drop_caches", "3");

	compaction = direct_compaction();
	client = client_open();
	for (node = 0; node < 2; node++) {
		for (i = 0; i < NUMA_CHUNKS; i++) {
			chunks[node][i] = map_buffer(CHUNK);
			require(bind_to_node(chunks[node][i], CHUNK, node));
			slots[node][i] = use(&client, chunks[node][i], CHUNK);
		}
	}

	filler = map_buffer(filler_size);
	require(bind_to_node(filler, filler_size, 1));
	for (offset = 0; offset < filler_size; offset += PAGE)
		filler[offset] = 1;
	unmap_buffer(filler, filler_size);

	require(deaths(&client, PINDOWN_CAUSE_PRESSURE) && count_dead(&client, slots[1]));
	/* Compaction frees idle pins on every node. */
	if (count_dead(&client, slots[0]) && direct_compaction() != compaction)
		return SPOILT;
	require(!count_dead(&client, slots[0]));
	for (i = 0; i < NUMA_CHUNKS; i++)
		use(&client, chunks[0][i], CHUNK);
	require(cache_query(&client.cache).counters.misses == 2 * NUMA_CHUNKS);
	return 0;
}

TEST_F(reclaim, pressure_on_one_numa_node_leaves_the_other_alone)
{
	size_t filler_size = node_memory(1) / CHUNK * 11 / 10 * CHUNK;
	int tries = 0, status;

	if (!has_two_nodes(4 * NUMA_CHUNKS * CHUNK))
		SKIP(return, "needs CONFIG_NUMA, and two nodes of 128 MiB");
	if (!has_swap(filler_size))
		SKIP(return, "needs more swap than node 1 has memory");
	while ((status = in_child(fill_node_1(filler_size))) == SPOILT && ++tries < 3)
		TH_LOG("compaction spoilt try %d", tries);
	EXPECT_EQ(0, status);
}

TEST_F(reclaim, an_attempt_to_migrate_unpins_so_that_a_retry_succeeds)
{
	size_t size = 16 * PAGE;
	char *buffer = map_buffer(size);
	struct client client;

	if (!has_two_nodes(size))
		SKIP(return, "needs CONFIG_NUMA, and two nodes with memory");
	client = client_open();
	ASSERT_TRUE(bind_to_node(buffer, size, 0));
	use(&client, buffer, size);

	EXPECT_TRUE(eventually(bind_to_node(buffer, size, 1)));
	EXPECT_EQ(1, node_of(buffer));
	EXPECT_EQ(1, deaths(&client, PINDOWN_CAUSE_CHANGE));
	EXPECT_TRUE(acquire_moves_data(&client, buffer, size));

	EXPECT_TRUE(eventually(move_page_to_node(buffer, 0)));
	EXPECT_EQ(2, deaths(&client, PINDOWN_CAUSE_CHANGE));
	EXPECT_TRUE(acquire_moves_data(&client, buffer, size));
}

static size_t huge_bytes_mapped(void)
{
	return read_number("/proc/self/smaps_rollup", "AnonHugePages:") * 1024;
}

/* The attempt fails and leaves the page in place, just as a harmless split would. */
TEST_F(reclaim, an_attempt_to_migrate_a_huge_page_unpins_it_too)
{
	size_t huge_size, mapped;
	struct client client;
	char *buffer, *huge;

	if (!exists(THP "hpage_pmd_size"))
		SKIP(return, "needs CONFIG_TRANSPARENT_HUGEPAGE");
	huge_size = read_number(THP "hpage_pmd_size", "");
	if (!has_two_nodes(3 * huge_size))
		SKIP(return, "needs CONFIG_NUMA, and two nodes of %zu MiB", 3 * huge_size / MiB);

	client = client_open();
	buffer = map_buffer(2 * huge_size);
	huge = buffer + -(uintptr_t)buffer % huge_size;
	ASSERT_TRUE(bind_to_node(buffer, 2 * huge_size, 0));
	ASSERT_EQ(0, madvise(buffer, 2 * huge_size, MADV_HUGEPAGE));
	mapped = huge_bytes_mapped();
	fill_page(huge, 1);
	if (huge_bytes_mapped() < mapped + huge_size)
		SKIP(return, "transparent huge pages are off, or node 0 has none free");

	use(&client, huge, PAGE);
	ASSERT_EQ(huge_size, cache_query(&client.cache).bytes);
	EXPECT_TRUE(eventually(bind_to_node(buffer, 2 * huge_size, 1)));
	EXPECT_EQ(1, deaths(&client, PINDOWN_CAUSE_CHANGE));
	EXPECT_TRUE(acquire_moves_data(&client, huge, PAGE));
}

TEST_F(reclaim, compaction_gets_idle_pins_out_of_its_way)
{
	char *held = map_buffer(PAGE);
	struct client client;
	size_t pinned;
	uint32_t slot;

	if (!exists(VM "compact_memory"))
		SKIP(return, "needs CONFIG_COMPACTION");
	client = client_open();
	pinned = pinned_bytes(getpid());
	use(&client, map_buffer(CHUNK), CHUNK);
	slot = hold(&client, held, PAGE);

	write_file(VM "compact_memory", "1");
	EXPECT_TRUE(eventually(pinned_bytes(getpid()) == pinned + PAGE));
	EXPECT_TRUE(slot_moves_data(&client, slot, held, PAGE));
}

TEST_F(reclaim, at_the_nodes_limit_the_heaviest_user_pays)
{
	pid_t first, light, heavy;
	size_t kept;

	change_setting(PARAMETERS "node_bytes", "48M");
	first = start_sleeper(self, (struct sleeper){ 44 * MiB, .uid = 1001 });
	light = start_sleeper(self, (struct sleeper){ 8 * MiB, .uid = 1002 });
	kept = pinned_bytes(light);
	heavy = start_sleeper(self, (struct sleeper){ 80 * MiB, .uid = 1003 });

	EXPECT_GE(kept, 12 * MiB);
	EXPECT_EQ(kept, pinned_bytes(light));
	EXPECT_TRUE(eventually(pinned_bytes(first) + pinned_bytes(heavy) < 38 * MiB));
	EXPECT_GE(pinned_bytes(first), 16 * MiB);
	EXPECT_GE(pinned_bytes(heavy), 16 * MiB);
}

TEST_F(reclaim, a_users_processes_share_one_limit)
{
	pid_t first, second;

	change_setting(PARAMETERS "user_entries", "6");
	first = start_sleeper(self, (struct sleeper){ 5 * CHUNK, .uid = 1001 });
	second = start_sleeper(self, (struct sleeper){ 5 * CHUNK, .uid = 1001 });

	EXPECT_TRUE(eventually(pinned_bytes(first) + pinned_bytes(second) < 7 * CHUNK));
	EXPECT_GE(pinned_bytes(second), 3 * CHUNK);
}

int main(int argc, char **argv)
{
	if (!in_guest())
		ksft_exit_skip("changes the machine's settings: needs pindown_guest\n");
	return test_harness_run(argc, argv);
}
