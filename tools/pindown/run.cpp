// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// run: set the environment, then become the program, so that its signals and status are its own.
// Only a report needs a process that stays behind.
#include "commands.hpp"
#include "report.hpp"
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

void preload(const fs::path &shim) {
    if (access(shim.c_str(), R_OK) != 0)
        throw std::system_error(errno, std::generic_category(), shim);
    // The loader splits LD_PRELOAD at spaces, but not its search path.
    const bool has_space = shim.native().find(' ') != std::string::npos;
    if (has_space)
        append_to_list("LD_LIBRARY_PATH", shim.parent_path());
    // Our libraries say the same, but a program's own __asan_default_options() would win.
    append_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
    append_to_list("LD_PRELOAD", has_space ? shim.filename() : shim);
}

int execute(std::vector<std::string> &command) {
    std::vector<char *> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); i++)
        arguments[i] = command[i].data();
    execvp(arguments[0], arguments.data());
    const int error = errno;
    fmt::print(stderr, "pindown: cannot run '{}': {}\n", printable(arguments[0]), strerror(error));
    return error == ENOENT ? 127 : 126;
}

fs::path for_this_rank(const fs::path &path) {
    for (const char *variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"})
        if (const char *text = getenv(variable); text && parse_number(text))
            return report_of_rank(path, text);
    return path;
}

// Before the program starts, so that a slip costs no job.
FILE *open_report(const std::string &name) {
    if (name == "-")
        return stderr;
    std::error_code absent;
    // A stream may lead to a file, such as the job's log, which is neither a rank's nor ours to
    // empty.
    const bool is_stream = name.empty() || name.starts_with("/dev/std") ||
                           name.starts_with("/dev/fd/") || name.starts_with("/proc/") ||
                           (fs::exists(name, absent) && !fs::is_regular_file(name, absent));
    const std::string path = is_stream ? name : for_this_rank(name).native();
    FILE *file = fopen(path.c_str(), is_stream ? "ae" : "we");
    if (!file)
        throw std::system_error(errno, std::generic_category(), "cannot write '" + path + "'");
    return file;
}

// A label of this run's own, within that of the job which it is part of.
std::string label_run() {
    const char *outer = getenv("PINDOWN_JOB");
    if (!outer || !*outer)
        outer = getenv("SLURM_JOB_ID");
    std::string label = fmt::format("{:.54}/{:08x}", outer ? outer : "", std::random_device()());
    setenv("PINDOWN_JOB", label.c_str(), 1);
    return label;
}

// The program's status stands, whatever becomes of its report.
int run_and_report(Format format, std::vector<std::string> &command, const std::string &name) {
    format.json |= name.ends_with(".json");
    FILE *file = open_report(name);
    Filter filter;
    filter.job = label_run();

    // The module forgets a process after ten minutes, and a script may run for longer.
    CachesById caches;
    std::string trouble;
    const auto look = [&] {
        try {
            Node().update_recent(caches, filter);
        } catch (const std::system_error &error) {
            trouble = error.what();
        }
    };
    const int status = supervise([&] { return execute(command); }, std::chrono::minutes(4), look);
    look();
    if (!trouble.empty())
        fmt::print(stderr, "pindown: the report lacks counts: {}\n", trouble);
    if (fputs(record_text(format, report_fields(count_job(caches))).c_str(), file) < 0 ||
        fflush(file) != 0)
        fmt::print(stderr, "pindown: cannot write '{}': {}\n", printable(name), strerror(errno));
    return end_like(status);
}

} // namespace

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
    if (!may_run_if_static(options.command[0]))
        return EXIT_FAILURE;
    // Only the shim caches under a policy, or counts registrations.
    const bool needs_shim =
        !options.preset || *(getenv("PINDOWN_REMOTE") ?: "") != '\0' || options.stats;
    if (!needs_shim)
        pindown_review_variables(
            [](void *, const char *line, int) { fmt::print(stderr, "pindown: {}\n", line); },
            nullptr);
    preload(needs_shim ? shim_path() : guard_path());
    return options.report ? run_and_report(format, options.command, *options.report)
                          : execute(options.command);
}

} // namespace pindown::tool
