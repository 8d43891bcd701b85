// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The library's calls, one behaviour each.
#include "support/cached.hpp"

#include <unistd.h>

#include <thread>

using namespace pindown;
using namespace pindown::test;

namespace {
bool mentions(const char *text, const char *words) {
    return text != nullptr && strstr(text, words) != nullptr;
}
} // namespace

BOOST_FIXTURE_TEST_SUITE(api, Cached)

BOOST_AUTO_TEST_CASE(a_remapped_buffer_misses_and_moves_the_new_bytes) {
    Buffer buffer(MiB);
    for (uint64_t round = 1; round <= 3; round++) {
        BOOST_TEST(moves(buffer.bytes()));
        BOOST_TEST(moves(buffer.bytes().subspan(12345, 678)));
        BOOST_TEST(cache.stats().misses == round);
        BOOST_TEST(cache.stats().hits == round);
        buffer.unmap();
        buffer.map();
        BOOST_TEST(cache.stats().invalidations == round);
    }
}

BOOST_AUTO_TEST_CASE(probe_never_registers_and_flush_spares_what_is_held) {
    Buffer idle(page), held(page);
    size_t mrs = device_mrs();
    BOOST_TEST(!has(cache, idle.bytes()));
    BOOST_TEST(cache.stats().registrations == 0U);
    use(cache, idle.bytes());
    Lease lease = cache.acquire(held.data(), page, local_access);
    BOOST_TEST(has(cache, idle.bytes()));
    cache.flush();
    BOOST_TEST(!has(cache, idle.bytes()));
    BOOST_TEST(lkey_moves(loop, held.bytes(), lease.lkey()));
    lease.release();
    cache.flush();
    BOOST_TEST(device_mrs() == mrs);
    BOOST_TEST(pinned() == 0U);
}

BOOST_AUTO_TEST_CASE(a_key_has_the_rights_asked_for_and_no_more) {
    Buffer buffer(page);
    Lease writable = cache.acquire(buffer.data(), page, remote_access);
    Lease local = cache.acquire(buffer.data(), page, local_access);
    Lease readable = cache.acquire(buffer.data(), page, IBV_ACCESS_REMOTE_READ);
    BOOST_TEST(rkey_moves(loop, buffer.bytes(), writable.rkey()));
    BOOST_TEST(!loop.remote_write(iova_of(buffer.data()), pattern(8, 1), readable.rkey()));
    if (device.is_siw())
        return skip("in part: siw lets a peer read any MR, whatever its rights");
    BOOST_TEST(loop.remote_read(iova_of(buffer.data()), 8, local.rkey()).empty());
}

BOOST_AUTO_TEST_CASE(the_remote_policy_decides_what_a_peer_reaches) {
    Buffer buffer(4 * page);
    auto part = buffer.bytes().subspan(100, 200);
    auto reaches = [&](const std::byte *addr, uint32_t rkey) {
        return loop.remote_write(iova_of(addr), pattern(8, 1), rkey);
    };
    auto released_rkey = [&] { return cache.acquire(part.data(), 200, remote_access).rkey(); };

    use(cache, buffer.bytes(), remote_access);
    BOOST_TEST(!has(cache, part, remote_access));
    uint32_t exact = released_rkey();
    BOOST_TEST(reaches(part.data(), exact));
    BOOST_TEST(!reaches(buffer.data(), exact));

    set(&pindown_options::remote, PINDOWN_REMOTE_COVERING);
    BOOST_TEST(!reaches(part.data(), exact));
    use(cache, buffer.bytes(), remote_access);
    BOOST_TEST(has(cache, part, remote_access));

    set(&pindown_options::remote, PINDOWN_REMOTE_OFF);
    BOOST_TEST(!reaches(part.data(), released_rkey()));
    BOOST_TEST(cache.stats().entries == 0U);
}

BOOST_AUTO_TEST_CASE(an_administrator_can_force_the_policy_on_running_processes) {
    if (!in_guest())
        return skip("it changes a module parameter");
    Buffer buffer(page);
    use(cache, buffer.bytes(), remote_access);
    Setting off = module_parameter("remote", "off");
    BOOST_TEST(!has(cache, buffer.bytes(), remote_access));
    set(&pindown_options::remote, PINDOWN_REMOTE_COVERING);
    use(cache, buffer.bytes(), remote_access);
    BOOST_TEST(pinned() == 0U);
}

