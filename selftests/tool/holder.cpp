// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// holder NAME ENTRIES: a process for the tool to look at. It holds 1 MiB, and has ENTRIES idle
// entries of one page. It prints its pid and the held buffer's address and rkey, then answers each
// word on its input with a line.
#include "common/loopback.hpp"

#include <pindown.hpp>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <iostream>

namespace {

const size_t page = getpagesize(), held_size = 1 << 20;
constexpr unsigned rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;

char *map(size_t size) {
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || madvise(pages, size, MADV_NOHUGEPAGE) != 0)
        throw std::system_error(errno, std::generic_category(), "mmap");
    return static_cast<char *>(pages);
}

void serve(size_t entries) {
    const pindown::common::Device device;
    pindown_options options = pindown::default_options();
    if ((options.flags & PINDOWN_DISABLED) == 0)
        options.flags |= PINDOWN_REQUIRED;
    pindown::Cache cache(device.pd(), options);

    // Exact remote entries never merge, so several fit in a page.
    const size_t stride = page / 4;
    const char *small = map((entries + 1) * stride);
    for (size_t i = 0; i < entries; i++)
        cache.acquire(small + i * stride, stride, rights).release();
    const char *large = map(held_size);
    const pindown::Lease held = cache.acquire(large, held_size, rights);
    std::cout << getpid() << ' ' << static_cast<const void *>(large) << ' ' << held.rkey()
              << std::endl;

    for (std::string word; std::cin >> word;) {
        if (word == "hit") {
            for (int i = 0; i < 9; i++)
                cache.acquire(large, held_size, rights).release();
        } else if (word == "churn") {
            char *buffer = map(page);
            cache.acquire(buffer, page, rights).release();
            munmap(buffer, page);
        } else if (word == "hide") {
            prctl(PR_SET_DUMPABLE, 0);
        }
        std::cout << "done" << std::endl;
    }
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 3)
        throw std::invalid_argument("usage: holder NAME ENTRIES");
    setenv("PINDOWN_REMOTE", "exact", 0); // which keeps remote keys on every device
    prctl(PR_SET_NAME, argv[1]);
    serve(std::stoul(argv[2]));
} catch (const std::exception &error) {
    std::cerr << "holder: " << error.what() << '\n';
    return 1;
}
