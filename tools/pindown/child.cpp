// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "child.hpp"
#include "files.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

namespace pindown::tool {

void become_program(std::vector<std::string> command) {
    std::vector<char *> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); i++)
        arguments[i] = command[i].data();
    execvp(arguments[0], arguments.data());
}

Ended run_child(const std::vector<std::string> &command, const std::function<void()> &prepare) {
    signal(SIGCHLD, SIG_DFL); // if it were ignored, there would be no status
    const int fd = memfd_create("output", MFD_CLOEXEC);
    const pid_t child = fd < 0 ? -1 : fork();
    if (child < 0)
        throw std::system_error(errno, std::generic_category(), "cannot start " + command[0]);
    if (child == 0) {
        dup2(fd, STDOUT_FILENO);
        dup2(fd, STDERR_FILENO);
        alarm(60);
        prepare();
        become_program(command);
        perror(command[0].c_str());
        _exit(127);
    }
    Ended ended{};
    waitpid(child, &ended.status, 0);
    ended.output = read_small_file("/dev/fd/" + std::to_string(fd));
    close(fd);
    return ended;
}

} // namespace pindown::tool
