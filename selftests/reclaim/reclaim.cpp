// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Idle pins going back to a node that needs them. The plan gives this a small guest with swap.
#include "support/cached.hpp"

#include <numaif.h>
#include <sys/wait.h>
#include <unistd.h>

extern "C" {
#include <ucs/memory/rcache.h>
}

#include <filesystem>
#include <iostream>

using namespace pindown;
using namespace pindown::test;

namespace {

constexpr size_t chunk = 4 * MiB;

size_t node_memory() { return sysconf(_SC_PHYS_PAGES) * page; }

long vmstat(const std::string &name) {
    std::string all = read_file("/proc/vmstat");
    return std::stol(all.substr(all.find('\n' + name + ' ') + name.size() + 2));
}

class Cgroup {
public:
    Cgroup(const std::string &name, const std::string &file, const std::string &limit)
        : path_("/sys/fs/cgroup/" + name) {
        write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory +rdma");
        std::filesystem::create_directory(path_);
        write_file(path_ + "/" + file, limit);
    }
    Cgroup(const Cgroup &) = delete;
    ~Cgroup() { rmdir(path_.c_str()); }

    void enter() const { write_file(path_ + "/cgroup.procs", "0"); }
    [[nodiscard]] std::string read(const std::string &file) const {
        return read_file(path_ + "/" + file);
    }

private:
    std::string path_;
};

// A child that stops itself once it is ready, and whose body goes on when it is continued.
class Stopped {
public:
    explicit Stopped(const std::function<int()> &body) : pid_(spawn(body)) {
        int status = 0;
        waitpid(pid_, &status, WUNTRACED);
        BOOST_TEST_REQUIRE(WIFSTOPPED(status));
    }
    Stopped(const Stopped &) = delete;
    ~Stopped() {
        if (pid_ != 0 && kill(pid_, SIGKILL) == 0)
            waitpid(pid_, nullptr, 0);
    }

