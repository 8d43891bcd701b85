// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What a fenced key reaches, and for how long. Most of it holds with windows or without.
#include "fenced/fenced.hpp"
#include "support/cgroup.hpp"

#include <pindown_verbs.hpp>
#include <poll.h>

#include <random>

using namespace pindown;
using namespace pindown::test;

BOOST_FIXTURE_TEST_SUITE(keys, Fenced)

BOOST_AUTO_TEST_CASE(each_holder_has_an_rkey_that_ends_at_its_own_release) {
    Lease one = lease(), other = lease();
    const uint32_t first = one.rkey(), second = other.rkey();
    BOOST_TEST(first != second);
    BOOST_TEST(works(first));
    BOOST_TEST(lkey_moves(loop, buffer.bytes().first(64), one.lkey()));
    one.release();
    BOOST_TEST(is_dead(first));
    BOOST_TEST(works(second));
    other.release();
    BOOST_TEST(is_dead(second));
}

BOOST_AUTO_TEST_CASE(a_hundred_uses_pin_the_pages_once) {
    NEEDS_WINDOWS(device.pd());
    for (int round = 0; round < 100; round++)
        BOOST_TEST(works(lease().rkey()));
    BOOST_TEST(cache.stats().registrations == 1);
    BOOST_TEST(pinned() - buffer.size() < 64 * KiB); // an adapter may pin its queue
}

BOOST_AUTO_TEST_CASE(by_default_only_a_true_fence_is_a_window) {
    if (!device.is_mlx5() && !device.name().starts_with("rxe"))
        return skip("it knows mlx5 and rxe");
    set(&pindown_options::min_fenced_bytes, PINDOWN_BY_DEVICE);
    use(cache, buffer.bytes(), remote_access);
    use(cache, buffer.bytes().first(64), remote_access);
    BOOST_TEST(cache.stats().uncached == (device.is_mlx5() ? 0 : 2));
}

BOOST_AUTO_TEST_CASE(a_key_reaches_only_the_bytes_and_rights_asked_for) {
    set(&pindown_options::min_fenced_bytes, 0);
    const Lease whole = lease();
    std::mt19937 random(1);
    for (int round = 0; round < 20; round++) {
        const auto part = buffer.bytes().subspan(1 + random() % page, 1 + random() % (2 * page));
        const bool writes = round % 2 != 0;
        const unsigned right = writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
        const Lease lease = cache.acquire(part.data(), part.size(), local_access | right);
        auto accepts = [&](bool write, const std::byte *at, size_t size, uint32_t key) {
            return write ? loop.remote_write(iova_of(at), pattern(size, round), key)
                         : !loop.remote_read(iova_of(at), size, key).empty();
        };
        BOOST_TEST(accepts(writes, part.data(), part.size(), lease.rkey()));
        BOOST_TEST(!accepts(writes, part.data() - 1, 1, lease.rkey()));
        BOOST_TEST(!accepts(writes, &part.back(), 2, lease.rkey()));
        if (!writes || !device.is_siw())
            BOOST_TEST(!accepts(!writes, part.data(), 1, lease.rkey()));
        if (lease.lkey() != lease.rkey() && !device.is_siw())
            BOOST_TEST(!accepts(writes, part.data(), 1, lease.lkey()));
    }
    if (device.is_siw())
        skip("in part: siw lets a peer read any MR, whatever its rights");
}

BOOST_AUTO_TEST_CASE(local_keys_hit_as_before) {
    if (device.is_iwarp())
        return skip("iWARP is cached only on request");
    use(cache, buffer.bytes());
    BOOST_TEST(has(cache, buffer.bytes().subspan(page, 64)));
    BOOST_TEST(cache.acquire_fenced(buffer.data(), 64, local_access).lkey() != 0);
    BOOST_TEST(cache.stats().registrations == 1);
}

BOOST_AUTO_TEST_CASE(one_lease_is_fenced_under_any_policy) {
    for (auto policy : {PINDOWN_REMOTE_OFF, PINDOWN_REMOTE_EXACT, PINDOWN_REMOTE_COVERING}) {
        set(&pindown_options::remote, policy);
        const Lease ordinary = lease();
        Exposed exposed = expose(cache, buffer.bytes(), remote_access, Rkey::fenced);
        BOOST_TEST(works(exposed.remote.rkey));
        exposed.lease.release();
        BOOST_TEST(is_dead(exposed.remote.rkey));
        BOOST_TEST(works(ordinary.rkey()));
    }
}

BOOST_AUTO_TEST_CASE(the_administrators_off_allows_it) {
    NEEDS_WINDOWS(device.pd());
    if (!in_guest())
        return skip("it changes a parameter");
    const Setting off = module_parameter("remote", "off");
    lease().release();
    BOOST_TEST(works(lease().rkey()));
    BOOST_TEST(cache.stats().registrations == 1);
}

BOOST_AUTO_TEST_CASE(no_key_comes_back_within_a_plain_mrs_256) {
    NEEDS_WINDOWS(device.pd());
    std::vector<uint32_t> keys;
    while (keys.size() < 700) {
        keys.push_back(lease().rkey());
        const auto recent = std::span(keys).last(std::min<size_t>(keys.size(), 257));
        BOOST_REQUIRE(std::ranges::count(recent, keys.back()) == 1);
    }
}

