// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Which caches a command is about.
#pragma once

#include <linux/pindown.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace pindown::tool {

// A cache must match every field that is set.
struct Filter {
    std::optional<uint32_t> pid;
    std::optional<std::string> user, cgroup, device, job;

    [[nodiscard]] bool empty() const { return !pid && !user && !cgroup && !device && !job; }

    // Looks the user and the cgroup up once. Throws std::invalid_argument if there is none.
    [[nodiscard]] std::function<bool(const pindown_ioc_query &)> matcher() const;

    // An empty list is not an error, but should not be taken for an answer either.
    void name_what_is_absent() const;
};

// By name or number. Throws std::invalid_argument if there is none.
uid_t find_user(const std::string &user);

// The label of a process that is to stay out of every verdict.
inline constexpr auto no_job = "-";

// That of this process, as the guard and the library take it.
std::string job_label();

} // namespace pindown::tool
