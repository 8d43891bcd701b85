// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// mlx5 has objects of its own, which count against the rdma cgroup as idle entries do.
#include "shim/apart.hpp"
#include "support/cached.hpp"
#include "support/cgroup.hpp"

#include <infiniband/mlx5dv.h>

using namespace pindown::test;

namespace {

void require_room_for(const std::function<bool(ibv_context *)> &make) {
    constexpr size_t limit = 32;
    const Cgroup job(Device().name());
    job.limit_objects(limit);
    apart([&] {
        job.enter();
        const Device device;
        std::vector<Buffer> all;
        while (job.objects() < limit && all.size() < 10 * limit)
            BOOST_REQUIRE(use(device.pd(), all.emplace_back(page).bytes(), local_access));
        BOOST_REQUIRE_EQUAL(job.objects(), limit);
        BOOST_REQUIRE(make(device.context()));
    });
}

} // namespace

BOOST_AUTO_TEST_SUITE(own_objects)

BOOST_AUTO_TEST_CASE(idle_entries_give_way_to_a_second_contexts_doorbell_pages) {
    require_room_for([](ibv_context *context) {
        ibv_context *second = ibv_open_device(context->device);
        return second != nullptr && ibv_create_cq(second, 4, nullptr, nullptr, 0) != nullptr;
    });
}

BOOST_AUTO_TEST_CASE(idle_entries_give_way_to_a_devx_object) {
    require_room_for([](ibv_context *context) {
        const uint32_t alloc_pd[4] = {htobe32(0x800 << 16)};
        uint32_t answer[4];
        return mlx5dv_devx_obj_create(context, alloc_pd, sizeof alloc_pd, answer, sizeof answer) !=
               nullptr;
    });
}

BOOST_AUTO_TEST_CASE(idle_entries_give_way_to_a_devx_umem) {
    require_room_for([](ibv_context *context) {
        const Buffer buffer(page);
        return mlx5dv_devx_umem_reg(context, buffer.data(), page, local_access) != nullptr;
    });
}

BOOST_AUTO_TEST_SUITE_END()
