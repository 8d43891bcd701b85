// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The inline hit. Its cells are only guesses, so these tests make them wrong.
#include "support/cached.hpp"

#include <pindown_inline.h>

using namespace pindown;
using namespace pindown::test;

namespace {

struct Front : Cached {
    Buffer buffer{4 * page};
    std::span<std::byte> bytes = buffer.bytes().subspan(page, page);

    // Library mode has no front.
    Front() {
        pindown_options options = required_options();
        options.flags &= ~PINDOWN_LIBRARY_MRS;
        cache = Cache(device.pd(), options);
    }

    [[nodiscard]] pindown_front &front() const {
        return *reinterpret_cast<pindown_front *>(cache.get());
    }

    [[nodiscard]] const pindown_slot &slot(const pindown_front_cell &cell) const {
        return *reinterpret_cast<pindown_slot *>(front().table + cell.place);
    }

    [[nodiscard]] uint64_t &word(const pindown_front_cell &cell) const {
        return front().table[cell.place + PINDOWN_FRONT_PLACES];
    }

    [[nodiscard]] pindown_front_cell &cell_of(std::span<std::byte> range, unsigned access) const {
        return *pindown_front_cell_of(
            &front(), pindown_front_hash(iova_of(range.data()), range.size(), access));
    }

    // Whether the request is served with no call into the library.
    [[nodiscard]] bool in_front(std::span<std::byte> range, unsigned access) const {
        pindown_lease lease{};
        return pindown_front_hit(cache.get(), range.data(), range.size(), iova_of(range.data()),
                                 access, &lease) != 0 &&
               pindown_front_release(cache.get(), &lease) != 0;
    }

    pindown_front_cell warm(std::span<std::byte> range, unsigned access) {
        use(cache, range, access);
        use(cache, range, access);
        BOOST_TEST_REQUIRE(in_front(range, access));
        return cell_of(range, access);
    }

    // What a collision of hashes, or a race with the slot's reuse, would leave in the front.
    void mislead(std::span<std::byte> range, unsigned access, pindown_front_cell to) const {
        to.hash = pindown_front_hash(iova_of(range.data()), range.size(), access);
        to.serial = slot(to).serial;
        cell_of(range, access) = to;
    }
};

} // namespace

#define NEEDS_FRONT()                                                                              \
    if (cache.mode() != PINDOWN_MODE_KERNEL)                                                       \
    return skip("this device has library mode only")

BOOST_FIXTURE_TEST_SUITE(inline_hit, Front)

BOOST_AUTO_TEST_CASE(a_repeated_request_stays_in_front_until_its_entry_changes) {
    NEEDS_FRONT();
    for (unsigned access : {local_access, remote_access}) {
        warm(bytes, access);
        BOOST_TEST(lkey_moves(loop, bytes, cache.acquire(bytes.data(), page, access).lkey()));
        BOOST_TEST_REQUIRE(mprotect(bytes.data(), page, PROT_READ) == 0);
        BOOST_TEST(!in_front(bytes, access));
        buffer.unmap();
        buffer.map();
        BOOST_TEST(!in_front(bytes, access));
    }
    BOOST_TEST(cache.stats().hits == 6U);
}

BOOST_AUTO_TEST_CASE(each_part_of_an_entry_that_a_loop_uses_reaches_the_front) {
    NEEDS_FRONT();
    use(cache, buffer.bytes());
    for (size_t parts : {2, 3, 4, 16}) {
        auto part = [&](size_t i) { return buffer.bytes().subspan(i * 64, parts); };
        for (size_t i = 0; i < 4000 * parts; i++)
            use(cache, part(i % parts));
        // Two parts may share a cell.
        for (size_t i = 0; i < parts; i++)
            BOOST_TEST(cell_of(part(i), local_access).hash != 0U);
    }
}

BOOST_AUTO_TEST_CASE(a_wrong_cell_gives_no_key_and_leaves_no_trace) {
    NEEDS_FRONT();
    pindown_front_cell local = warm(bytes, local_access), remote = warm(bytes, remote_access);
    auto refused = [&](std::span<std::byte> range, unsigned access, pindown_front_cell cell) {
        uint64_t before = word(cell);
        mislead(range, access, cell);
        return !in_front(range, access) && word(cell) == before;
    };
    for (auto [cell, access] : {std::pair{local, local_access}, {remote, remote_access}}) {
        BOOST_TEST(!refused(bytes, access, cell));
        BOOST_TEST(refused({bytes.data() - 1, page + 1}, access, cell));
        BOOST_TEST(refused({bytes.data(), page + 1}, access, cell));
        BOOST_TEST(refused(bytes.first(0), access, cell));
        BOOST_TEST(refused(bytes, access & ~IBV_ACCESS_LOCAL_WRITE, cell));
        BOOST_TEST(refused(bytes, access | IBV_ACCESS_RELAXED_ORDERING, cell));
        BOOST_TEST(refused(bytes, access | PINDOWN_ACCESS_EXACT, cell));
    }
    BOOST_TEST(refused(bytes, remote_access, local));
    BOOST_TEST(refused(bytes, local_access, remote));
    BOOST_TEST(refused(bytes.first(8), remote_access, remote));
    BOOST_TEST(refused(bytes.last(8), remote_access, remote));

    cache.flush();
    BOOST_TEST(refused(bytes, local_access, local));
    Lease shifted = cache.acquire(bytes.data(), page, 0, local_access); // takes the same slot
    BOOST_TEST((word(local) & PINDOWN_WORD_HOLDERS) == 1U);
    BOOST_TEST(refused(bytes, local_access, local));
    BOOST_TEST(refused(bytes, ~PINDOWN_ACCESS_EXACT, local));
}

