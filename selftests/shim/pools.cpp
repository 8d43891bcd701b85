// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A fresh pool is faulted in by several threads, and the program can tell only by the time.
#include "apart.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pindown.hpp>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>

using namespace pindown::test;

namespace {

constexpr size_t pool_size = 80 * MiB;

long faults(int who) {
    rusage usage{};
    getrusage(who, &usage);
    return usage.ru_minflt;
}

bool other_threads_fault(const std::function<void()> &action) {
    const long before = faults(RUSAGE_SELF) - faults(RUSAGE_THREAD);
    action();
    return faults(RUSAGE_SELF) - faults(RUSAGE_THREAD) - before > 100;
}

auto count_threads() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

size_t count_resident(std::span<std::byte> bytes) {
    std::vector<unsigned char> states(bytes.size() / page);
    BOOST_REQUIRE(mincore(bytes.data(), bytes.size(), states.data()) == 0);
    return std::ranges::count_if(states, [](unsigned char state) { return (state & 1) != 0; });
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(pools, Verbs)

// Most guests have one CPU on each NUMA node, and there a helper would misplace its pages.
BOOST_AUTO_TEST_CASE(a_fresh_one_gets_helpers_from_the_callers_numa_node_alone) {
    const bool helped = read_file("/sys/devices/system/node/node0/cpulist").find_first_of("-,") !=
                            std::string::npos &&
                        madvise(nullptr, 0, MADV_POPULATE_WRITE) == 0;
    pindown::Cache cache(device.pd());
    BOOST_REQUIRE(use(buffer.bytes()));
    const auto threads = count_threads();
    for (const bool by_library : {false, true}) {
        const Buffer pool(pool_size);
        const auto bytes = pool.bytes().subspan(100, pool_size - page - 100);
        uint32_t lkey = 0;
        pindown::Lease lease;
        ibv_mr *mr = nullptr;
        BOOST_TEST(
            helped == other_threads_fault([&] {
                if (by_library)
                    lkey = (lease = cache.acquire(bytes.data(), bytes.size(), local_access)).lkey();
                else
                    lkey = (mr = reg(bytes, local_access))->lkey;
            }));
        BOOST_TEST(eventually([&] { return count_threads() == threads; }));
        BOOST_TEST(count_resident(pool.bytes()) == pool_size / page - 1);
        BOOST_TEST(lkey_moves(loop, bytes.last(page), lkey));
        BOOST_TEST((mr == nullptr || ibv_dereg_mr(mr) == 0));
    }
}

BOOST_AUTO_TEST_CASE(one_that_verbs_refuses_is_not_filled_first) {
    apart([] {
        const Device own;
        const Buffer pool(pool_size);
        auto is_refused = [&](uint64_t iova, unsigned access, int error) {
            return ibv_reg_mr_iova2(own.pd(), pool.data(), pool.size(), iova, access) == nullptr &&
                   errno == error && count_resident(pool.bytes()) == 0;
        };
        BOOST_REQUIRE(is_refused(iova_of(pool.data()) + 1, local_access, EINVAL));
        become_user_with_memlock(pool_size + MiB);
        const Buffer held(2 * MiB);
        BOOST_REQUIRE(pindown::test::reg(own.pd(), held.bytes()) != nullptr);
        BOOST_REQUIRE(is_refused(iova_of(pool.data()), local_access, ENOMEM));
    });
}

BOOST_AUTO_TEST_CASE(it_goes_on_without_threads) {
    apart([] {
        become_user_with_memlock(2 * pool_size);
        const Device own;
        const Buffer pool(pool_size);
        const rlimit none{0, 0};
        BOOST_REQUIRE(setrlimit(RLIMIT_NPROC, &none) == 0);
        BOOST_REQUIRE(!other_threads_fault(
            [&] { BOOST_REQUIRE(pindown::test::use(own.pd(), pool.bytes())); }));
    });
}

BOOST_AUTO_TEST_CASE(a_hardened_service_survives_it) {
    if (prctl(PR_GET_SECCOMP) < 0)
        return skip("the kernel has no seccomp");
    apart([] {
        const Device own;
        const Buffer pool(pool_size);
        sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mincore, 2, 0),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 1, 0),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
        const sock_fprog filter{std::size(steps), steps};
        BOOST_REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
        BOOST_REQUIRE(pindown::test::use(own.pd(), pool.bytes()));
    });
}

BOOST_AUTO_TEST_SUITE_END()
