// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Watches through the C library and the C++ layer. The matrix has their coherence.
#include "support/cached.hpp"

#include <poll.h>

using namespace pindown;
using namespace pindown::test;

namespace {

struct Watched {
    [[nodiscard]] bool readable() const {
        pollfd wanted{monitor.fd(), POLLIN, 0};
        return poll(&wanted, 1, 0) == 1;
    }

    Monitor monitor;
    Buffer buffer{2 * page};
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(watches, Watched)

BOOST_AUTO_TEST_CASE(a_change_shows_in_the_watch_and_once_on_the_descriptor) {
    Watch first = monitor.watch(buffer.data(), page, local_access, 11);
    Watch second = monitor.watch(buffer.data() + page, page, local_access, 22);
    BOOST_TEST((first.unchanged() && second.unchanged() && !readable()));
    BOOST_TEST_REQUIRE(munmap(buffer.data() + page, page) == 0);
    BOOST_TEST((first.unchanged() && !second.unchanged() && !second.recheck() && readable()));
    BOOST_TEST(monitor.next_change().value_or(0) == 22U);
    BOOST_TEST((!monitor.next_change() && !readable()));
}

BOOST_AUTO_TEST_CASE(a_registration_that_fires_its_own_watch_can_be_tried_again) {
    Device device;
    Loopback loop(device.pd());
    // Reading maps the zero page, which a registration for writing must replace.
    BOOST_TEST_REQUIRE(std::to_integer<int>(buffer.data()[0]) == 0);
    Watch watch = monitor.watch(buffer.data(), page, local_access);
    ibv_dereg_mr(ibv_reg_mr(device.pd(), buffer.data(), page, local_access));
    BOOST_TEST(!watch.unchanged());

    watch.renew();
    ibv_mr *mr = ibv_reg_mr(device.pd(), buffer.data(), page, local_access);
    BOOST_TEST((lkey_moves(loop, buffer.bytes().first(page), mr->lkey) && watch.unchanged()));
    BOOST_TEST(!monitor.next_change());
    ibv_dereg_mr(mr);
}

BOOST_AUTO_TEST_CASE(a_child_trusts_none_of_its_parents_watches) {
    Watch watch = monitor.watch(buffer.data(), page, 0);
    BOOST_TEST_REQUIRE(watch.unchanged());
    BOOST_TEST(in_child([&] {
                   bool trusted = watch.unchanged() || watch.recheck();
                   watch.end();
                   return trusted || !Monitor().watch(buffer.data(), page, 0).recheck();
               }) == 0);
    BOOST_TEST((watch.unchanged() || watch.recheck()));
}

BOOST_AUTO_TEST_CASE(watches_beyond_the_first_mapping_of_states_work) {
    std::vector<Watch> all(17'000);
    for (Watch &watch : all)
        watch = monitor.watch(buffer.data(), page, 0);
    BOOST_TEST(std::ranges::all_of(all, &Watch::unchanged));
    buffer.map();
    BOOST_TEST(std::ranges::none_of(all, &Watch::unchanged));
}

BOOST_AUTO_TEST_CASE(bad_arguments_get_an_errno_and_a_cause) {
    pindown_watch watch{};
    auto start = [&](const void *addr, size_t length) {
        return pindown_watch_start(monitor.get(), addr, length, local_access, 0, &watch);
    };
    BOOST_TEST(start(buffer.data(), 0) == EINVAL);
    BOOST_TEST(start(buffer.data(), buffer.size() + 1) == EFAULT);
    BOOST_TEST(strstr(pindown_last_error(), "not mapped") != nullptr);
    BOOST_TEST(pindown_watch_start(nullptr, buffer.data(), page, 0, 0, &watch) == EINVAL);
    BOOST_TEST_REQUIRE(start(buffer.data(), page) == 0);
    BOOST_TEST(pindown_watch_end(monitor.get(), &watch) == 0);
    BOOST_TEST(pindown_watch_end(monitor.get(), &watch) == EINVAL);
    BOOST_TEST(pindown_watch_renew(monitor.get(), &watch) == EINVAL);
}

BOOST_AUTO_TEST_SUITE_END()
