// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "text.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cwchar>
#include <cwctype>

namespace pindown::tool {
namespace {

// The length of the first character if it leaves a mark, else zero. main() has chosen UTF-8.
size_t visible_length(std::string_view text) {
    if (text[0] >= ' ' && text[0] <= '~')
        return 1;
    wchar_t character = 0;
    std::mbstate_t state{};
    const size_t length = std::mbrtowc(&character, text.data(), text.size(), &state);
    if (length > text.size())
        return 0;
    return wcwidth(character) > 0 || std::iswctype(character, std::wctype("combining")) ? length
                                                                                        : 0;
}

} // namespace

std::string printable(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        const size_t length = visible_length(text);
        if (text[0] == '\\')
            result += "\\\\";
        else if (text[0] == '\n')
            result += "\\n";
        else if (length == 0)
            result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
        else
            result += text.substr(0, length);
        text.remove_prefix(length ? length : 1);
    }
    return result;
}

std::string size_text(uint64_t bytes) {
    if (bytes < 1024)
        return std::to_string(bytes);
    auto amount = static_cast<double>(bytes) / 1024;
    const char *unit = "KMGTPE";
    for (; amount >= 1024; unit++)
        amount /= 1024;
    return fmt::format("{:.4g}{}", amount, *unit);
}

std::optional<uint64_t> parse_number(std::string_view text, int base) {
    if (text.starts_with("0x") || text.starts_with("0X")) {
        text.remove_prefix(2);
        base = 16;
    }
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

} // namespace pindown::tool
