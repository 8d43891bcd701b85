// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What is idle yields to anything, but for a mistake of the caller's.
#include "apart.hpp"
#include "driver_stand_in.hpp"
#include "support/cgroup.hpp"

#include <climits>

// How a provider posts through the kernel.
extern "C" int ibv_cmd_post_send(ibv_qp *pair, ibv_send_wr *request, ibv_send_wr **failed);

using namespace pindown::test;

namespace {

// Leaves idle entries that take most of a memlock of 8 MiB.
void fill_memlock(Verbs &own, const Buffer &buffer) {
    BOOST_REQUIRE(use_pieces(own.device.pd(), buffer, MiB / 2));
    BOOST_REQUIRE_GT(own.pinned(), 4 * MiB);
}

// Leaves idle entries, and no room for any other object.
void fill_cgroup(Verbs &own, const Cgroup &job) {
    size_t objects = job.objects();
    BOOST_REQUIRE(use_pieces(own.device.pd(), own.buffer, MiB / 16));
    BOOST_REQUIRE_EQUAL(job.objects(), objects + 16);
    job.limit_objects(objects + 16);
}

ibv_cq *create_cq(const Verbs &own, int size = 4) {
    return ibv_create_cq(own.device.context(), size, nullptr, nullptr, 0);
}

// An adapter that has room for max_mr more MRs of one page, in a table that its CQs share.
constexpr size_t max_mr = 8;

void limit_adapter(int error) {
    static const int refusal = error;
    static const size_t full = pinned_bytes() + max_mr * page;
    set_driver([](Command command) {
        bool needs_room = command == Command::reg_mr || command == Command::create_cq;
        return needs_room && pinned_bytes() >= full ? refusal : 0;
    });
}

} // namespace

BOOST_AUTO_TEST_SUITE(yielding)

BOOST_AUTO_TEST_CASE(to_a_fork_by_the_total_size_of_small_entries) {
    apart([] {
        Verbs own;
        Buffer buffer(4 * MiB);
        ibv_mr *held = own.reg(own.buffer.bytes());
        BOOST_REQUIRE(use_pieces(own.device.pd(), buffer, 64 * KiB));
        BOOST_REQUIRE_EQUAL(own.pinned(), 5 * MiB);
        apart([] {});
        BOOST_REQUIRE_LE(own.pinned(), 2 * MiB);
        BOOST_REQUIRE(own.works(held));
    });
}

BOOST_AUTO_TEST_CASE(to_a_call_through_a_private_handle) {
    apart([] {
        become_user_with_memlock(8 * MiB);
        Verbs own;
        Buffer idle(8 * MiB), wanted(5 * MiB);
        fill_memlock(own, idle);
        BOOST_REQUIRE(own.works(reg_privately(own.device.pd(), wanted.bytes())));
    });
}

// A full send queue gives ENOMEM too, after it has taken a part of the list.
BOOST_AUTO_TEST_CASE(not_to_a_list_of_work_requests) {
    apart([] {
        static int commands;
        Verbs own;
        BOOST_REQUIRE(own.use(own.buffer.bytes()));
        set_driver([](Command command) {
            return command == Command::post_send && commands++ == 0 ? ENOMEM : 0;
        });
        ibv_qp pair{};
        pair.context = own.device.context();
        ibv_send_wr request{}, *failed = nullptr;
        BOOST_REQUIRE_EQUAL(ibv_cmd_post_send(&pair, &request, &failed), ENOMEM);
        BOOST_REQUIRE(commands == 1 && own.pinned() == MiB);
    });
}

BOOST_AUTO_TEST_CASE(to_another_pd) {
    for (size_t size : {5 * MiB, 7 * MiB}) // the second is too large to be kept
        apart([&] {
            become_user_with_memlock(8 * MiB);
            Verbs other, own;
            Buffer idle(8 * MiB), wanted(size);
            fill_memlock(own, idle);
            BOOST_REQUIRE(other.works(other.reg(wanted.bytes())));
        });
}

