// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Under the default, the shim keeps all that verbs promises, also for a buffer that it has cached.
// Where a device has no own keys, these hold because each MR is a real one.
#include "fenced/fenced.hpp"
#include "shim/apart.hpp"
#include "support/cgroup.hpp"
#include "support/model.hpp"
#include "support/self_connected.hpp"
#include "support/unseen.hpp"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <filesystem>
#include <set>

using namespace pindown::test;

namespace {

bool is_cached(const ibv_mr *mr) { return mr->handle == UINT32_MAX; }

size_t count_in(const char *directory) {
    return std::distance(std::filesystem::directory_iterator(directory), {});
}

struct Contract : Verbs {
    const bool caches = device.is_mlx5();
    const std::span<std::byte> bytes = buffer.bytes().subspan(page + 100, 1000);
    const uint64_t iova = iova_of(bytes.data());

    // An MR for a buffer that has come back, and whose pages are pinned already.
    ibv_mr *again(std::span<std::byte> part, unsigned access = remote_access) {
        BOOST_REQUIRE(use(part, access) && use(part, access));
        ibv_mr *mr = reg(part, access);
        BOOST_REQUIRE(mr != nullptr && is_cached(mr) == caches);
        return mr;
    }

    // A message is sent and received through one queue pair, in either order, and the MR of the end
    // that was posted first is deregistered in between. Gives whether any byte arrived.
    bool arrives_after_dereg(bool receive_first) {
        const auto other = buffer.bytes().last(bytes.size());
        const auto out = receive_first ? other : bytes, in = receive_first ? bytes : other;
        ibv_mr *early = again(bytes, local_access), *late = reg(other, local_access);
        const SelfConnected self(device.pd());
        auto post = [&](bool receive, const ibv_mr *mr) {
            ibv_sge sge{iova_of(mr->addr), static_cast<uint32_t>(mr->length), mr->lkey};
            ibv_recv_wr wait{0, nullptr, &sge, 1}, *bad_receive = nullptr;
            ibv_send_wr send{}, *bad_send = nullptr;
            send.sg_list = &sge;
            send.num_sge = 1;
            send.opcode = IBV_WR_SEND;
            send.send_flags = IBV_SEND_SIGNALED;
            BOOST_REQUIRE((receive ? ibv_post_recv(self.qp(), &wait, &bad_receive)
                                   : ibv_post_send(self.qp(), &send, &bad_send)) == 0);
        };
        std::ranges::fill(out, std::byte{1});
        std::ranges::fill(in, std::byte{0});
        post(receive_first, early);
        BOOST_REQUIRE(ibv_dereg_mr(early) == 0);
        std::ranges::fill(out, std::byte{2}); // the memory's next owner
        post(!receive_first, late);
        std::ignore = self.wait();
        BOOST_REQUIRE(ibv_dereg_mr(late) == 0);
        return std::ranges::count(in, std::byte{2}) != 0;
    }
};

} // namespace

#define NEEDS_OWN_KEYS                                                                             \
    if (!caches)                                                                                   \
    return skip("only mlx5 caches by default")
#define NEEDS_MODEL(model)                                                                         \
    const Model model;                                                                             \
    if (!(model).is_present())                                                                     \
    return skip("needs the model of mlx5")

BOOST_FIXTURE_TEST_SUITE(contract, Contract)

BOOST_AUTO_TEST_CASE(neither_key_reaches_the_memory_after_its_deregistration) {
    ibv_mr *mr = again(bytes);
    const ibv_mr was = *mr;
    BOOST_TEST((lkey_moves(loop, bytes, was.lkey) && rkey_moves(loop, bytes, was.rkey)));
    BOOST_TEST(ibv_dereg_mr(mr) == 0);
    BOOST_TEST(!loop.remote_write(iova, pattern(bytes.size(), 1), was.rkey));
    BOOST_TEST(!loop.local_write(iova, pattern(bytes.size(), 1), was.lkey));
    BOOST_TEST(loop.remote_read(iova, bytes.size(), was.rkey).empty());
    BOOST_TEST(loop.local_read(iova, bytes.size(), was.lkey).empty());
}

BOOST_AUTO_TEST_CASE(a_change_of_rights_opens_no_other_pages_to_peers) {
    NEEDS_OWN_KEYS;
    auto open_to_peers = [](ibv_mr *mr) {
        return ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, remote_access);
    };
    BOOST_REQUIRE(ibv_dereg_mr(again(buffer.bytes(), local_access)) == 0);
    ibv_mr *beside = again(buffer.bytes().last(page), local_access);
    ibv_mr *replaced = again(bytes, local_access);
    fill(bytes, 1);
    replace_unseen(buffer.bytes().first(2 * page));
    fill(bytes, 2);
    BOOST_TEST(open_to_peers(replaced) == IBV_REREG_MR_ERR_INPUT);
    BOOST_TEST((loop.local_read(iova, bytes.size(), replaced->lkey) == pattern(bytes.size(), 1)));
    BOOST_TEST(open_to_peers(beside) == 0);
    BOOST_TEST(rkey_moves(loop, buffer.bytes().last(page), beside->rkey));
    BOOST_TEST((ibv_dereg_mr(replaced) == 0 && ibv_dereg_mr(beside) == 0));
}

