// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Calls on a whole cache: flush, invalidate, look up, configure, count.
#include "cache.hpp"
#include "error.hpp"

#include <cstring>
#include <span>

using namespace pindown;

static_assert(int{PINDOWN_REMOTE_OFF} == PINDOWN_POLICY_OFF &&
              int{PINDOWN_REMOTE_EXACT} == PINDOWN_POLICY_EXACT &&
              int{PINDOWN_REMOTE_COVERING} == PINDOWN_POLICY_COVERING);

namespace {

int null_argument() { return fail(EINVAL, "an argument is null"); }
int no_such_key(uint32_t key) { return failf(ENOENT, "no entry has the key %#x", key); }

} // namespace

int pindown_flush(pindown_cache *cache) {
    return cache == nullptr ? null_argument() : flush(*cache, 0);
}

int pindown_invalidate(pindown_cache *cache, const void *addr, size_t length) {
    pindown_ioc_invalidate command{};
    command.start = reinterpret_cast<uintptr_t>(addr);
    command.length = length;
    if (cache == nullptr)
        return null_argument();
    if (length == 0 || command.start + (length - 1) < command.start)
        return fail(EINVAL, "the range is empty or overflows");
    return control(*cache, PINDOWN_IOC_INVALIDATE, command, "invalidate");
}

int pindown_invalidate_key(pindown_cache *cache, uint32_t key) {
    pindown_ioc_invalidate command{};
    command.flags = PINDOWN_INVALIDATE_KEY;
    command.length = UINT64_MAX;
    if (cache == nullptr)
        return null_argument();
    const Binding fenced = cache->attachment.windows.find(key);
    command.key = fenced.entry.token != 0 ? fenced.entry.lkey : key;
    if (int error = control(*cache, PINDOWN_IOC_INVALIDATE, command, "invalidate"))
        return error;
    return command.count == 0 ? no_such_key(key) : 0;
}

int pindown_lookup_key(pindown_cache *cache, uint32_t key, pindown_range *range) {
    if (cache == nullptr || range == nullptr)
        return null_argument();
    if (const Binding fenced = cache->attachment.windows.find(key); fenced.entry.token != 0) {
        const int error = pindown_lookup_key(cache, fenced.entry.lkey, range);
        range->addr = std::bit_cast<void *>(range->iova = fenced.range.addr);
        range->length = fenced.range.length;
        range->access |= fenced.range.mw_access_flags;
        range->rkey = key;
        return error;
    }
    pindown_entry_info batch[32];
    pindown_ioc_list command{};
    command.entries = reinterpret_cast<uintptr_t>(batch);
    do {
        command.count = cache->attached() ? std::size(batch) : 0;
        if (int error = control(*cache, PINDOWN_IOC_LIST, command, "list the entries"))
            return error;
        for (const pindown_entry_info &entry : std::span(batch, command.count)) {
            if (entry.lkey != key && entry.rkey != key)
                continue;
            *range = {std::bit_cast<void *>(entry.start),
                      entry.length,
                      entry.iova,
                      entry.access & PINDOWN_ACCESS_CACHEABLE,
                      entry.lkey,
                      entry.rkey,
                      entry.holders};
            return 0;
        }
    } while (command.count != 0);
    return no_such_key(key);
}

int pindown_configure(pindown_cache *cache, const pindown_options *given) {
    if (cache == nullptr || given == nullptr)
        return null_argument();
    pindown_options options;
    if (int error = read_options(given, options))
        return error;
    const uint64_t max_entries = cache->keeps_entries ? options.max_entries : 0;
    // For the kernel, no key with remote rights is cached then.
    cache->fenced = options.remote == PINDOWN_REMOTE_FENCED;
    cache->min_fenced_bytes = options.min_fenced_bytes;
    const uint32_t policy = cache->fenced ? uint32_t{PINDOWN_POLICY_OFF} : options.remote;
    pindown_ioc_configure command{0, policy, options.max_bytes, max_entries, options.idle_ms, 0, 0};
    return control(*cache, PINDOWN_IOC_CONFIGURE, command, "configure the cache");
}

int pindown_get_stats(pindown_cache *cache, pindown_stats *out, size_t size) {
    if (cache == nullptr || out == nullptr || size < least_stats_size)
        return fail(EINVAL, "an argument is null or too small");
    pindown_ioc_query query{};
    if (int error = control(*cache, PINDOWN_IOC_QUERY, query, "read the counters"))
        return error;

    const pindown_counters &counters = query.counters;
    const auto &deaths = counters.deaths;
    pindown_stats stats{};
    stats.hits = counters.hits;
    stats.misses = counters.misses;
    stats.uncached = cache->uncached;
    stats.registrations = counters.registrations + stats.uncached;
    stats.invalidations =
        deaths[PINDOWN_CAUSE_UNMAP] + deaths[PINDOWN_CAUSE_CHANGE] + deaths[PINDOWN_CAUSE_REQUEST];
    stats.evictions = deaths[PINDOWN_CAUSE_LIMIT] + deaths[PINDOWN_CAUSE_PRESSURE] +
                      deaths[PINDOWN_CAUSE_IDLE] + deaths[PINDOWN_CAUSE_FLUSH];
    stats.rechecks = counters.rechecks;
    stats.entries = query.entries;
    stats.bytes = query.bytes;
    stats.held = query.held_entries + cache->uncached_held;
    copy_out(out, size, stats);
    return 0;
}
