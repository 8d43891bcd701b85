// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: differential-resources SHIM PROGRAMS [FIRST SEED [POLICY]]
//
// Measures what each generated program needs with plain verbs, and runs it under the shim with no
// more than that and the headroom of docs/programs.md. The first that fails is shrunk.
#include "differential/job.hpp"
#include "support/cgroup.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>

using namespace pindown::test;

namespace {

struct Variant {
    const char *owner;
    std::string_view remote;
};

constexpr Variant variants[] = {
    {"kernel", "fenced"}, {"library", "fenced"}, {"kernel", "exact"},     {"kernel", "covering"},
    {"kernel", "off"},    {"library", "exact"},  {"library", "covering"}, {"library", "off"}};
constexpr size_t plain = std::size(variants);

// Starting a program is slow under emulation, so each variant has a server that only forks.
struct Shared {
    Job job;
    std::array<sem_t, plain + 1> start;
    sem_t done;
};

Shared &map_shared(int fd) {
    void *memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        throw std::system_error(errno, std::generic_category(), "mmap");
    return *static_cast<Shared *>(memory);
}

[[noreturn]] void serve(size_t variant) {
    Shared &shared = map_shared(STDIN_FILENO);
    ibv_free_device_list(ibv_get_device_list(nullptr)); // loads the providers
    while (sem_wait(&shared.start[variant]) == 0) {
        run(shared.job);
        sem_post(&shared.done);
    }
    _exit(1);
}

Resources with_headroom(Resources need, const Variant &variant, bool limit_address_space) {
    constexpr size_t objects_of_a_fenced_pd = 26;
    for (Resources::OfProcess &process : need.of) {
        const bool exists = process.address_space != 0;
        process.memlock += process.memlock / 7;
        process.descriptors += 1;
        process.address_space =
            limit_address_space ? process.address_space + 2 * MiB : RLIM_INFINITY;
        need.memory += exists ? 2 * MiB : 0;
        need.objects += exists && variant.remote == "fenced" ? max_pds * objects_of_a_fenced_pd : 0;
    }
    need.memory = need.memory * 32 / (31 - need.children);
    return need;
}

// The manual's exception: deregistering calls free(), whose lock such a fork already holds.
bool forks_may_copy_idle_pages(const Program &program, const Variant &variant) {
    return (variant.owner[0] == 'l' || variant.remote == "fenced") &&
           std::ranges::any_of(program, [](const Step &step) {
               return step.action == Action::own_allocator && step.group == late_allocator;
           });
}

class Bench {
public:
    explicit Bench(const char *shim) : fd_(new_file()), shared_(map_shared(fd_)) {
        namespace fs = std::filesystem;
        fs::copy_file(fs::canonical("/proc/self/exe").replace_filename("plugins/joining.so"),
                      plugin_path, fs::copy_options::overwrite_existing);
        sem_init(&shared_.done, 1, 0);
        for (size_t variant = 0; variant <= plain; variant++) {
            sem_init(&shared_.start[variant], 1, 0);
            servers_.push_back(spawn([&] { return exec_server(variant, shim); }));
        }
    }
    Bench(const Bench &) = delete;
    ~Bench() {
        for (pid_t server : servers_)
            kill(server, SIGKILL);
    }

    // What goes wrong under the shim, or nothing.
    std::string compare(const Program &program, size_t variant, bool limit_address_space) {
        if (std::string failure = run_as(plain, program, nullptr); !failure.empty())
            throw std::runtime_error("with plain verbs and no limit, " + failure);
        Resources limits =
            with_headroom(shared_.job.resources, variants[variant], limit_address_space);
        if (forks_may_copy_idle_pages(program, variants[variant])) {
            limits.memory = SIZE_MAX / 2;
            without_memory_limit++;
        }
        std::string failure = run_as(variant, program, &limits);
        registrations[variant] += shared_.job.registrations;
        from_cache[variant] += shared_.job.from_cache;
        if (!failure.empty() && !run_as(plain, program, &limits).empty())
            throw std::runtime_error("plain verbs needs more than was measured: " + failure);
        return failure;
    }

    std::array<size_t, plain> registrations{}, from_cache{};
    size_t without_memory_limit = 0;

private:
    static int new_file() {
        int fd = memfd_create("job", MFD_CLOEXEC);
        return ftruncate(fd, sizeof(Shared)) == 0 ? fd : -1;
    }

    int exec_server(size_t variant, const char *shim) const {
        if (variant != plain) {
            setenv("LD_PRELOAD", shim, 1);
            setenv("PINDOWN_OWNER", variants[variant].owner, 1);
            setenv("PINDOWN_REMOTE", variants[variant].remote.data(), 1);
        }
        dup2(fd_, STDIN_FILENO);
        // A PD that finds no second descriptor free runs uncached, and the shim says so.
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        close_range(STDERR_FILENO + 1, ~0U, 0);
        return execl("/proc/self/exe", "server", "--serve", std::to_string(variant).c_str(),
                     nullptr);
    }

