// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#pragma once

namespace pindown {

// Both set what pindown_last_error() gives, and return error. The first keeps the pointer.
int fail(int error, const char *literal);
[[gnu::format(printf, 2, 3)]] int failf(int error, const char *format, ...);

} // namespace pindown
