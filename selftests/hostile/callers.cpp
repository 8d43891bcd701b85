// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Callers that misuse the device, or that have bad luck in the middle of a call.
#include "support/raw.hpp"

#include <pindown.hpp>

#include <boost/test/unit_test.hpp>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <thread>

using namespace pindown::test;

namespace {

constexpr size_t table_size = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);

// A cache with one held entry. Every test must leave the device's MRs as it found them.
struct Fixture {
    Fixture() {
        BOOST_REQUIRE_MESSAGE(in_guest(), "runs only under tools/vm");
        BOOST_REQUIRE(raw.acquire(buffer.data(), buffer.size(), remote_access, slot) == 0);
        mrs = device_mrs();
    }
    void teardown() {
        BOOST_TEST(eventually([&] { return device_mrs() == mrs; }));
        BOOST_TEST(rkey_moves(loop, buffer.bytes(), raw.slots[slot].rkey));
        BOOST_TEST((raw.word(slot) & PINDOWN_WORD_DEAD) == 0U);
    }

    Device device;
    Loopback loop{device.pd()};
    RawCache raw{device.pd()};
    Buffer buffer{2 * page};
    uint32_t slot = 0;
    size_t mrs = 0;
};

template <typename Argument>
int attempt(int fd, unsigned long request, Argument argument) {
    return call(fd, request, argument);
}

// Boost's checks do not leave a child, so it counts them, and exits with the first that failed.
class Checks {
public:
    void operator()(bool good) {
        count_++;
        first_failure = first_failure != 0 || good ? first_failure : count_;
    }
    int first_failure = 0;

private:
    int count_ = 0;
};

// Registers anew for as long as that works, and gives the errno that ended it.
int register_forever(const RawCache &cache, int ready) {
    Buffer large(2 * MiB);
    for (;; large.map()) {
        uint32_t slot = 0;
        if (int error = cache.acquire(large.data(), large.size(), local_access, slot))
            return error;
        cache.release(slot);
        close(std::exchange(ready, -1));
    }
}

// Returns once the child has closed its argument.
pid_t spawn_until_ready(const std::function<int(int)> &body) {
    int ready[2];
    BOOST_REQUIRE(pipe(ready) == 0);
    pid_t child = spawn([&] { return body(ready[1]); });
    close(ready[1]);
    char nothing = 0;
    BOOST_TEST(read(ready[0], &nothing, 1) == 0);
    close(ready[0]);
    return child;
}

// NOLINTNEXTLINE(cert-env33-c): fixed commands, in a guest
bool shell(const std::string &command) { return system(command.c_str()) == 0; }

} // namespace

BOOST_FIXTURE_TEST_SUITE(callers, Fixture)

BOOST_AUTO_TEST_CASE(a_descriptor_is_useless_in_another_process) {
    auto misuse = [&] {
        Checks check;
        uint32_t other = 0;
        become(nobody);
        check(raw.acquire(buffer.data(), buffer.size(), remote_access, other) == EPERM);
        check(attempt(raw.fd, PINDOWN_IOC_DETACH, pindown_ioc_detach{}) == EPERM);
        check(attempt(raw.fd, PINDOWN_IOC_COLLECT, pindown_ioc_collect{}) == EPERM);
        check(attempt(raw.fd, PINDOWN_IOC_COMMIT, pindown_ioc_commit{0, slot, 1, 1, 1}) == EPERM);
        check(attempt(raw.fd, PINDOWN_IOC_REAP, pindown_ioc_reap{0, slot}) == EPERM);
        check(attempt(raw.fd, PINDOWN_IOC_INVALIDATE,
                      pindown_ioc_invalidate{0, 0, iova_of(buffer.data()), page, 0, 0}) == EPERM);
        check(attempt(raw.fd, PINDOWN_IOC_CONFIGURE,
                      pindown_ioc_configure{0, PINDOWN_POLICY_OFF, 0, 0, 0}) == EPERM);
        pindown_entry_info entry{};
        for (uint32_t id : {0U, raw.id}) {
            int refusal = id == 0 ? EPERM : ESRCH;
            pindown_ioc_query query{};
            query.id = id;
            check(call(raw.fd, PINDOWN_IOC_QUERY, query) == refusal);
            check(attempt(raw.fd, PINDOWN_IOC_FLUSH, pindown_ioc_flush{0, 0, 0, id, 0}) == refusal);
            check(attempt(raw.fd, PINDOWN_IOC_LIST,
                          pindown_ioc_list{0, id, 0, 1, iova_of(&entry)}) == refusal);
        }
        for (off_t offset : {PINDOWN_MMAP_SLOTS, PINDOWN_MMAP_WORDS})
            check(mmap(nullptr, table_size, PROT_READ, MAP_SHARED, raw.fd, offset) == MAP_FAILED);
        return check.first_failure;
    };
    BOOST_TEST(in_child(misuse) == 0);
}

