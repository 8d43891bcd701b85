// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A change that hooks on the C library's calls cannot see, as a runtime with its own allocator
// makes.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <span>

namespace pindown::test {

template <typename Element>
void replace_unseen(std::span<Element> pages) {
    const long prot = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
#ifdef __x86_64__
    long result = SYS_mmap;
    asm volatile("mov %4, %%r10; mov $-1, %%r8; xor %%r9, %%r9; syscall"
                 : "+a"(result)
                 : "D"(pages.data()), "S"(pages.size_bytes()), "d"(prot), "r"(flags)
                 : "rcx", "r8", "r9", "r10", "r11", "memory");
#else
    const long result = syscall(SYS_mmap, pages.data(), pages.size_bytes(), prot, flags, -1, 0);
#endif
    if (result != reinterpret_cast<long>(pages.data()))
        std::abort();
}

} // namespace pindown::test
