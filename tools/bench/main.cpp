// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// pindown-bench: times pindown beside plain verbs and other caches, in interleaved rounds.
#include "domain.hpp"
#include "report.hpp"
#include "worker.hpp"

#include <pindown.h>

#include <CLI/CLI.hpp>
#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>
#include <map>

namespace pindown::bench {
namespace {

namespace fs = std::filesystem;

struct Options {
    std::vector<std::string> works = {"hit", "miss", "invalidation"};
    std::vector<std::string> subjects = {"verbs", "library", "shim"};
    std::vector<uint64_t> sizes = {4 << 10, 16 << 10, 64 << 10, 256 << 10,
                                   1 << 20, 4 << 20,  16 << 20, 64 << 20};
    std::vector<uint64_t> entries = {1, 1000, 10000};
    std::vector<uint64_t> threads = {1, 2};
    std::vector<std::string> traces{synthetic_names.begin(), synthetic_names.end()};
    uint64_t entry_size = 4 << 10;
    uint64_t seed = 1;
    unsigned rounds = 9;
    std::string device;
    bool json = false;
};

bool contains(const std::vector<std::string> &names, const std::string &name) {
    return std::ranges::find(names, name) != names.end();
}

Worker::Libraries libraries_for(const std::string &subject) {
    const fs::path peers = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "bench";
    fs::path path;
    Dl_info library{};
    dladdr(reinterpret_cast<void *>(&pindown_open), &library);
    const fs::path ours = fs::path(library.dli_fname).parent_path();
    const bool is_shim = subject == "shim" || subject == "default";
    if (is_shim)
        path = ours / "libpindown-preload.so";
    else if (subject.starts_with("ucx"))
        path = peers / "ucx.so";
    else if (subject.starts_with("ofi-"))
        path = peers / (subject == "ofi-uffd" ? "ofi-uffd.so" : "ofi-memhooks.so");
    if (!path.empty() && !fs::exists(path))
        throw std::runtime_error(fmt::format("{}: {} is missing; `make {}` builds it", subject,
                                             path.string(), is_shim ? "all" : "bench-programs"));
    if (subject.ends_with("-guarded"))
        path = (ours / "libpindown-guard.so").native() + ":" + path.native();
    // These need the rdma-core that came with the peers.
    return {path, subject == "odp" || subject.starts_with("ofi-") ? peers / "lib" : ""};
}

// A recorded trace runs with no limit, and with half of its working set.
std::vector<Case> trace_cases(Case point, const std::vector<std::string> &traces) {
    std::vector<Case> cases;
    for (const std::string &name : traces) {
        snprintf(point.trace.data(), point.trace.size(), "%s", name.c_str());
        point.limit = synthetic_limit;
        if (std::ranges::count(synthetic_names, name) == 0) {
            point.limit = no_limit;
            cases.insert(
                std::ranges::find(cases, false, [](auto &c) { return c.limit == no_limit; }),
                point);
            point.limit = working_set(trace_of(point)) / 2;
        }
        cases.push_back(point);
    }
    return cases;
}

std::vector<Case> cases_of(const Work &work, const Options &options) {
    std::vector<Case> cases;
    Case point = {options.entry_size, 1, 1, options.seed};
    auto vary = [&](uint64_t &member, const std::vector<uint64_t> &values) {
        for (uint64_t value : values) {
            member = value;
            cases.push_back(point);
        }
    };
    switch (work.axis) {
    case Axis::none:
        return {point};
    case Axis::size:
        vary(point.size, options.sizes);
        break;
    case Axis::entries:
        vary(point.entries, options.entries);
        break;
    case Axis::threads:
        vary(point.threads, options.threads);
        break;
    case Axis::trace:
        return trace_cases(point, options.traces);
    }
    return cases;
}

// The subjects take turns, so that a slow moment of the machine falls on all of them.
void run_case(const Work &work, const Case &point, std::span<Worker *const> workers,
              unsigned rounds, std::vector<Result> &results) {
    size_t first = results.size();
    for (Worker *worker : workers) {
        worker->prepare(work, point);
        if (work.warms_up)
            worker->sample();
        results.push_back({&work, point, worker->subject(), worker->release(), {}});
    }
    for (unsigned round = 0; round < rounds; round++)
        for (size_t next = first; Worker * worker : workers)
            results[next++].samples.push_back(worker->sample());
    for (Worker *worker : workers)
        worker->finish();
}

std::vector<const Work *> chosen_works(const Options &options) {
    std::vector<const Work *> chosen;
    for (const Work &work : works()) {
        if (!contains(options.works, work.name))
            continue;
        if (std::ranges::find_first_of(options.subjects, work.subjects) == options.subjects.end())
            throw std::runtime_error(fmt::format("{} needs one of these subjects: {}", work.name,
                                                 CLI::detail::join(work.subjects, ", ")));
        chosen.push_back(&work);
    }
    return chosen;
}

void run(const Options &options) {
    std::vector<const Work *> chosen = chosen_works(options);
    std::ranges::for_each(options.subjects, libraries_for); // fail now, not in the middle
    bool needs_device = options.works != std::vector<std::string>{"start"} &&
                        options.subjects != std::vector<std::string>{"atomics"} &&
                        options.subjects != std::vector<std::string>{"offline"};
    std::string device = needs_device ? Domain(options.device).device() : "";

    std::map<std::string, Worker> started;
    std::vector<Result> results;
    auto workers_for = [&](const Work &work) {
        std::vector<Worker *> workers;
        for (const std::string &name : options.subjects) {
            if (!contains(work.subjects, name))
                continue;
            Worker &worker =
                started.try_emplace(name, name, device, libraries_for(name)).first->second;
            if (std::ranges::count(workers, &worker) == 0)
                workers.push_back(&worker);
        }
        return workers;
    };
    for (const Work *work : chosen) {
        size_t first = results.size();
        for (const Case &point : cases_of(*work, options)) {
            // libfabric takes its limit once in a process.
            if (!results.empty() && results.back().point.limit != point.limit)
                started.clear();
            run_case(*work, point, workers_for(*work), options.rounds, results);
        }
        if (!options.json)
            print_tables(std::span(results).subspan(first));
    }
    if (options.json)
        print_json(results, device);
}

void add_options(CLI::App &app, Options &options) {
    CLI::Validator size(
        [](std::string &text) -> std::string {
            uint64_t bytes = 0;
            if (pindown_parse_size(text.c_str(), &bytes) != 0 || bytes == 0 || bytes > 1ULL << 40)
                return "'" + text + "' is not a size from 1 to 1T, such as 64K";
            text = std::to_string(bytes);
            return {};
        },
        "SIZE");
    std::vector<std::string> work_names;
    std::string footer = "Works:\n";
    for (const Work &work : works()) {
        work_names.push_back(work.name);
        footer += fmt::format("  {:<21}{}\n", work.name, work.title);
    }
    app.footer(footer + "\nA cell is a median, with half the distance between the quartiles.");
    auto list = [&](const char *name, auto &values, const char *help) {
        return app.add_option(name, values, help)->delimiter(',')->capture_default_str();
    };
    list("--works", options.works, "What to measure")->check(CLI::IsMember(work_names));
    list("--subjects", options.subjects,
         "Whom to measure; ofi is libfabric, and default the shim with no policy named")
        ->check(CLI::IsMember({"verbs", "library", "shim", "default", "ucx-guarded", "ofi-guarded",
                               "fenced", "atomics", "floor", "ucx", "ofi-memhooks", "ofi-uffd",
                               "odp", "offline"}));
    list("--sizes", options.sizes, "Buffer sizes")->transform(size);
    list("--entries", options.entries, "For interior, scale and loop")
        ->check(CLI::Range(1, 1000000));
    list("--threads", options.threads, "For threads and sharing")->check(CLI::Range(1, 1024));
    list("--traces", options.traces, "For trace: synthetic ones, or files");
    app.add_option("--entry-size", options.entry_size, "For interior, threads and stall")
        ->transform(size)
        ->capture_default_str();
    app.add_option("--rounds", options.rounds, "Samples of each case")
        ->check(CLI::Range(1, 100000))
        ->capture_default_str();
    app.add_option("--seed", options.seed, "For random choices")->capture_default_str();
    app.add_option("--device", options.device, "The RDMA device; by default the first");
    app.add_flag("--json", options.json, "Print JSON instead of tables");
    app.set_version_flag("--version", PINDOWN_VERSION);
}

} // namespace
} // namespace pindown::bench

int main(int argc, char **argv) try {
    using namespace pindown::bench;
    if (argc == 4 && argv[1] == Worker::flag)
        return Worker::serve(argv[2], argv[3]);
    CLI::App app("Times pindown beside plain verbs and other registration caches.");
    Options options;
    add_options(app, options);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError &error) {
        return app.exit(error) == 0 ? 0 : 2;
    }
    run(options);
    return 0;
} catch (const std::exception &error) {
    fprintf(stderr, "pindown-bench: %s\n", error.what());
    return 1;
}
