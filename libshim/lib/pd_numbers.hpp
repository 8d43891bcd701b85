// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#pragma once

#include <cstdint>

namespace pindown {

// Calls attempt with each PD number in the RDMA netlink dump of a device, which does not say whose
// handle is whose, until it returns anything but ENOENT. Returns that, or the dump's errno.
int try_pd_numbers(uint32_t device_index, int (*attempt)(uint32_t number, void *context),
                   void *context);

} // namespace pindown
