// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Plain verbs calls, as a program under the shim makes them.
#pragma once

#include "support/support.hpp"

#include <dlfcn.h>
#include <sys/resource.h>

namespace pindown::test {

inline ibv_mr *reg(ibv_pd *pd, std::span<std::byte> bytes, unsigned access = remote_access) {
    return ibv_reg_mr(pd, bytes.data(), bytes.size(), access);
}

// Registers and deregisters, which leaves an idle entry.
inline bool use(ibv_pd *pd, std::span<std::byte> bytes, unsigned access = remote_access) {
    ibv_mr *mr = reg(pd, bytes, access);
    return mr != nullptr && ibv_dereg_mr(mr) == 0;
}

// The same for each piece of that size.
inline bool use_pieces(ibv_pd *pd, const Buffer &buffer, size_t size) {
    for (size_t offset = 0; offset < buffer.size(); offset += size)
        if (!use(pd, buffer.bytes().subspan(offset, size)))
            return false;
    return true;
}

// Where the shim does not see it.
inline ibv_mr *reg_privately(ibv_pd *pd, std::span<std::byte> bytes) {
    return common::register_past_shim(pd, bytes, remote_access);
}

struct Verbs {
    Device device;
    Loopback loop{device.pd()};
    Buffer buffer{MiB};
    size_t pinned_at_start = pinned_bytes();

    [[nodiscard]] size_t pinned() const { return pinned_bytes() - pinned_at_start; }

    ibv_mr *reg(std::span<std::byte> bytes, unsigned access = remote_access) {
        return test::reg(device.pd(), bytes, access);
    }

    bool use(std::span<std::byte> bytes, unsigned access = remote_access) {
        return test::use(device.pd(), bytes, access);
    }

    // Whether there is an MR, and its lkey moves its last bytes.
    bool works(const ibv_mr *mr) {
        if (mr == nullptr)
            return false;
        std::span bytes(static_cast<std::byte *>(mr->addr), mr->length);
        return lkey_moves(loop, bytes.last(std::min<size_t>(bytes.size(), 64)), mr->lkey);
    }
};

inline void become_user_with_memlock(rlim_t bytes) {
    rlimit limit{bytes, bytes};
    setrlimit(RLIMIT_MEMLOCK, &limit);
    if (geteuid() == 0)
        become(nobody);
}

} // namespace pindown::test
