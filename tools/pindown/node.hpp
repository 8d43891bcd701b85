// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The node's caches, as /dev/pindown shows them to this user.
#pragma once

#include "filter.hpp"

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace pindown::tool {

using CacheInfo = pindown_ioc_query;
using CachesById = std::map<uint32_t, CacheInfo>;
using EntryInfo = pindown_entry_info;

inline constexpr auto device_path = "/dev/pindown";
inline constexpr auto module_path = "/sys/module/pindown";

// By enum pindown_cause.
inline constexpr std::array cause_names{"unmap", "change", "exit",     "request", "flush",
                                        "merge", "limit",  "pressure", "idle"};
static_assert(cause_names.size() == PINDOWN_NR_CAUSES);

const char *policy_name(uint32_t policy);

// Failures throw std::system_error. A cache that closes meanwhile reads as empty.
class Node {
public:
    Node();
    Node(const Node &) = delete;
    Node &operator=(const Node &) = delete;
    ~Node();

    [[nodiscard]] pindown_ioc_node info() const;
    [[nodiscard]] std::vector<CacheInfo> caches(const Filter &filter = {}) const {
        return query(filter, 0);
    }
    // These two go back ten minutes. The second has the guards of running processes too.
    [[nodiscard]] std::vector<CacheInfo> ended_caches(const Filter &filter) const {
        return query(filter, PINDOWN_QUERY_ENDED);
    }
    [[nodiscard]] CachesById guards(const Filter &filter) const;
    // Gives each running process's guard to its first cache, or to a new one with no id.
    void add_guards(std::vector<CacheInfo> &caches, const Filter &filter) const;
    [[nodiscard]] pindown_job_sums job_sums(const Filter &filter) const;
    void record_unguarded(pindown_guard why) const; // of this process
    void each_entry(const CacheInfo &cache,
                    const std::function<void(const EntryInfo &)> &visit) const;
    // Gives the number of entries that went.
    [[nodiscard]] uint32_t flush(const CacheInfo &cache) const;

private:
    [[nodiscard]] std::vector<CacheInfo> query(const Filter &filter, uint32_t flags) const;

    int fd_;
};

// Adds the amounts and counters of a cache to a sum.
void add(CacheInfo &sum, const CacheInfo &cache);

// One sum for each name that key gives, the largest first. Its other fields are its first cache's.
std::vector<CacheInfo> sum_by(const std::vector<CacheInfo> &caches,
                              std::string (*key)(const CacheInfo &));

// The name, or the number if it has none.
const std::string &user_name(uid_t uid);

} // namespace pindown::tool
