// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Sends the firmware a command that the model does not know. Exits with 0 if it is refused.
#include "common/loopback.hpp"

#include <infiniband/mlx5dv.h>

int main() {
    const uint32_t query_nic_vport[4] = {htobe32(0x754 << 16)};
    uint32_t answer[4];
    const pindown::common::Device device;
    return mlx5dv_devx_general_cmd(device.context(), query_nic_vport, sizeof query_nic_vport,
                                   answer, sizeof answer) != 0
               ? 0
               : 1;
}