BOOST_AUTO_TEST_CASE(nobody_attaches_the_pd_of_another) {
    pindown_ioc_attach theirs = attach_request(device.pd());
    auto steal = [&] {
        Checks check;
        become(nobody);
        Device own;
        pindown_ioc_attach request = theirs;
        request.uverbs_fd = own.context()->cmd_fd;
        int fd = open("/dev/pindown", O_RDWR);
        for (request.pd_handle = 0; request.pd_handle < 16; request.pd_handle++)
            check(attempt(fd, PINDOWN_IOC_ATTACH, request) == ENOENT);
        request = theirs;
        request.uverbs_fd = fd;
        check(attempt(fd, PINDOWN_IOC_ATTACH, request) == ENOTSOCK);
        return check.first_failure;
    };
    BOOST_TEST(in_child(steal) == 0);
}

BOOST_AUTO_TEST_CASE(the_slots_cannot_be_written) {
    void *slots = const_cast<pindown_slot *>(raw.slots);
    BOOST_TEST(mmap(nullptr, table_size, PROT_READ | PROT_WRITE, MAP_SHARED, raw.fd,
                    PINDOWN_MMAP_SLOTS) == MAP_FAILED);
    BOOST_TEST(mprotect(slots, table_size, PROT_READ | PROT_WRITE) == -1);
    BOOST_TEST(!ibv_reg_mr(device.pd(), slots, page, local_access));
    int memory = open("/proc/self/mem", O_RDWR);
    BOOST_TEST(pwrite(memory, "x", 1, static_cast<off_t>(iova_of(slots))) == -1);
    close(memory);
}

BOOST_AUTO_TEST_CASE(the_table_outlives_its_cache_and_is_never_cached) {
    auto cache = std::make_unique<RawCache>(device.pd());
    uint32_t held = 0, none = 0;
    BOOST_REQUIRE(cache->acquire(buffer.data(), page, local_access, held) == 0);
    BOOST_TEST(cache->acquire(cache->words, page, local_access, none) == EOPNOTSUPP);
    auto *words = static_cast<pindown_word *>(mmap(nullptr, table_size, PROT_READ | PROT_WRITE,
                                                   MAP_SHARED, cache->fd, PINDOWN_MMAP_WORDS));
    BOOST_REQUIRE(words != MAP_FAILED);
    BOOST_TEST(attempt(cache->fd, PINDOWN_IOC_DETACH, pindown_ioc_detach{}) == 0);
    cache.reset();
    BOOST_TEST((words[held].value & PINDOWN_WORD_DEAD) != 0U);
    munmap(words, table_size);
}

BOOST_AUTO_TEST_CASE(the_pd_cannot_be_freed_under_a_cache) {
    ibv_pd *pd = ibv_alloc_pd(device.context());
    {
        RawCache empty(pd);
        BOOST_REQUIRE(ibv_dealloc_pd(pd) == EBUSY);
        uint32_t held = 0;
        BOOST_TEST(empty.acquire(buffer.data(), page, local_access, held) == 0);
        BOOST_REQUIRE(ibv_dealloc_pd(pd) == EBUSY);
    }
    BOOST_TEST(ibv_dealloc_pd(pd) == 0);
}

BOOST_AUTO_TEST_CASE(uverbs_closes_under_a_cache) {
    ibv_context *context = ibv_open_device(device.context()->device);
    RawCache orphan(ibv_alloc_pd(context));
    uint32_t held = 0;
    BOOST_TEST(orphan.acquire(buffer.data(), page, local_access, held) == 0);
    BOOST_TEST(ibv_close_device(context) == 0);
    BOOST_TEST(orphan.acquire(buffer.data(), page, remote_access, held) == 0);
    BOOST_TEST(device_mrs() == mrs + 2);
}

BOOST_AUTO_TEST_CASE(sigkill_in_mid_registration) {
    for (useconds_t round = 0; round < 8; round++) {
        pid_t child = spawn_until_ready([](int ready) {
            become(nobody);
            Device own;
            RawCache cache(own.pd());
            std::jthread second([&] { register_forever(cache, -1); });
            return register_forever(cache, ready);
        });
        usleep(round * 1500);
        kill(child, SIGKILL);
        BOOST_TEST(wait_for(child) == 128 + SIGKILL);
    }
}

BOOST_AUTO_TEST_CASE(detach_in_mid_registration) {
    size_t pinned = pinned_bytes();
    for (useconds_t round = 0; round < 8; round++) {
        RawCache cache(device.pd());
        int error = 0;
        std::jthread registrar([&] { error = register_forever(cache, -1); });
        usleep(round * 3000);
        BOOST_TEST(attempt(cache.fd, PINDOWN_IOC_DETACH, pindown_ioc_detach{}) == 0);
        registrar.join();
        BOOST_TEST(error == ENODEV);
        BOOST_TEST(pinned_bytes() == pinned);
    }
}

