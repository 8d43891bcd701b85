// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The calls in which a provider takes the shim's ibv_mr for one of its own.
#include "driver_stand_in.hpp"
#include "verbs.hpp"

#include <boost/test/unit_test.hpp>

#include <cstring>

using namespace pindown::test;

BOOST_FIXTURE_TEST_SUITE(providers, Verbs)

BOOST_AUTO_TEST_CASE(efadv_query_mr_gets_a_handle_that_the_kernel_knows) {
    for (unsigned access : {remote_access, local_access | IBV_ACCESS_MW_BIND}) { // cached, and not
        ibv_mr *mr = reg(buffer.bytes().first(3 * page), access);
        BOOST_REQUIRE(mr != nullptr);
        size_t before = pinned();
        uint64_t length = 0;
        BOOST_CHECK_EQUAL(efadv_query_mr(mr, &length, sizeof length), 0);
        BOOST_CHECK_EQUAL(length, 3 * page);
        BOOST_CHECK(pinned() == before && works(mr) && ibv_dereg_mr(mr) == 0);
    }
}

// mlx5 and irdma find an MR's type and rights there. Zero allows no window.
BOOST_AUTO_TEST_CASE(binding_a_window_reads_only_zeros_behind_the_mr) {
    constexpr char zeros[16]{};
    static_assert(sizeof(ibv_mr) == 48);
    for (int turn = 0; turn < 2; turn++) { // the second gets structs that were used before
        ibv_mr *all[40];
        for (ibv_mr *&mr : all)
            mr = reg(buffer.bytes());
        BOOST_REQUIRE_EQUAL(pinned(), MiB);
        for (ibv_mr *mr : all)
            BOOST_REQUIRE(mr != nullptr && memcmp(mr + 1, zeros, sizeof zeros) == 0);
        for (ibv_mr *mr : all)
            BOOST_REQUIRE(ibv_dereg_mr(mr) == 0);
    }
}

// mlx5 would free the struct, which is not on the heap.
BOOST_AUTO_TEST_CASE(ibv_unimport_mr_gives_a_provider_only_its_own_mrs) {
    ibv_mr *cached = reg(buffer.bytes());
    BOOST_REQUIRE(cached != nullptr);
    const uint32_t rkey = cached->rkey;
    ibv_unimport_mr(cached);
    BOOST_CHECK(rkey_moves(loop, buffer.bytes().first(page), rkey));
    BOOST_CHECK(ibv_dereg_mr(cached) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
