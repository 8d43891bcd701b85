// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Buffers for the works, and what /proc says about memory.
#pragma once

#include "subject.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <vector>

namespace pindown::bench {

inline const size_t page = sysconf(_SC_PAGESIZE);

inline size_t whole_pages(size_t length) { return (length + page - 1) / page * page; }

// At addr, if that is given.
inline Range map(size_t length, int flags = 0, void *addr = nullptr) {
    flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (addr ? MAP_FIXED : 0);
    addr = mmap(addr, length, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (addr == MAP_FAILED)
        fail("mmap");
    return {static_cast<std::byte *>(addr), length};
}

inline void unmap(Range range) {
    if (munmap(range.addr, range.length) != 0)
        fail("munmap");
}

// Buffers of one size in one mapping, with gaps so that no cache merges them. A page comes to
// exist when it is first registered.
class Buffers {
public:
    Buffers(size_t count, size_t size, size_t gap = page)
        : whole_(map(count * (whole_pages(size) + gap))) {
        for (size_t i = 0; i < count; i++)
            ranges_.push_back({whole_.addr + i * (whole_pages(size) + gap), size});
    }
    Buffers(const Buffers &) = delete;
    Buffers &operator=(const Buffers &) = delete;
    ~Buffers() { munmap(whole_.addr, whole_.length); }

    [[nodiscard]] std::span<const Range> all() const { return ranges_; }
    [[nodiscard]] size_t count() const { return ranges_.size(); }
    Range operator[](size_t i) const { return ranges_[i]; }

private:
    Range whole_;
    std::vector<Range> ranges_;
};

// The sum of the numbers that follow label in a file.
inline int64_t sum_of_field(const char *path, std::string_view label) {
    std::ifstream file(path);
    if (!file)
        fail(path);
    int64_t sum = 0;
    for (std::string word; file >> word;)
        if (int64_t value; word == label && file >> value)
            sum += value;
    return sum;
}

inline int64_t pinned_bytes() { return sum_of_field("/proc/self/status", "VmPin:") * 1024; }

// Falls by what the kernel allocates: free pages, those on the per-CPU lists included, and the
// pages of processes.
inline int64_t bytes_outside_kernel() {
    int64_t pages = sum_of_field("/proc/zoneinfo", "count:");
    for (const char *label : {"nr_free_pages", "nr_anon_pages", "nr_file_pages"})
        pages += sum_of_field("/proc/vmstat", label);
    return pages * static_cast<int64_t>(page);
}

} // namespace pindown::bench
