// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "worker.hpp"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace pindown::bench {
namespace {

const char *peer_release() {
    auto *release = reinterpret_cast<decltype(&pindown_bench_peer_release)>(
        dlsym(RTLD_DEFAULT, "pindown_bench_peer_release"));
    return release ? release() : "";
}

} // namespace

struct Worker::Request {
    enum { release, prepare, sample, finish } action;
    size_t work = 0;
    Case point{};
};

struct Worker::Reply {
    Sample sample;
    char release[64];
    char error[256];
};

Worker::Worker(std::string subject, const std::string &device, const Libraries &libraries)
    : subject_(std::move(subject)) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        fail("socketpair");
    pid_ = fork();
    if (pid_ < 0)
        fail("fork");
    if (pid_ == 0) {
        dup2(ends[1], STDIN_FILENO);
        dup2(STDERR_FILENO, STDOUT_FILENO); // UCX logs there
        setenv("LD_PRELOAD", libraries.preload.c_str(), 1);
        // exact caches on every device, as the peers do.
        setenv("PINDOWN_REMOTE", subject_ == "default" ? "fenced" : "exact",
               subject_ == "default" ? 1 : 0);
        setenv("PINDOWN_REQUIRE", "1", 1); // or a peer might be timed as guarded, and not be
        if (!libraries.path.empty())
            setenv("LD_LIBRARY_PATH", libraries.path.c_str(), 1);
        // Whether a buffer gets huge pages is luck, which would differ between subjects.
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
        execl("/proc/self/exe", "pindown-bench", flag.data(), subject_.c_str(), device.c_str(),
              nullptr);
        _exit(127);
    }
    close(ends[1]);
    socket_ = ends[0];
}

Worker::~Worker() {
    close(socket_);
    waitpid(pid_, nullptr, 0);
}

std::string Worker::release() { return call({Request::release}).release; }

void Worker::prepare(const Work &work, const Case &point) {
    call({Request::prepare, static_cast<size_t>(&work - works().data()), point});
}

Sample Worker::sample() { return call({Request::sample}).sample; }

void Worker::finish() { call({Request::finish}); }

Worker::Reply Worker::call(const Request &request) {
    Reply reply{};
    if (send(socket_, &request, sizeof request, MSG_NOSIGNAL) != sizeof request ||
        recv(socket_, &reply, sizeof reply, 0) != sizeof reply)
        throw std::runtime_error(subject_ + ": its process died");
    if (reply.error[0] != '\0')
        throw std::runtime_error(subject_ + ": " + reply.error);
    return reply;
}

int Worker::serve(const std::string &subject, const std::string &device) {
    std::unique_ptr<Trial> trial;
    for (Request request{}; recv(STDIN_FILENO, &request, sizeof request, 0) == sizeof request;) {
        Reply reply{};
        try {
            if (request.action == Request::release)
                snprintf(reply.release, sizeof reply.release, "%s", peer_release());
            else if (request.action == Request::prepare)
                trial = works().at(request.work).prepare(subject, {device}, request.point);
            else if (request.action == Request::sample && trial)
                reply.sample = trial->sample();
            else
                trial.reset();
        } catch (const std::exception &error) {
            snprintf(reply.error, sizeof reply.error, "%s", error.what());
        }
        send(STDIN_FILENO, &reply, sizeof reply, MSG_NOSIGNAL);
    }
    return 0;
}

} // namespace pindown::bench