BOOST_AUTO_TEST_CASE(to_an_inline_call) {
    if (!in_guest())
        return skip("it creates a cgroup");
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = 4;
    if (Device device; ibv_cq_ex *cq = ibv_create_cq_ex(device.context(), &attributes))
        ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
    else
        return skip("the provider has no ibv_create_cq_ex");
    Cgroup job(Device().name());
    apart([&] {
        job.enter();
        Verbs own;
        fill_cgroup(own, job);
        BOOST_REQUIRE(ibv_create_cq_ex(own.device.context(), &attributes) != nullptr);
    });
}

BOOST_AUTO_TEST_CASE(to_a_process_of_the_job_that_has_no_cache_yet) {
    if (!in_guest())
        return skip("it creates a cgroup");
    Cgroup job(Device().name());
    apart([&] {
        job.enter();
        Gate full;
        pid_t second = start([&] {
            become(nobody); // so that only the cgroup relates the two
            full.pass();
            Verbs own;
            BOOST_REQUIRE(own.works(own.reg(own.buffer.bytes())));
        });
        Verbs own;
        fill_cgroup(own, job);
        full.open();
        require_success(second);
    });
}

// The kernel's own registrations pass the stand-in by, so in kernel mode only the last two meet it.
BOOST_AUTO_TEST_CASE(to_a_full_adapter_whatever_its_errno) {
    for (int error : {EINVAL, EIO, ENOMEM})
        apart([&] {
            Verbs own;
            Buffer many(4 * max_mr * page);
            auto fill_adapter = [&] {
                for (size_t at = 0; own.pinned() < max_mr * page; at += page)
                    if (at == many.size() || !own.use(many.bytes().subspan(at, page)))
                        return false;
                return true;
            };
            limit_adapter(error);
            BOOST_REQUIRE(use_pieces(own.device.pd(), many, page));
            BOOST_REQUIRE(fill_adapter() && create_cq(own) != nullptr);
            BOOST_REQUIRE(fill_adapter() && own.works(own.reg(many.bytes().first(page),
                                                              local_access | IBV_ACCESS_MW_BIND)));
        });
}

BOOST_AUTO_TEST_CASE(again_once_an_adapter_that_was_full_of_held_keys_has_an_idle_one) {
    apart([] {
        Verbs own;
        limit_adapter(EIO);
        ibv_mr *last = nullptr;
        for (size_t i = 0; i < max_mr; i++) {
            last = own.reg(own.buffer.bytes().subspan(i * page, page));
            BOOST_REQUIRE(own.works(last));
        }
        BOOST_REQUIRE(create_cq(own) == nullptr && errno == EIO);
        BOOST_REQUIRE(ibv_dereg_mr(last) == 0 && create_cq(own) != nullptr);
    });
}

BOOST_AUTO_TEST_CASE(but_not_again_and_again_to_a_mistake) {
    apart([] {
        become_user_with_memlock(8 * MiB);
        Verbs own;
        Buffer large(9 * MiB), read_only(page);
        mprotect(read_only.data(), page, PROT_READ);
        auto flushes = [&](const std::function<void *()> &mistake) {
            int count = 0;
            for (int turn = 0; turn < 10; turn++) {
                BOOST_REQUIRE(own.use(own.buffer.bytes()) && mistake() == nullptr);
                count += own.pinned() < MiB ? 1 : 0;
            }
            return count;
        };
        BOOST_REQUIRE_EQUAL(flushes([&] { return own.reg({large.data() - page, page}); }), 0);
        BOOST_REQUIRE_EQUAL(flushes([&] { return own.reg(read_only.bytes()); }), 0);
        BOOST_REQUIRE_EQUAL(flushes([&] { return own.reg(large.bytes()); }), 0);
        BOOST_REQUIRE_EQUAL(
            flushes([&] { return own.reg(large.bytes().first(1), IBV_ACCESS_REMOTE_WRITE); }), 0);
        // Only a flush can tell this from exhaustion, and its lesson may expire meanwhile.
        BOOST_REQUIRE_LE(flushes([&] { return create_cq(own, INT_MAX); }), 2);
    });
}

BOOST_AUTO_TEST_SUITE_END()
