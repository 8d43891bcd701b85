// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Idle entries at the rdma cgroup's limit. The plan runs this under the shim.
#include "support/cached.hpp"
#include "support/cgroup.hpp"

#include <cstring>

using namespace pindown;
using namespace pindown::test;

BOOST_AUTO_TEST_SUITE(rdma_cgroup)

BOOST_AUTO_TEST_CASE(the_rdma_cgroup_counts_entries_and_idle_ones_give_way) {
    if (!in_guest())
        return skip("it creates a cgroup");
    Cgroup job(Device().name());
    job.limit_objects(16);
    BOOST_TEST(
        in_child([&] {
            job.enter();
            Device device;
            Cache cache(device.pd(), required_options());
            auto all = buffers(40, page);
            size_t at_start = job.objects();
            use(cache, all[0].bytes());
            if (job.objects() != at_start + 1)
                return 1;
            for (const Buffer &buffer : all)
                use(cache, buffer.bytes());
            if (cache.stats().uncached != 0)
                return 2;

            pindown_lease lease;
            for (const Buffer &buffer : all)
                if (pindown_acquire(cache.get(), buffer.data(), page, local_access, &lease) != 0)
                    return strstr(pindown_last_error(), "rdma cgroup") != nullptr ? 0 : 3;
            return 4;
        }) == 0);
}

BOOST_AUTO_TEST_CASE(idle_entries_give_way_to_queues_and_to_what_is_passed_on) {
    if (!in_guest())
        return skip("it creates a cgroup");
    Cgroup job(Device().name());
    job.limit_objects(16);
    BOOST_TEST(in_child([&] {
                   job.enter();
                   Device device;
                   Cache cache(device.pd(), required_options());
                   auto all = buffers(16, page);
                   auto fill_up = [&] {
                       pindown_lease lease;
                       for (const Buffer &buffer : all)
                           if (pindown_acquire_cached(cache.get(), buffer.data(), page,
                                                      iova_of(buffer.data()), 0, &lease) == 0)
                               pindown_release(cache.get(), &lease);
                       return cache.stats().entries < all.size();
                   };
                   ibv_cq *cq = fill_up() ? ibv_create_cq(device.context(), 4, nullptr, nullptr, 0)
                                          : nullptr;
                   ibv_qp_init_attr qp{nullptr, cq, cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
                   ibv_srq_init_attr srq{nullptr, {1, 1, 0}};
                   return cq != nullptr && fill_up() &&
                                  ibv_create_qp(device.pd(), &qp) != nullptr && fill_up() &&
                                  ibv_create_srq(device.pd(), &srq) != nullptr && fill_up() &&
                                  ibv_reg_mr(device.pd(), all[0].data(), page,
                                             unsigned{IBV_ACCESS_MW_BIND}) != nullptr
                              ? 0
                              : 1;
               }) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
