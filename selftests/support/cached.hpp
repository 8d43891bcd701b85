// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The Boost.Test fixture of the suites that use the library.
#pragma once

#include "support/support.hpp"

#include <boost/test/unit_test.hpp>
#include <pindown.hpp>

namespace pindown::test {

// An uncached run would pass too many tests, so it is an error.
inline pindown_options required_options() {
    pindown_options options = default_options();
    options.flags |= PINDOWN_REQUIRED;
    return options;
}

// Acquires and releases.
inline void use(Cache &cache, std::span<std::byte> bytes, unsigned access = local_access) {
    cache.acquire(bytes.data(), bytes.size(), access).release();
}

// This counts as a use.
inline bool has(Cache &cache, std::span<std::byte> bytes, unsigned access = local_access) {
    return static_cast<bool>(cache.probe(bytes.data(), bytes.size(), access));
}

inline std::vector<Buffer> buffers(size_t count, size_t size) {
    std::vector<Buffer> all;
    all.reserve(count);
    while (all.size() < count)
        all.emplace_back(size);
    return all;
}

struct Cached {
    Device device;
    Loopback loop{device.pd()};
    Cache cache{device.pd(), required_options()};
    size_t pinned_at_start = pinned_bytes();

    template <typename Field, typename Value>
    void set(Field pindown_options::*field, Value value) {
        pindown_options options = required_options();
        options.*field = value;
        cache.configure(options);
    }

    [[nodiscard]] size_t pinned() const { return pinned_bytes() - pinned_at_start; }

    bool moves(std::span<std::byte> bytes) {
        return lkey_moves(loop, bytes,
                          cache.acquire(bytes.data(), bytes.size(), local_access).lkey());
    }
};

} // namespace pindown::test
