// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The states of a monitor's watches. They are mapped a chunk at a time, as handles reach it.
#pragma once

#include <linux/pindown.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace pindown {

class WatchStates {
public:
    // Null, with errno set, if it cannot be mapped.
    const uint32_t *of(int fd, uint32_t handle) {
        const size_t index = handle / chunk_states;
        uint32_t *chunk = chunks_[index];
        if (chunk == nullptr) {
            void *mapped = mmap(nullptr, chunk_bytes, PROT_READ, MAP_SHARED, fd,
                                static_cast<off_t>(index * chunk_bytes));
            if (mapped == MAP_FAILED)
                return nullptr;
            if (chunks_[index].compare_exchange_strong(chunk, static_cast<uint32_t *>(mapped)))
                chunk = static_cast<uint32_t *>(mapped);
            else
                munmap(mapped, chunk_bytes);
        }
        return chunk + handle % chunk_states;
    }

    void unmap() {
        for (std::atomic<uint32_t *> &chunk : chunks_)
            if (uint32_t *mapped = chunk.exchange(nullptr))
                munmap(mapped, chunk_bytes);
    }

private:
    // No page is larger than a chunk.
    static constexpr size_t chunk_bytes = 64 << 10, chunk_states = chunk_bytes / sizeof(uint32_t);

    std::array<std::atomic<uint32_t *>, PINDOWN_MAX_WATCHES / chunk_states> chunks_{};
};

} // namespace pindown