// A hold of the slot's next entry, however brief, could outlast a pindown_invalidate() of that one.
BOOST_AUTO_TEST_CASE(a_stale_cell_stops_short_of_the_word) {
    NEEDS_FRONT();
    pindown_front_cell cell = warm(bytes, local_access);
    auto *words = front().table + PINDOWN_FRONT_PLACES;
    for (bool reused : {false, true}) {
        cache.flush();
        if (reused)
            use(cache, bytes, remote_access);
        BOOST_TEST(((word(cell) & PINDOWN_WORD_DEAD) == 0) == reused);
        BOOST_TEST_REQUIRE(mprotect(words, page, PROT_READ) == 0);
        BOOST_TEST(!in_front(bytes, local_access));
        BOOST_TEST_REQUIRE(mprotect(words, page, PROT_READ | PROT_WRITE) == 0);
    }
}

// The stale hint leads to an entry for the same bytes. The right one gets a word on a later page.
BOOST_AUTO_TEST_CASE(a_stale_hint_stops_short_of_the_word) {
    NEEDS_FRONT();
    use(cache, bytes, local_access);
    cache.flush();
    use(cache, bytes, remote_access);
    auto fillers = buffers(page / sizeof(pindown_word), 1);
    for (const Buffer &filler : fillers)
        use(cache, filler.bytes(), remote_access);

    auto *words = front().table + PINDOWN_FRONT_PLACES;
    BOOST_TEST_REQUIRE(mprotect(words, page, PROT_READ) == 0);
    BOOST_TEST((moves(bytes) && moves(bytes)));
    BOOST_TEST_REQUIRE(mprotect(words, page, PROT_READ | PROT_WRITE) == 0);
}

// Here a thread has added its holder to a slot whose entry is gone, and stalls.
BOOST_AUTO_TEST_CASE(a_late_hold_outlasts_the_reuse_of_its_slot) {
    NEEDS_FRONT();
    pindown_front_cell cell = warm(bytes, local_access);
    cache.flush();
    uint64_t hits = cache.stats().hits;
    BOOST_TEST((pindown_word_hold(&word(cell)) & PINDOWN_WORD_DEAD) != 0U);
    Lease next = cache.acquire(bytes.data(), page, local_access);
    BOOST_TEST(pindown_word_let_go(&word(cell), PINDOWN_WORD_HIT) == 0);

    cache.flush();
    BOOST_TEST(lkey_moves(loop, bytes, next.lkey()));
    BOOST_TEST(cache.stats().hits == hits);
    next.release();
    cache.flush();
    BOOST_TEST(pinned() == 0U);
}

BOOST_AUTO_TEST_CASE(a_hit_that_is_taken_back_does_not_upset_the_counter) {
    NEEDS_FRONT();
    pindown_front_cell cell = warm(bytes, local_access);
    pindown_word_hold(&word(cell));
    uint64_t seen = cache.stats().hits;
    pindown_word_let_go(&word(cell), PINDOWN_WORD_HIT);
    BOOST_TEST(cache.stats().hits == seen);
    use(cache, bytes);
    BOOST_TEST(cache.stats().hits == seen);
}

BOOST_AUTO_TEST_CASE(a_child_finds_the_front_empty) {
    NEEDS_FRONT();
    warm(bytes, local_access);
    pindown_lease lease{};
    BOOST_TEST_REQUIRE(pindown_acquire(cache.get(), bytes.data(), page, local_access, &lease) == 0);
    BOOST_TEST(in_child([&] {
                   return in_front(bytes, local_access) ? 1 : pindown_release(cache.get(), &lease);
               }) == 0);
    BOOST_TEST(cache.stats().held == 1U);
    BOOST_TEST(pindown_release(cache.get(), &lease) == 0);
}

BOOST_AUTO_TEST_CASE(leases_pass_between_inline_and_library_calls) {
    pindown_lease lease{};
    // The last rights are never cached.
    for (unsigned access : {local_access, remote_access, local_access | IBV_ACCESS_MW_BIND})
        for (int round = 0; round < 3; round++) {
            BOOST_TEST(pindown_acquire(cache.get(), bytes.data(), page, access, &lease) == 0);
            BOOST_TEST((pindown_release)(cache.get(), &lease) == 0);
            BOOST_TEST((pindown_acquire)(cache.get(), bytes.data(), page, access, &lease) == 0);
            BOOST_TEST(lkey_moves(loop, bytes, lease.lkey));
            BOOST_TEST(pindown_release(cache.get(), &lease) == 0);
            BOOST_TEST(lease.token == 0U);
        }
    BOOST_TEST(cache.stats().hits == 10U);
    BOOST_TEST(cache.stats().uncached == 6U);
    BOOST_TEST(cache.stats().held == 0U);
}

BOOST_AUTO_TEST_SUITE_END()
