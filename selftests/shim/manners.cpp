// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The shim as a guest in somebody else's process.
#include "apart.hpp"
#include "driver_stand_in.hpp"
#include "support/cached.hpp"

#include <fcntl.h>
#include <ucontext.h>

#include <mutex>
#include <thread>

using namespace pindown::test;

namespace {

// A lock that another library takes around fork(), with handlers that are older than the shim's.
constinit std::mutex other_library;
std::function<void()> in_its_handler;
[[gnu::section(".preinit_array"), gnu::used]] void (*const start_other_library)() = [] {
    auto before_fork = [] {
        other_library.lock();
        if (in_its_handler)
            in_its_handler();
    };
    pthread_atfork(
        before_fork, [] { other_library.unlock(); }, [] { other_library.unlock(); });
};

} // namespace

BOOST_AUTO_TEST_SUITE(manners)

BOOST_AUTO_TEST_CASE(a_fork_does_not_wait_for_a_thread_that_holds_another_librarys_lock) {
    apart([] {
        Verbs own;
        std::jthread connections([&](const std::stop_token &stop) {
            for (; !stop.stop_requested(); usleep(1000)) {
                const std::lock_guard lock(other_library);
                ibv_pd *pd = ibv_alloc_pd(own.device.context());
                use(pd, own.buffer.bytes().first(page));
                ibv_dealloc_pd(pd);
            }
        });
        for (int forks = 0; forks < 30; forks++)
            BOOST_REQUIRE(in_child([] { return 0; }) == 0);
    });
}

// The shim's handler has run by then, and the fork would copy every pinned page.
BOOST_AUTO_TEST_CASE(nothing_new_stays_pinned_while_a_fork_is_under_way) {
    apart([] {
        Verbs own;
        auto use_twice = [&] {
            return use(own.device.pd(), own.buffer.bytes()) &&
                   use(own.device.pd(), own.buffer.bytes());
        };
        size_t at_fork = SIZE_MAX;
        in_its_handler = [&] { at_fork = use_twice() ? own.pinned() : SIZE_MAX; };
        BOOST_REQUIRE(in_child([] { return 0; }) == 0);
        BOOST_REQUIRE_EQUAL(at_fork, 0);
        BOOST_REQUIRE(use_twice());
        BOOST_REQUIRE_EQUAL(own.pinned(), own.buffer.bytes().size());
    });
}

BOOST_AUTO_TEST_CASE(a_worker_leaves_nothing_on_its_parents_pd) {
    if (!in_guest())
        return skip("it counts the node's MRs");
    const Device device;
    ibv_pd *pd = ibv_alloc_pd(device.context());
    const size_t before = device_mrs();
    for (const int signal : {0, SIGKILL})
        in_child([&] {
            const Buffer buffer(MiB);
            return use(pd, buffer.bytes()) && use(pd, buffer.bytes()) ? raise(signal) : 1;
        });
    BOOST_TEST(eventually([&] { return device_mrs() == before; }));
    BOOST_TEST(eventually([&] { return ibv_dealloc_pd(pd) == 0; }));
}

// mlx4 holds a lock while it creates a queue pair, which destroying an object may need.
BOOST_AUTO_TEST_CASE(nothing_is_destroyed_inside_a_providers_call) {
    if (Device().is_siw())
        return skip("the provider has no ibv_create_cq_ex");
    apart([] {
        static std::atomic<int> commands, others;
        Verbs own;
        pindown_options fenced = required_options();
        fenced.remote = PINDOWN_REMOTE_FENCED;
        fenced.min_fenced_bytes = 0;
        pindown::Cache with_a_queue(own.device.pd(), fenced);
        use(with_a_queue, own.buffer.bytes(), remote_access);
        BOOST_REQUIRE(own.use(own.buffer.bytes()));
        set_driver([](Command command) {
            others += gettid() == getpid() && command != Command::create_cq &&
                              command != Command::of_pindown
                          ? 1
                          : 0;
            return command == Command::create_cq && commands++ == 0 ? ENOMEM : 0;
        });
        BOOST_REQUIRE(create_cq_under_providers_lock(own.device.context()) != nullptr);
        BOOST_REQUIRE(commands == 2 && others == 0 && own.pinned() < MiB);
    });
}

BOOST_AUTO_TEST_CASE(a_probe_for_dma_bufs_flushes_nothing) {
    Verbs own;
    BOOST_REQUIRE(own.use(own.buffer.bytes()));
    BOOST_TEST(ibv_reg_dmabuf_mr(own.device.pd(), 0, page, 0, -1, local_access) == nullptr);
    BOOST_TEST(own.pinned() == MiB);
}

BOOST_AUTO_TEST_CASE(a_pd_that_cannot_be_freed_goes_on_as_it_was) {
    apart([] {
        Verbs own;
        std::jthread other([&](const std::stop_token &stop) {
            while (!stop.stop_requested())
                own.use(
                    own.buffer.bytes().first(page)); // verbs may refuse one that meets an attempt
        });
        for (int attempt = 0; attempt < 100; attempt++, usleep(100))
            BOOST_REQUIRE_EQUAL(ibv_dealloc_pd(own.device.pd()), EBUSY);
        other = {};
        BOOST_REQUIRE(own.use(own.buffer.bytes()) && own.pinned() >= MiB);
    });
}

BOOST_AUTO_TEST_CASE(a_refused_registration_and_a_first_one_fit_a_small_stack) {
    apart([] {
        become_user_with_memlock(8 * MiB);
        static const Device device;
        static const Buffer buffer(16 * MiB), stack(128 * KiB);
        std::ranges::fill(stack.bytes(), std::byte{0x5a});
        ucontext_t back{}, task{};
        getcontext(&task);
        task.uc_stack = {stack.data(), 0, stack.size()};
        task.uc_link = &back;
        makecontext(
            &task,
            [] { use(device.pd(), buffer.bytes()) || use(device.pd(), buffer.bytes().first(MiB)); },
            0);
        swapcontext(&back, &task);
        BOOST_REQUIRE(pinned_bytes() == MiB);
        const auto untouched = stack.bytes().first(stack.size() - 8 * KiB);
        BOOST_REQUIRE(std::ranges::count(untouched, std::byte{0x5a}) == std::ssize(untouched));
    });
}

BOOST_AUTO_TEST_CASE(a_warning_lands_in_no_file_of_the_programs) {
    apart([] {
        become_user_with_memlock(8 * MiB);
        const Device device;
        dup2(memfd_create("journal", 0), STDERR_FILENO);
        BOOST_REQUIRE(!use(device.pd(), Buffer(16 * MiB).bytes()));
        BOOST_REQUIRE_EQUAL(lseek(STDERR_FILENO, 0, SEEK_END), 0);
    });
}

BOOST_AUTO_TEST_SUITE_END()