BOOST_AUTO_TEST_CASE(what_a_window_cannot_do_is_registered_as_under_off) {
    auto is_plain = [&](std::span<std::byte> bytes, uint64_t iova, unsigned access) {
        const uint64_t before = cache.stats().uncached;
        Lease lease = cache.acquire(bytes.data(), bytes.size(), iova, access);
        const uint32_t rkey = lease.rkey();
        const bool worked = !loop.remote_read(iova, 1, rkey).empty();
        lease.release();
        return worked && loop.remote_read(iova, 1, rkey).empty() &&
               cache.stats().uncached == before + 1;
    };
    const uint64_t iova = iova_of(buffer.data());
    BOOST_TEST(is_plain(buffer.bytes().first(page), iova, remote_access));
    if (device.is_siw())
        skip("in part: siw takes the address for the iova of every MR");
    else
        BOOST_TEST(is_plain(buffer.bytes(), 16 * page, remote_access));
    pindown_lease none;
    BOOST_TEST(pindown_acquire_fenced(cache.get(), buffer.data(), buffer.size(),
                                      IBV_ACCESS_REMOTE_WRITE, &none) == EINVAL);
    BOOST_TEST(pindown_acquire_fenced(nullptr, buffer.data(), 1, remote_access, &none) == EINVAL);
    mprotect(buffer.data(), buffer.size(), PROT_READ);
    BOOST_TEST(is_plain(buffer.bytes(), iova, IBV_ACCESS_REMOTE_READ) == !device.is_mlx5());
    cache.flush();
    BOOST_TEST(pinned_bytes() <= pinned_at_start); // less: the refused queue pairs were pinned too
}

// Whichever object the limit refuses: a trial window, the queues, the MR or its window.
BOOST_AUTO_TEST_CASE(when_objects_run_out_one_for_a_plain_mr_is_enough) {
    if (!in_guest())
        return skip("it creates a cgroup");
    for (size_t room = 1; room <= 5; room++) {
        Cgroup job(device.name());
        BOOST_TEST(in_child([&] {
                       job.enter();
                       Fenced own;
                       const size_t at_start = job.objects();
                       job.limit_objects(at_start + room);
                       Lease lease = own.lease();
                       const uint32_t rkey = lease.rkey();
                       const bool worked = own.works(rkey);
                       lease.release();
                       own.cache.flush();
                       return worked && job.objects() == at_start && own.is_dead(rkey) ? 0 : 1;
                   }) == 0,
                   "with room for " << room);
    }
}

BOOST_AUTO_TEST_CASE(a_flush_leaves_a_held_key_and_its_fence) {
    Lease held = lease();
    const uint32_t rkey = held.rkey();
    cache.flush();
    BOOST_TEST(works(rkey));
    held.release();
    BOOST_TEST(is_dead(rkey));
    BOOST_TEST(works(lease().rkey()));
}

BOOST_AUTO_TEST_CASE(a_stale_copy_of_a_lease_cannot_end_the_windows_next_key) {
    NEEDS_WINDOWS(device.pd());
    pindown_lease first;
    BOOST_REQUIRE(
        pindown_acquire(cache.get(), buffer.data(), buffer.size(), remote_access, &first) == 0);
    pindown_lease copy = first;
    BOOST_TEST(pindown_close(cache.get()) == EBUSY);
    BOOST_TEST(pindown_release(cache.get(), &first) == 0);
    BOOST_TEST(pindown_release(cache.get(), &copy) == EINVAL);
    const Lease next = lease();
    BOOST_TEST(pindown_release(cache.get(), &copy) == EINVAL);
    BOOST_TEST(works(next.rkey()));
}

BOOST_AUTO_TEST_CASE(a_childs_release_is_a_fence_too) {
    pindown_lease held;
    BOOST_REQUIRE(
        pindown_acquire(cache.get(), buffer.data(), buffer.size(), remote_access, &held) == 0);
    BOOST_TEST(in_child([&] { return pindown_release(cache.get(), &held); }) == 0);
    BOOST_TEST(is_dead(held.rkey));
}

BOOST_AUTO_TEST_CASE(its_rkey_can_be_looked_up_and_invalidated) {
    NEEDS_WINDOWS(device.pd());
    const Lease held = lease();
    const pindown_range range = cache.lookup_key(held.rkey()).value_or(pindown_range{});
    BOOST_TEST((range.addr == buffer.data() && range.length == buffer.size() &&
                range.access == remote_access && range.rkey == held.rkey()));
    BOOST_TEST(cache.invalidate_key(held.rkey()));
    BOOST_TEST(!has(cache, buffer.bytes(), remote_access));
    BOOST_TEST(works(held.rkey()));
}

BOOST_AUTO_TEST_CASE(the_programs_queues_and_events_see_nothing) {
    ibv_cq *cq = ibv_create_cq(device.context(), 4, nullptr, nullptr, 0);
    for (int round = 0; round < 5; round++)
        lease().release();
    cache.flush();
    ibv_wc completion;
    pollfd events{device.context()->async_fd, POLLIN, 0};
    BOOST_TEST(ibv_poll_cq(cq, 1, &completion) == 0);
    BOOST_TEST(poll(&events, 1, 0) == 0);
    BOOST_TEST(ibv_destroy_cq(cq) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
