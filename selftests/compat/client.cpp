// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Built against a release's headers, so it carries that release's inline hit and its structs.
#include <common/loopback.hpp>

#include <pindown.h>
#include <sys/mman.h>

#include <cstring>
#include <iostream>

using namespace pindown::common;

namespace {

constexpr size_t size = 1 << 16;
constexpr unsigned rounds = 3, uses = 50;

void require(bool good, const char *what) {
    if (!good)
        throw std::runtime_error(std::string(what) + ": " + pindown_last_error());
}

// A library that writes beyond the caller's struct spoils the canary.
template <typename Struct>
struct Guarded {
    Struct value;
    uint64_t canary = 0xfeedface;

    [[nodiscard]] bool whole() const { return canary == 0xfeedface; }
};

// Gives how many acquires needed no call into the library.
unsigned send_often(pindown_cache *cache, Loopback &loop, std::byte *buffer, unsigned access) {
    unsigned inlined = 0;
    for (unsigned use = 0; use < uses; use++) {
        pindown_lease lease{};
        memset(buffer, static_cast<int>(use), 64);
        if (pindown_front_hit(cache, buffer, size, iova_of(buffer), access, &lease) != 0)
            inlined++;
        else
            require(pindown_acquire(cache, buffer, size, access, &lease) == 0, "acquire");
        require(loop.local_read(iova_of(buffer), 64, lease.lkey) ==
                    std::vector(buffer, buffer + 64),
                "a stale key");
        require(pindown_release(cache, &lease) == 0, "release");
    }
    return inlined;
}

} // namespace

int main() try {
    Device device;
    Loopback loop(device.pd());
    Guarded<pindown_options> options{};
    require(pindown_options_init(&options.value, sizeof options.value) == 0 && options.whole(),
            "options");
    options.value.flags |= PINDOWN_REQUIRED;
    pindown_cache *cache = pindown_open(device.pd(), &options.value);
    require(cache != nullptr && pindown_configure(cache, &options.value) == 0, "open");

    void *buffer = nullptr;
    unsigned inlined = 0;
    for (unsigned round = 0; round < rounds; round++) {
        buffer = mmap(buffer, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (round > 0 ? MAP_FIXED : 0), -1, 0);
        // A read-only pin of untouched pages copies the zero page, and that event costs a miss
        // where the library registers.
        memset(buffer, 1, size);
        for (unsigned access : {0, +IBV_ACCESS_REMOTE_READ})
            inlined += send_often(cache, loop, static_cast<std::byte *>(buffer), access);
    }

    Guarded<pindown_stats> stats{};
    require(pindown_get_stats(cache, &stats.value, sizeof stats.value) == 0 && stats.whole(),
            "stats");
    require(stats.value.misses == 2 * rounds && stats.value.hits == 2 * rounds * (uses - 1),
            "the counts");
    require(inlined > 0 || pindown_get_mode(cache) == PINDOWN_MODE_LIBRARY, "no inline hit");
    return pindown_close(cache);
} catch (const std::exception &error) {
    std::cerr << "client: " << error.what() << '\n';
    return 1;
}
