// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the library's files share.
#pragma once

#include "hints.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

struct ibv_mr;

namespace pindown {

// The sizes in ABI 1. They stay the least that a caller may give when the structs grow.
constexpr size_t least_options_size = 40, least_stats_size = 80;

// The caller's struct may be older and shorter than the library's, or younger and longer.
template <typename Struct>
void copy_out(Struct *out, size_t size, const Struct &value) {
    memset(out, 0, size);
    memcpy(out, &value, std::min(size, sizeof value));
}

// All that a hit reads. It has pages of its own that fork() wipes, so however a child was made it
// finds no table, and never uses its parent's entries.
struct Attachment {
    pindown_front front;
    // Lesser rights go straight to the hints for covering entries. It follows the policy as of the
    // last miss, which is enough for a guess, and stays zero in library mode.
    unsigned covering_below;
    Hints hints;
};

// What a caller asks for, unchecked.
struct Wanted {
    const void *addr;
    size_t length;
    uint64_t iova;
    unsigned access;
};

enum class OnMiss { fail, register_cached, register_anyhow };

// miss.cpp
int acquire_slowly(pindown_cache &cache, Wanted wanted, OnMiss on_miss, pindown_lease *lease);
void collect(pindown_cache &cache);

// release.cpp
pindown_lease lease_of(ibv_mr *uncached);
void undo_hold(pindown_cache &cache, uint32_t slot);

// control.cpp
int flush(pindown_cache &cache, uint64_t min_length);

// options.cpp: checks a caller's options, and gives defaults for the fields that are younger than
// it.
int read_options(const pindown_options *given, pindown_options &options);

// process.cpp: the caches that are open.
void remember(pindown_cache &cache);
void forget(pindown_cache &cache);

} // namespace pindown

struct pindown_cache {
    pindown::Attachment attachment{};
    ibv_pd *pd = nullptr;
    int fd = -1;
    bool library_mrs = false;
    bool hugetlb = false;
    pindown_cache *next = nullptr;
    char uncached_reason[256] = "the cache was inherited from the parent process";
    std::atomic<uint64_t> uncached{0};
    std::atomic<uint64_t> uncached_held{0};

    [[nodiscard]] pindown::Table table() const {
        return {reinterpret_cast<pindown_slot *>(attachment.front.table)};
    }
    [[nodiscard]] bool attached() const { return table().slots != nullptr; }

    // Gives 0 or the errno.
    template <typename Argument>
    int call(unsigned long request, Argument &argument) const {
        argument.size = sizeof argument;
        return ioctl(fd, request, &argument) == 0 ? 0 : errno;
    }
};
