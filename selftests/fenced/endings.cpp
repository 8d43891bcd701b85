// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// However a process or its device ends with windows bound, nothing is left and nothing is logged.
#include "fenced/fenced.hpp"
#include "shim/apart.hpp"

#include <fcntl.h>

#include <array>
#include <cstring>

using namespace pindown;
using namespace pindown::test;

namespace {

std::string output_of(const std::string &command) {
    std::array<char, 4096> text{};
    FILE *pipe = popen(("unset LD_PRELOAD; PATH=$PATH:/usr/sbin; " + command).c_str(), "r");
    std::ignore = fread(text.data(), 1, text.size() - 1, pipe);
    BOOST_REQUIRE_MESSAGE(pclose(pipe) == 0, command);
    return text.data();
}

std::string objects_and_pins() {
    return output_of("rdma resource; echo 1 >/proc/sys/vm/stat_refresh; awk '/foll_pin_acquired/ "
                     "{ n += $2 } /foll_pin_released/ { n -= $2 } END { print n }' /proc/vmstat");
}

struct Node {
    std::string at_start = in_guest() ? objects_and_pins() : "";
    int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    Node() { lseek(log, 0, SEEK_END); }
    Node(const Node &) = delete;
    ~Node() { close(log); }

    void expect_clean() const {
        constexpr int warning = 4;
        BOOST_TEST(eventually([&] { return objects_and_pins() == at_start; }), objects_and_pins());
        for (std::array<char, 2048> line{}; read(log, line.data(), line.size() - 1) > 0; line = {})
            if (strstr(line.data(), "speed is unknown") == nullptr) // of any dummy link
                BOOST_TEST(std::stoi(line.data()) % 8 > warning, line.data());
    }
};

// Each buffer is held, though the window of the use before it was idle and older.
struct Holder {
    explicit Holder(ibv_pd *pd) {
        for (const Buffer &buffer : all)
            BOOST_REQUIRE(use(pd, buffer.bytes()) && mrs.emplace_back(reg(pd, buffer.bytes())) &&
                          use(pd, buffer.bytes()));
    }

    std::vector<Buffer> all = buffers(40, 64 * KiB);
    std::vector<ibv_mr *> mrs;
};

// The same through the library, which has windows on every device that does.
struct Lessee {
    explicit Lessee(ibv_pd *pd) : cache(pd, required_options()) {
        for (const Buffer &buffer : all) {
            use(cache, buffer.bytes(), remote_access);
            leases.push_back(cache.acquire(buffer.data(), buffer.size(), remote_access));
        }
    }

    Cache cache;
    std::vector<Buffer> all = buffers(40, 64 * KiB);
    std::vector<Lease> leases;
};

// A second software device, on a link of its own.
struct Spare {
    explicit Spare(const std::string &state) {
        const std::string type = Device().is_iwarp() ? "siw" : "rxe";
        output_of("ip link add spare " + state + " type dummy && rdma link add spare type " + type +
                  " netdev spare");
    }
    static void remove() { output_of("rdma link delete spare && ip link delete spare"); }
};

} // namespace

#define NEEDS_GUEST                                                                                \
    if (!in_guest())                                                                               \
    return skip("it counts what the whole node has, or adds a device")

BOOST_FIXTURE_TEST_SUITE(endings, Node)

BOOST_AUTO_TEST_CASE(the_process_is_killed) {
    NEEDS_GUEST;
    BOOST_TEST(in_child([] {
                   const Device device;
                   const Holder holder(device.pd());
                   const Lessee lessee(device.pd());
                   return raise(SIGKILL);
               }) == 128 + SIGKILL);
    expect_clean();
}

BOOST_AUTO_TEST_CASE(the_device_is_closed) {
    NEEDS_GUEST;
    const Device *device = new Device; // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
    const Holder holder(device->pd());
    BOOST_TEST(ibv_close_device(device->context()) == 0);
    expect_clean();
}