BOOST_AUTO_TEST_CASE(the_device_goes_in_mid_registration) {
    std::string driver = device.is_iwarp() ? "siw" : "rxe", name = driver + "_doomed";
    BOOST_REQUIRE(shell("ip link add doomed up type dummy && rdma link add " + name + " type " +
                        driver + " netdev doomed"));
    pid_t child = spawn_until_ready([&](int ready) {
        Device doomed(name);
        RawCache cache(doomed.pd());
        uint32_t held = 0;
        if (cache.acquire(buffer.data(), page, remote_access, held) != 0)
            return 1;
        int error = register_forever(cache, ready);
        bool dead = eventually([&] { return (cache.word(held) & PINDOWN_WORD_DEAD) != 0; });
        return dead ? error : 2;
    });
    BOOST_TEST(shell("rdma link delete " + name + " && ip link delete doomed"));
    BOOST_TEST(wait_for(child) == ENODEV);
}

BOOST_AUTO_TEST_CASE(a_peer_invalidates_a_cached_key) {
    pindown_options options = pindown::default_options();
    options.flags &= ~PINDOWN_TRUST_PEERS;
    for (bool trusting : {false, true}) {
        options.flags |= trusting ? PINDOWN_TRUST_PEERS : 0;
        pindown::Cache cache(device.pd(), options);
        auto acquire = [&] { return cache.acquire(buffer.data(), buffer.size(), remote_access); };
        pindown::Lease lease = acquire();
        uint32_t rkey = lease.rkey();
        loop.remote_invalidate(rkey);
        bool killed = !rkey_moves(loop, buffer.bytes(), rkey);
        lease.release();
        BOOST_TEST(killed == device.is_iwarp());
        // Only a program that asked to trust its peers has to tell the cache.
        if (killed && trusting)
            BOOST_TEST(cache.invalidate_key(rkey));
        BOOST_TEST(rkey_moves(loop, buffer.bytes(), acquire().rkey()));
    }
}

BOOST_AUTO_TEST_CASE(an_unpinned_offer_costs_others_nothing) {
    pid_t child = spawn_until_ready([](int ready) {
        become(nobody);
        Device own;
        RawCache cache(own.pd(), PINDOWN_ATTACH_TRACK);
        constexpr size_t vast = size_t{64} << 30;
        uint64_t start =
            iova_of(mmap(nullptr, vast, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        if (attempt(cache.fd, PINDOWN_IOC_ACQUIRE,
                    pindown_ioc_acquire{0, 0, start, vast, start, 0, 0}) != 0)
            return 1;
        close(ready);
        return pause();
    });
    RawCache other(device.pd());
    uint32_t held = 0;
    BOOST_TEST(other.acquire(buffer.data(), page, local_access, held) == 0);
    BOOST_TEST(other.query().counters.unkept == 0U);
    kill(child, SIGKILL);
    BOOST_TEST(wait_for(child) == 128 + SIGKILL);
}

BOOST_AUTO_TEST_CASE(kernel_memory_is_charged_and_bounded) {
    constexpr size_t least_per_entry = 200; // a slot, a word and an interval notifier
    const std::string group = "/sys/fs/cgroup/pindown-hostile";
    bool had_memory =
        read_file("/sys/fs/cgroup/cgroup.subtree_control").find("memory") != std::string::npos;
    write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
    BOOST_REQUIRE(mkdir(group.c_str(), 0755) == 0);

    // Tracked entries pin nothing, so RLIMIT_MEMLOCK does not stand in their way.
    auto hoard = [&](size_t entries) {
        write_file(group + "/cgroup.procs", "0");
        become(nobody);
        Device own;
        RawCache cache(own.pd(), PINDOWN_ATTACH_TRACK);
        auto charge = [&] { return std::stoul(read_file(group + "/memory.current")); };
        uint64_t start = iova_of(buffer.data()), before = charge();
        for (size_t count = 0; count < entries; count++) {
            pindown_ioc_acquire offer{
                0, 0, start + count % page, 1 + count / page, start + count % page, remote_access,
                0};
            if (int error = call(cache.fd, PINDOWN_IOC_ACQUIRE, offer))
                return error;
            attempt(cache.fd, PINDOWN_IOC_COMMIT, pindown_ioc_commit{0, offer.slot, 1, 1, 1});
        }
        return charge() > before + entries * least_per_entry ? 0 : 1;
    };
    BOOST_TEST(in_child([&] { return hoard(2000); }) == 0);

    // With no end to its appetite, the caller meets a refusal or its own cgroup's OOM killer.
    write_file(group + "/memory.max", "2M");
    int status = in_child([&] { return hoard(2 * MiB / least_per_entry); });
    BOOST_TEST((status == ENOMEM || status == 128 + SIGKILL), "status " << status);

    BOOST_TEST(eventually([&] { return rmdir(group.c_str()) == 0; }));
    if (!had_memory)
        write_file("/sys/fs/cgroup/cgroup.subtree_control", "-memory");
}

BOOST_AUTO_TEST_SUITE_END()
