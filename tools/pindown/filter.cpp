// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "filter.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <pwd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <vector>

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

// cgroup.procs speaks in the reader's PID namespace, as the module does; /proc might not.
std::set<uint32_t> cgroup_members(const std::string &name) {
    fs::path top = name;
    if (!fs::exists(top / "cgroup.procs"))
        top = "/sys/fs/cgroup" / top.relative_path();
    if (name.empty() || !fs::exists(top / "cgroup.procs"))
        throw std::invalid_argument("no cgroup is named '" + name + "'");

    std::set<uint32_t> pids;
    for (std::vector<fs::path> pending{top}; !pending.empty();) {
        const fs::path cgroup = std::move(pending.back());
        pending.pop_back();
        std::ifstream procs(cgroup / "cgroup.procs");
        for (uint32_t pid = 0; procs >> pid;)
            pids.insert(pid);
        std::error_code removed_meanwhile;
        for (const auto &child : fs::directory_iterator(cgroup, removed_meanwhile))
            if (child.is_directory(removed_meanwhile))
                pending.push_back(child);
    }
    return pids;
}

// Job 7 takes in 7/step.
bool is_part_of(std::string_view label, const std::string &job) {
    return !job.empty() && (label == job || label.starts_with(job + "/"));
}

} // namespace

uid_t find_user(const std::string &user) {
    if (const passwd *account = getpwnam(user.c_str()))
        return account->pw_uid;
    if (const auto uid = parse_number(user); uid && *uid <= UINT32_MAX)
        return *uid;
    throw std::invalid_argument("no user is named '" + user + "'");
}

std::string job_label() {
    const char *own = getenv("PINDOWN_JOB");
    return own != nullptr && *own != '\0' ? own : getenv("SLURM_JOB_ID") ?: "";
}

std::function<bool(const pindown_ioc_query &)> Filter::matcher() const {
    return [this, uid = user ? find_user(*user) : 0,
            members = cgroup ? cgroup_members(*cgroup) : std::set<uint32_t>{}](const auto &cache) {
        return (!pid || cache.pid == *pid) && (!user || cache.uid == uid) &&
               (!cgroup || members.contains(cache.pid)) && (!device || cache.device == *device) &&
               (!job || is_part_of(cache.job, *job));
    };
}

void Filter::name_what_is_absent() const {
    if (pid && (*pid == 0 || (kill(static_cast<pid_t>(*pid), 0) != 0 && errno == ESRCH)))
        fmt::print(stderr, "pindown: no process has the id {}\n", *pid);
    if (user && getpwuid(find_user(*user)) == nullptr)
        fmt::print(stderr, "pindown: no user has the id {}\n", printable(*user));
    if (std::error_code error;
        device && !fs::exists("/sys/class/infiniband/" + *device + "/ports", error))
        fmt::print(stderr, "pindown: no RDMA device is named '{}'\n", printable(*device));
}

} // namespace pindown::tool
