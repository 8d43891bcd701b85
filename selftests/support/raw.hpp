// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// /dev/pindown without the library.
#pragma once

#include "support/support.hpp"

#include <linux/pindown.h>
#include <sys/ioctl.h>

#include <atomic>
#include <cerrno>

namespace pindown::test {

// Fills in the size, and gives 0 or the errno.
template <typename Argument>
int call(int fd, unsigned long request, Argument &argument) {
    argument.size = sizeof argument;
    return ioctl(fd, request, &argument) == 0 ? 0 : errno;
}

// A request that would attach pd, with TRUST_PEERS so that it works on siw.
pindown_ioc_attach attach_request(ibv_pd *pd);

// An attached descriptor with its table mapped. Failures to set it up throw.
class RawCache {
public:
    explicit RawCache(ibv_pd *pd, uint32_t flags = 0);
    RawCache(const RawCache &) = delete;
    ~RawCache();

    // Gives 0 or the errno, and the slot.
    int acquire(const void *addr, size_t length, unsigned access, uint32_t &slot) const;
    void release(uint32_t slot) const;
    [[nodiscard]] pindown_ioc_query query() const;
    [[nodiscard]] std::atomic_ref<__u64> word(uint32_t slot) const {
        return std::atomic_ref<__u64>(words[slot].value);
    }

    int fd;
    uint32_t id = 0;
    const pindown_slot *slots = nullptr;
    pindown_word *words = nullptr;
};

} // namespace pindown::test
