// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Situations in which other registration caches gave a stale key, hung or crashed, and those that
// do not fit the matrix.
#include "support/raw.hpp"

#include <pindown.hpp>

#include <boost/test/unit_test.hpp>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <random>
#include <sstream>
#include <thread>

using namespace pindown::test;
using pindown::Cache;
using pindown::Lease;

namespace {

pindown_options required() {
    pindown_options options = pindown::default_options();
    options.flags |= PINDOWN_REQUIRED;
    return options;
}

struct Fixture {
    bool moves(Cache &from, std::span<std::byte> bytes) {
        return rkey_moves(loop, bytes,
                          from.acquire(bytes.data(), bytes.size(), remote_access).rkey());
    }
    bool moves() { return moves(cache, buffer.bytes()); }
    [[nodiscard]] uint64_t registrations() const { return cache.stats().registrations; }

    Device device;
    Loopback loop{device.pd()};
    Cache cache{device.pd(), required()};
    Buffer buffer{4 * page};
};

std::byte *mapping_of(const std::string &name) {
    std::istringstream maps(read_file("/proc/self/maps"));
    for (std::string line; getline(maps, line);)
        if (line.find(name) != std::string::npos)
            return reinterpret_cast<std::byte *>(std::stoul(line, nullptr, 16));
    return nullptr;
}

} // namespace

BOOST_FIXTURE_TEST_SUITE(coherence, Fixture)

BOOST_AUTO_TEST_CASE(static_program_remaps_by_raw_system_calls) {
    std::string client =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("static-client");
    int link[2];
    BOOST_REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) == 0);
    pindown_ioc_attach attach = attach_request(device.pd());
    attach.size = sizeof attach;
    pid_t child = spawn([&] {
        dup2(link[1], 0);
        fcntl(attach.uverbs_fd, F_SETFD, 0);
        return execl(client.c_str(), client.c_str(), nullptr);
    });
    close(link[1]);
    BOOST_REQUIRE(write(link[0], &attach, sizeof attach) > 0);
    for (char letter : {'a', 'b'}) {
        uint64_t reply[2];
        BOOST_REQUIRE(read(link[0], reply, sizeof reply) > 0);
        BOOST_CHECK(loop.remote_read(reply[0], page, reply[1]) ==
                    std::vector(page, std::byte(letter)));
        BOOST_REQUIRE(write(link[0], &letter, 1) == 1);
    }
    close(link[0]);
    BOOST_TEST(wait_for(child) == 0);
}

BOOST_AUTO_TEST_CASE(two_caches_of_one_buffer_both_miss) {
    Cache second(device.pd(), required());
    for (uint64_t round = 1; round <= 2; round++) {
        for (Cache *each : {&cache, &second}) {
            BOOST_TEST(moves(*each, buffer.bytes()));
            BOOST_TEST(each->stats().misses == round);
        }
        buffer.unmap();
        buffer.map();
    }
}

BOOST_AUTO_TEST_CASE(a_key_has_the_rights_asked_for_and_no_more) {
    auto can_write = [&](unsigned access) {
        Lease lease = cache.acquire(buffer.data(), page, access);
        return loop.remote_write(iova_of(buffer.data()), pattern(64, 1), lease.rkey());
    };
    BOOST_TEST(!can_write(IBV_ACCESS_REMOTE_READ));
    BOOST_TEST(can_write(remote_access));
    BOOST_TEST(!can_write(IBV_ACCESS_REMOTE_READ));
}

BOOST_AUTO_TEST_CASE(releasing_one_buffer_spares_another_in_its_page) {
    auto first = buffer.bytes().first(100), second = buffer.bytes().subspan(200, 100);
    Lease released = cache.acquire(first.data(), first.size(), local_access);
    Lease kept = cache.acquire(second.data(), second.size(), local_access);
    released.release();
    cache.flush();
    BOOST_TEST(lkey_moves(loop, second, kept.lkey()));
}

BOOST_AUTO_TEST_CASE(device_memory_is_passed_on) {
    for (const char *name : {"/dev/infiniband/uverbs", "[vvar]"}) {
        std::byte *memory = mapping_of(name);
        BOOST_REQUIRE(memory);
        ibv_mr *plain = ibv_reg_mr(device.pd(), memory, page, 0);
        int expected = plain ? ibv_dereg_mr(plain) : errno;
        pindown_lease lease{};
        BOOST_TEST(pindown_acquire(cache.get(), memory, page, 0, &lease) == expected);
        if (expected == 0)
            pindown_release(cache.get(), &lease);
        BOOST_TEST(cache.stats().entries == 0U);
    }
}

