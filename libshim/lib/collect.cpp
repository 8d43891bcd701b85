// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Giving pins back. In library mode the kernel only retires an MR, and it is deregistered here.
#include "cache.hpp"
#include "error.hpp"
#include "verbs.hpp"

namespace pindown {

// A program may close the device and leave the cache open. Its MRs then point at nothing, even if
// the descriptor's number has gone to the same device again.
bool device_is_open(const pindown_cache &cache) {
    pindown_ioc_disown no_slot{};
    no_slot.uverbs_fd = cache.uverbs_fd;
    return cache.call(PINDOWN_IOC_DISOWN, no_slot) == ENOENT;
}

// The kernel counts an MR as retired until it is gone. So whoever finds none, or has waited for the
// mutex, knows that no other thread is still at it: a flush and an invalidation are a fence.
void collect(pindown_cache &cache, bool device_open) {
    std::lock_guard lock(cache.attachment.collecting);
    while (cache.has_retired()) {
        pindown_ioc_collect command{};
        command.flags = PINDOWN_COLLECT_PEEK;
        if (cache.call(PINDOWN_IOC_COLLECT, command) != 0)
            break;
        // If the descriptor is lost in between, the next look finds the same MR.
        bool &gone = cache.attachment.first_is_gone;
        gone = gone || !device_open ||
               verbs::dereg_mr(cache.verbs, std::bit_cast<ibv_mr *>(command.cookie)) == 0;
        command.flags = gone ? 0 : PINDOWN_COLLECT_RETRY;
        if (cache.call(PINDOWN_IOC_COLLECT, command) != 0)
            break;
        gone = false;
    }
}

// Gives EIO while the driver keeps an MR that it was told to end, whoever tried that.
int collect(pindown_cache &cache) {
    if (!cache.attached())
        return 0;
    const pindown_header &header = cache.table().header();
    // Pairs with the release in the kernel's pindown_collect().
    if (__atomic_load_n(&header.nr_retired, __ATOMIC_ACQUIRE) != 0)
        collect(cache, device_is_open(cache));
    return peek(header.nr_kept) != 0 ? EIO : 0;
}

void drop_idle_windows(pindown_cache &cache) {
    if (cache.attachment.windows.has_idle() && device_is_open(cache))
        cache.attachment.windows.drop_idle();
}

int flush(pindown_cache &cache, uint64_t min_length) {
    drop_idle_windows(cache);
    pindown_ioc_flush command{};
    command.min_length = min_length;
    return control(cache, PINDOWN_IOC_FLUSH, command, "flush");
}

} // namespace pindown
