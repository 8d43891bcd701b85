// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// enable and disable: the guard's entry in /etc/ld.so.preload. The loader reads that file for every
// program, whatever a job's LD_PRELOAD says, and a container has its own.
#include "child.hpp"
#include "commands.hpp"
#include "files.hpp"
#include "text.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

constexpr auto preload_path = "/etc/ld.so.preload";
constexpr auto separators = ": \t\r\n#"; // and # starts a comment

// The loader complains of a library of the other word size. It replaces $LIB with its own library
// directory, where a 32-bit program finds an empty one.
fs::path entry_to_add() {
    const fs::path guard = guard_path();
#ifdef __x86_64__
    return guard.parent_path() / "pindown/$LIB" / guard.filename();
#else
    return guard;
#endif
}

struct Span {
    size_t start, end;
};

// The last first, so that erasing one moves no other.
std::vector<Span> find_guards(const std::string &text) {
    std::vector<Span> found;
    for (size_t at = 0; at < text.size(); at++) {
        const size_t end =
            std::min(text[at] == '#' ? text.find('\n', at) : text.find_first_of(separators, at),
                     text.size());
        if (text[at] != '#' &&
            fs::path(text.substr(at, end - at)).filename() == "libpindown-guard.so")
            found.insert(found.begin(), {at, end});
        at = end > at && text[end] == '#' ? end - 1 : end;
    }
    return found;
}

// These two undo each other to the byte.
std::string with_line(const std::string &text, const std::string &entry) {
    return text.empty() || text.ends_with('\n') ? text + entry + '\n' : text + '\n' + entry;
}

std::string without_guards(std::string text) {
    for (auto [start, end] : find_guards(text)) {
        if (const bool starts_line = start == 0 || text[start - 1] == '\n';
            starts_line && text[end] == '\n')
            end++;
        else if (start != 0 && (!starts_line || end == text.size()))
            start--; // with the separator before it
        text.erase(start, end - start);
    }
    return text;
}

std::string read_preloads() {
    return fs::exists(preload_path) ? read_small_file(preload_path) : "";
}

// Gives whether the file changed. The lock is for this tool's other runs, and lasts until it exits.
bool edit_preloads(const std::function<std::string(const std::string &)> &edit) {
    if (flock(open("/etc", O_RDONLY | O_CLOEXEC), LOCK_EX) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot lock /etc");
    const std::string old = read_preloads(), text = edit(old);
    if (text == old)
        return false;
    struct stat status {};
    const mode_t mode = stat(preload_path, &status) == 0 ? status.st_mode & ACCESSPERMS : 0644;
    if (text.empty() && !fs::is_symlink(preload_path))
        fs::remove(preload_path);
    else
        replace_file(fs::weakly_canonical(preload_path), text, mode);
    return true;
}

// Whoever can change the guard can run code in every setuid program. That goes for /tmp too, where
// anyone can make a path again once it has been cleared.
void require_only_root_may_change(const fs::path &file) {
    for (fs::path path = fs::canonical(file); path.has_relative_path(); path = path.parent_path()) {
        struct stat status {};
        stat(path.c_str(), &status);
        const bool has_acl = getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
        if (status.st_uid != 0 ||
            (status.st_mode & (status.st_gid == 0 && !has_acl ? S_IWOTH : S_IWOTH | S_IWGRP)) != 0)
            throw std::runtime_error(
                fmt::format("root's programs would load the guard too, but others can change {}: "
                            "install pindown as root, as under /usr/local",
                            path.native()));
    }
}

// Were its server to stop, no program could start. A node without a disk is in that state anyway.
void require_local(const fs::path &file) {
    constexpr long lustre = 0x0bd00bd0, gpfs = 0x47504653, beegfs = 0x19830326, ceph = 0x00c36400,
                   fuse = 0x65735546;
    constexpr std::array<long, 6> remote{NFS_SUPER_MAGIC, lustre, gpfs, beegfs, ceph, fuse};
    struct statfs its {
    }, root{};
    if (statfs(file.c_str(), &its) == 0 && statfs("/", &root) == 0 && its.f_type != root.f_type &&
        std::ranges::count(remote, its.f_type) != 0)
        throw std::runtime_error(fmt::format("every program would wait for the file server of {}: "
                                             "install pindown on the node itself",
                                             file.native()));
}

void require_safe_place() {
    const fs::path guard = guard_path(), by_word_size = guard.parent_path() / "pindown";
    require_local(guard);
    // The guard may load these two.
    for (const fs::path &library :
         {guard, fs::path(shim_path()), guard.parent_path() / "libpindown.so.1"})
        require_only_root_may_change(library);
    if (fs::exists(by_word_size))
        for (const auto &file : fs::recursive_directory_iterator(by_word_size))
            require_only_root_may_change(file);
}

// As nobody, since every user's programs must be able to read it.
void try_in_child(const std::string &entry) {
    const Ended ended = run_child({"true"}, [&] {
        constexpr uid_t nobody = 65534;
        clearenv();
        setenv("LD_PRELOAD", entry.c_str(), 1);
        setenv("PINDOWN_EXPLAIN", "1", 1);
        if (setgroups(0, nullptr) != 0 || setgid(nobody) != 0 || setuid(nobody) != 0)
            perror("cannot become nobody");
    });
    if (ended.status != 0 || ended.output.find("pindown: guard: ") == std::string::npos ||
        ended.output.find("from LD_PRELOAD") != std::string::npos)
        throw std::runtime_error(
            fmt::format("nothing was changed, since {} failed in a user's program: {}", entry,
                        ended.output.empty() ? "it crashed, or is not the guard"
                                             : ended.output.substr(0, ended.output.find('\n'))));
}

} // namespace

bool is_enabled() {
    return access(preload_path, R_OK) == 0 && !find_guards(read_preloads()).empty();
}

int enable() {
    if (geteuid() != 0)
        throw std::runtime_error("only root can enable a node");
    const fs::path entry = entry_to_add();
    if (entry.native().find_first_of(separators) != std::string::npos)
        throw std::runtime_error(fmt::format(
            "{} cannot name {}: install pindown where the path has no space, colon or #",
            preload_path, entry.native()));
    if (struct stat status{}; stat(preload_path, &status) == 0 && (status.st_mode & S_IROTH) == 0)
        throw std::runtime_error(
            fmt::format("users cannot read {}, so their jobs would not be guarded: chmod a+r it",
                        preload_path));
    require_safe_place();
    try_in_child(entry);

    const bool changed = edit_preloads([&](const std::string &text) {
        const auto guards = find_guards(text);
        const bool is_there =
            guards.size() == 1 &&
            text.substr(guards[0].start, guards[0].end - guards[0].start) == entry.native();
        return is_there ? text : with_line(without_guards(text), entry);
    });
    fmt::print("{}\n", changed ? "enabled: programs that start from now on load the guard"
                               : "enabled already");
    if (access(device_path, F_OK) != 0)
        fmt::print(stderr, "pindown: but the module is not loaded, so they will say that they are "
                           "not guarded: modprobe pindown\n");
    return 0;
}

int disable() {
    if (geteuid() != 0)
        throw std::runtime_error("only root can disable a node");
    fmt::print("{}\n", edit_preloads(without_guards)
                           ? "disabled: programs that run now keep the guard"
                           : "not enabled");
    return 0;
}

} // namespace pindown::tool
