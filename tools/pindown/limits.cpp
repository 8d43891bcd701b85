// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// limits: the module's parameters, in the units that people type.
#include "commands.hpp"
#include "text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <pindown.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <system_error>

namespace pindown::tool {
namespace {

Field count_limit(const char *name, uint64_t count) {
    return count == PINDOWN_UNLIMITED ? Field{name, Absent{"unlimited"}} : Field{name, count};
}

// The ioctl gives "fenced" as "off", which it is to the kernel.
const char *remote_name(uint32_t policy) {
    std::string name;
    std::ifstream(fmt::format("{}/parameters/remote", module_path)) >> name;
    return name == "fenced" ? "fenced" : policy_name(policy);
}

Row settings(const pindown_ioc_node &info) {
    return {byte_limit("process_bytes", info.process_limit.bytes),
            byte_limit("user_bytes", info.user_limit.bytes),
            byte_limit("node_bytes", info.node_limit.bytes),
            count_limit("process_entries", info.process_limit.entries),
            count_limit("user_entries", info.user_limit.entries),
            count_limit("node_entries", info.node_limit.entries),
            count_limit("idle_ms", info.idle_ms),
            {"remote", remote_name(info.policy)},
            {"kernel_mrs", info.kernel_mrs}};
}

struct Change {
    std::string name, value;
};

// Takes NAME=VALUE and NAME VALUE. A value may be several words, as in `node_bytes 2 GiB`.
std::vector<Change> parse_changes(const std::vector<std::string> &words) {
    const Row known = settings({});
    std::vector<Change> changes;
    for (const std::string &word : words) {
        const size_t equals = word.find('=');
        std::string name = word.substr(0, equals);
        std::replace(name.begin(), name.end(), '-', '_');
        if (std::any_of(known.begin(), known.end(),
                        [&](auto &field) { return name == field.name; }))
            changes.push_back({name, equals == std::string::npos ? "" : word.substr(equals + 1)});
        else if (changes.empty() || equals != std::string::npos)
            throw std::invalid_argument("no limit is named '" + name +
                                        "'; 'pindown limits' lists them");
        else
            changes.back().value += (changes.back().value.empty() ? "" : " ") + word;
    }
    return changes;
}

// The value as the module reads it. Each is checked here, so that an error can say what is wanted.
std::string parameter_text(const Change &change) {
    const std::string &name = change.name;
    const std::string &value = change.value;
    const auto expect = [&](bool is_valid, const char *what) {
        if (!is_valid)
            throw std::invalid_argument(fmt::format("{} takes {}, not '{}'", name, what, value));
    };
    if (value == "default")
        return name == "remote" ? "covering" : name == "kernel_mrs" ? "1" : value;
    if (name.ends_with("_bytes")) {
        uint64_t bytes = 0;
        expect(pindown_parse_size(value.c_str(), &bytes) == 0, "a size such as 512M, 2 GiB or 25%");
        if (bytes != 0 && bytes < static_cast<uint64_t>(getpagesize()))
            fmt::print(
                stderr,
                "pindown: {0} is {1} bytes, too little to cache a page: did you mean {1}{2}?\n",
                name, bytes, bytes <= 100 ? "%" : "M");
        // A percentage stays one, and so follows memory that is plugged in later.
        return value.ends_with('%') ? value : std::to_string(bytes);
    }
    if (name == "remote") {
        expect(value == "off" || value == "fenced" || value == "exact" || value == "covering",
               "off, fenced, exact or covering");
        return value;
    }
    if (name == "kernel_mrs") {
        expect(value == "0" || value == "1", "0 or 1");
        return value;
    }
    auto number = parse_number(value);
    if (uint64_t ms = 0; name == "idle_ms" && pindown_parse_time(value.c_str(), &ms) == 0)
        number = ms;
    if (value == "unlimited")
        return std::to_string(name == "idle_ms" ? 0 : PINDOWN_UNLIMITED);
    if (name == "idle_ms")
        expect(number && *number <= UINT32_MAX,
               "a time such as 30s or 2min, up to 49 days, or unlimited");
    expect(number.has_value(), "a whole number or unlimited");
    return std::to_string(number.value_or(0));
}

void write_parameter(const Change &change) {
    const std::string path = fmt::format("{}/parameters/{}", module_path, change.name);
    const int fd = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    const int error = fd < 0 || write(fd, change.value.data(), change.value.size()) < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (error)
        throw std::system_error(
            error, std::generic_category(),
            fmt::format("cannot set {}{}", change.name, error == EACCES ? " (only root may)" : ""));
}

} // namespace

int limits(Format format, const std::vector<std::string> &words) {
    auto changes = parse_changes(words);
    // All are checked before any is written.
    for (Change &change : changes)
        change.value = parameter_text(change);
    const Node node;
    for (const Change &change : changes)
        write_parameter(change);
    print_record(format, settings(node.info()));
    return 0;
}

} // namespace pindown::tool