BOOST_AUTO_TEST_CASE(received_bytes_reach_the_disk) {
    const char *directory = getenv("PINDOWN_TEST_DISK");
    BOOST_REQUIRE_MESSAGE(directory, "run this under selftests/coherence/with-disks");
    int fd = open(directory, O_TMPFILE | O_RDWR | O_DIRECT, 0600);
    BOOST_REQUIRE(ftruncate(fd, page) == 0);
    void *file = mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    // Only from the second round on would a cached entry find the page clean.
    for (uint64_t round = 1; round <= 3; round++) {
        pindown_lease lease{};
        if (int error = pindown_acquire(cache.get(), file, page, local_access, &lease)) {
            BOOST_TEST(error == EFAULT);
            BOOST_TEST(!ibv_reg_mr(device.pd(), file, page, local_access));
            skip("this kernel refuses writable pins of disk files, with or without the cache");
            break;
        }
        BOOST_TEST(loop.local_write(iova_of(file), pattern(page, round), lease.lkey));
        pindown_release(cache.get(), &lease);
        BOOST_TEST(msync(file, page, MS_SYNC) == 0);
        BOOST_TEST(pread(fd, buffer.data(), page, 0) == static_cast<ssize_t>(page));
        BOOST_CHECK(std::vector(buffer.data(), buffer.data() + page) == pattern(page, round));
    }
    munmap(file, page);
    close(fd);
}

BOOST_AUTO_TEST_CASE(munmap_needs_no_help_from_the_library) {
    size_t before = pinned_bytes();
    uint32_t rkey = cache.acquire(buffer.data(), buffer.size(), remote_access).rkey();
    buffer.unmap();
    if (cache.mode() == PINDOWN_MODE_LIBRARY)
        cache.flush();
    BOOST_TEST(eventually([&] { return pinned_bytes() == before; }));
    BOOST_TEST(loop.remote_read(iova_of(buffer.data()), 64, rkey).empty());
    buffer.map();
}

// Linux reports both as the whole block being cleared.
BOOST_AUTO_TEST_CASE(a_cut_in_a_large_mapping_spares_its_block_but_a_discard_does_not) {
    const size_t count = 6, each = 40 * page;
    Buffer large(3 * huge_page);
    auto block = large.block();
    auto all_move = [&] {
        for (size_t i = 0; i < count; i++)
            BOOST_TEST(moves(cache, block.subspan(i * each + 100, each)));
    };
    size_t before = pinned_bytes();
    all_move();
    BOOST_TEST(munmap(block.last(page).data(), page) == 0);
    all_move();
    BOOST_TEST(registrations() == count);

    large.map();
    all_move();
    BOOST_TEST(madvise(block.data(), block.size(), MADV_DONTNEED) == 0);
    BOOST_TEST(cache.stats().entries == 0U);
    if (cache.mode() == PINDOWN_MODE_KERNEL)
        BOOST_TEST(eventually([&] { return pinned_bytes() == before; }));
    all_move();
}

BOOST_AUTO_TEST_CASE(a_cut_spares_only_as_many_pages_as_it_can_soon_compare) {
    const size_t count = 12, each = 256 * page;
    Buffer large(2 * huge_page);
    auto block = large.block();
    for (size_t i = 0; i < count; i++)
        cache.acquire(block.data() + i, each - i, remote_access).release();
    BOOST_TEST(munmap(block.last(page).data(), page) == 0);
    BOOST_TEST(cache.stats().entries == 8U);
}

