// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The command line of pindown(1).
#include "commands.hpp"
#include "stack_proof.hpp"
#include "text.hpp"

#include <CLI/CLI.hpp>
#include <pindown.h>

#include <clocale>
#include <cstring>

using namespace pindown::tool;

namespace {

constexpr int failure = 1, misuse = 2;

View parse_view(const std::string &word) {
    constexpr std::array<std::tuple<std::string_view, std::string_view, View>, 5> views{{
        {"process", "processes", View::process},
        {"user", "users", View::user},
        {"device", "devices", View::device},
        {"cache", "caches", View::cache},
        {"entry", "entries", View::entry},
    }};
    for (const auto &[one, many, view] : views)
        if (one.starts_with(word) || many == word)
            return view;
    throw std::invalid_argument("no view is named '" + word +
                                "': take process, user, device, cache or entry");
}

// A bare number is seconds.
double parse_interval(const std::string &text) {
    double seconds = 0;
    if (uint64_t ms = 0;
        !CLI::detail::lexical_cast(text, seconds) && pindown_parse_time(text.c_str(), &ms) == 0)
        seconds = static_cast<double>(ms) / 1000;
    if (!(seconds >= 0.01 && seconds <= 86400))
        throw std::invalid_argument("--interval takes a time from 10ms to 24h, not '" + text + "'");
    return seconds;
}

Sought parse_sought(const std::string &word) {
    if (word == "key" || word == "lkey" || word == "rkey")
        return Sought::key;
    if (std::string_view("address").starts_with(word))
        return Sought::address;
    throw std::invalid_argument("which takes key or address, not '" + word + "'");
}

// Left to CLI11, an empty value, as from an unset shell variable, would count as no option at all.
void add_text(CLI::App *command, const char *name, const char *type,
              std::optional<std::string> &value, const char *help) {
    command
        ->add_option_function<std::string>(
            name, [&value](const std::string &text) { value = text; }, help)
        ->type_name(type);
}

int complain(const std::string &message, int status) {
    std::fflush(stdout);
    std::fprintf(stderr, "pindown: %s\n", printable(message).c_str());
    return status;
}

int dispatch(int argc, char **argv) {
    Format format;
    Filter filter;
    RunOptions run_options;
    TopOptions top_options;
    std::string view = "process";
    std::vector<std::string> words;
    std::optional<std::string> output, interval;
    bool all = false;
    bool no_processes = false;

    CLI::App app("Keeps stale keys out of RDMA registration caches, and says what it stopped.",
                 "pindown");
    app.set_version_flag("-V,--version", "pindown " PINDOWN_VERSION);
    app.footer("With no command: status. See pindown(1).");
    app.require_subcommand(0, 1);

    const auto set_pid = [&](const std::string &text) {
        const auto pid = parse_number(text);
        if (!pid || *pid > INT32_MAX)
            throw std::invalid_argument("'" + text + "' is not a process id");
        filter.pid = *pid;
    };
    const auto with_format = [&](CLI::App *command) {
        command->add_flag("-j,--json", format.json, "Print JSON");
        command->add_flag("-p,--pretty", format.pretty, "Indent JSON");
        command->add_flag("-d,--details", format.details, "Show every field");
        return command;
    };
    const auto with_filter = [&](CLI::App *command) {
        command->add_option_function<std::string>("--pid", set_pid, "Only this process")
            ->type_name("PID");
        add_text(command, "--user", "USER", filter.user, "Only this user");
        add_text(command, "--cgroup", "PATH", filter.cgroup, "Only this cgroup and those below it");
        add_text(command, "--device", "NAME", filter.device, "Only this RDMA device");
        add_text(command, "--job", "ID", filter.job, "Only this Slurm job, or this PINDOWN_JOB");
        return with_format(command);
    };
    const auto with_view = [&](CLI::App *command) {
        command->add_option("view", view, "process (default), user, device, cache or entry");
        command->add_flag("-a,--all", all,
                          "RDMA processes without a cache too, and all their pins");
        return with_filter(command);
    };
    with_format(&app);

    auto *enable_app = app.add_subcommand("enable", "Guard every process of this node");
    auto *disable_app = app.add_subcommand("disable", "Undo that");

    auto *run_app = app.add_subcommand("run", "Run a program under the shim, or the guard");
    run_app->add_flag("--preset", run_options.preset,
                      "Only guard the caches of MPI, UCX and libfabric");
    run_app->add_flag("--explain", run_options.explain, "Say what the guard does, and why");
    run_app->add_flag("--stats", run_options.stats, "Report at exit what the cache saved");
    add_text(run_app, "--remote", "POLICY", run_options.remote,
             "Which keys outlive their MR: fenced (none), off, exact or covering");
    add_text(run_app, "--max-bytes", "SIZE", run_options.max_bytes, "Cache at most this much");
    add_text(run_app, "--report", "FILE", run_options.report,
             "Write a verdict there, as JSON if it ends in .json; - is stderr");
    run_app->add_flag("--overwrite", run_options.overwrite, "Let the report replace a file");
    run_app->add_flag("-j,--json", format.json, "Write the report as JSON");
    run_app->footer("The program and its arguments follow, best after --.");

    auto *report_app = with_filter(
        app.add_subcommand("report", "Say whether a job was guarded, and what was stopped"));
    report_app->add_option("files", words, "Reports to sum; else this node's last ten minutes");
    report_app->add_flag("--all-steps", all, "With --job: all of it, however long ago");

    with_filter(app.add_subcommand("status", "Show what is guarded, and who has pinned the most"));
    auto *ls_app = with_view(app.add_subcommand("ls", "List what is cached"));

    auto *top_app = with_view(app.add_subcommand("top", "Watch what is cached"));
    add_text(top_app, "-i,--interval", "TIME", interval, "Time between frames (default 2s)");
    add_text(top_app, "-s,--sort", "FIELD", top_options.sort,
             "Sort by this field, such as hits_per_s");
    top_app->add_option("-n,--count", top_options.count, "Stop after this many frames");
    top_app->add_option("--rows", top_options.rows, "Rows in a frame (default: as many as fit)");

    auto *which_app =
        with_filter(app.add_subcommand("which", "Find the entries of a key or an address"));
    which_app
        ->add_option("number", words, "Such as 0x1234, after the word key or address if you like")
        ->required();

    auto *flush_app = with_filter(app.add_subcommand("flush", "Give idle pins back"));
    flush_app->add_flag("--all", all, "Every cache that you may see");

    auto *limits_app = with_format(app.add_subcommand("limits", "Show or set the node's limits"));
    limits_app->add_option("settings", words, "NAME=VALUE or NAME VALUE, such as node_bytes=25%");

    auto *doctor_app =
        with_format(app.add_subcommand("doctor", "Check this node, and say how to mend it"));
    add_text(doctor_app, "--device", "NAME", filter.device, "Only this RDMA device");

    auto *metrics_app = app.add_subcommand("metrics", "Print metrics for Prometheus");
    add_text(metrics_app, "-o,--output", "FILE", output, "Replace this file atomically");
    metrics_app->add_flag("--no-processes", no_processes, "Leave out the series of each process");

    // For doctor, which needs a process that has the guard and one stack.
    auto *prove_app = app.add_subcommand("prove")->group("");
    prove_app->add_option("stack", view)->required();

    app.add_subcommand("help", "Explain a command, as its --help does");
    std::string help_flag = "--help";
    if (argc > 1 && argv[1] == std::string_view("help")) {
        if (argc > 2 && !std::ranges::count(app.get_subcommands({}), argv[2], &CLI::App::get_name))
            throw std::invalid_argument(std::string("no command is named '") + argv[2] + "'");
        argc = std::min(argc, 3);
        argv[1] = argv[argc - 1];
        argv[argc - 1] = help_flag.data();
    }

    // The words of the program to run must reach it untouched, so CLI11 never sees them.
    char **const end = argv + argc;
    char **command = end;
    if (argc > 1 && argv[1] == std::string_view("run")) {
        for (command = argv + 2;
             command != end && **command == '-' && std::strcmp(*command, "--") != 0; command++) {
            const CLI::Option *option = run_app->get_option_no_throw(*command);
            if (option && option->get_items_expected() > 0 && command + 1 != end)
                command++;
        }
        run_options.command.assign(command + (command != end && **command == '-'), end);
    }
    try {
        app.parse(static_cast<int>(command - argv), argv);
    } catch (const CLI::Success &request) {
        return app.exit(request);
    } catch (const CLI::ParseError &error) {
        throw std::invalid_argument(error.what() + std::string("; see 'pindown --help'"));
    }

    if (*enable_app)
        return enable();
    if (*disable_app)
        return disable();
    if (*run_app)
        return run(format, run_options);
    if (*prove_app)
        return prove_in_this_process(view);
    if (*report_app)
        return report(format, filter, all, words);
    if (!*doctor_app)
        filter.name_what_is_absent();
    if ((*ls_app || *top_app) && all && parse_view(view) != View::process)
        throw std::invalid_argument("--all goes with the process view only");
    if (*ls_app)
        return ls(format, filter, parse_view(view), all);
    if (*top_app) {
        top_options.interval = parse_interval(interval.value_or("2"));
        return top(format, filter, parse_view(view), all, top_options);
    }
    if (*which_app) {
        if (words.size() > 2)
            throw std::invalid_argument("which takes one key or address");
        return which(format, filter, words.size() == 1 ? Sought::either : parse_sought(words[0]),
                     words.back());
    }
    if (*flush_app) {
        if (all != filter.empty())
            throw std::invalid_argument(
                "flush takes --pid, --user, --cgroup, --device or --job, or else --all");
        return flush(format, filter);
    }
    if (*limits_app)
        return limits(format, words);
    if (*doctor_app)
        return doctor(format, filter.device);
    if (*metrics_app) {
        if (format.json)
            throw std::invalid_argument("metrics has no JSON form: use 'pindown status --json'");
        return metrics(output, !no_processes);
    }
    return status(format, filter);
}

} // namespace

int main(int argc, char **argv) {
    std::setlocale(LC_CTYPE, "C.UTF-8");
    try {
        const int status = dispatch(argc, argv);
        if (std::fflush(stdout) != 0 || std::ferror(stdout))
            return complain(std::string("cannot write: ") + std::strerror(errno), failure);
        return status;
    } catch (const std::invalid_argument &error) {
        return complain(error.what(), misuse);
    } catch (const std::exception &error) {
        return complain(error.what(), failure);
    }
}
