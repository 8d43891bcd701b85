// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// libibverbs itself, never the shim. It is loaded on first use.
#pragma once

#include <infiniband/verbs.h>

namespace pindown {

struct Verbs {
    decltype(&ibv_reg_mr_iova2) reg_mr;
    decltype(&ibv_dereg_mr) dereg_mr;
    decltype(&ibv_get_device_index) device_index;

    [[nodiscard]] bool loaded() const {
        return reg_mr != nullptr && dereg_mr != nullptr && device_index != nullptr;
    }
};

const Verbs &verbs();

} // namespace pindown
