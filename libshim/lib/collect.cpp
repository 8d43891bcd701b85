// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Giving pins back. In library mode the kernel only retires an MR, and it is deregistered here.
#include "cache.hpp"
#include "error.hpp"
#include "verbs.hpp"

namespace pindown {

// Under the mutex, so that whoever waits for it also waits for an MR that another thread has taken
// and not yet deregistered. That makes a flush and an invalidation a fence.
void collect(pindown_cache &cache) {
    if (!cache.attached() || !cache.library_mrs)
        return;
    std::lock_guard lock(cache.attachment.collecting);
    pindown_ioc_collect command{};
    while (cache.has_retired() && cache.call(PINDOWN_IOC_COLLECT, command) == 0)
        verbs().dereg_mr(std::bit_cast<ibv_mr *>(command.cookie));
}

int flush(pindown_cache &cache, uint64_t min_length) {
    pindown_ioc_flush command{};
    command.min_length = min_length;
    return control(cache, PINDOWN_IOC_FLUSH, command, "flush");
}

} // namespace pindown