    [[nodiscard]] size_t pinned() const { return pinned_bytes(pid_); }
    void age_pages() const { write_file("/proc/" + std::to_string(pid_) + "/clear_refs", "1"); }
    int finish() {
        kill(pid_, SIGCONT);
        return wait_for(std::exchange(pid_, 0));
    }

private:
    pid_t pid_;
};

// Caches bytes of idle buffers beside one held one, stops, and then checks them all.
int sleep_on(size_t bytes) {
    Cached own;
    Buffer held(chunk);
    Lease lease = own.cache.acquire(held.data(), chunk, local_access);
    auto all = buffers(bytes / chunk, chunk);
    for (size_t i = 0; i < all.size(); i++) {
        fill(all[i].bytes().last(page), i);
        use(own.cache, all[i].bytes());
    }
    raise(SIGSTOP);
    for (size_t i = 0; i < all.size(); i++) {
        Lease again = own.cache.acquire(all[i].data(), chunk, local_access);
        if (own.loop.local_read(iova_of(all[i].bytes().last(page).data()), page, again.lkey()) !=
            pattern(page, i))
            return 1;
    }
    return has(own.cache, held.bytes()) &&
                   lkey_moves(own.loop, held.bytes().first(page), lease.lkey())
               ? 0
               : 2;
}

// The same work on UCX's cache, with real registrations behind it.
int sleep_on_ucx(size_t bytes) {
    Device device;
    static ucs_rcache_ops_t operations{};
    operations.mem_reg = [](void *pd, ucs_rcache_t *, void *, ucs_rcache_region_t *region,
                            uint16_t) {
        return ibv_reg_mr(static_cast<ibv_pd *>(pd), std::bit_cast<void *>(region->super.start),
                          region->super.end - region->super.start, local_access) != nullptr
                   ? UCS_OK
                   : UCS_ERR_IO_ERROR;
    };
    operations.mem_dereg = [](void *, ucs_rcache_t *, ucs_rcache_region_t *) { abort(); };
    ucs_rcache_params_t parameters{};
    parameters.region_struct_size = sizeof(ucs_rcache_region_t);
    parameters.alignment = parameters.max_alignment = page;
    parameters.ops = &operations;
    parameters.context = device.pd();
    parameters.max_regions = parameters.max_size = parameters.max_unreleased = SIZE_MAX;
    ucs_rcache_t *cache = nullptr;
    if (ucs_rcache_create(&parameters, "peer", nullptr, &cache) != UCS_OK)
        return 1;
    auto all = buffers(bytes / chunk, chunk);
    for (const Buffer &buffer : all) {
        ucs_rcache_region_t *region = nullptr;
        if (ucs_rcache_get(cache, buffer.data(), chunk, PROT_READ | PROT_WRITE, nullptr, &region) !=
            UCS_OK)
            return 1;
        ucs_rcache_region_put(cache, region);
    }
    return raise(SIGSTOP);
}

int lock_memory(size_t bytes) {
    write_file("/proc/self/oom_score_adj", "1000");
    Buffer buffer(bytes);
    return mlock(buffer.data(), bytes) == 0 ? 0 : 1;
}

// Runs the lock, and says what the sleeper had pinned before it and after.
int squeeze(const Stopped &sleeper, const std::function<int()> &lock, size_t &before,
            size_t &after) {
    before = sleeper.pinned();
    int status = in_child(lock);
    after = sleeper.pinned();
    std::cout << "# VmPin " << before / MiB << " MiB, then " << after / MiB
              << " MiB; mlock's status " << status << std::endl;
    return status;
}

int node_of(const Buffer &buffer) {
    int node = -1;
    get_mempolicy(&node, nullptr, 0, buffer.data(), MPOL_F_NODE | MPOL_F_ADDR);
    return node;
}

bool bind(const Buffer &buffer, int node) {
    unsigned long mask = 1UL << node;
    return mbind(buffer.data(), buffer.size(), MPOL_BIND, &mask, 64,
                 MPOL_MF_MOVE | MPOL_MF_STRICT) == 0;
}

struct Guest {
    Setting no_idle_time = module_parameter("idle_ms", "0");
    // Or compaction, which has a test of its own, could be what frees the pins.
    Setting no_compaction{"/proc/sys/vm/compaction_proactiveness", "0"};
    size_t before = 0, after = 0;
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(reclaim, Guest)

BOOST_AUTO_TEST_CASE(a_stopped_process_gives_its_pins_to_the_node) {
    long kills = vmstat("oom_kill");
    // Or the pressure would begin while the sleeper is still filling its cache.
    write_file("/proc/sys/vm/drop_caches", "3");
    Stopped sleeper([] { return sleep_on(node_memory() * 6 / 10); });
    BOOST_TEST(squeeze(
                   sleeper, [] { return lock_memory(node_memory() * 7 / 10); }, before, after) ==
               0);
    BOOST_TEST(before >= node_memory() * 6 / 10);
    BOOST_TEST((after >= chunk && after < node_memory() * 3 / 10));
    BOOST_TEST(sleeper.finish() == 0);
    BOOST_TEST(vmstat("oom_kill") == kills);
}

BOOST_AUTO_TEST_CASE(pressure_in_one_cgroup_leaves_another_alone) {
    constexpr size_t limit = 100 * MiB;
    long kills = vmstat("oom_kill");
    Cgroup job("job", "memory.max", std::to_string(limit)), other("other", "memory.max", "max");
    Stopped bystander([&] { return other.enter(), sleep_on(limit / 4); });
    size_t untouched = bystander.pinned();
    Stopped sleeper([&] { return job.enter(), sleep_on(limit * 6 / 10); });
    // Without MGLRU, 6.12 can kill here with no cache at all: one pass activates every page that
    // was ever pinned, and its statistics are too old to show that the inactive list is empty.
    if (!std::filesystem::exists("/sys/kernel/mm/lru_gen"))
        sleeper.age_pages();
    BOOST_TEST(
        squeeze(
            sleeper, [&] { return job.enter(), lock_memory(limit * 7 / 10); }, before, after) == 0);
    BOOST_TEST((before >= limit * 6 / 10 && after >= chunk && after < limit * 3 / 10));
    BOOST_TEST(bystander.pinned() == untouched);
    BOOST_TEST((sleeper.finish() == 0 && bystander.finish() == 0));
    BOOST_TEST(vmstat("oom_kill") == kills);
}

BOOST_AUTO_TEST_CASE(for_comparison_ucx_keeps_its_pins_and_the_locker_is_killed) {
    Stopped sleeper([] { return sleep_on_ucx(node_memory() * 6 / 10); });
    BOOST_TEST(squeeze(
                   sleeper, [] { return lock_memory(node_memory() * 7 / 10); }, before, after) ==
               128 + SIGKILL);
    BOOST_TEST(after == before);
}

BOOST_AUTO_TEST_CASE(a_registration_under_pressure_reclaims_its_own_idle_pins) {
    Cgroup job("job", "memory.max", "48M");
    BOOST_TEST(in_child([&] {
                   job.enter();
                   Cached own;
                   auto all = buffers(24, chunk);
                   for (const Buffer &buffer : all)
                       use(own.cache, buffer.bytes());
                   return own.cache.stats().evictions > 0 && own.moves(all[0].bytes().first(page))
                              ? 0
                              : 1;
               }) == 0);
}

BOOST_AUTO_TEST_CASE(pressure_on_one_numa_node_leaves_the_other_alone) {
    Cached own;
    auto near = buffers(8, chunk), far = buffers(8, chunk);
    for (size_t i = 0; i < near.size(); i++) {
        BOOST_TEST_REQUIRE((bind(near[i], 0) && bind(far[i], 1)));
        use(own.cache, near[i].bytes());
        use(own.cache, far[i].bytes());
    }
    Buffer filler(node_memory() * 55 / 100);
    BOOST_TEST_REQUIRE(bind(filler, 1));
    for (size_t offset = 0; offset < filler.size(); offset += page) {
        filler.data()[offset] = std::byte{1};
        // In use, so that compaction is no reason for them to go.
        if (offset % MiB == 0)
            for (const Buffer &buffer : near)
                use(own.cache, buffer.bytes());
    }
    BOOST_TEST(own.cache.stats().evictions > 0U);
    BOOST_TEST(own.cache.stats().misses == near.size() + far.size());
}

BOOST_AUTO_TEST_CASE(an_attempt_to_migrate_unpins_so_that_a_retry_succeeds) {
    Cached own;
    Buffer buffer(16 * page);
    BOOST_TEST_REQUIRE(bind(buffer, 0));
    use(own.cache, buffer.bytes());
    BOOST_TEST(eventually([&] { return bind(buffer, 1); }));
    BOOST_TEST((node_of(buffer) == 1 && own.cache.stats().invalidations == 1));

    BOOST_TEST(own.moves(buffer.bytes()));
    void *first = buffer.data();
    int node = 0, status = 0;
    BOOST_TEST(eventually([&] {
        move_pages(0, 1, &first, &node, &status, MPOL_MF_MOVE);
        return node_of(buffer) == 0;
    }));
    BOOST_TEST(own.cache.stats().invalidations == 2U);
    BOOST_TEST(own.moves(buffer.bytes()));
}

// The attempt fails and leaves the page in place, just as a harmless split would.
BOOST_AUTO_TEST_CASE(so_does_an_attempt_to_migrate_a_huge_page) {
    Cached own;
    Buffer buffer(2 * huge_page);
    auto block = buffer.block();
    BOOST_TEST_REQUIRE(
        (bind(buffer, 0) && madvise(buffer.data(), buffer.size(), MADV_HUGEPAGE) == 0));
    BOOST_TEST_REQUIRE(madvise(buffer.data(), buffer.size(), MADV_DONTNEED) == 0);
    use(own.cache, block.first(page));
    BOOST_TEST_REQUIRE(own.cache.stats().bytes == huge_page);
    BOOST_TEST(eventually([&] { return bind(buffer, 1); }));
    BOOST_TEST(own.cache.stats().invalidations == 1U);
    BOOST_TEST(own.moves(block.first(page)));
}

BOOST_AUTO_TEST_CASE(compaction_gets_idle_pins_out_of_its_way) {
    Cached own;
    Buffer idle(chunk), held(page);
    use(own.cache, idle.bytes());
    Lease lease = own.cache.acquire(held.data(), page, local_access);
    write_file("/proc/sys/vm/compact_memory", "1");
    BOOST_TEST(eventually([&] { return own.pinned() == page; }));
    BOOST_TEST(lkey_moves(own.loop, held.bytes(), lease.lkey()));
}

BOOST_AUTO_TEST_CASE(at_the_nodes_limit_the_heaviest_user_pays) {
    Setting limit = module_parameter("node_bytes", "48M");
    auto as = [](uid_t uid, size_t bytes) { return [=] { return become(uid), sleep_on(bytes); }; };
    Stopped first(as(1001, 44 * MiB));
    Stopped light(as(1002, 8 * MiB));
    size_t kept = light.pinned();
    Stopped heavy(as(1003, 80 * MiB));
    BOOST_TEST(kept >= 12 * MiB);
    BOOST_TEST(light.pinned() == kept);
    BOOST_TEST(eventually([&] { return first.pinned() + heavy.pinned() < 38 * MiB; }));
    BOOST_TEST((first.pinned() >= 16 * MiB && heavy.pinned() >= 16 * MiB));
}

BOOST_AUTO_TEST_CASE(a_users_processes_share_one_limit) {
    Setting limit = module_parameter("user_entries", "6");
    Stopped first([] { return become(1001), sleep_on(5 * chunk); });
    Stopped second([] { return become(1001), sleep_on(5 * chunk); });
    BOOST_TEST(eventually([&] { return first.pinned() + second.pinned() < 7 * chunk; }));
    BOOST_TEST(second.pinned() >= 3 * chunk);
}

BOOST_AUTO_TEST_CASE(the_rdma_cgroup_counts_entries_and_idle_ones_give_way) {
    Cgroup job("job", "rdma.max", Device().name() + " hca_object=16");
    BOOST_TEST(
        in_child([&] {
            job.enter();
            Device device;
            Cache cache(device.pd(), required_options());
            auto all = buffers(40, page);
            auto objects = [&] {
                std::string now = job.read("rdma.current");
                return std::stoi(now.substr(now.find("hca_object=") + strlen("hca_object=")));
            };
            int at_start = objects();
            use(cache, all[0].bytes());
            if (objects() != at_start + 1)
                return 1;
            for (const Buffer &buffer : all)
                use(cache, buffer.bytes());
            if (cache.stats().uncached != 0)
                return 2;

            pindown_lease lease;
            for (const Buffer &buffer : all)
                if (pindown_acquire(cache.get(), buffer.data(), page, local_access, &lease) != 0)
                    return strstr(pindown_last_error(), "rdma cgroup") != nullptr ? 0 : 3;
            return 4;
        }) == 0);
}

// The plan runs the suite under the shim for this test's sake.
BOOST_AUTO_TEST_CASE(idle_entries_give_way_to_queues_and_to_what_is_passed_on) {
    Cgroup job("job", "rdma.max", Device().name() + " hca_object=16");
    BOOST_TEST(in_child([&] {
                   job.enter();
                   Device device;
                   Cache cache(device.pd(), required_options());
                   auto all = buffers(16, page);
                   auto fill_up = [&] {
                       pindown_lease lease;
                       for (const Buffer &buffer : all)
                           if (pindown_acquire_cached(cache.get(), buffer.data(), page,
                                                      iova_of(buffer.data()), 0, &lease) == 0)
                               pindown_release(cache.get(), &lease);
                       return cache.stats().entries < all.size();
                   };
                   ibv_cq *cq = fill_up() ? ibv_create_cq(device.context(), 4, nullptr, nullptr, 0)
                                          : nullptr;
                   ibv_qp_init_attr qp{nullptr, cq, cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
                   ibv_srq_init_attr srq{nullptr, {1, 1, 0}};
                   return cq != nullptr && fill_up() &&
                                  ibv_create_qp(device.pd(), &qp) != nullptr && fill_up() &&
                                  ibv_create_srq(device.pd(), &srq) != nullptr && fill_up() &&
                                  ibv_reg_mr(device.pd(), all[0].data(), page,
                                             IBV_ACCESS_MW_BIND) != nullptr
                              ? 0
                              : 1;
               }) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