BOOST_AUTO_TEST_CASE(an_iova_is_part_of_an_entry) {
    if (device.name().starts_with("siw"))
        return skip("siw ignores the iova, with or without the cache");
    Buffer buffer(page);
    fill(buffer.bytes(), 3);
    use(cache, buffer.bytes(), remote_access);
    for (uint64_t iova : {0, 1 << 20, 0}) {
        Lease lease = cache.acquire(buffer.data(), page, iova, remote_access);
        BOOST_TEST((loop.remote_read(iova, page, lease.rkey()) == pattern(page, 3)));
    }
    BOOST_TEST(cache.stats().misses == 3U);
}

BOOST_AUTO_TEST_CASE(two_buffers_share_a_page) {
    Buffer buffer(page);
    auto first = buffer.bytes().first(100), second = buffer.bytes().last(100);
    Lease kept = cache.acquire(second.data(), second.size(), local_access);
    use(cache, first);
    cache.flush();
    BOOST_TEST(lkey_moves(loop, second, kept.lkey()));
}

BOOST_AUTO_TEST_CASE(read_only_memory_can_be_sent) {
    static const char text[] = "from a read-only page";
    Lease lease = cache.acquire(text, sizeof text, 0);
    auto sent = loop.local_read(iova_of(text), sizeof text, lease.lkey());
    BOOST_TEST((sent.size() == sizeof text && memcmp(sent.data(), text, sizeof text) == 0));
}

BOOST_AUTO_TEST_CASE(bad_arguments_get_an_errno_and_a_cause) {
    Buffer buffer(page);
    pindown_lease lease{};
    auto acquire = [&](const void *addr, size_t length, unsigned access) {
        return pindown_acquire(cache.get(), addr, length, access, &lease);
    };
    use(cache, buffer.bytes());
    BOOST_TEST(acquire(nullptr, page, 0) == EFAULT);
    BOOST_TEST(mentions(pindown_last_error(), "not mapped"));
    BOOST_TEST(acquire(buffer.data(), 0, 0) == EINVAL);
    BOOST_TEST(mentions(pindown_last_error(), "empty"));
    BOOST_TEST(acquire(buffer.data(), SIZE_MAX, 0) == EINVAL);
    BOOST_TEST(mentions(pindown_last_error(), "overflows"));
    BOOST_TEST(acquire(buffer.data(), page, IBV_ACCESS_REMOTE_WRITE) == EINVAL);
    BOOST_TEST(mentions(pindown_last_error(), "rights"));
    BOOST_TEST(pindown_acquire(nullptr, buffer.data(), page, 0, &lease) == EINVAL);
    BOOST_TEST(pindown_open(nullptr, nullptr) == nullptr);
    BOOST_CHECK_THROW((void)cache.acquire(nullptr, 1, 0), std::system_error);
    BOOST_TEST(cache.stats().held == 0U);
    BOOST_TEST(pinned() == page);
}

BOOST_AUTO_TEST_CASE(a_second_release_is_refused) {
    Buffer buffer(page);
    pindown_lease lease{};
    BOOST_TEST_REQUIRE(pindown_acquire(cache.get(), buffer.data(), page, 0, &lease) == 0);
    pindown_lease copy = lease;
    BOOST_TEST(pindown_release(cache.get(), &lease) == 0);
    BOOST_TEST(pindown_release(cache.get(), &lease) == EINVAL);
    BOOST_TEST(pindown_release(cache.get(), &copy) == EINVAL);
    cache.flush();
    Lease next_in_the_slot = cache.acquire(buffer.data(), page, 0);
    BOOST_TEST(pindown_release(cache.get(), &copy) == EINVAL);
    BOOST_TEST(cache.stats().held == 1U);
}

