// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Library mode is as good as kernel mode. The tests through the shim hold for both; the others open
// a cache of that mode for themselves.
#include "apart.hpp"
#include "driver_stand_in.hpp"
#include "support/cached.hpp"
#include "support/cgroup.hpp"

#include <atomic>
#include <thread>

using namespace pindown;
using namespace pindown::test;

namespace {

pindown_options library_options() {
    pindown_options options = required_options();
    options.flags |= PINDOWN_LIBRARY_MRS;
    return options;
}

struct IdleEntry : Verbs {
    Cache cache{device.pd(), library_options()};
    uint32_t rkey = cache.acquire(buffer.data(), MiB, remote_access).rkey();

    bool peer_writes() { return loop.remote_write(iova_of(buffer.data()), pattern(8, 1), rkey); }
};

// The fence comes while another thread is in the driver, deregistering.
void require_fence(int (*fence)(IdleEntry &)) {
    IdleEntry own;
    BOOST_REQUIRE(own.peer_writes());
    static std::atomic<bool> in_driver;
    set_driver([](Command command) {
        if (command == Command::dereg_mr && !in_driver.exchange(true))
            usleep(200'000); // a fence that does not wait needs time to show it
        return 0;
    });
    std::jthread other([&] { pindown_flush(own.cache.get()); });
    BOOST_REQUIRE(eventually([] { return in_driver.load(); }));
    BOOST_REQUIRE(fence(own) == 0 && own.pinned() == 0 && !own.peer_writes());
}

} // namespace

BOOST_AUTO_TEST_SUITE(library_mode)

BOOST_AUTO_TEST_CASE(pins_go_at_munmap_with_no_call) {
    apart([] {
        Verbs own;
        BOOST_REQUIRE(own.use(own.buffer.bytes()) && own.pinned() == MiB);
        own.buffer.unmap();
        BOOST_REQUIRE(eventually([&] { return own.pinned() == 0; }));
    });
}

BOOST_AUTO_TEST_CASE(idle_pins_go_in_time_with_no_call) {
    if (!in_guest())
        return skip("it sets a module parameter");
    auto brief = module_parameter("idle_ms", "100");
    apart([] {
        Verbs own;
        Buffer idle(MiB);
        ibv_mr *held = own.reg(own.buffer.bytes());
        BOOST_REQUIRE(own.use(idle.bytes()));
        BOOST_REQUIRE(eventually([&] { return own.pinned() == MiB; }) && own.works(held));
    });
}

BOOST_AUTO_TEST_CASE(idle_pins_go_under_pressure_with_no_call) {
    if (!in_guest())
        return skip("it creates a cgroup");
    auto never = module_parameter("idle_ms", "0");
    Cgroup job(Device().name());
    Gate idle, done;
    pid_t child = start([&] {
        job.enter();
        Verbs own;
        Buffer buffer(16 * MiB);
        BOOST_REQUIRE(use_pieces(own.device.pd(), buffer, MiB) && own.pinned() == 16 * MiB);
        idle.open();
        done.pass();
    });
    idle.pass();
    BOOST_TEST(eventually([&] {
        write_file(job.file("memory.high"), "4M"); // the writer reclaims
        write_file(job.file("memory.high"), "max");
        return pinned_bytes(child) <= 4 * MiB;
    }));
    done.open();
    require_success(child);
}

BOOST_AUTO_TEST_CASE(a_job_can_refill_the_memory_that_it_has_unmapped) {
    if (!in_guest())
        return skip("it creates a cgroup");
    Cgroup job(Device().name());
    job.limit_memory(40 * MiB);
    apart([&] {
        job.enter();
        Verbs own;
        for (int round = 0; round < 4; round++) {
            Buffer buffer(24 * MiB);
            for (size_t at = 0; at < buffer.size(); at += page)
                buffer.data()[at] = std::byte{1};
            BOOST_REQUIRE(own.use(buffer.bytes()));
        }
    });
}

BOOST_AUTO_TEST_CASE(a_flush_is_a_fence) {
    apart([] { require_fence([](IdleEntry &own) { return pindown_flush(own.cache.get()); }); });
}

BOOST_AUTO_TEST_CASE(an_invalidation_is_a_fence) {
    apart([] {
        require_fence([](IdleEntry &own) {
            return pindown_invalidate(own.cache.get(), own.buffer.data(), 1);
        });
    });
}

BOOST_AUTO_TEST_CASE(a_failed_deregistration_is_tried_again_with_no_call) {
    apart([] {
        IdleEntry own;
        set_driver([](Command command) { return command == Command::dereg_mr ? EBUSY : 0; });
        pindown_flush(own.cache.get());
        BOOST_REQUIRE_EQUAL(own.pinned(), MiB);
        set_driver(nullptr);
        BOOST_REQUIRE(eventually([&] { return own.pinned() == 0; }) && !own.peer_writes());
    });
}

BOOST_AUTO_TEST_CASE(no_mr_is_deregistered_through_a_device_that_was_closed_and_opened_again) {
    apart([] {
        static std::atomic<int> deregistrations;
        pindown_options options = pindown::default_options();
        options.flags |= PINDOWN_REQUIRED | PINDOWN_LIBRARY_MRS;
        Device first;
        Buffer buffer(page);
        ibv_context *context = ibv_open_device(first.context()->device);
        const int fd = context->cmd_fd;
        pindown::Cache cache(ibv_alloc_pd(context), options);
        cache.acquire(buffer.data(), page, local_access).release();
        BOOST_REQUIRE(ibv_close_device(context) == 0);
        BOOST_REQUIRE(ibv_open_device(first.context()->device)->cmd_fd == fd);
        set_driver([](Command command) {
            deregistrations += command == Command::dereg_mr ? 1 : 0;
            return 0;
        });
        cache.flush();
        BOOST_REQUIRE(deregistrations == 0 && cache.stats().entries == 0);
    });
}

BOOST_AUTO_TEST_SUITE_END()
