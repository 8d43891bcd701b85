// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Plain verbs calls for each step of a program. The first that fails ends the run.
#include "differential/job.hpp"

#include "differential/housemates.hpp"
#include "support/support.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <barrier>
#include <csignal>
#include <cstring>
#include <future>
#include <optional>
#include <utility>

namespace pindown::test {
namespace {

void require(bool success, const char *what) {
    if (!success)
        throw std::system_error(errno, std::generic_category(), what);
}

size_t number_after(const std::string &text, const char *label) {
    return std::stoul(text.substr(text.find(label) + strlen(label)));
}

// No signal comes for a parent that has ended before the child asks for one.
pid_t spawn_mortal(const std::function<int()> &body) {
    return spawn([&, parent = getpid()] {
        return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent ? body() : 1;
    });
}

class Process {
public:
    Process(Job &job, unsigned index) : job_(job), own_(job.resources.of[index]) {
        for (auto [resource, most] : {std::pair{RLIMIT_MEMLOCK, own_.memlock},
                                      {RLIMIT_NOFILE, own_.descriptors},
                                      {RLIMIT_AS, own_.address_space}}) {
            const rlimit limit{most, most};
            require(job.measuring || setrlimit(resource, &limit) == 0, "setrlimit");
        }
    }

    void take(const Step &step) {
        switch (step.action) {
        case Action::fork_init:
            require(ibv_fork_init() == 0, "ibv_fork_init");
            break;
        case Action::map:
        case Action::map_huge:
            map(step);
            break;
        case Action::unmap:
            unmap(step.buffer);
            break;
        case Action::use:
        case Action::use_in_threads:
            use(step);
            break;
        case Action::use_in_short_threads:
            use_in_short_threads(step);
            break;
        case Action::use_during_fork:
            if (fits(step) && !has_own_allocator() && children_.size() < max_children)
                fork_beside_library([this] { fork(); }, [&] { use(step); });
            break;
        case Action::hold:
            hold(step);
            break;
        case Action::release:
            release(groups_[step.group]);
            break;
        case Action::transfer:
            transfer(groups_[step.group]);
            break;
        case Action::free_pd:
            free_pd(step.pd);
            break;
        case Action::fork:
            fork();
            break;
        case Action::end_children:
            for (pid_t child : std::exchange(children_, {}))
                require(kill(child, SIGTERM) == 0 && wait_for(child) == 128 + SIGTERM, "a child");
            break;
        case Action::open_files:
            for (size_t opened = 0; opened < step.count; opened++)
                require(dup(STDERR_FILENO) >= 0, "dup");
            break;
        case Action::own_allocator:
            start_own_allocator(step.group == late_allocator);
            break;
        case Action::load_plugin:
            load_plugin();
            break;
        case Action::unload_plugin:
            require(plugin_ == nullptr || dlclose(std::exchange(plugin_, nullptr)) == 0, "dlclose");
            break;
        case Action::change_cgroup:
            change_cgroup(step.group % max_cgroups);
        }
        measure();
    }

private:
    struct Group {
        std::vector<ibv_mr *> mrs;
        unsigned buffer, pd;
        bool remote, mapped;
    };

    void measure() {
        if (!job_.measuring)
            return;
        auto raise = [](size_t &most, size_t now) { most = std::max(most, now); };
        const std::string status = read_file("/proc/self/status"), cgroup = job_.cgroup;
        raise(own_.memlock, number_after(status, "VmPin:") * KiB);
        raise(own_.address_space, number_after(status, "VmPeak:") * KiB);
        while (fcntl(static_cast<int>(own_.descriptors), F_GETFD) >= 0)
            own_.descriptors++;
        raise(job_.resources.memory, std::stoul(read_file(cgroup + "memory.current")));
        raise(job_.resources.children, children_.size());
        raise(job_.resources.objects,
              number_after(read_file(cgroup + "rdma.current"), "hca_object="));
    }

    void fork() {
        if (children_.size() < max_children)
            children_.push_back(spawn_mortal(pause));
    }

    void load_plugin() {
        if (plugin_ != nullptr)
            return;
        plugin_ = dlopen(plugin_path, RTLD_NOW);
        if (plugin_ == nullptr)
            throw std::runtime_error(dlerror());
        reinterpret_cast<int (*)()>(dlsym(plugin_, "main"))();
    }

    void change_cgroup(unsigned index) {
        const int fd =
            open((job_.cgroup + std::to_string(index) + "/cgroup.procs").c_str(), O_WRONLY);
        require(write(fd, "0", 1) == 1, "cgroup.procs");
        measure();
        close(fd);
    }