BOOST_AUTO_TEST_CASE(a_lease_moves_and_releases_once) {
    static_assert(!std::is_copy_constructible_v<Lease>);
    Buffer one(page), two(page);
    Lease lease = cache.acquire(one.data(), page, 0);
    std::vector<Lease> moved;
    moved.push_back(std::move(lease));
    moved[0] = cache.acquire(two.data(), page, 0);
    BOOST_TEST(cache.stats().held == 1U);
    moved.clear();
    BOOST_TEST(cache.stats().held == 0U);
}

BOOST_AUTO_TEST_CASE(close_waits_for_leases_and_frees_the_pd) {
    Buffer buffer(page);
    ibv_pd *pd = ibv_alloc_pd(device.context());
    pindown_cache *own = pindown_open(pd, nullptr);
    pindown_lease lease{};
    BOOST_TEST_REQUIRE(pindown_acquire(own, buffer.data(), page, 0, &lease) == 0);
    BOOST_TEST(pindown_close(own) == EBUSY);
    BOOST_TEST(pindown_release(own, &lease) == 0);
    BOOST_TEST(pindown_close(own) == 0);
    BOOST_TEST(ibv_dealloc_pd(pd) == 0);
}

BOOST_AUTO_TEST_CASE(invalidate_by_range_and_by_key_and_look_up) {
    Buffer one(2 * page), two(2 * page);
    use(cache, one.bytes());
    Lease held = cache.acquire(two.data() + 8, page, remote_access);
    pindown_range range = cache.lookup_key(held.rkey()).value_or(pindown_range{});
    BOOST_TEST((range.addr == two.data() + 8 && range.length == page && range.holders == 1));

    cache.invalidate(one.data() + page, 1);
    BOOST_TEST(!has(cache, one.bytes()));
    BOOST_TEST(cache.stats().entries == 1U);
    uint32_t rkey = held.rkey();
    BOOST_TEST(cache.invalidate_key(rkey));
    BOOST_TEST(!cache.invalidate_key(rkey));
    BOOST_TEST(rkey_moves(loop, two.bytes().subspan(8, page), rkey));
    held.release();
    BOOST_TEST(!cache.lookup_key(rkey).has_value());
    BOOST_TEST(pinned() == 0U);
}

BOOST_AUTO_TEST_CASE(a_disabled_cache_gives_the_same_results) {
    pindown_options options = default_options();
    options.flags |= PINDOWN_DISABLED;
    cache = Cache(device.pd(), options);
    Buffer buffer(page);
    BOOST_TEST(mentions(pindown_uncached_reason(cache.get()), "disabled"));
    BOOST_TEST((moves(buffer.bytes()) && moves(buffer.bytes())));
    BOOST_TEST(cache.stats().uncached == 2U);
    BOOST_TEST(pinned() == 0U);
}

BOOST_AUTO_TEST_CASE(a_driver_off_the_list_is_cached_through_libibverbs) {
    if (!in_guest())
        return skip("it changes a module parameter");
    Setting empty_list = module_parameter("kernel_mrs", "N");
    cache = Cache(device.pd(), required_options());
    Buffer buffer(page), other(2 * page);
    BOOST_TEST(cache.mode() == PINDOWN_MODE_LIBRARY);
    BOOST_TEST((moves(buffer.bytes()) && moves(buffer.bytes()) && moves(other.bytes())));
    BOOST_TEST(cache.stats().hits == 1U);
    other.unmap();
    BOOST_TEST(eventually([&] { return has(cache, buffer.bytes()) && pinned() == page; }));
}

BOOST_AUTO_TEST_CASE(threads_share_entries) {
    constexpr int rounds = 5000;
    auto all = buffers(8, page);
    for (const Buffer &buffer : all)
        use(cache, buffer.bytes());
    {
        std::vector<std::jthread> threads(4);
        for (std::jthread &thread : threads)
            thread = std::jthread([&] {
                for (int round = 0; round < rounds; round++)
                    use(cache, all[round % all.size()].bytes());
            });
    }
    BOOST_TEST(cache.stats().hits == 4U * rounds);
    BOOST_TEST(cache.stats().registrations == all.size());
    BOOST_TEST(cache.stats().held == 0U);
}

BOOST_AUTO_TEST_SUITE_END()
