// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// run: set the environment, then become the program, so that its signals and status are its own.
// Only a report needs a process that stays behind.
#include "child.hpp"
#include "commands.hpp"
#include "report_files.hpp"
#include "supervise.hpp"
#include "text.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <pindown.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <random>

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

// At the end, since sanitizers and allocators must stay first.
void append_to_list(const char *variable, const std::string &item) {
    const char *text = getenv(variable);
    const std::string list = text ? text : "";
    if ((":" + list + ":").find(":" + item + ":") == std::string::npos)
        setenv(variable, (list.empty() ? item : list + ":" + item).c_str(), 1);
}

int execute(const std::vector<std::string> &command) {
    if (!may_run_if_static(command[0]))
        return EXIT_FAILURE;
    become_program(command);
    const int error = errno;
    fmt::print(stderr, "pindown: cannot run '{}': {}\n", printable(command[0]), strerror(error));
    return error == ENOENT ? 127 : 126;
}

// A label of this run's own, within that of the job which it is part of.
std::string label_run() {
    std::string label = fmt::format("{:.54}/{:08x}", job_label(), std::random_device()());
    setenv("PINDOWN_JOB", label.c_str(), 1);
    return label;
}

// The program's status stands, whatever becomes of its report.
int run_and_report(Format format, const RunOptions &options) {
    const std::string name = options.report.value_or("");
    format.json |= name.ends_with(".json");
    // Before the program starts, so that a slip costs no job.
    FILE *file = create_report(name, options.overwrite);
    Filter filter;
    filter.job = label_run();

    // The module forgets a process after ten minutes, and a script may run for longer.
    JobRecords records;
    std::string trouble;
    const auto look = [&] {
        try {
            records.update(Node(), filter);
        } catch (const std::system_error &error) {
            trouble = error.what();
        }
    };
    const int status =
        supervise([&] { return execute(options.command); }, std::chrono::minutes(4), look);
    look();
    JobCounts job = records.count();
    if (access(device_path, R_OK | W_OK) != 0 && job.guarded == 0)
        job.unguarded = job.no_module = 1;
    if (!trouble.empty())
        fmt::print(stderr, "pindown: the report lacks counts: {}\n", trouble);
    if (fputs(record_text(format, report_fields(job)).c_str(), file) < 0 || fflush(file) != 0)
        fmt::print(stderr, "pindown: cannot write '{}': {}\n", printable(name), strerror(errno));
    return end_like(status);
}

} // namespace

void preload(const fs::path &library) {
    if (access(library.c_str(), R_OK) != 0)
        throw std::system_error(errno, std::generic_category(), library);
    // The loader splits LD_PRELOAD at spaces, but not its search path.
    const bool has_space = library.native().find(' ') != std::string::npos;
    if (has_space)
        append_to_list("LD_LIBRARY_PATH", library.parent_path());
    // Our libraries say the same, but a program's own __asan_default_options() would win.
    append_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
    append_to_list("LD_PRELOAD", has_space ? library.filename() : library);
}

std::string shim_path() {
    Dl_info library{};
    if (!dladdr(dlsym(RTLD_NEXT, "pindown_open"), &library))
        throw std::runtime_error("cannot tell where libpindown was loaded from");
    return fs::canonical(library.dli_fname).replace_filename("libpindown-preload.so");
}

std::string guard_path() { return fs::path(shim_path()).replace_filename("libpindown-guard.so"); }

int run(Format format, RunOptions options) {
    if (options.command.empty())
        throw std::invalid_argument("run needs a command: pindown run [OPTION]... -- COMMAND...");
    if (options.report == "--")
        throw std::invalid_argument("--report needs the name of a file, or - for standard error");
    if (options.overwrite && !options.report)
        throw std::invalid_argument("--overwrite goes with --report");
    if (options.stats)
        setenv("PINDOWN_STATS", "1", 1);
    if (options.remote)
        setenv("PINDOWN_REMOTE", options.remote->c_str(), 1);
    if (options.max_bytes)
        setenv("PINDOWN_MAX_BYTES", options.max_bytes->c_str(), 1);
    // The shim would run the whole job uncached over a slip of the finger.
    if (pindown_options parsed; pindown_options_init(&parsed, sizeof parsed) != 0)
        throw std::invalid_argument(pindown_last_error());
    if (options.preset)
        setenv("PINDOWN_PRESET", "1", 1);
    if (options.explain)
        setenv("PINDOWN_EXPLAIN", "1", 1);
    // Only the shim caches under a policy, or counts registrations.
    const bool needs_shim =
        !options.preset || *(getenv("PINDOWN_REMOTE") ?: "") != '\0' || options.stats;
    if (!needs_shim)
        pindown_review_variables(
            [](void *, const char *line, int) { fmt::print(stderr, "pindown: {}\n", line); },
            nullptr);
    preload(needs_shim ? shim_path() : guard_path());
    return options.report ? run_and_report(format, options) : execute(options.command);
}

} // namespace pindown::tool
