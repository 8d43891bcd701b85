// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The manual's headroom holds however long a program runs. `make soak-headroom` runs these at the
// larger of their sizes.
#include "apart.hpp"
#include "support/cgroup.hpp"

#include <sys/prctl.h>

#include <barrier>
#include <thread>

using namespace pindown::test;

namespace {

size_t choose(size_t usual, size_t large) {
    return getenv("PINDOWN_TEST_LARGE") != nullptr ? large : usual;
}

size_t count_mappings() { return std::ranges::count(read_file("/proc/self/maps"), '\n'); }

// What prepare() takes is what plain verbs needs. The cgroup kills a body that takes more than the
// headroom besides.
void within_headroom(const std::function<void(Verbs &)> &prepare,
                     const std::function<void(Verbs &)> &body) {
    if (!in_guest())
        return skip("it creates a cgroup");
    const Cgroup cgroup(Device().name());
    BOOST_TEST(wait_for(start([&] {
                   cgroup.enter();
                   Verbs own;
                   fill(own.buffer.bytes(), 1);
                   prepare(own);
                   cgroup.limit_memory((cgroup.memory() + 2 * MiB) * 256 / (256 - 8 - 1));
                   body(own);
                   _exit(0);
               })) == 0);
}

// A buffer that comes back is cached under every policy that this suite runs with.
bool comes_from_cache(ibv_pd *pd, std::span<std::byte> bytes) {
    ibv_mr *mr = use(pd, bytes) ? reg(pd, bytes) : nullptr;
    const bool cached = mr != nullptr && mr->handle == UINT32_MAX;
    BOOST_REQUIRE(mr != nullptr && ibv_dereg_mr(mr) == 0);
    return cached;
}

} // namespace

BOOST_AUTO_TEST_SUITE(headroom)

BOOST_AUTO_TEST_CASE(registrations_that_all_differ) {
    within_headroom(
        [](Verbs &) {},
        [](Verbs &own) {
            for (size_t index = 0; index < choose(1000, 1'000'000); index++)
                if (!use(own.device.pd(), own.buffer.bytes().subspan(index, 64), remote_access))
                    BOOST_FAIL("registration " << index << " failed");
            BOOST_REQUIRE(comes_from_cache(own.device.pd(), own.buffer.bytes().last(page)));
        });
}

BOOST_AUTO_TEST_CASE(pds_that_all_reuse_a_buffer) {
    std::vector<ibv_pd *> pds(choose(100, 10'000));
    within_headroom(
        [&](Verbs &own) {
            std::ranges::generate(pds, [&] { return ibv_alloc_pd(own.device.context()); });
            BOOST_REQUIRE(std::ranges::count(pds, nullptr) == 0);
        },
        [&](Verbs &own) {
            const size_t before = count_mappings();
            const auto bytes = own.buffer.bytes().first(64);
            for (ibv_pd *pd : pds)
                BOOST_REQUIRE(use(pd, bytes.last(8)));
            BOOST_REQUIRE(comes_from_cache(pds.back(), bytes));
            for (ibv_pd *pd : pds)
                comes_from_cache(pd, bytes);
            BOOST_REQUIRE_LT(count_mappings(), before + 100);
        });
}

BOOST_AUTO_TEST_CASE(threads_that_come_and_go) {
    auto serve = [](Verbs &own, size_t rounds) {
        for (std::barrier together(8); rounds > 0; rounds--) {
            std::array<std::jthread, 8> threads;
            for (std::jthread &thread : threads)
                thread = std::jthread([&] {
                    ibv_mr *mr = own.reg(own.buffer.bytes().first(page));
                    together.arrive_and_wait();
                    ibv_dereg_mr(mr);
                });
        }
    };
    within_headroom(
        [&](Verbs &own) {
            // Before Linux 6.7, a stack that happens to be aligned gets a huge page, shim or no
            // shim.
            BOOST_REQUIRE(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
            serve(own, 10);
        },
        [&](Verbs &own) { serve(own, choose(80, 12'500)); });
}

BOOST_AUTO_TEST_SUITE_END()