BOOST_AUTO_TEST_CASE(threads_cut_and_discard_blocks_at_once) {
    Buffer large(3 * huge_page);
    auto stale_keys = [&](size_t index) {
        Loopback own(device.pd());
        auto block = large.block(index);
        auto bytes = block.subspan(page - 32, 64);
        std::minstd_rand random(index + 1);
        int stale = 0;
        for (int round = 0; round < 200; round++) {
            if (random() % 2 == 0)
                madvise(block.data(), block.size(), MADV_DONTNEED);
            else if (mprotect(block.last(page).data(), page, PROT_NONE) == 0)
                mprotect(block.last(page).data(), page, PROT_READ | PROT_WRITE);
            Lease lease = cache.acquire(bytes.data(), bytes.size(), remote_access);
            stale += rkey_moves(own, bytes, lease.rkey()) ? 0 : 1;
        }
        return stale;
    };
    auto other = std::async(std::launch::async, stale_keys, 1);
    BOOST_TEST(stale_keys(0) + other.get() == 0);
    BOOST_TEST((cache.stats().hits > 0 && cache.stats().invalidations > 0));
}

BOOST_AUTO_TEST_CASE(caches_open_and_close_while_a_thread_remaps) {
    size_t before = pinned_bytes();
    std::jthread remapper([&](const std::stop_token &stop) {
        while (!stop.stop_requested())
            buffer.map();
    });
    for (int round = 0; round < 20; round++) {
        Cache brief(device.pd(), required());
        for (size_t offset = 0; offset < buffer.size(); offset += page)
            BOOST_CHECK(brief.acquire(buffer.data() + offset, page, remote_access));
    }
    BOOST_TEST(pinned_bytes() == before);
}

BOOST_AUTO_TEST_CASE(a_holder_survives_discards_beside_and_inside_its_range) {
    auto held = buffer.bytes().subspan(page, 2 * page);
    size_t before = pinned_bytes();
    Lease lease = cache.acquire(held.data(), held.size(), remote_access);
    BOOST_TEST(madvise(buffer.data(), page, MADV_DONTNEED) == 0);
    BOOST_TEST(rkey_moves(loop, held, lease.rkey()));
    BOOST_TEST(madvise(held.data(), page, MADV_DONTNEED) == 0);
    BOOST_TEST(rkey_moves(loop, held.last(page), lease.rkey()));
    BOOST_TEST(moves(cache, held));
    lease.release();
    cache.flush();
    BOOST_TEST(pinned_bytes() == before);
}

BOOST_AUTO_TEST_CASE(a_child_never_gets_its_parents_entries) {
    Lease parents = cache.acquire(buffer.data(), buffer.size(), remote_access);
    BOOST_TEST(in_child([&] {
                   pindown_lease lease{};
                   if (pindown_probe(cache.get(), buffer.data(), buffer.size(), remote_access,
                                     &lease) == 0)
                       return 1;
                   Fixture own;
                   for (int round = 0; round < 2; round++)
                       if (!own.moves(own.cache, buffer.bytes()))
                           return 2;
                   return own.cache.stats().hits == 1 ? 0 : 3;
               }) == 0);
    BOOST_TEST(rkey_moves(loop, buffer.bytes(), parents.rkey()));
    BOOST_TEST(moves());
    BOOST_TEST(registrations() == 1U);
}

// _Fork() runs no pthread_atfork handler, so the library is not told.
BOOST_AUTO_TEST_CASE(nor_does_a_child_that_skips_the_fork_handlers) {
    BOOST_TEST(moves());
    pid_t child = _Fork();
    if (child == 0) {
        pindown_lease lease{};
        _exit(pindown_probe(cache.get(), buffer.data(), buffer.size(), remote_access, &lease) == 0);
    }
    BOOST_TEST(wait_for(child) == 0);
    BOOST_TEST(moves());
}

BOOST_AUTO_TEST_CASE(exec_drops_the_entries_even_if_the_descriptor_survives) {
    size_t before = device_mrs();
    int ready[2];
    BOOST_REQUIRE(pipe2(ready, O_CLOEXEC) == 0);
    pid_t child = spawn([&] {
        RawCache raw(device.pd());
        uint32_t slot = 0;
        if (raw.acquire(buffer.data(), page, remote_access, slot) != 0)
            return 1;
        raw.release(slot);
        fcntl(raw.fd, F_SETFD, 0);
        return execlp("busybox", "busybox", "sleep", "1000", nullptr);
    });
    close(ready[1]);
    char nothing = 0;
    BOOST_TEST(read(ready[0], &nothing, 1) == 0);
    close(ready[0]);
    BOOST_TEST(eventually([&] { return device_mrs() == before; }));
    kill(child, SIGKILL);
    BOOST_TEST(wait_for(child) == 128 + SIGKILL);
}

BOOST_AUTO_TEST_SUITE_END()
