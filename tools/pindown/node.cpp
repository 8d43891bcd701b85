// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "node.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <span>
#include <system_error>

namespace pindown::tool {
namespace {

// False if the cache is gone.
template <typename Argument>
bool call(int fd, unsigned long request, Argument &argument) {
    argument.size = sizeof argument;
    if (ioctl(fd, request, &argument) == 0)
        return true;
    if (errno == ESRCH || errno == ENODEV)
        return false;
    throw std::system_error(errno, std::generic_category(), device_path);
}

} // namespace

const char *policy_name(uint32_t policy) {
    constexpr std::array names{"unknown", "off", "exact", "covering"};
    return names[policy < names.size() ? policy : 0];
}

Node::Node() : fd_(open(device_path, O_RDWR | O_CLOEXEC)) {
    if (fd_ < 0)
        throw std::system_error(errno, std::generic_category(),
                                "cannot open /dev/pindown (see 'pindown doctor')");
}

Node::~Node() { close(fd_); }

pindown_ioc_node Node::info() const {
    pindown_ioc_node info{};
    call(fd_, PINDOWN_IOC_NODE, info);
    return info;
}

std::vector<CacheInfo> Node::query(const Filter &filter, uint32_t flags) const {
    const auto matches = filter.matcher();
    std::vector<CacheInfo> caches;
    for (uint32_t previous = 0;;) {
        CacheInfo cache{};
        cache.flags = PINDOWN_QUERY_NEXT | flags;
        cache.id = previous;
        if (!call(fd_, PINDOWN_IOC_QUERY, cache))
            return caches;
        previous = cache.id;
        if (matches(cache))
            caches.push_back(cache);
    }
}

// During an upgrade the old module is still loaded, and the tool must show who keeps it busy.
CachesById Node::guards(const Filter &filter) const {
    CachesById guards;
    try {
        for (const CacheInfo &process : query(filter, PINDOWN_QUERY_GUARDS))
            guards[process.id] = process;
    } catch (const std::system_error &error) {
        if (error.code() != std::errc::invalid_argument)
            throw;
    }
    return guards;
}

void Node::add_guards(std::vector<CacheInfo> &caches, const Filter &filter) const {
    std::map<uint32_t, size_t> first_of_process;
    for (size_t index = 0; index < caches.size(); index++)
        first_of_process.try_emplace(caches[index].pid, index);
    for (auto [id, process] : guards(filter)) {
        if (process.running == 0)
            continue;
        process.id = 0;
        if (const auto [first, is_new] = first_of_process.try_emplace(process.pid, caches.size());
            is_new)
            caches.push_back(process);
        else
            add(caches[first->second], process);
    }
}

pindown_job_sums Node::job_sums(const Filter &filter) const {
    pindown_ioc_job job{};
    job.uid = filter.user ? find_user(*filter.user) : PINDOWN_ANY_USER;
    filter.job.value_or("").copy(job.job, sizeof job.job - 1);
    call(fd_, PINDOWN_IOC_JOB, job);
    return job.sums;
}

void Node::record_unguarded(pindown_guard why) const {
    pindown_ioc_guard guard{};
    guard.guard = why;
    job_label().copy(guard.job, sizeof guard.job - 1);
    call(fd_, PINDOWN_IOC_GUARD, guard);
}

void Node::each_entry(const CacheInfo &cache,
                      const std::function<void(const EntryInfo &)> &visit) const {
    std::array<EntryInfo, 256> batch{};
    pindown_ioc_list list{};
    list.id = cache.id;
    list.entries = reinterpret_cast<uintptr_t>(batch.data());
    for (;;) {
        list.count = batch.size();
        if (!call(fd_, PINDOWN_IOC_LIST, list) || list.count == 0)
            return;
        for (const EntryInfo &entry : std::span(batch).first(list.count))
            visit(entry);
    }
}

uint32_t Node::flush(const CacheInfo &cache) const {
    pindown_ioc_flush flush{};
    flush.id = cache.id;
    return call(fd_, PINDOWN_IOC_FLUSH, flush) ? flush.count : 0;
}

void add(CacheInfo &sum, const CacheInfo &cache) {
    for (auto amount : {&CacheInfo::entries, &CacheInfo::bytes, &CacheInfo::held_entries,
                        &CacheInfo::held_bytes, &CacheInfo::idle_bytes, &CacheInfo::stale_keys})
        sum.*amount += cache.*amount;
    sum.guard = std::max(sum.guard, cache.guard);
    using Counters = pindown_counters;
    for (auto counter :
         {&Counters::hits, &Counters::misses, &Counters::registrations, &Counters::rechecks,
          &Counters::races, &Counters::unkept, &Counters::refused})
        sum.counters.*counter += cache.counters.*counter;
    for (size_t cause = 0; cause < cause_names.size(); cause++)
        sum.counters.deaths[cause] += cache.counters.deaths[cause];
}

std::vector<CacheInfo> sum_by(const std::vector<CacheInfo> &caches,
                              std::string (*key)(const CacheInfo &)) {
    std::vector<CacheInfo> sums;
    std::map<std::string, size_t> positions;
    for (const CacheInfo &cache : caches) {
        const auto [position, is_first] = positions.try_emplace(key(cache), sums.size());
        if (is_first)
            sums.push_back(cache);
        else
            add(sums[position->second], cache);
    }
    std::stable_sort(sums.begin(), sums.end(), [](const CacheInfo &a, const CacheInfo &b) {
        return a.held_bytes + a.idle_bytes > b.held_bytes + b.idle_bytes;
    });
    return sums;
}

const std::string &user_name(uid_t uid) {
    // On a cluster each look-up may be a trip to a directory server.
    static std::map<uid_t, std::string> names;
    std::string &name = names[uid];
    if (name.empty()) {
        const passwd *account = getpwuid(uid);
        name = account ? account->pw_name : std::to_string(uid);
    }
    return name;
}

} // namespace pindown::tool
