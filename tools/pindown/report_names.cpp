// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Which file a rank writes its report to.
#include "report_files.hpp"
#include "text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> rank() {
    for (const char *variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"})
        if (const char *text = getenv(variable); text && parse_number(text))
            return text;
    return {};
}

// The letters are those of Slurm's own file names.
std::optional<std::string> meaning_of(char letter) {
    switch (utsname system{}; letter) {
    case 'j':
        return getenv("SLURM_JOB_ID") ?: getenv("PINDOWN_JOB") ?: "0";
    case 's':
        return getenv("SLURM_STEP_ID") ?: getenv("SLURM_JOB_ID") != nullptr ? "batch" : "0";
    case 't':
        return rank().value_or("0");
    case 'N':
        return uname(&system) == 0 ? std::string(system.nodename, strcspn(system.nodename, "."))
                                   : "";
    case '%':
        return "%";
    default:
        return {};
    }
}

// Every rank is given the same pattern, so its number goes in even unasked.
fs::path name_for_this_rank(const std::string &pattern) {
    std::string name;
    bool has_rank = false;
    for (size_t at = 0; at < pattern.size(); at++) {
        auto meaning = pattern[at] == '%' ? meaning_of(pattern[at + 1]) : std::nullopt;
        if (meaning) {
            has_rank |= pattern[++at] == 't';
            std::ranges::replace(*meaning, '/', '_');
        }
        name += meaning.value_or(std::string(1, pattern[at]));
    }
    const auto number = has_rank ? std::nullopt : rank();
    return number ? with_suffix(name, "." + *number) : fs::path(name);
}

// It may lead to a file, such as the job's log, which is neither a rank's nor ours to empty.
bool is_stream(const std::string &name) {
    std::error_code absent;
    return name.empty() || name.starts_with("/dev/std") || name.starts_with("/dev/fd/") ||
           name.starts_with("/proc/") ||
           (fs::exists(name, absent) && !fs::is_regular_file(name, absent));
}

FILE *open_or_throw(const std::string &path, const char *mode) {
    FILE *file = fopen(path.c_str(), mode);
    if (file == nullptr)
        throw std::system_error(errno, std::generic_category(), "cannot write '" + path + "'");
    return file;
}

FILE *create_if_absent(const fs::path &path) {
    FILE *file = fopen(path.c_str(), "wxe");
    if (file == nullptr && errno != EEXIST)
        throw std::system_error(errno, std::generic_category(),
                                "cannot write '" + path.native() + "'");
    return file;
}

// For the very name that the user gave, as from mktemp. Another run locks the one that it has.
FILE *open_if_empty(const fs::path &path) {
    if (std::error_code absent; fs::exists(path, absent) && !fs::is_empty(path, absent))
        return nullptr;
    FILE *file = open_or_throw(path, "ae");
    struct stat status {};
    if ((flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
        fstat(fileno(file), &status) == 0 && status.st_size == 0)
        return file;
    fclose(file);
    return nullptr;
}

} // namespace

fs::path with_suffix(fs::path name, const std::string &suffix) {
    const std::string extension = name.extension();
    return name.replace_extension().concat(suffix + extension);
}

FILE *create_report(const std::string &pattern, bool overwrite) {
    if (pattern == "-")
        return stderr;
    if (is_stream(pattern))
        return open_or_throw(pattern, "ae");
    const fs::path wanted = name_for_this_rank(pattern);
    if (FILE *file = overwrite           ? open_or_throw(wanted, "we")
                     : wanted == pattern ? open_if_empty(wanted)
                                         : create_if_absent(wanted))
        return file;
    for (unsigned number = 2;; number++) {
        const std::string suffix = fmt::format("-{}", number);
        const fs::path other = pattern.ends_with(wanted.extension().native())
                                   ? with_suffix(wanted, suffix)
                                   : fs::path(wanted).concat(suffix);
        if (FILE *file = create_if_absent(other)) {
            fmt::print(stderr,
                       "pindown: {} is there already, so the report goes to {} (see --overwrite)\n",
                       printable(wanted.native()), printable(other.native()));
            return file;
        }
    }
}

} // namespace pindown::tool
