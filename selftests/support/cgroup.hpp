// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A cgroup with the memory and rdma controllers, as a batch system makes for a job. Guests only.
#pragma once

#include "support/support.hpp"

#include <sys/stat.h>

#include <cstring>
#include <fstream>
#include <utility>

namespace pindown::test {

class Cgroup {
public:
    // The RDMA device is that of the limit on objects.
    explicit Cgroup(std::string device) : device_(std::move(device)) {
        if (!in_guest())
            throw std::runtime_error("cgroups are made only under tools/vm");
        write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory +rdma");
        if (mkdir(path_.c_str(), 0755) != 0)
            throw std::system_error(errno, std::generic_category(), path_);
    }
    Cgroup(const Cgroup &) = delete;
    ~Cgroup() {
        // Linux 6.12 keeps the pool of a cgroup that is removed with a limit set, and then writes
        // to the freed cgroup when the device goes.
        std::ofstream(file("rdma.max")) << device_ + " hca_object=max";
        for (unsigned index = 0; index < nr_below_; index++)
            remove(file(std::to_string(index)));
        remove(path_);
    }

    // They are named 0, 1 and so on, and a user may move between them.
    void make_some_below(unsigned count, uid_t user) {
        auto hand_over = [&](const std::string &procs) {
            if (chown(procs.c_str(), user, user) != 0)
                throw std::system_error(errno, std::generic_category(), procs);
        };
        write_file(file("cgroup.subtree_control"), "+memory +rdma");
        hand_over(file("cgroup.procs"));
        for (; nr_below_ < count; nr_below_++) {
            mkdir(file(std::to_string(nr_below_)).c_str(), 0755);
            hand_over(file(std::to_string(nr_below_) + "/cgroup.procs"));
        }
    }

    [[nodiscard]] std::string file(const std::string &name) const { return path_ + '/' + name; }
    void enter() const { write_file(file("cgroup.procs"), "0"); }

    void limit_memory(size_t bytes) const { write_file(file("memory.max"), std::to_string(bytes)); }
    [[nodiscard]] size_t memory() const { return std::stoul(read_file(file("memory.current"))); }

    void limit_objects(size_t count) const {
        write_file(file("rdma.max"), device_ + " hca_object=" + std::to_string(count));
    }
    [[nodiscard]] size_t objects() const {
        std::string all = read_file(file("rdma.current"));
        size_t field = all.find("hca_object=", all.find(device_ + ' '));
        return std::stoul(all.substr(field + strlen("hca_object=")));
    }

private:
    static void remove(const std::string &path) {
        eventually([&] { return rmdir(path.c_str()) == 0 || errno != EBUSY; });
    }

    static inline int made = 0;
    unsigned nr_below_ = 0;
    std::string device_;
    std::string path_ =
        "/sys/fs/cgroup/pindown-" + std::to_string(getpid()) + '-' + std::to_string(made++);
};

} // namespace pindown::test
