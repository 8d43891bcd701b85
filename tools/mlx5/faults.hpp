// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What goes wrong: what the adapter tells the guest, and what fails the whole run.
#pragma once

#include <cstdint>

namespace pindown::mlx5 {

// The result of a command. It is thrown.
enum class Status : uint8_t {
    bad_opcode = 2,
    bad_resource = 5,
    exceeds_limit = 8,
    bad_state = 9,
    no_resources = 0xf,
};

// The result of a work request. It is thrown, unless it is none.
enum class Syndrome : uint8_t {
    none = 0,
    local_length = 1,
    local_operation = 2,
    local_protection = 4,
    flushed = 5,
    bind_failed = 6,
    invalid_request = 0x12,
    remote_access = 0x13,
    remote_operation = 0x14,
    retries_exceeded = 0x15,
    rnr_retries_exceeded = 0x16,
};

// The guest broke a rule of the hardware, or used what is not modelled. Either way no result of
// this run can be trusted, so the model ends with a failure.
[[gnu::format(printf, 1, 2)]] void fault(const char *format, ...);

} // namespace pindown::mlx5