    std::string run_as(size_t variant, const Program &program, const Resources *limits) {
        Cgroup cgroup(device_);
        cgroup.make_some_below(max_cgroups, nobody);
        Job &job = *new (&shared_.job) Job{};
        std::ranges::copy(program, job.steps.begin());
        job.nr_steps = program.size();
        cgroup.file("").copy(job.cgroup, sizeof job.cgroup - 1);
        job.measuring = limits == nullptr;
        if (limits != nullptr) {
            job.resources = *limits;
            cgroup.limit_memory(limits->memory);
            cgroup.limit_objects(limits->objects);
        }
        sem_post(&shared_.start[variant]);
        sem_wait(&shared_.done);
        const bool killed =
            read_file(cgroup.file("memory.events")).find("oom_kill 0") == std::string::npos;
        return killed ? "a process was killed for lack of memory" : job.failure;
    }

    int fd_;
    Shared &shared_;
    std::string device_ = Device().name();
    std::vector<pid_t> servers_;
};

// Leaves out stretches of steps, ever shorter, and then halves the counts.
Program shrink(Program program, const std::function<bool(const Program &)> &fails) {
    auto keep_if_failing = [&](const Program &smaller) {
        const bool better = !smaller.empty() && fails(smaller);
        if (better)
            program = smaller;
        return better;
    };
    for (size_t stretch = program.size() / 2; stretch != 0; stretch /= 2) {
        for (auto end = std::ssize(program); end > 0; end -= static_cast<ptrdiff_t>(stretch)) {
            Program smaller = program;
            smaller.erase(smaller.begin() + end - std::min<ptrdiff_t>(end, stretch),
                          smaller.begin() + end);
            keep_if_failing(smaller);
        }
    }
    for (size_t at = 0; at < program.size(); at++)
        for (Program smaller = program;
             (smaller[at].count /= 2) != 0 && keep_if_failing(smaller);) {
        }
    return program;
}

// Only on mlx5 does the default cache anything.
std::vector<size_t> variants_to_try(std::string_view policy) {
    std::vector<size_t> chosen;
    for (size_t variant = 0; variant < plain; variant++)
        if (policy.empty() ? variants[variant].remote != "fenced" || Device().is_mlx5()
                           : variants[variant].remote == policy)
            chosen.push_back(variant);
    if (chosen.empty())
        throw std::runtime_error("no such policy");
    return chosen;
}

int test(const char *shim, uint64_t count, uint64_t first, const std::vector<size_t> &chosen) {
    Bench bench(shim);
    // The default caches only a buffer that comes back, and only with room for its own queue. A few
    // generated programs may lack either, so this one first uses a large range to raise its limits.
    const Program reuse{{Action::map, 0, 0, 0, 0, false, 0, 0, 0, 4 * MiB, 0},
                        {Action::use, 0, 0, 0, 0, false, 1, 0, 0, 4 * MiB, 0},
                        {Action::use, 0, 0, 0, 0, false, 8, 0, 0, 64 * KiB, 0}};
    for (const size_t variant : chosen)
        if (const std::string failure = bench.compare(reuse, variant, false); !failure.empty())
            throw std::runtime_error("a program that reuses one buffer: " + failure);
    for (uint64_t seed = first; seed < first + count; seed++) {
        const size_t variant = chosen[seed % chosen.size()];
        // Under a small limit on its address space, library mode keeps nothing. So most runs have
        // none.
        const bool limit = variants[variant].owner[0] == 'k' || seed / chosen.size() % 4 == 0;
        if (seed % 100 == 0)
            std::cout << "# at seed " << seed << std::endl;
        const std::string failure = bench.compare(generate(seed), variant, limit);
        if (failure.empty())
            continue;
        std::cout << "# seed " << seed << ": " << failure << "; it shrinks to" << std::endl;
        auto fails = [&](const Program &less) {
            return !bench.compare(less, variant, limit).empty();
        };
        for (const Step &step : shrink(generate(seed), fails))
            std::cout << "#   " << step << '\n';
        std::cout << "not ok 1 " << variants[variant].owner << " mode, " << variants[variant].remote
                  << "\n1..1\n";
        return 1;
    }

    // A shim that cached nothing would pass.
    size_t number = 0, failures = 0;
    for (const size_t variant : chosen) {
        failures += bench.from_cache[variant] == 0 ? 1 : 0;
        std::cout << (bench.from_cache[variant] != 0 ? "ok " : "not ok ") << ++number << ' '
                  << variants[variant].owner << " mode, " << variants[variant].remote << ": "
                  << bench.registrations[variant] << " registrations, of which "
                  << bench.from_cache[variant] << " came from the cache\n";
    }
    std::cout << "1.." << number << "\n# " << count << " programs, of which "
              << bench.without_memory_limit << " had a late allocator, and so no limit on memory\n";
    return failures == 0 ? 0 : 1;
}

} // namespace

int main(int argc, char **argv) try {
    if (argc == 3 && strcmp(argv[1], "--serve") == 0)
        serve(std::stoul(argv[2]));
    if (argc < 3 || argc > 5 || access(argv[1], R_OK) != 0)
        throw std::runtime_error(
            "usage: differential-resources SHIM PROGRAMS [FIRST SEED [POLICY]]");
    return test(argv[1], std::stoull(argv[2]), argc > 3 ? std::stoull(argv[3]) : 1,
                variants_to_try(argc > 4 ? argv[4] : ""));
} catch (const std::exception &error) {
    std::cout << "not ok 0 " << error.what() << '\n';
    return 1;
}