BOOST_AUTO_TEST_CASE(the_cache_is_destroyed_and_its_pd_freed) {
    NEEDS_GUEST;
    {
        const Device device;
        const Buffer buffer(MiB);
        ibv_pd *pd = ibv_alloc_pd(device.context());
        pindown_cache *cache = pindown_open(pd, nullptr);
        pindown_lease lease;
        BOOST_TEST(pindown_acquire_cached(cache, buffer.data(), MiB, iova_of(buffer.data()),
                                          remote_access,
                                          &lease) == (has_windows(pd) ? 0 : EOPNOTSUPP));
        pindown_destroy(cache);
        BOOST_TEST(ibv_dealloc_pd(pd) == 0);
    }
    expect_clean();
}

BOOST_AUTO_TEST_CASE(the_device_is_removed) {
    NEEDS_GUEST;
    NEEDS_WINDOWS(Device().pd());
    const Spare spare("up");
    Gate bound;
    const pid_t child = start([&] {
        const Device device("spare");
        Lessee lessee(device.pd());
        BOOST_REQUIRE(lessee.cache.stats().uncached == 0);
        const std::string node = device.context()->device->dev_path;
        bound.open();
        // On Linux 6.12 rxe's removal then waits for this process to end.
        BOOST_REQUIRE(eventually([&] { return access(node.c_str(), F_OK) != 0; }));
        lessee.leases.clear();
        BOOST_REQUIRE(lessee.cache.stats().held == 0);
    });
    bound.pass();
    Spare::remove();
    require_success(child);
    expect_clean();
}

BOOST_AUTO_TEST_CASE(a_port_that_is_down_registers_each_time_until_it_is_up) {
    NEEDS_GUEST;
    NEEDS_WINDOWS(Device().pd());
    const Spare spare("down");
    apart([] {
        const Device device("spare");
        const Buffer buffer(MiB);
        Cache cache(device.pd(), required_options());
        auto pins_left = [&] { return use(cache, buffer.bytes(), remote_access), pinned_bytes(); };
        BOOST_REQUIRE(pins_left() == 0);
        output_of("ip link set spare up");
        BOOST_REQUIRE(eventually([&] { return pins_left() == MiB; }));
    });
    Spare::remove();
    expect_clean();
}

BOOST_AUTO_TEST_CASE(an_unused_queue_goes_by_itself) {
    NEEDS_GUEST;
    const Device device;
    if (device.is_mlx5())
        return skip("on mlx5 no thread runs to free it");
    Cache cache(device.pd(), required_options());
    const std::string before = objects_and_pins();
    use(cache, Buffer(MiB).bytes(), remote_access);
    BOOST_TEST(eventually([&] { return objects_and_pins() == before; }));
}

BOOST_AUTO_TEST_CASE(a_child_ends_an_inherited_key_only_by_deregistering_it) {
    apart([] {
        Verbs parent;
        BOOST_REQUIRE(parent.use(parent.buffer.bytes()));
        ibv_mr *mr = parent.reg(parent.buffer.bytes());
        apart([&] { BOOST_REQUIRE(parent.use(parent.buffer.bytes())); });
        BOOST_REQUIRE(reaches(parent.loop, mr->addr, mr->rkey));
        apart([&] { BOOST_REQUIRE(ibv_dereg_mr(mr) == 0); });
        BOOST_REQUIRE(!reaches(parent.loop, mr->addr, mr->rkey));
        _exit(0);
    });
}

// As in daemon(3), where the parent leaves by _exit().
BOOST_AUTO_TEST_CASE(a_child_can_end_the_keys_that_it_inherits) {
    NEEDS_GUEST;
    Gate verdict;
    apart([&] {
        const Device *device = new Device;
        const Holder *holder = new Holder(device->pd());
        const pid_t parent = getpid();
        start([&] {
            BOOST_REQUIRE(eventually([&] { return getppid() != parent; }));
            for (ibv_mr *mr : holder->mrs)
                BOOST_REQUIRE(ibv_dereg_mr(mr) == 0);
            // On mlx5 the parent's idle windows stay until the last close.
            const int expected = device->is_mlx5() ? EBUSY : 0;
            BOOST_REQUIRE(eventually([&] { return ibv_dealloc_pd(device->pd()) == expected; }));
            verdict.open();
        });
        _exit(0);
    });
    verdict.pass();
    BOOST_TEST(eventually([&] { return objects_and_pins() == at_start; }));
}

BOOST_AUTO_TEST_SUITE_END()
