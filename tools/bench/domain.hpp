// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A PD, made with no more of verbs than the native stand-in has.
#pragma once

#include "subject.hpp"

namespace pindown::bench {

class Domain {
public:
    // On the first device if the name is empty.
    explicit Domain(const std::string &name) {
        std::unique_ptr<ibv_device *, void (*)(ibv_device **)> list(ibv_get_device_list(nullptr),
                                                                    ibv_free_device_list);
        ibv_device **device = list.get();
        while (device && *device && !name.empty() && name != ibv_get_device_name(*device))
            device++;
        if (!device || !*device)
            throw std::runtime_error("no RDMA device" + (name.empty() ? "" : " is named " + name));
        context_.reset(ibv_open_device(*device));
        if (!context_)
            fail("ibv_open_device");
        pd_.reset(ibv_alloc_pd(context_.get()));
        if (!pd_)
            fail("ibv_alloc_pd");
    }

    [[nodiscard]] ibv_pd *pd() const { return pd_.get(); }
    [[nodiscard]] std::string device() const { return ibv_get_device_name(context_->device); }

private:
    std::unique_ptr<ibv_context, int (*)(ibv_context *)> context_{nullptr, ibv_close_device};
    std::unique_ptr<ibv_pd, int (*)(ibv_pd *)> pd_{nullptr, ibv_dealloc_pd};
};

} // namespace pindown::bench
