// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What is held pins about what plain verbs would pin.
#include "apart.hpp"
#include "support/cgroup.hpp"

using namespace pindown::test;

namespace {

// Holds adjacent buffers, where RLIMIT_MEMLOCK is a quarter above what plain verbs need.
void hold_pool(size_t size, bool used_before) {
    constexpr size_t count = 512;
    size_t plain = 0;
    for (size_t at = 0; at < count * size; at += size)
        plain += ((at + size - 1) / page - at / page + 1) * page;
    become_user_with_memlock(plain + plain / 4 + Loopback::piece);
    Verbs own;
    Buffer pool(count * size);
    for (size_t i = 0; used_before && i < count; i++)
        BOOST_REQUIRE(own.use(pool.bytes().subspan(i * size, size), local_access));
    std::vector<ibv_mr *> held;
    while (held.size() < count) {
        held.push_back(own.reg(pool.bytes().subspan(held.size() * size, size), local_access));
        BOOST_REQUIRE_MESSAGE(held.back() != nullptr, "buffer " << held.size() << " of " << size);
    }
    if (!used_before)
        BOOST_REQUIRE_LE(own.pinned(), plain);
    for (size_t i = 0; i < count; i += 73)
        BOOST_REQUIRE(own.works(held[i]));
}

// Uses all of a buffer, holds its first bytes, and gives the other pages back.
ibv_mr *keep_only_the_head(Verbs &own, const Buffer &buffer) {
    BOOST_REQUIRE(own.use(buffer.bytes(), local_access));
    ibv_mr *head = own.reg(buffer.bytes().first(64), local_access);
    BOOST_REQUIRE(mmap(buffer.data() + page, buffer.size() - page, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    return head;
}

void require_slices_to_hit(size_t size) {
    Verbs own;
    Buffer buffer(size);
    ibv_mr *whole = own.reg(buffer.bytes(), local_access);
    BOOST_REQUIRE(own.works(whole));
    for (size_t at = 0; at < size; at += size / 16) {
        ibv_mr *slice = own.reg(buffer.bytes().subspan(at + 10, 100), local_access);
        BOOST_REQUIRE(own.works(slice) && slice->lkey == whole->lkey);
    }
    BOOST_REQUIRE_EQUAL(own.pinned(), size);
}

} // namespace

BOOST_AUTO_TEST_SUITE(held_pins)

BOOST_AUTO_TEST_CASE(a_pool_fits_where_it_would_with_plain_verbs) {
    for (size_t size : {page, size_t{1500}})
        apart([&] { hold_pool(size, false); });
}

BOOST_AUTO_TEST_CASE(a_pool_fits_though_its_buffers_were_merged_while_idle) {
    for (size_t size : {page, size_t{1500}})
        apart([&] { hold_pool(size, true); });
}

BOOST_AUTO_TEST_CASE(a_small_request_in_a_large_entry_leaves_memlock_free) {
    apart([] {
        become_user_with_memlock(8 * MiB);
        Verbs own;
        Buffer first(5 * MiB), second(5 * MiB);
        ibv_mr *head = keep_only_the_head(own, first);
        BOOST_REQUIRE(own.works(own.reg(second.bytes())) && own.works(head));
    });
}

BOOST_AUTO_TEST_CASE(small_requests_in_unmapped_entries_leave_the_cgroup_its_memory) {
    if (!in_guest())
        return skip("it creates a cgroup");
    Cgroup job(Device().name());
    job.limit_memory(32 * MiB);
    apart([&] {
        job.enter();
        Verbs own;
        std::vector<Buffer> all;
        while (all.size() < 12)
            BOOST_REQUIRE(own.works(keep_only_the_head(own, all.emplace_back(4 * MiB))));
    });
}

BOOST_AUTO_TEST_CASE(slices_of_a_buffer_that_is_held_as_a_whole_hit) {
    if (geteuid() == 0)
        apart([] { require_slices_to_hit(16 * MiB); });
    apart([] {
        become_user_with_memlock(8 * MiB);
        require_slices_to_hit(512 * KiB);
    });
}

BOOST_AUTO_TEST_CASE(idle_entries_that_overlap_are_bounded) {
    for (bool growing : {true, false})
        apart([&] {
            Verbs own;
            Buffer buffer(2 * MiB);
            for (size_t step = 0; step < MiB; step += MiB / 64) {
                auto bytes = buffer.bytes().subspan(growing ? 0 : step, growing ? MiB + step : MiB);
                ibv_mr *mr = own.reg(bytes);
                BOOST_REQUIRE(mr != nullptr && rkey_moves(own.loop, bytes.last(64), mr->rkey));
                BOOST_REQUIRE(ibv_dereg_mr(mr) == 0);
                BOOST_REQUIRE_LE(own.pinned(), 10 * buffer.size());
            }
        });
}

BOOST_AUTO_TEST_SUITE_END()
