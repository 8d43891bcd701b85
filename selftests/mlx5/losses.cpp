// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The adapter goes away under a program that is busy with it, and then comes back.
#include "shim/apart.hpp"
#include "support/cached.hpp"
#include "support/model.hpp"

#include <sys/stat.h>

#include <atomic>
#include <thread>

using namespace pindown::test;

namespace {

bool device_works() {
    return in_child([] {
               close(STDERR_FILENO);
               Verbs own;
               return own.works(own.reg(own.buffer.bytes())) ? 0 : 1;
           }) == 0;
}

// Hits, misses and invalidations, until the device refuses.
void churn(ibv_pd *pd, std::atomic<int> &rounds) {
    const Buffer kept(64 * KiB), replaced(64 * KiB);
    for (; use(pd, kept.bytes()) && use(pd, replaced.bytes()) && use(pd, replaced.bytes());
         rounds++)
        replaced.map();
}

// With RDMAV_ALLOW_DISASSOC_DESTROY, plain verbs frees objects in any order after a removal.
void outlive_the_device(Gate &busy) {
    ibv_context *context =
        (new Device)->context(); // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
    ibv_pd *pd = ibv_alloc_pd(context);
    const Buffer buffer(MiB);
    BOOST_REQUIRE(use(pd, buffer.bytes()));
    ibv_mr *held = reg(pd, buffer.bytes());
    BOOST_REQUIRE(held != nullptr && held->handle == UINT32_MAX);
    {
        std::atomic<int> rounds = 0;
        const std::jthread one([&] { churn(pd, rounds); }), other([&] { churn(pd, rounds); });
        BOOST_REQUIRE(eventually([&] { return rounds > 20; }));
        busy.open();
    }
    ibv_device_attr unused;
    BOOST_REQUIRE(eventually([&] { return ibv_query_device(context, &unused) == EIO; }));
    BOOST_REQUIRE_EQUAL(ibv_dealloc_pd(pd), 0);
    BOOST_REQUIRE_EQUAL(ibv_dereg_mr(held), 0);
    BOOST_REQUIRE(eventually([] { return pinned_bytes() == 0; }));
    BOOST_REQUIRE_EQUAL(ibv_close_device(context), 0);
}

void lose_under_load(const std::function<void()> &lose, const std::function<void()> &restore) {
    Gate busy, sending;
    const pid_t sender = start([&] {
        Verbs own;
        ibv_mr *mr = own.reg(own.buffer.bytes());
        BOOST_REQUIRE(own.works(mr));
        sending.open();
        while (own.works(mr)) {
        }
        pause();
    });
    sending.pass();
    const pid_t program = start([&] { outlive_the_device(busy); });
    busy.pass();
    lose();
    require_success(program);
    kill(sender, SIGKILL);
    wait_for(sender);
    restore();
    BOOST_REQUIRE(eventually(device_works));
    for (const auto &node : std::filesystem::directory_iterator("/dev/infiniband"))
        chmod(node.path().c_str(), 0666); // as udev would
}

} // namespace

BOOST_AUTO_TEST_SUITE(losses)

BOOST_AUTO_TEST_CASE(the_firmware_crashes) {
    const Model model;
    lose_under_load([&] { model.set(MODEL_CRASHED, 1); }, [] {});
    BOOST_TEST(model.get(MODEL_CRASHED) == 0);
}

// This comes second, since the driver recovers from only one crash a minute unless it is bound
// anew.
BOOST_AUTO_TEST_CASE(the_driver_is_unbound) {
    const std::string driver = "/sys/bus/pci/drivers/mlx5_core/";
    const std::string address = std::filesystem::canonical(Model::function).filename();
    BOOST_REQUIRE(Model().is_present());
    lose_under_load([&] { write_file(driver + "unbind", address); },
                    [&] { write_file(driver + "bind", address); });
}

BOOST_AUTO_TEST_SUITE_END()
