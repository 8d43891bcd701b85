// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The releases that <pindown_inline.h> leaves to the library: of dead entries, of uncached
// registrations, and of leases that are not held.
#include "cache.hpp"
#include "error.hpp"
#include "verbs.hpp"

#include <cstring>

using namespace pindown;

namespace {

// The token of an uncached lease is its ibv_mr. That address is even, so its low half has a bit to
// spare, which is set and turned to the top: no place is that large.
ibv_mr *mr_of(pindown_lease &lease) {
    const pindown_token_half *halves = pindown_token_halves(&lease);
    return std::bit_cast<ibv_mr *>(uint64_t{halves[1]} << 32 | halves[0] << 1);
}

int release_uncached(pindown_cache &cache, pindown_lease &lease) {
    if (int error = verbs::dereg_mr(mr_of(lease)))
        return failf(error, "cannot deregister: %s", strerror(error));
    cache.uncached_held--;
    return 0;
}

// If another thread holds the word for a moment, it comes here in its turn.
void reap(pindown_cache &cache, uint32_t slot) {
    if ((cache.table().word(slot) & PINDOWN_WORD_HOLDERS) != 0)
        return;
    pindown_ioc_reap command{};
    command.slot = slot;
    cache.call(PINDOWN_IOC_REAP, command); // fails only if the kernel was first
    collect(cache);
}

// Catches a second release, unless the entry has other holders to mistake it for.
bool is_held(const Table &table, uint32_t slot, uint32_t word_then) {
    if (slot >= peek(table.header().nr_slots))
        return false;
    uint64_t now = table.word(slot);
    return ((now ^ word_then) & PINDOWN_WORD_GENERATION) == 0 && (now & PINDOWN_WORD_HOLDERS) != 0;
}

[[gnu::noinline]] int release_slowly(pindown_cache *cache, pindown_lease *lease) {
    if (cache == nullptr || lease == nullptr)
        return fail(EINVAL, "the cache or the lease is null");
    const Table table = cache->table();
    uint32_t slot = pindown_token_halves(lease)[0] / places_per_slot;
    // A cached lease that a child inherited is its parent's to release.
    bool in_table = slot < PINDOWN_MAX_SLOTS && cache->attached();
    if (lease->token == 0 || (in_table && !is_held(table, slot, pindown_token_halves(lease)[1])))
        return fail(EINVAL, "the lease is not held: was it released already?");

    if (in_table && pindown_word_let_go(table.word_of(slot), 0) != 0)
        reap(*cache, slot);
    if (int error = slot < PINDOWN_MAX_SLOTS ? 0 : release_uncached(*cache, *lease))
        return error;
    *lease = {};
    return 0;
}

} // namespace

pindown_lease pindown::lease_of(ibv_mr *uncached) {
    pindown_lease lease{uncached->lkey, uncached->rkey, 0};
    auto address = std::bit_cast<uint64_t>(uncached);
    pindown_token_halves(&lease)[0] = std::rotr(static_cast<uint32_t>(address | 1), 1);
    pindown_token_halves(&lease)[1] = address >> 32;
    return lease;
}

void pindown::undo_hold(pindown_cache &cache, uint32_t slot) {
    if (pindown_word_let_go(cache.table().word_of(slot), PINDOWN_WORD_HIT) != 0)
        reap(cache, slot);
}

void pindown_front_reap(pindown_cache *cache, size_t place) {
    reap(*cache, place / places_per_slot);
}

int pindown_lease_is_mapped(const pindown_cache *cache, const pindown_lease *lease) {
    pindown_lease copy = lease == nullptr ? pindown_lease{} : *lease;
    const pindown_token_half *halves = pindown_token_halves(&copy);
    const uint32_t slot = halves[0] / places_per_slot;
    return copy.token != 0 && cache != nullptr && cache->attached() &&
           is_held(cache->table(), slot, halves[1]) &&
           peek(cache->table().slots[slot].reserved[PINDOWN_SLOT_MAPPED]) != 0;
}

int pindown_release_inherited(pindown_cache *cache, pindown_lease *lease) {
    if (cache != nullptr && lease != nullptr && !cache->attached() && lease->token != 0) {
        pindown_ioc_disown command{
            sizeof command, cache->id, cache->uverbs_fd, 0, lease->lkey, 0, 0};
        command.slot = pindown_token_halves(lease)[0] / places_per_slot;
        // It fails only where the key is gone already.
        if (command.slot < PINDOWN_MAX_SLOTS && node_ioctl(PINDOWN_IOC_DISOWN, &command) == 0 &&
            command.cookie != 0)
            verbs::dereg_mr(std::bit_cast<ibv_mr *>(command.cookie));
    }
    return release_slowly(cache, lease);
}

int pindown_release(pindown_cache *cache, pindown_lease *lease) {
    return pindown_front_release(cache, lease) != 0 ? 0 : release_slowly(cache, lease);
}
