// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Reading reports. A file that cannot be read for sure is refused, with the cause.
#include "report_files.hpp"
#include "files.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <pindown.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

namespace pindown::tool {
namespace {

constexpr auto blanks = " \t\r\n";

// What is wrong with a file, as the end of a sentence that starts with its name.
struct Fault : std::runtime_error {
    using runtime_error::runtime_error;
};

Fault cut_off(const std::string &where) { return Fault("is cut off " + where); }
Fault joined() { return Fault("holds more than one report: give each a file of its own"); }

// Each name's values, as text.
using Fields = std::multimap<std::string, std::string>;

// A script that has passed a report on may have made 2.0 of 2.
std::string text_of(const nlohmann::json &value) {
    const std::string text = value.is_null() ? "-" : value.dump();
    return value.is_number_float() && text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

Fields read_json(const std::string &text) {
    using Json = nlohmann::json;
    Fields fields;
    std::string name;
    std::istringstream stream(text);
    Json ignored;
    try {
        stream >> ignored; // which, unlike parse(), stops after one value
        ignored = Json::parse(text.substr(0, stream.tellg()),
                              [&](int depth, Json::parse_event_t event, Json &value) {
                                  if (depth == 1 && event == Json::parse_event_t::key)
                                      name = value;
                                  else if (depth == 1 && event == Json::parse_event_t::value)
                                      fields.emplace(name, text_of(value));
                                  return true;
                              });
    } catch (const Json::parse_error &error) {
        if (text.find(version_field) != text.rfind(version_field))
            throw joined();
        throw error.byte > text.find_last_not_of(blanks) + 1
            ? cut_off("within its JSON")
            : Fault(fmt::format("is not JSON from byte {} on", error.byte));
    } catch (const Json::out_of_range &) {
        throw Fault("has a number that is too large to sum");
    }
    if (std::string more; stream >> more)
        throw text.find(version_field) != text.rfind(version_field)
            ? joined()
            : Fault("has other text after its JSON");
    return fields;
}

// A note follows each count, so a file that ends in a value was cut there.
Fields read_text(const std::string &text) {
    Fields fields;
    std::istringstream lines(text);
    for (std::string line, name, value; std::getline(lines, line);) {
        std::istringstream words(line);
        if (!(words >> name >> value))
            continue;
        if (std::string note; name == cache_counts.back().name && !(words >> note) && lines.eof())
            throw cut_off("in " + name);
        fields.emplace(name, value);
    }
    if (text.find(version_field) != text.rfind(version_field))
        throw joined();
    return fields;
}

void add_count(uint64_t &sum, const Fields &fields, const std::string &name, bool is_required) {
    if (fields.count(name) > 1)
        throw joined();
    const auto field = fields.find(name);
    if (field == fields.end() && is_required)
        throw cut_off("before " + name + ", or lacks it");
    if (field == fields.end() || (!is_required && field->second == "-"))
        return;
    const std::string &text = field->second;
    std::optional<uint64_t> count = parse_number(text);
    // The text form has a size with its unit.
    if (uint64_t bytes = 0; name.ends_with("_bytes") &&
                            isupper(static_cast<unsigned char>(text.back())) != 0 &&
                            pindown_parse_size(text.c_str(), &bytes) == 0)
        count = bytes;
    if (!count && text.find_first_not_of("0123456789.e+") == std::string::npos &&
        strtod(text.c_str(), nullptr) > 0x1p63)
        count = UINT64_MAX;
    if (!count)
        throw Fault(fmt::format("has '{:.40}' for {}, which is no count", text, name));
    if (*count > INT64_MAX - sum)
        throw Fault(fmt::format("makes {} too large to sum", name));
    sum += *count;
}

void add_report(JobCounts &sum, const std::string &text) {
    if (text.find('\0') != std::string::npos)
        throw Fault("is not UTF-8 text");
    const Fields fields =
        text[text.find_first_not_of(blanks)] == '{' ? read_json(text) : read_text(text);
    uint64_t version = 0;
    add_count(version, fields, version_field, false);
    if (version == 0)
        throw Fault("is not a report from 'pindown run --report'");
    if (version > format_version)
        throw Fault("is a report from a later release of pindown");
    // The last goes first, so that a file which is cut off is not blamed for half a number.
    if (!fields.contains(cache_counts.back().name))
        throw cut_off(fmt::format("before {}, or lacks it", cache_counts.back().name));

    for (const Count &count : cache_counts)
        add_count(sum.*count.member, fields, count.name, true);
    add_count(sum.guarded, fields, "guarded", version > 1);
    add_count(sum.unguarded, fields, "unguarded", version > 1);
    add_count(sum.stale_keys, fields, "stale_keys", version > 1);
    for (const Exposure &exposure : exposures)
        add_count(sum.*exposure.processes, fields, exposure.field, false);
    for (const Count &count : gap_counts)
        add_count(sum.*count.member, fields, count.name, false);
    add_count(sum.saved_us, fields, "saved_us", false);
    sum.version_1_reports += version == 1 ? 1 : 0;
}

std::string read_report(const std::string &path) {
    std::error_code absent;
    if (const auto first = with_suffix(path, ".0");
        !std::filesystem::exists(path, absent) && exists(first, absent))
        throw std::runtime_error(fmt::format(
            "there is no {}: each rank has its own report, so name them all, from {} on", path,
            first.native()));
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    std::string text = read_small_file(path == "-" ? "/dev/stdin" : path);
    std::ranges::replace(text, '\r', '\n');
    return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

} // namespace

JobCounts sum_reports(const std::vector<std::string> &paths) {
    JobCounts sum{};
    size_t nr_empty = 0, nr_read = 0;
    std::set<std::pair<dev_t, ino_t>> seen; // two patterns may name the same file
    for (const std::string &path : paths) {
        if (struct stat file{};
            stat(path.c_str(), &file) == 0 && !seen.emplace(file.st_dev, file.st_ino).second)
            continue;
        const std::string text = read_report(path);
        if (text.find_first_not_of(blanks) == std::string::npos) {
            fmt::print(stderr, "pindown: {} is empty: its rank was killed, or still runs\n",
                       printable(path));
            nr_empty++;
            continue;
        }
        try {
            add_report(sum, text);
            nr_read++;
        } catch (const Fault &fault) {
            throw std::runtime_error(path + " " + fault.what());
        }
    }
    if (nr_read == 0)
        throw std::runtime_error("there is no report to sum");
    sum.empty_reports += nr_empty;
    return sum;
}

} // namespace pindown::tool
