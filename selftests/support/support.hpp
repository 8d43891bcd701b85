// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the suites share: buffers, patterns, the kernel's counts, and child processes.
#pragma once

#include "common/loopback.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <functional>
#include <string>

namespace pindown::test {

using common::Device;
using common::iova_of;
using common::Loopback;

constexpr size_t KiB = 1024, MiB = 1024 * KiB;
// A huge page is what one page of 8-byte page table entries maps.
inline const size_t page = getpagesize(), huge_page = page * (page / sizeof(uint64_t));
constexpr unsigned local_access = IBV_ACCESS_LOCAL_WRITE;
constexpr unsigned remote_access = local_access | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
constexpr uid_t nobody = 65534;

// Private anonymous small pages between two guard pages, so that no two buffers touch.
class Buffer {
public:
    explicit Buffer(size_t size);
    Buffer(Buffer &&other) noexcept;
    ~Buffer();

    [[nodiscard]] std::byte *data() const { return data_; }
    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] std::span<std::byte> bytes() const { return {data_, size_}; }
    // The index-th stretch in it that one huge page could map.
    [[nodiscard]] std::span<std::byte> block(size_t index = 0) const {
        return bytes().subspan(-iova_of(data_) % huge_page + index * huge_page, huge_page);
    }
    void unmap() const;
    void map() const; // fresh pages at the same address

private:
    std::byte *data_;
    size_t size_;
};

std::vector<std::byte> pattern(size_t size, uint64_t seed);
void fill(std::span<std::byte> bytes, uint64_t seed);

// Whether the key moves what the process sees in bytes, in both directions. Overwrites them.
bool lkey_moves(Loopback &loop, std::span<std::byte> bytes, uint32_t lkey);
bool rkey_moves(Loopback &loop, std::span<std::byte> bytes, uint32_t rkey);

// Whether a plain MR still reaches its page after mprotect there and back, and a write. Where not
// (before Linux 5.19), the cache must drop the entry.
bool pins_survive_write_protection(ibv_pd *pd);

size_t pinned_bytes(pid_t pid = 0); // VmPin; 0 means this process
size_t device_mrs();                // over all devices, as `rdma resource` counts them

std::string read_file(const std::string &path);
void write_file(const std::string &path, const std::string &text);

// Waits for what a kernel worker does. The bound is only there to end a failing test.
bool eventually(const std::function<bool()> &condition);

// Runs body in a forked child. The result is its return value, 99 if it threw, or 128 + a signal.
pid_t spawn(const std::function<int()> &body);
int wait_for(pid_t child);
inline int in_child(const std::function<int()> &body) { return wait_for(spawn(body)); }

// Drops root for good, and stays dumpable.
void become(uid_t uid);

// Whether tools/vm runs this. Tests that change the machine's settings skip elsewhere.
bool in_guest();

// Writes a file under /sys or /proc/sys, and puts the old text back. Throws outside a guest.
class Setting {
public:
    Setting(std::string path, const std::string &value);
    Setting(const Setting &) = delete;
    ~Setting();

private:
    std::string path_, old_;
};

inline Setting module_parameter(const std::string &name, const std::string &value) {
    return {"/sys/module/pindown/parameters/" + name, value};
}

// Ends the current Boost test as skipped, and counted: `return skip("why");`.
void skip(const std::string &reason);

} // namespace pindown::test
