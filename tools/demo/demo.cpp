// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// An ordinary verbs program: it knows nothing of pindown, and registers for every transfer.
#include "common/loopback.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <system_error>

using namespace pindown::common;
using Clock = std::chrono::steady_clock;

namespace {

constexpr size_t buffer_bytes = 8 << 20, message_bytes = 16 << 10;
constexpr int transfers = 400, transfers_per_mapping = 100;

void require(bool success, const char *what) {
    if (!success)
        throw std::system_error(errno, std::generic_category(), what);
}

std::byte *map(void *at) {
    void *memory = mmap(at, buffer_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0), -1, 0);
    require(memory != MAP_FAILED, "mmap");
    return static_cast<std::byte *>(memory);
}

double milliseconds(Clock::duration time) {
    return std::chrono::duration<double, std::milli>(time).count();
}

} // namespace

int main() try {
    Device device;
    Loopback peer(device.pd());
    std::byte *buffer = map(nullptr);
    size_t verified = 0;
    Clock::duration registering{};
    Clock::time_point began = Clock::now();

    for (int transfer = 1; transfer <= transfers; transfer++) {
        Clock::time_point before = Clock::now();
        ibv_mr *mr = ibv_reg_mr(device.pd(), buffer, buffer_bytes,
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
        require(mr != nullptr, "ibv_reg_mr");
        registering += Clock::now() - before;

        std::vector<std::byte> message(message_bytes, static_cast<std::byte>(transfer | 1));
        std::byte *target = buffer + transfer * message_bytes;
        if (peer.remote_write(iova_of(target), message, mr->rkey) &&
            memcmp(target, message.data(), message_bytes) == 0)
            verified += message_bytes;

        before = Clock::now();
        require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr");
        registering += Clock::now() - before;

        // New pages at the old address: a stale key would now write where nobody looks.
        if (transfer % transfers_per_mapping == 0) {
            require(munmap(buffer, buffer_bytes) == 0, "munmap");
            map(buffer);
        }
    }
    printf("calls=%d total_ms=%.0f registering_ms=%.0f verified=%zu sent=%zu\n", transfers,
           milliseconds(Clock::now() - began), milliseconds(registering), verified,
           transfers * message_bytes);
    return verified == transfers * message_bytes ? 0 : 1;
} catch (const std::exception &error) {
    fprintf(stderr, "pindown-demo: %s\n", error.what());
    return 1;
}
