// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A static program loads no guard, so the tool must say what the guard would have.
#include "commands.hpp"
#include "guard/known_stacks.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace pindown::tool {
namespace {

std::string find_in_path(const std::string &name) {
    std::istringstream directories(name.find('/') == std::string::npos ? getenv("PATH") ?: "" : "");
    for (std::string directory; std::getline(directories, directory, ':');)
        if (std::string path = (directory.empty() ? "." : directory) + "/" + name;
            access(path.c_str(), X_OK) == 0)
            return path;
    return name;
}

template <typename Header>
bool read_at(std::ifstream &file, uint64_t offset, Header &header) {
    return file.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char *>(&header), sizeof header)
        .good();
}

bool is_static(std::ifstream &file) {
    ElfW(Ehdr) elf{};
    if (!read_at(file, 0, elf) || !std::equal(elf.e_ident, elf.e_ident + SELFMAG, ELFMAG) ||
        elf.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    ElfW(Phdr) segment{};
    for (unsigned index = 0; index < elf.e_phnum; index++)
        if (!read_at(file, elf.e_phoff + index * sizeof segment, segment) ||
            segment.p_type == PT_INTERP)
            return false;
    return true;
}

bool is_switched_on(const char *name) { return std::string_view(getenv(name) ?: "") == "1"; }

void record_for_verdict(pindown_guard why) {
    try {
        Node().record_unguarded(why);
    } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch): there is no verdict then
    }
}

} // namespace

bool may_run_if_static(const std::string &program) {
    std::ifstream file(find_in_path(program), std::ios::binary);
    if (!is_static(file))
        return true;
    std::ostringstream bytes;
    bytes << file.seekg(0).rdbuf();
    const bool required = is_switched_on("PINDOWN_REQUIRE");
    bool guarded = true;
    for (const guard::KnownStack &stack : guard::known_stacks) {
        if (stack.has_remedy() || bytes.view().find(stack.text) == std::string_view::npos)
            continue;
        if (is_switched_on("PINDOWN_DISABLE"))
            return record_for_verdict(PINDOWN_UNGUARDED_DISABLED), true;
        guarded = false;
        fmt::print(
            stderr,
            "pindown: {}'s cache is not guarded, so a transfer may move stale bytes: {} is a "
            "static program; link it dynamically, or {} turns that cache off{}\n",
            stack.name, printable(program), stack.remedy,
            required ? " (PINDOWN_REQUIRE=1 stops the process here)" : "");
    }
    if (!guarded)
        record_for_verdict(PINDOWN_UNGUARDED_STATIC);
    return guarded || !required;
}

} // namespace pindown::tool
