// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What other tests count on: that the model's counts move, and that its faults reach a program.
#include "shim/apart.hpp"
#include "support/model.hpp"
#include "support/self_connected.hpp"

using namespace pindown::test;

namespace {

struct Modelled : Verbs {
    Model model;

    ibv_mr *plain_mr() { return reg(buffer.bytes(), local_access | IBV_ACCESS_MW_BIND); }
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(controls, Modelled)

BOOST_AUTO_TEST_CASE(commands_umrs_requests_and_keys_are_counted) {
    BOOST_TEST(
        model.count(MODEL_COMMANDS, [&] { ibv_dealloc_pd(ibv_alloc_pd(device.context())); }) == 2);
    ibv_dereg_mr(plain_mr()); // from now on the driver has a spare key of that size
    ibv_mr *mr = nullptr;
    uint32_t umrs = 0;
    BOOST_TEST(model.count(MODEL_LIVE_KEYS,
                           [&] { umrs = model.count(MODEL_UMRS, [&] { mr = plain_mr(); }); }) == 1);
    BOOST_TEST(umrs == 1);
    BOOST_TEST(model.count(MODEL_WORK_REQUESTS, [&] { BOOST_TEST(works(mr)); }) == 2);
    BOOST_TEST(model.count(MODEL_LIVE_KEYS, [&] { ibv_dereg_mr(mr); }) == UINT32_MAX);
}

BOOST_AUTO_TEST_CASE(a_command_can_be_made_to_fail) {
    constexpr uint32_t alloc_pd = 0x800;
    model.set(MODEL_FAILING_COMMAND, alloc_pd);
    BOOST_TEST(ibv_alloc_pd(device.context()) == nullptr);
    model.set(MODEL_FAILING_COMMAND, 0);
    BOOST_TEST(ibv_dealloc_pd(ibv_alloc_pd(device.context())) == 0);
}

BOOST_AUTO_TEST_CASE(a_bind_can_be_made_to_fail) {
    ibv_mr *mr = plain_mr();
    ibv_mw *window = ibv_alloc_mw(device.pd(), IBV_MW_TYPE_1);
    ibv_mw_bind bind{0, IBV_SEND_SIGNALED, {mr, iova_of(mr->addr), page, IBV_ACCESS_REMOTE_READ}};
    for (const uint32_t failing : {0, 1}) {
        const SelfConnected queue(device.pd());
        model.set(MODEL_FAILING_BINDS, failing);
        BOOST_REQUIRE(ibv_bind_mw(queue.qp(), window, &bind) == 0);
        BOOST_TEST(queue.wait().status == (failing == 0 ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR));
    }
    BOOST_TEST((ibv_dealloc_mw(window) == 0 && ibv_dereg_mr(mr) == 0));
}

BOOST_AUTO_TEST_SUITE_END()