    // Aligned, so that huge pages lie alike in each run.
    void map(const Step &step) {
        unmap(step.buffer);
        const bool huge = step.action == Action::map_huge;
        const size_t spare = huge ? 2 * MiB : 0;
        auto *all =
            static_cast<std::byte *>(mmap(nullptr, step.length + spare, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        require(all != MAP_FAILED, "mmap");
        const size_t before = huge ? -iova_of(all) % spare : 0;
        munmap(all, before);
        munmap(all + before + step.length, spare - before);
        auto bytes = buffers_[step.buffer] = {all + before, step.length};
        madvise(bytes.data(), bytes.size(), huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
        for (size_t offset = 0; offset < bytes.size(); offset += page)
            bytes[offset] = std::byte{1};
    }

    void unmap(unsigned buffer) {
        auto bytes = std::exchange(buffers_[buffer], {});
        require(bytes.empty() || munmap(bytes.data(), bytes.size()) == 0, "munmap");
        for (Group &group : groups_)
            group.mapped = group.mapped && group.buffer != buffer;
    }

    ibv_pd *pd(unsigned index) {
        if (!device_)
            device_.emplace();
        if (pds_[index] == nullptr)
            pds_[index] = ibv_alloc_pd(device_->context());
        require(pds_[index] != nullptr, "ibv_alloc_pd");
        return pds_[index];
    }

    void free_pd(unsigned index) {
        for (Group &group : groups_)
            if (group.pd == index)
                release(group);
        loops_[index].reset();
        ibv_pd *old = std::exchange(pds_[index], nullptr);
        require(old == nullptr || ibv_dealloc_pd(old) == 0, "ibv_dealloc_pd");
    }

    [[nodiscard]] bool fits(const Step &step) const {
        return step.offset + step.length + (step.count - 1) * (step.stride + step.growth) <=
               buffers_[step.buffer].size();
    }

    ibv_mr *reg(const Step &step, size_t index) {
        ibv_mr *mr = ibv_reg_mr(
            pd(step.pd), &buffers_[step.buffer][step.offset + index * step.stride],
            step.length + index * step.growth, step.remote ? remote_access : local_access);
        require(mr != nullptr, "ibv_reg_mr");
        job_.registrations++;
        job_.from_cache += mr->handle == UINT32_MAX ? 1 : 0;
        return mr;
    }

    static size_t index_of_most_pages(const Step &step) {
        auto pages = [&](size_t index) {
            const size_t start = step.offset + index * step.stride;
            return (start + step.length + index * step.growth - 1) / page - start / page;
        };
        size_t most = 0;
        for (size_t index = 1; index < step.count; index++)
            most = pages(index) >= pages(most) ? index : most;
        return most;
    }

    // All threads hold their largest range while it measures.
    void use(const Step &step) {
        if (!fits(step))
            return;
        pd(step.pd);
        const bool two = step.action == Action::use_in_threads;
        std::barrier all_hold(two ? 2 : 1, [this]() noexcept { measure(); });
        const size_t largest = index_of_most_pages(step);
        auto body = [&] {
            auto leave = [](auto *barrier) { barrier->arrive_and_drop(); };
            std::unique_ptr<decltype(all_hold), decltype(leave)> failing(&all_hold);
            for (size_t index = 0; index < step.count; index++) {
                ibv_mr *mr = reg(step, index);
                if (index == largest)
                    failing.release()->arrive_and_wait();
                require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr");
            }
        };
        auto other = two ? std::async(std::launch::async, body) : std::future<void>();
        body();
        if (two)
            other.get();
    }

    void use_in_short_threads(const Step &step) {
        for (size_t index = 0; index < step.count && fits(step); index++)
            std::async(std::launch::async, [&] {
                ibv_mr *mr = reg(step, index);
                measure();
                require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr");
            }).get();
    }

    void hold(const Step &step) {
        Group &group = groups_[step.group];
        release(group);
        group = {{}, step.buffer, step.pd, step.remote, true};
        for (size_t index = 0; index < step.count && fits(step); index++)
            group.mrs.push_back(reg(step, index));
    }

    static void release(Group &group) {
        for (ibv_mr *mr : std::exchange(group.mrs, {}))
            require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr");
    }

    void transfer(const Group &group) {
        if (group.mrs.empty() || !group.mapped)
            return;
        std::optional<Loopback> &loop = loops_[group.pd];
        if (!loop)
            loop.emplace(pd(group.pd));
        const ibv_mr &mr = *group.mrs.back();
        const std::span bytes(static_cast<std::byte *>(mr.addr), std::min<size_t>(mr.length, 64));
        if (!(group.remote ? rkey_moves(*loop, bytes, mr.rkey) : lkey_moves(*loop, bytes, mr.lkey)))
            throw std::runtime_error("the key does not move the buffer's bytes");
    }

    Job &job_;
    Resources::OfProcess &own_;
    std::optional<Device> device_;
    std::array<ibv_pd *, max_pds> pds_{};
    std::array<std::optional<Loopback>, max_pds> loops_;
    std::array<std::span<std::byte>, max_buffers> buffers_;
    std::array<Group, max_groups> groups_{};
    std::vector<pid_t> children_;
    void *plugin_ = nullptr;
};

// A process stays, with all that it has, until the last step has been taken.
int take_steps(Job &job, unsigned index) {
    Process process(job, index);
    for (size_t at = 0; at < job.nr_steps; at++) {
        if (job.steps[at].process != index)
            continue;
        if (at != 0)
            sem_wait(&job.turn[index]);
        try {
            process.take(job.steps[at]);
        } catch (const std::exception &error) {
            snprintf(job.failure, sizeof job.failure, "step %zu: %s", at + 1, error.what());
            _exit(1);
        }
        if (at + 1 == job.nr_steps)
            _exit(0);
        sem_post(&job.turn[job.steps[at + 1].process]);
    }
    return pause();
}

// The first process to end is the one that took the last step, or one that failed.
int lead(Job &job) {
    write_file(std::string(job.cgroup) + "0/cgroup.procs", "0");
    become(nobody);
    alarm(120); // only to end a failing test
    const auto steps = std::span(job.steps).first(job.nr_steps);
    for (unsigned index = 0; index < max_processes; index++)
        if (std::ranges::count(steps, index, &Step::process) != 0)
            spawn_mortal([&] { return take_steps(job, index); });
    int status = 0;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

} // namespace

void run(Job &job) {
    for (sem_t &turn : job.turn)
        sem_init(&turn, 1, 0);
    job.failure[0] = '\0';
    const int status = in_child([&] { return lead(job); });
    if (status != 0 && job.failure[0] == '\0')
        snprintf(job.failure, sizeof job.failure, "a process ended with status %d", status);
}

} // namespace pindown::test
