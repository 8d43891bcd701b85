// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "support/support.hpp"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <iostream>
#include <sstream>
#include <system_error>
#include <utility>

namespace pindown::test {
namespace {

// Most suites are about the cache itself, and only a named policy keeps remote keys on any device.
[[maybe_unused]] const int exact_unless_named = setenv("PINDOWN_REMOTE", "exact", 0);

void require(bool success, const std::string &what) {
    if (!success)
        throw std::system_error(errno, std::generic_category(), what);
}

std::byte *map_anonymous(void *at, size_t size, int protection) {
    void *memory = mmap(at, size, protection,
                        MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0);
    require(memory != MAP_FAILED, "mmap");
    return static_cast<std::byte *>(memory);
}

bool moves(Loopback &loop, std::span<std::byte> bytes, uint32_t key, bool remote) {
    static thread_local uint64_t seed = 0x5eed0000;
    uint64_t iova = iova_of(bytes.data());
    fill(bytes, ++seed);
    auto seen = remote ? loop.remote_read(iova, bytes.size(), key)
                       : loop.local_read(iova, bytes.size(), key);
    if (seen.size() != bytes.size() || memcmp(seen.data(), bytes.data(), bytes.size()) != 0)
        return false;
    fill(seen, ++seed);
    return (remote ? loop.remote_write(iova, seen, key) : loop.local_write(iova, seen, key)) &&
           memcmp(seen.data(), bytes.data(), bytes.size()) == 0;
}

} // namespace

Buffer::Buffer(size_t size)
    : data_(map_anonymous(nullptr, size + 2 * page, PROT_NONE) + page), size_(size) {
    map();
}

Buffer::Buffer(Buffer &&other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}

Buffer::~Buffer() {
    if (data_ != nullptr)
        munmap(data_ - page, size_ + 2 * page);
}

void Buffer::unmap() const { require(munmap(data_, size_) == 0, "munmap"); }

void Buffer::map() const {
    map_anonymous(data_, size_, PROT_READ | PROT_WRITE);
    madvise(data_, size_, MADV_NOHUGEPAGE);
}

void fill(std::span<std::byte> bytes, uint64_t seed) {
    std::byte *next = bytes.data(), *end = next + bytes.size();
    for (uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15; next < end; next += sizeof word) {
        word = word * 6364136223846793005 + 1442695040888963407;
        if (end - next >= 8)
            memcpy(next, &word, sizeof word);
        else
            memcpy(next, &word, end - next);
    }
}

std::vector<std::byte> pattern(size_t size, uint64_t seed) {
    std::vector<std::byte> bytes(size);
    fill(bytes, seed);
    return bytes;
}

bool lkey_moves(Loopback &loop, std::span<std::byte> bytes, uint32_t lkey) {
    return moves(loop, bytes, lkey, false);
}

bool rkey_moves(Loopback &loop, std::span<std::byte> bytes, uint32_t rkey) {
    return moves(loop, bytes, rkey, true);
}

bool pins_survive_write_protection(ibv_pd *pd) {
    Buffer buffer(page);
    Loopback loop(pd);
    std::unique_ptr<ibv_mr, int (*)(ibv_mr *)> mr(ibv_reg_mr(pd, buffer.data(), page, local_access),
                                                  ibv_dereg_mr);
    require(mr && mprotect(buffer.data(), page, PROT_READ) == 0 &&
                mprotect(buffer.data(), page, PROT_READ | PROT_WRITE) == 0,
            "mprotect");
    return lkey_moves(loop, buffer.bytes().first(64), mr->lkey);
}

std::string read_file(const std::string &path) {
    std::ifstream file(path);
    require(file.is_open(), path);
    std::ostringstream text;
    text << file.rdbuf();
    return text.str();
}

void write_file(const std::string &path, const std::string &text) {
    int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    require(fd >= 0, path);
    bool written = write(fd, text.data(), text.size()) == static_cast<ssize_t>(text.size());
    int error = errno;
    close(fd);
    errno = error;
    require(written, path);
}

size_t pinned_bytes(pid_t pid) {
    std::string status =
        read_file("/proc/" + (pid == 0 ? "self" : std::to_string(pid)) + "/status");
    return std::stoul(status.substr(status.find("VmPin:") + strlen("VmPin:"))) * KiB;
}

size_t device_mrs() {
    std::unique_ptr<FILE, int (*)(FILE *)> output(
        popen("PATH=$PATH:/usr/sbin LD_PRELOAD= exec rdma resource", "r"), pclose);
    require(output != nullptr, "rdma resource");
    size_t total = 0, devices = 0;
    for (char line[512]; fgets(line, sizeof line, output.get()) != nullptr; devices++)
        total += std::stoul(strstr(line, " mr ") + strlen(" mr "));
    require(devices > 0, "rdma resource");
    return total;
}

bool eventually(const std::function<bool()> &condition) {
    using Clock = std::chrono::steady_clock;
    for (auto deadline = Clock::now() + std::chrono::seconds(60); Clock::now() < deadline;) {
        if (condition())
            return true;
        usleep(5000);
    }
    return false;
}

pid_t spawn(const std::function<int()> &body) {
    std::cout.flush();
    fflush(nullptr);
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child != 0)
        return child;
    // The test framework's handlers would go on to run the other tests in the child.
    for (int number : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGALRM})
        signal(number, SIG_DFL);
    try {
        _exit(body());
    } catch (const std::exception &error) {
        std::cerr << "# child: " << error.what() << '\n';
    } catch (...) {
        std::cerr << "# child: aborted\n";
    }
    _exit(99);
}

int wait_for(pid_t child) {
    int status = 0;
    require(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child, "waitpid");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void become(uid_t uid) {
    require(setgroups(0, nullptr) == 0 && setgid(uid) == 0 && setuid(uid) == 0 &&
                prctl(PR_SET_DUMPABLE, 1) == 0,
            "setuid");
}

bool in_guest() { return read_file("/proc/cmdline").find("pindown_guest") != std::string::npos; }

Setting::Setting(std::string path, const std::string &value)
    : path_(std::move(path)), old_(read_file(path_)) {
    if (!in_guest())
        throw std::runtime_error(path_ + " is changed only under tools/vm");
    // A list of choices marks the current one: "always [madvise] never".
    if (size_t open = old_.find('['); open != std::string::npos)
        old_ = old_.substr(open + 1, old_.find(']') - open - 1);
    write_file(path_, value);
}

Setting::~Setting() { std::ofstream(path_) << old_; }

} // namespace pindown::test
