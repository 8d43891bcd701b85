// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Numbers and names, to and from the text that people read and type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pindown::tool {

// Valid UTF-8 on one line that cannot steer a terminal: anything else becomes \n or \xNN.
std::string printable(std::string_view text);

// Such as "1.5G", which pindown_parse_size() reads back.
std::string size_text(uint64_t bytes);

// In base, or hexadecimal after "0x".
std::optional<uint64_t> parse_number(std::string_view text, int base = 10);

} // namespace pindown::tool
