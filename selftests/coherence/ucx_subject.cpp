// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// UCX's registration cache as the subject of the matrix, with its default memory hooks.
#include "coherence/matrix.hpp"
#include "common/ucx_rcache.hpp"

#include <stdexcept>

namespace pindown::test {
namespace {

class Ucx : public Subject {
public:
    explicit Ucx(ibv_pd *pd) : pd_(pd) {
        static const ucs_rcache_ops_t operations = common::region_operations(
            register_region,
            [](void *, ucs_rcache_t *, ucs_rcache_region_t *region) { ibv_dereg_mr(mr(region)); });
        ucs_rcache_params_t parameters{};
        parameters.region_struct_size = sizeof(Region);
        parameters.ucm_events = UCM_EVENT_VM_UNMAPPED;
        parameters.ucm_event_priority = 1000;
        parameters.ops = &operations;
        parameters.context = this;
        parameters.flags = UCS_RCACHE_FLAG_PURGE_ON_FORK;
        parameters.max_regions = parameters.max_size = parameters.max_unreleased = ~0UL;
        common::set_alignment(parameters, UCS_RCACHE_MIN_ALIGNMENT);
        if (ucs_rcache_create(&parameters, "matrix", nullptr, &cache_) != UCS_OK)
            throw std::runtime_error("ucs_rcache_create failed");
    }
    Ucx(const Ucx &) = delete;
    ~Ucx() override { ucs_rcache_destroy(cache_); }

    int acquire(std::span<std::byte> bytes, unsigned access, Keys &keys) override {
        int prot = PROT_READ | (access != 0 ? PROT_WRITE : 0);
        if (common::get_region(cache_, bytes.data(), bytes.size(), UCS_RCACHE_MIN_ALIGNMENT, prot,
                               &held_) != UCS_OK)
            return error_;
        keys = {mr(held_)->lkey, mr(held_)->rkey};
        return 0;
    }
    void release() override { ucs_rcache_region_put(cache_, held_); }
    uint64_t registrations() override { return registrations_; }

private:
    struct Region {
        ucs_rcache_region_t base;
        ibv_mr *mr;
    };

    static ibv_mr *&mr(ucs_rcache_region_t *region) {
        return reinterpret_cast<Region *>(region)->mr;
    }

    static ucs_status_t register_region(void *context, ucs_rcache_t *, void *,
                                        ucs_rcache_region_t *region, uint16_t) {
        auto &self = *static_cast<Ucx *>(context);
        unsigned access = region->prot & PROT_WRITE ? remote_access : 0;
        mr(region) = ibv_reg_mr(self.pd_, reinterpret_cast<void *>(region->super.start),
                                region->super.end - region->super.start, access);
        self.error_ = errno;
        self.registrations_++;
        return mr(region) ? UCS_OK : UCS_ERR_IO_ERROR;
    }

    ibv_pd *pd_;
    ucs_rcache_t *cache_ = nullptr;
    ucs_rcache_region_t *held_ = nullptr;
    uint64_t registrations_ = 0;
    int error_ = 0;
};

} // namespace

const bool subject_is_pindown = false;
std::unique_ptr<Subject> open_subject(ibv_pd *pd, bool) { return std::make_unique<Ucx>(pd); }

} // namespace pindown::test
