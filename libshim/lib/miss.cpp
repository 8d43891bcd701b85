// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// All that a hit does not do: ask the kernel, and failing that libibverbs.
#include "cache.hpp"
#include "error.hpp"
#include "lib.hpp"

#include <cstring>

namespace pindown {
namespace {

// Other threads may take the room that was made, so one retry is not always enough.
constexpr int max_attempts = 4;

// Makes the MR for an entry that the kernel is watching already.
int commit(pindown_cache &cache, const pindown_ioc_acquire &pending) {
    const bool for_windows = (pending.flags & PINDOWN_ACQUIRE_FOR_WINDOWS) != 0;
    collect_everywhere(); // what the kernel evicted to make room, from any PD
    ibv_mr *mr = verbs::reg_entry(cache.verbs, cache.pd, std::bit_cast<void *>(pending.start),
                                  pending.length, pending.iova,
                                  pending.access | (for_windows ? IBV_ACCESS_MW_BIND : 0));
    pindown_ioc_commit command{};
    command.slot = pending.slot;
    if (mr == nullptr) {
        cache.call(PINDOWN_IOC_COMMIT, command);
        return EOPNOTSUPP;
    }
    if (for_windows) {
        Table::Note &note = cache.table().note_of(pending.slot);
        poke(note.made_at, cache.attachment.windows.tick());
        __atomic_store_n(&note.mr, mr, __ATOMIC_RELEASE); // pairs with fenced.cpp
    }
    command.lkey = mr->lkey;
    command.rkey = mr->rkey;
    command.cookie = std::bit_cast<uint64_t>(mr);
    int error = cache.call(PINDOWN_IOC_COMMIT, command);
    if (error != 0)
        verbs::dereg_mr(cache.verbs, mr);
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

bool policy_forbids(const Table &table, Wanted wanted) {
    return (wanted.access & PINDOWN_ACCESS_REMOTE) != 0 &&
           peek(table.header().policy) == PINDOWN_POLICY_OFF;
}

// In the table too, so that the counts outlast a process that is killed.
void count_passed_on(pindown_cache &cache, Wanted wanted) {
    cache.uncached++;
    if (!cache.attached())
        return;
    pindown_notes &notes = cache.table().notes();
    __atomic_fetch_add(&notes.passed_on, 1, __ATOMIC_RELAXED);
    if (!wanted.fenced && policy_forbids(cache.table(), wanted))
        __atomic_fetch_add(&notes.passed_on_by_policy, 1, __ATOMIC_RELAXED);
}

// While libibverbs registers, it may hide the pages from a child, which must not miss a
// neighbour's.
uint32_t miss_flags(pindown_cache &cache) {
    if (cache.miss_flags == UINT32_MAX)
        cache.miss_flags =
            cache.library_mode && cache.verbs.hides_from_children() ? PINDOWN_ACQUIRE_NO_MERGE : 0;
    return cache.miss_flags;
}

// If it gives false, pindown_last_error() says why.
bool from_cache(pindown_cache &cache, Wanted wanted, uint32_t flags, pindown_lease &lease) {
    if (wanted.fenced)
        return acquire_fenced(cache, wanted, flags != PINDOWN_ACQUIRE_PROBE, lease);
    return ask_kernel(cache, wanted, flags, lease) || (fail(EOPNOTSUPP, not_taken), false);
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

    for (int attempt = 1;; attempt++) {
        // A window and its queue would take the room that was just made.
        if ((attempt == 1 || !wanted.fenced) && from_cache(cache, wanted, 0, lease))
            break;
        if (cache.attached())
            pindown_private_prefault(wanted.addr, wanted.length, wanted.iova, wanted.access);
        if (ibv_mr *mr = verbs::reg_mr(cache.verbs, cache.pd, const_cast<void *>(wanted.addr),
                                       wanted.length, wanted.iova, wanted.access)) {
            lease = lease_of(mr);
            count_passed_on(cache, wanted);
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

bool ask_kernel(pindown_cache &cache, Wanted wanted, uint32_t flags, pindown_lease &lease) {
    const Table table = cache.table();
    if (!cache.attached() || (wanted.access & ~PINDOWN_ACCESS_CACHEABLE) != 0 ||
        policy_forbids(table, wanted))
        return false;

    // The fork would copy the pages of a new entry, even if it is idle by then.
    if (is_forking())
        flags |= PINDOWN_ACQUIRE_PROBE;
    if ((flags & PINDOWN_ACQUIRE_PROBE) == 0)
        pindown_private_prefault(wanted.addr, wanted.length, wanted.iova, wanted.access);
    pindown_ioc_acquire command{};
    command.flags = flags | miss_flags(cache);
    command.start = reinterpret_cast<uintptr_t>(wanted.addr);
    command.length = wanted.length;
    command.iova = wanted.iova;
    command.access = wanted.access;
    if (acquire_slot(cache, command) != 0)
        return false;
    if ((command.flags & PINDOWN_ACQUIRE_PENDING) != 0 && commit(cache, command) != 0)
        return flags == 0 && ask_kernel(cache, wanted, PINDOWN_ACQUIRE_NO_MERGE, lease);

    table.fill(lease, command.slot, table.word(command.slot) & PINDOWN_WORD_GENERATION);
    if ((flags & PINDOWN_ACQUIRE_FOR_WINDOWS) == 0)
        cache.attachment.hints.learn(table, command.slot);
    follow_policy(cache);
    return true;
}

int acquire_slowly(pindown_cache &cache, Wanted wanted, OnMiss on_miss, pindown_lease *lease) {
    *lease = {};
    wanted.fenced |= cache.fenced && (wanted.access & PINDOWN_ACCESS_REMOTE) != 0;
    if (on_miss == OnMiss::register_anyhow)
        return register_anyhow(cache, wanted, *lease);
    if (on_miss == OnMiss::fail)
        return from_cache(cache, wanted, PINDOWN_ACQUIRE_PROBE, *lease)
                   ? 0
                   : fail(ENOENT, "the range is not in the cache");
    if (from_cache(cache, wanted, 0, *lease))
        return 0;
    count_passed_on(cache, wanted);
    return EOPNOTSUPP;
}

} // namespace pindown
