// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// All that a hit does not do: ask the kernel, and failing that libibverbs.
#include "cache.hpp"
#include "error.hpp"
#include "verbs.hpp"

#include <cstring>

namespace pindown {
namespace {

// Other threads may take the room that was made, so one retry is not always enough.
constexpr int max_attempts = 4;

// Library mode: make the MR for an entry that the kernel is watching already.
int commit(pindown_cache &cache, const pindown_ioc_acquire &pending) {
    collect_everywhere(); // what the kernel evicted to make room, from any PD
    ibv_mr *mr = verbs::reg_entry(cache.pd, std::bit_cast<void *>(pending.start), pending.length,
                                  pending.iova, pending.access);
    pindown_ioc_commit command{};
    command.slot = pending.slot;
    if (mr == nullptr) {
        cache.call(PINDOWN_IOC_COMMIT, command);
        return EOPNOTSUPP;
    }
    command.lkey = mr->lkey;
    command.rkey = mr->rkey;
    command.cookie = std::bit_cast<uint64_t>(mr);
    int error = cache.call(PINDOWN_IOC_COMMIT, command);
    if (error != 0)
        verbs::dereg_mr(mr);
    return error;
}

void follow_policy(pindown_cache &cache) {
    bool covering = peek(cache.table().header().policy) == PINDOWN_POLICY_COVERING;
    unsigned below = 1 + (covering ? PINDOWN_ACCESS_CACHEABLE : PINDOWN_ACCESS_LOCAL_WRITE);
    // Hits on other CPUs read this line, so write it only for a change.
    if (peek(cache.attachment.covering_below) != below)
        poke(cache.attachment.covering_below, below);
}

// A table that is full grows. If it cannot, its idle entries make room.
int acquire_slot(pindown_cache &cache, pindown_ioc_acquire &command) {
    for (bool flushed = false;;) {
        const uint32_t mapped = command.mapped_slots = cache.attachment.mapped_slots;
        int error = cache.call(PINDOWN_IOC_ACQUIRE, command);
        // Slot 0 is the header, so success came from a file that took the descriptor's place.
        if (error == 0 && command.slot == 0)
            return EBADF;
        if (error != ENOSPC || flushed || peek(cache.table().header().nr_slots) < mapped)
            return error;
        flushed = !grow_table(cache.attachment, mapped);
        if (flushed)
            flush(cache, 0);
    }
}

bool ask_kernel(pindown_cache &cache, Wanted wanted, uint32_t flags, pindown_lease &lease) {
    const Table table = cache.table();
    if (!cache.attached() || (wanted.access & ~PINDOWN_ACCESS_CACHEABLE) != 0 ||
        ((wanted.access & PINDOWN_ACCESS_REMOTE) != 0 &&
         peek(table.header().policy) == PINDOWN_POLICY_OFF))
        return false;

    pindown_ioc_acquire command{};
    command.flags = flags;
    command.start = reinterpret_cast<uintptr_t>(wanted.addr);
    command.length = wanted.length;
    command.iova = wanted.iova;
    command.access = wanted.access;
    if (acquire_slot(cache, command) != 0)
        return false;
    if ((command.flags & PINDOWN_ACQUIRE_PENDING) != 0 && commit(cache, command) != 0)
        return flags == 0 && ask_kernel(cache, wanted, PINDOWN_ACQUIRE_NO_MERGE, lease);

    table.fill(lease, command.slot, table.word(command.slot) & PINDOWN_WORD_GENERATION);
    cache.attachment.hints.learn(table, command.slot);
    follow_policy(cache);
    return true;
}

int explain(int error, Wanted wanted) {
    const char *cause = pindown_limit_hit(error, wanted.length);
    if (cause == nullptr && error == EFAULT)
        cause = "the range is not mapped, or not with these rights";
    if (cause == nullptr && error == EINVAL)
        cause = "the range, the iova or the rights are not valid";
    return failf(error, "cannot register %zu bytes at %p with rights %#x: %s", wanted.length,
                 wanted.addr, wanted.access, cause != nullptr ? cause : strerror(error));
}

// Whatever the kernel's cache refuses goes to libibverbs, so its errno is the one that counts.
int register_anyhow(pindown_cache &cache, Wanted wanted, pindown_lease &lease) {
    auto start = reinterpret_cast<uintptr_t>(wanted.addr);
    if (start + wanted.length <= start)
        return fail(EINVAL, wanted.length == 0 ? "the range is empty" : "the range overflows");

    for (int attempt = 1; !ask_kernel(cache, wanted, 0, lease); attempt++) {
        if (ibv_mr *mr = verbs::reg_mr(cache.pd, const_cast<void *>(wanted.addr), wanted.length,
                                       wanted.iova, wanted.access)) {
            lease = lease_of(mr);
            cache.uncached++;
            cache.uncached_held++;
            break;
        }
        int error = errno;
        if (attempt == max_attempts ||
            pindown_make_room_to_register(error, wanted.addr, wanted.length, wanted.iova,
                                          wanted.access) == 0)
            return explain(error, wanted);
    }
    return 0;
}

} // namespace

int acquire_slowly(pindown_cache &cache, Wanted wanted, OnMiss on_miss, pindown_lease *lease) {
    *lease = {};
    if (on_miss == OnMiss::register_anyhow)
        return register_anyhow(cache, wanted, *lease);
    if (on_miss == OnMiss::fail)
        return ask_kernel(cache, wanted, PINDOWN_ACQUIRE_PROBE, *lease)
                   ? 0
                   : fail(ENOENT, "the range is not in the cache");
    if (ask_kernel(cache, wanted, 0, *lease))
        return 0;
    cache.uncached++;
    return fail(EOPNOTSUPP, "the cache does not take this range");
}

} // namespace pindown