BOOST_AUTO_TEST_CASE(a_buffer_that_comes_back_costs_no_system_call) {
    NEEDS_OWN_KEYS;
    if (prctl(PR_GET_SECCOMP) < 0)
        return skip("the kernel has no seccomp");
    BOOST_TEST(in_child([] {
                   Verbs own;
                   const auto part = own.buffer.bytes().first(page);
                   bool works = true;
                   for (int turn = 0; turn < 40; turn++) {
                       if (turn == 20 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0)
                           return 1;
                       works &= own.use(part);
                   }
                   return static_cast<int>(syscall(SYS_exit, works ? 0 : 1));
               }) == 0);
}

// Most of the loop's time is spent under the lock of the windows.
BOOST_AUTO_TEST_CASE(a_handler_that_interrupts_a_lease_can_end_the_other_keys) {
    NEEDS_OWN_KEYS;
    for (int round = 0; round < 2; round++) {
        apart([] {
            static Contract &own = *new Contract;
            static ibv_mr *held = own.again(own.bytes);
            for (int turn = 0; turn < 20; turn++)
                own.use(own.buffer.bytes().last(page));
            signal(SIGALRM, [](int) {
                const uint32_t key = held->rkey;
                _exit(ibv_dereg_mr(held) == 0 && own.loop.remote_read(own.iova, 1, key).empty()
                          ? 0
                          : 1);
            });
            for (ualarm(20'000, 0);;)
                own.use(own.buffer.bytes().last(page));
        });
    }
}

BOOST_AUTO_TEST_CASE(nor_does_work_that_was_posted_before) {
    if (device.is_iwarp())
        return skip("iWARP has no queue pair that is its own peer");
    BOOST_TEST(!arrives_after_dereg(true));
    if (!sends_wait_for_a_receive(device.pd()))
        return skip("needs a driver that waits for the RNR timer, for the half that sends first");
    BOOST_TEST(!arrives_after_dereg(false));
}

BOOST_AUTO_TEST_CASE(one_of_two_mrs_over_a_buffer_can_be_revoked) {
    ibv_mr *old = again(bytes), *young = again(bytes);
    const uint32_t revoked = old->rkey;
    BOOST_TEST(ibv_dereg_mr(old) == 0);
    BOOST_TEST(!reaches(loop, bytes.data(), revoked));
    BOOST_TEST((rkey_moves(loop, bytes, young->rkey) && ibv_dereg_mr(young) == 0));
}

BOOST_AUTO_TEST_CASE(live_mrs_have_different_keys_and_each_one_number_for_both) {
    std::set<uint32_t> keys;
    std::vector<ibv_mr *> mrs;
    for (size_t i = 0; i < 16; i++)
        keys.insert(mrs.emplace_back(again(bytes.subspan(i / 2 * 64, 64), local_access))->lkey);
    BOOST_TEST(keys.size() == mrs.size());
    for (ibv_mr *mr : mrs)
        BOOST_TEST(ibv_dereg_mr(mr) == 0);
    ibv_mr *real = reg_privately(device.pd(), bytes), *ours = again(bytes);
    BOOST_TEST((ours->lkey == ours->rkey) == (real->lkey == real->rkey));
    BOOST_TEST((ibv_dereg_mr(real) == 0 && ibv_dereg_mr(ours) == 0));
}

BOOST_AUTO_TEST_CASE(a_key_has_only_its_own_bytes_and_rights) {
    ibv_mr *whole = again(buffer.bytes()), *part = again(bytes), *for_sends = again(bytes, 0);
    BOOST_TEST(loop.local_read(iova - 1, 512, part->lkey).empty());
    BOOST_TEST(loop.local_read(iova, bytes.size() + 1, part->lkey).empty());
    BOOST_TEST(!reaches(loop, bytes.data() + bytes.size(), part->rkey));
    BOOST_TEST(!loop.local_read(iova, bytes.size(), for_sends->lkey).empty());
    BOOST_TEST(!loop.local_write(iova, pattern(bytes.size(), 1), for_sends->lkey));
    BOOST_TEST(!loop.remote_write(iova, pattern(bytes.size(), 1), for_sends->rkey));
    for (ibv_mr *mr : {whole, part, for_sends})
        BOOST_TEST(ibv_dereg_mr(mr) == 0);
}

BOOST_AUTO_TEST_CASE(new_pages_get_a_new_registration) {
    BOOST_TEST(ibv_dereg_mr(again(bytes)) == 0);
    replace_unseen(buffer.bytes());
    ibv_mr *mr = reg(bytes);
    BOOST_TEST((rkey_moves(loop, bytes, mr->rkey) && ibv_dereg_mr(mr) == 0));
}

BOOST_AUTO_TEST_CASE(a_process_that_reuses_nothing_takes_nothing) {
    apart([] {
        Verbs own;
        const size_t descriptors = count_in("/proc/self/fd");
        const Buffer pool(20 * MiB);
        BOOST_REQUIRE(use_pieces(own.device.pd(), pool, page)); // more than it remembers
        BOOST_REQUIRE(own.pinned() == 0 && count_in("/proc/self/task") == 1);
        BOOST_REQUIRE_EQUAL(count_in("/proc/self/fd"), descriptors);
    });
}

BOOST_AUTO_TEST_CASE(a_hundred_uses_pin_twice_and_start_no_thread) {
    NEEDS_OWN_KEYS;
    apart([] {
        Verbs own;
        size_t pinnings = 0;
        for (int round = 0; round < 100; round++) {
            const size_t before = pinned_bytes();
            ibv_mr *mr = own.reg(own.buffer.bytes());
            pinnings += pinned_bytes() >= before + MiB ? 1 : 0;
            BOOST_REQUIRE(own.works(mr) && ibv_dereg_mr(mr) == 0);
        }
        BOOST_REQUIRE_EQUAL(pinnings, 2);
        BOOST_REQUIRE_EQUAL(count_in("/proc/self/task"), 1);
    });
}

BOOST_AUTO_TEST_CASE(a_lease_costs_no_firmware_command_and_its_key_does_not_come_back_soon) {
    NEEDS_MODEL(model);
    for (int warm = 0; warm < 12; warm++)
        use(bytes);
    std::set<uint32_t> keys;
    BOOST_TEST(model.count(MODEL_COMMANDS, [&] {
        for (int round = 0; round < 1024; round++) {
            ibv_mr *mr = reg(bytes);
            keys.insert(mr->lkey);
            ibv_dereg_mr(mr);
        }
    }) == 0);
    BOOST_TEST(keys.size() == 1024);
}

BOOST_AUTO_TEST_CASE(an_address_whose_pages_are_always_new_is_seldom_cached) {
    NEEDS_OWN_KEYS;
    size_t cached = 0;
    for (int round = 0; round < 200; round++) {
        buffer.map();
        ibv_mr *mr = reg(bytes);
        cached += is_cached(mr) ? 1 : 0;
        BOOST_REQUIRE(ibv_dereg_mr(mr) == 0);
    }
    BOOST_TEST(cached <= 8);
}

BOOST_AUTO_TEST_CASE(an_adapter_that_fails_the_proof_or_a_bind_gets_real_mrs) {
    NEEDS_MODEL(model);
    for (const model_control fault : {MODEL_NO_LOCAL_WINDOWS, MODEL_FAILING_BINDS}) {
        Verbs own;
        if (fault == MODEL_FAILING_BINDS)
            BOOST_REQUIRE(own.use(bytes) && own.use(bytes));
        model.set(fault, 1);
        for (int round = 0; round < 3; round++) {
            ibv_mr *mr = own.reg(bytes);
            BOOST_TEST((own.works(mr) && !is_cached(mr) && ibv_dereg_mr(mr) == 0));
        }
        model.set(fault, 0);
    }
}

BOOST_AUTO_TEST_CASE(held_keys_take_few_more_objects_than_real_mrs) {
    if (!in_guest())
        return skip("it creates a cgroup");
    Cgroup job(device.name());
    apart([&] {
        job.enter();
        Verbs own;
        const std::vector<Buffer> all = buffers(100, page);
        job.limit_objects(job.objects() + all.size() + 26);
        for (const Buffer &each : all)
            BOOST_REQUIRE(own.use(each.bytes()) && own.use(each.bytes()) &&
                          own.works(own.reg(each.bytes())));
        _exit(0);
    });
}

BOOST_AUTO_TEST_CASE(the_administrator_can_hold_a_program_to_it) {
    if (!in_guest())
        return skip("it changes a parameter");
    const Setting held = module_parameter("remote", "fenced");
    BOOST_TEST(in_child([] {
                   setenv("PINDOWN_REMOTE", "covering", 1);
                   return execl("/proc/self/exe", "fenced", "-t", "contract/neither*",
                                "--log_level=nothing", nullptr);
               }) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
