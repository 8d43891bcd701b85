// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Plain verbs calls. The plan runs this under the shim.
#include "verbs.hpp"

#include <boost/test/unit_test.hpp>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace pindown::test;

namespace {

// From here on any system call but exit kills the process.
void forbid_system_calls() {
    sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    sock_fprog program{std::size(filter), filter};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        _exit(2);
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(shim, Verbs)

BOOST_AUTO_TEST_CASE(a_hundred_thousand_pairs_make_no_system_call_after_the_first) {
    if (prctl(PR_GET_SECCOMP) < 0)
        return skip("the kernel has no seccomp");
    BOOST_TEST(in_child([] {
                   Verbs own;
                   bool worked = own.use(own.buffer.bytes());
                   forbid_system_calls();
                   for (int pair = 1; pair < 100'000; pair++)
                       worked = worked && own.use(own.buffer.bytes());
                   _exit(worked ? 0 : 1);
                   return 0;
               }) == 0);
}

BOOST_AUTO_TEST_CASE(each_caller_gets_its_own_mr_with_what_it_asked_for) {
    size_t mrs = device_mrs();
    std::byte *part = buffer.data() + 100;
    ibv_mr *all[] = {
        (ibv_reg_mr)(device.pd(), buffer.data(), MiB, local_access),
        (ibv_reg_mr_iova)(device.pd(), part, 50, iova_of(part), local_access),
        ibv_reg_mr_iova2(device.pd(), part, 60, iova_of(part), local_access),
    };
    BOOST_TEST(device_mrs() == mrs + 1);
    BOOST_TEST((all[1] != all[2] && all[1]->addr == part && all[1]->length == 50U));
    BOOST_TEST((all[2]->length == 60U && all[2]->pd == device.pd() &&
                all[2]->context == device.context()));
    for (ibv_mr *mr : all) {
        BOOST_TEST(lkey_moves(loop, {part, 50}, mr->lkey));
        BOOST_TEST(ibv_dereg_mr(mr) == 0);
    }
    BOOST_TEST(ibv_dereg_mr(all[2]) == EINVAL);
}

BOOST_AUTO_TEST_CASE(munmap_ends_the_old_key_and_the_next_is_right) {
    size_t pinned = pinned_bytes();
    ibv_mr *mr = reg(buffer.bytes());
    uint32_t old = mr->rkey;
    ibv_dereg_mr(mr);
    BOOST_TEST(pinned_bytes() == pinned + MiB);
    buffer.unmap();
    BOOST_TEST(eventually([&] { return pinned_bytes() == pinned; }));
    BOOST_TEST(!loop.remote_write(iova_of(buffer.data()), pattern(8, 1), old));
    buffer.map();
    mr = reg(buffer.bytes());
    BOOST_TEST(rkey_moves(loop, buffer.bytes(), mr->rkey));
    ibv_dereg_mr(mr);
}

BOOST_AUTO_TEST_CASE(errors_are_those_of_verbs) {
    auto error = [&](void *addr, size_t length, unsigned access) {
        return ibv_reg_mr(device.pd(), addr, length, access) == nullptr ? errno : 0;
    };
    BOOST_TEST(error(nullptr, page, 0) == EFAULT);
    BOOST_TEST(error(buffer.data(), MiB + 1, local_access) == EFAULT);
    BOOST_TEST(error(buffer.data(), 0, 0) == EINVAL);
    BOOST_TEST(error(buffer.data(), page, IBV_ACCESS_REMOTE_WRITE) == EINVAL);
    BOOST_TEST(error(buffer.data(), SIZE_MAX, 0) != 0);
}

BOOST_AUTO_TEST_CASE(a_pd_is_busy_while_an_mr_lives_but_not_for_idle_entries) {
    size_t mrs = device_mrs();
    ibv_pd *pd = ibv_alloc_pd(device.context());
    ibv_mr *mr = ibv_reg_mr(pd, buffer.data(), page, 0);
    BOOST_TEST(ibv_dealloc_pd(pd) == EBUSY);
    BOOST_TEST(ibv_dereg_mr(mr) == 0);
    BOOST_TEST(ibv_dealloc_pd(pd) == 0);
    BOOST_TEST(device_mrs() == mrs);
}

BOOST_AUTO_TEST_CASE(closing_the_device_frees_everything) {
    size_t mrs = device_mrs();
    ibv_context *context = ibv_open_device(device.context()->device);
    ibv_mr *mr = ibv_reg_mr(ibv_alloc_pd(context), buffer.data(), page, 0);
    BOOST_TEST(mr != nullptr);
    BOOST_TEST(ibv_close_device(context) == 0);
    BOOST_TEST(device_mrs() == mrs);
}

BOOST_AUTO_TEST_CASE(rereg_leaves_other_holders_alone) {
    auto bytes = buffer.bytes().first(page);
    ibv_mr *changed = reg(bytes), *other = reg(bytes);
    bool done =
        ibv_rereg_mr(changed, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, local_access) == 0;
    BOOST_TEST((done || !device.is_mlx5()));
    // Where the driver cannot, the MR stays as it was.
    BOOST_TEST(rkey_moves(loop, bytes, changed->rkey) == !done);
    BOOST_TEST(lkey_moves(loop, bytes, changed->lkey));
    BOOST_TEST(rkey_moves(loop, bytes, other->rkey));
    BOOST_TEST((ibv_dereg_mr(changed) == 0 && ibv_dereg_mr(other) == 0));
}

BOOST_AUTO_TEST_CASE(rereg_to_another_pd_outlives_the_first) {
    ibv_pd *first = ibv_alloc_pd(device.context());
    ibv_mr *mr = ibv_reg_mr(first, buffer.data(), page, local_access);
    bool done = ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, device.pd(), nullptr, 0, 0) == 0;
    BOOST_TEST(ibv_dealloc_pd(first) == (done ? 0 : EBUSY));
    BOOST_TEST((!done || lkey_moves(loop, buffer.bytes().first(page), mr->lkey)));
    BOOST_TEST(ibv_dereg_mr(mr) == 0);
    BOOST_TEST((done || ibv_dealloc_pd(first) == 0));
}

BOOST_AUTO_TEST_CASE(a_user_with_8_mib_of_memlock_cycles_through_a_gibibyte) {
    if (!in_guest())
        return skip("it takes 1 GiB of memory");
    BOOST_TEST(in_child([] {
                   become_user_with_memlock(8 * MiB);
                   Verbs own;
                   Buffer all(1024 * MiB);
                   madvise(all.data(), all.size(), MADV_HUGEPAGE); // fewer faults to emulate
                   size_t offset = 0;
                   for (size_t turn = 0; offset < all.size(); turn++) {
                       // Some of them are too large to keep, and fit only in an empty cache.
                       size_t size = std::min((turn % 7 + 1) * MiB, all.size() - offset);
                       ibv_mr *mr = own.reg(all.bytes().subspan(offset, size));
                       if (mr == nullptr ||
                           !rkey_moves(own.loop, all.bytes().subspan(offset, 64), mr->rkey))
                           return 1;
                       ibv_dereg_mr(mr);
                       offset += size;
                   }
                   for (int turn = 0; turn < 10; turn++) {
                       Buffer next(MiB);
                       if (!own.use(next.bytes()) || pinned_bytes() < MiB)
                           return 2; // the cache is still at work
                   }
                   return 0;
               }) == 0);
}

BOOST_AUTO_TEST_CASE(idle_pins_leave_a_quarter_of_memlock_free) {
    BOOST_TEST(in_child([] {
                   become_user_with_memlock(8 * MiB);
                   Verbs own;
                   Buffer all(16 * MiB);
                   for (size_t offset = 0; offset < all.size(); offset += MiB)
                       if (!own.use(all.bytes().subspan(offset, MiB)) || pinned_bytes() > 6 * MiB)
                           return 1;
                   return pinned_bytes() > 5 * MiB ? 0 : 2;
               }) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
