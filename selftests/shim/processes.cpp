// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Processes and threads behave as they do with plain verbs.
#include "apart.hpp"
#include "support/cgroup.hpp"

#include <pindown.hpp>
#include <sys/prctl.h>

#include <climits>
#include <thread>

using namespace pindown::test;

namespace {

// Runs a life of lives.cpp, with one more variable if given.
void live(const char *life, const char *variable = nullptr, const char *value = nullptr) {
    apart([&] {
        char self[PATH_MAX]{};
        BOOST_REQUIRE(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
        BOOST_REQUIRE(variable == nullptr || setenv(variable, value, 1) == 0);
        std::string path = self + std::string("-lives");
        BOOST_REQUIRE(execl(path.c_str(), path.c_str(), life, nullptr) == 0);
    });
}

// A child gets copies of private pages, which no key of its parent's reaches.
struct SharedPages {
    std::byte *data = static_cast<std::byte *>(
        mmap(nullptr, 5 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    uint32_t *rkeys = reinterpret_cast<uint32_t *>(data + 4 * page);

    std::span<std::byte> operator[](size_t i) const { return {data + i * page, page}; }
};

enum Page { kept, released, idle, of_daemon };

// It ends with two keys held.
void serve_as_daemon(ibv_pd *pd, const SharedPages &pages, const Cgroup &job, Gate &go_on) {
    auto hold = [&](Page which) {
        ibv_mr *mr = reg(pd, pages[which]);
        BOOST_REQUIRE(mr != nullptr);
        pages.rkeys[which] = mr->rkey;
        return mr;
    };
    hold(kept);
    ibv_mr *inherited = hold(released);
    BOOST_REQUIRE(use(pd, pages[idle]) && daemon(1, 1) == 0);

    go_on.pass();
    size_t objects = job.objects();
    BOOST_REQUIRE(ibv_dereg_mr(inherited) == 0);
    BOOST_REQUIRE(eventually([&] { return job.objects() == objects - 1; }));
    // In library mode a child keeps nothing idle on a PD that it has inherited.
    const bool caches = (pindown::default_options().flags & PINDOWN_LIBRARY_MRS) == 0;
    BOOST_REQUIRE(use(pd, pages[of_daemon]) && job.objects() == objects - (caches ? 0 : 1));
    hold(of_daemon);
    BOOST_REQUIRE_EQUAL(job.objects(), objects);
}

} // namespace

BOOST_AUTO_TEST_SUITE(processes)

BOOST_AUTO_TEST_CASE(a_held_key_lasts_through_daemon_to_the_last_close_and_the_child_caches) {
    if (!in_guest())
        return skip("it creates a cgroup");
    Cgroup job(Device().name());
    apart([&] {
        job.enter();
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        Verbs peer; // on rxe and siw, only the process that opened the device can send
        SharedPages pages;
        auto moves = [&](Page which) {
            return rkey_moves(peer.loop, pages[which], pages.rkeys[which]);
        };
        size_t objects = job.objects();
        Gate go_on;
        apart([&] { serve_as_daemon(peer.device.pd(), pages, job, go_on); });
        BOOST_REQUIRE(eventually([&] { return job.objects() == objects + 2; }));
        BOOST_REQUIRE(moves(kept) && moves(released));
        go_on.open();
        int status = -1;
        BOOST_REQUIRE(wait(&status) > 0 && status == 0);
        BOOST_REQUIRE(moves(kept) && moves(of_daemon) && !moves(released));
        _exit(0); // the last close, with nothing freed by a call
    });
    BOOST_CHECK(eventually([&] { return job.objects() == 0; }));
}

BOOST_AUTO_TEST_CASE(a_held_key_lasts_through_ibv_close_device_in_another_process) {
    apart([] {
        Verbs own;
        SharedPages pages;
        apart([&] {
            ibv_mr *mr = own.reg(pages[kept]);
            BOOST_REQUIRE(mr != nullptr);
            pages.rkeys[kept] = mr->rkey;
            BOOST_REQUIRE(ibv_close_device(own.device.context()) == 0);
        });
        BOOST_REQUIRE(rkey_moves(own.loop, pages[kept], pages.rkeys[kept]));
        _exit(0);
    });
}

BOOST_AUTO_TEST_CASE(no_verbs_call_is_a_cancellation_point) {
    apart([] {
        become_user_with_memlock(8 * MiB);
        Device device;
        Buffer small(page), large(9 * MiB);
        bool worked = false, went_on = false;
        std::thread([&] {
            pthread_cancel(pthread_self());
            // The first cache opens, a failure is explained, room is made, and the last closes.
            ibv_pd *pd = ibv_alloc_pd(device.context());
            worked = use(pd, small.bytes()) && !use(pd, large.bytes()) &&
                     ibv_create_cq(device.context(), INT_MAX, nullptr, nullptr, 0) == nullptr &&
                     use(pd, small.bytes()) && ibv_dealloc_pd(pd) == 0;
            pthread_testcancel();
            went_on = true;
        }).join();
        BOOST_REQUIRE(worked && !went_on);
        BOOST_REQUIRE(use(device.pd(), small.bytes()));
    });
}

BOOST_AUTO_TEST_CASE(ibv_fork_init_keeps_held_memory_from_a_child_but_not_idle) {
    live("fork-init");
}

BOOST_AUTO_TEST_CASE(a_child_that_lacks_the_heap_can_fork_again) { live("fork-without-heap"); }

BOOST_AUTO_TEST_CASE(the_main_thread_may_exit_first) { live("main-exits-first"); }

BOOST_AUTO_TEST_CASE(a_signal_handler_may_exit_in_any_call) {
    live("exit-from-handler", "PINDOWN_STATS", "1");
}

BOOST_AUTO_TEST_CASE(the_library_may_be_unloaded) { live("dlclose", "LD_PRELOAD", ""); }

BOOST_AUTO_TEST_SUITE_END()
