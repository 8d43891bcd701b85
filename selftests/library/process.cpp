// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What a process pays for its caches, and what it may do to their descriptor.
#include "support/cached.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pindown_inline.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>

using namespace pindown;
using namespace pindown::test;

namespace {

std::vector<int> pindown_descriptors() {
    std::vector<int> found;
    std::error_code closed;
    for (const auto &link : std::filesystem::directory_iterator("/proc/self/fd"))
        if (std::filesystem::read_symlink(link, closed) == "/dev/pindown")
            found.push_back(std::stoi(link.path().filename()));
    return found;
}

size_t address_space() { return std::stoul(read_file("/proc/self/statm")) * page; }

// Exact remote entries never merge, and a cache keeps eight of them on each page.
constexpr size_t entries_per_page = 8, most_entries = 2500;

void make_entries(Cache &cache, const Buffer &arena, size_t count) {
    for (size_t i = 0; i < count; i++)
        use(cache, arena.bytes().subspan(i / entries_per_page * page + i % entries_per_page, 1),
            remote_access);
}

struct Pd {
    explicit Pd(const Device &device) : pd(ibv_alloc_pd(device.context()), ibv_dealloc_pd) {}

    std::unique_ptr<ibv_pd, int (*)(ibv_pd *)> pd;
    Cache cache{pd.get(), required_options()};
};

struct Process : Cached {
    Buffer buffer{page}, arena{(most_entries / entries_per_page + 1) * page};
};

} // namespace

BOOST_FIXTURE_TEST_SUITE(process, Process)

BOOST_AUTO_TEST_CASE(a_pd_with_a_thousand_entries_adds_no_descriptor_and_under_a_mebibyte) {
    const size_t before = address_space();
    Pd second(device);
    make_entries(second.cache, arena, 1000);
    const size_t added = address_space() - before;
    printf("# %zu KiB of address space\n", added / KiB);
    BOOST_TEST(second.cache.stats().entries == 1000U);
    BOOST_TEST(added <= MiB);
    BOOST_TEST(pindown_descriptors().size() == 1U);
}

BOOST_AUTO_TEST_CASE(the_descriptor_goes_with_the_last_cache) {
    { Cache last = std::move(cache); }
    BOOST_TEST(pindown_descriptors().empty());
}

BOOST_AUTO_TEST_CASE(the_table_grows_under_a_held_key) {
    constexpr size_t count = most_entries;
    Lease first = cache.acquire(buffer.data(), page, local_access);
    for (int pass = 0; pass < 2; pass++)
        make_entries(cache, arena, count);
    BOOST_TEST((cache.stats().entries == count + 1 && cache.stats().hits == count));
    BOOST_TEST(lkey_moves(loop, buffer.bytes(), first.lkey()));
}

BOOST_AUTO_TEST_CASE(a_table_that_cannot_grow_makes_room_in_itself) {
    auto *slots =
        reinterpret_cast<std::byte *>(reinterpret_cast<pindown_front *>(cache.get())->table);
    void *blocker = mmap(slots + 1024 * sizeof(pindown_slot), page, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    BOOST_TEST_REQUIRE(blocker != MAP_FAILED);
    make_entries(cache, arena, 1200);
    BOOST_TEST((cache.stats().uncached == 0U && cache.stats().evictions > 0U));
    BOOST_TEST(moves(buffer.bytes()));
    munmap(blocker, page);
}

BOOST_AUTO_TEST_CASE(a_program_may_close_the_descriptor_and_reuse_its_number) {
    Pd second(device);
    Lease held = cache.acquire(buffer.data(), page, local_access);
    use(second.cache, buffer.bytes());
    int ends[2];
    BOOST_TEST_REQUIRE(pipe(ends) == 0);
    const int taken = dup2(ends[1], pindown_descriptors().at(0));

    { Cache closing = std::move(second.cache); }
    BOOST_TEST(ibv_dealloc_pd(second.pd.release()) == 0);
    BOOST_TEST(lkey_moves(loop, buffer.bytes(), held.lkey()));
    held.release();
    close(pindown_descriptors().at(0));
    buffer.map();
    BOOST_TEST((moves(buffer.bytes()) && has(cache, buffer.bytes())));

    const int taken_last = dup2(ends[1], pindown_descriptors().at(0));
    { Cache last = std::move(cache); }
    for (int fd : {taken, taken_last, ends[1]})
        BOOST_TEST((write(fd, "x", 1) == 1 && close(fd) == 0));
    close(ends[0]);
}

BOOST_AUTO_TEST_CASE(mlockall_fits_a_small_limit) {
    BOOST_TEST(in_child([] {
                   // First, since uverbs refuses rxe's doorbell after a change of user.
                   rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
                   setrlimit(RLIMIT_MEMLOCK, &limit);
                   if (geteuid() == 0)
                       become(nobody);
                   Process own;
                   limit.rlim_cur = limit.rlim_max = address_space() + 4 * MiB;
                   setrlimit(RLIMIT_MEMLOCK, &limit);
                   Pd second(own.device);
                   use(second.cache, own.buffer.bytes());
                   if (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0)
                       return 1;
                   return own.moves(own.buffer.bytes()) ? 0 : 2;
               }) == 0);
}

BOOST_AUTO_TEST_CASE(opening_a_cache_makes_no_socket) {
    if (prctl(PR_GET_SECCOMP) < 0)
        return skip("the kernel has no seccomp");
    BOOST_TEST(in_child([] {
                   Device own;
                   sock_filter filter[] = {
                       BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                   };
                   sock_fprog program{std::size(filter), filter};
                   prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                   return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0 ||
                          Cache(own.pd(), required_options()).mode() == PINDOWN_MODE_UNCACHED;
               }) == 0);
}

BOOST_AUTO_TEST_CASE(a_second_pd_takes_the_room_of_an_idle_one) {
    if (!in_guest())
        return skip("it changes a module parameter");
    Setting limit = module_parameter("process_entries", "4");
    Pd second(device);
    auto all = buffers(6, page);
    for (size_t i = 0; i < all.size(); i++)
        use(i < 4 ? cache : second.cache, all[i].bytes());
    BOOST_TEST(second.cache.stats().entries == 2U);
    BOOST_TEST(eventually([&] { return pinned() == 4 * page; }));
}

BOOST_AUTO_TEST_SUITE_END()
