// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The releases that <pindown_inline.h> leaves to the library: of dead entries, of fenced keys, of
// uncached registrations, and of leases that are not held.
#include "cache.hpp"
#include "error.hpp"
#include "lib.hpp"

#include <cstring>
#include <utility>

using namespace pindown;

namespace {

// The token of an uncached lease is its ibv_mr, and that of a fenced one its Window. Such an
// address has two low bits to spare. Bit 0 is set and rotated into the top of the token's first
// half, which then cannot be mistaken for a slot number. Bit 1 marks a Window.
constexpr uint64_t window_bit = 2;

pindown_lease lease_with(uint32_t lkey, uint32_t rkey, uint64_t address) {
    pindown_lease lease{lkey, rkey, 0};
    pindown_token_halves(&lease)[0] = std::rotr(static_cast<uint32_t>(address | 1), 1);
    pindown_token_halves(&lease)[1] = address >> 32;
    return lease;
}

uint64_t address_in(pindown_lease lease) {
    const pindown_token_half *halves = pindown_token_halves(&lease);
    return slot_of(lease) < PINDOWN_MAX_SLOTS ? 0 : uint64_t{halves[1]} << 32 | halves[0] << 1;
}

// Null unless the lease is fenced.
Window *window_of(const pindown_lease &lease) {
    const uint64_t address = address_in(lease);
    return (address & window_bit) != 0 ? std::bit_cast<Window *>(address - window_bit) : nullptr;
}

int release_uncached(pindown_cache &cache, pindown_lease &lease) {
    if (int error = verbs::dereg_mr(cache.verbs, std::bit_cast<ibv_mr *>(address_in(lease))))
        return failf(error, "cannot deregister: %s", strerror(error));
    cache.uncached_held--;
    return 0;
}

// A fenced lease becomes that of the entry beneath. A child has no queue, and ends the window
// itself.
int end_window(pindown_cache &cache, pindown_lease &lease) {
    Window *window = window_of(lease);
    if (window == nullptr)
        return 0;
    if (cache.attached())
        return cache.attachment.windows.unbind(*window, lease.rkey, lease);
    if (window->binding.entry.token == 0)
        return fail(EINVAL, "the lease is not held: was it released already?");
    if (int error = ibv_dealloc_mw(window->mw))
        return failf(error, "cannot end a memory window: %s", strerror(error));
    lease = std::exchange(window->binding, {}).entry;
    return 0;
}

// If another thread still holds the dead entry, its own release comes here later.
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
    if (int error = end_window(*cache, *lease))
        return error;
    const Table table = cache->table();
    const uint32_t slot = slot_of(*lease);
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
    return lease_with(uncached->lkey, uncached->rkey, std::bit_cast<uint64_t>(uncached));
}

pindown_lease pindown::lease_of(Window &window) {
    return lease_with(window.binding.entry.lkey, window.rkey,
                      std::bit_cast<uint64_t>(&window) | window_bit);
}

void pindown::undo_hold(pindown_cache &cache, uint32_t slot) {
    if (pindown_word_let_go(cache.table().word_of(slot), PINDOWN_WORD_HIT) != 0)
        reap(cache, slot);
}

void pindown_front_reap(pindown_cache *cache, size_t place) {
    reap(*cache, place / places_per_slot);
}

int pindown_lease_is_mapped(const pindown_cache *cache, const pindown_lease *lease) {
    // In this order: an empty lease may outlive its cache, and a child may lack a Window's page.
    if (lease == nullptr || lease->token == 0 || cache == nullptr || !cache->attached())
        return 0;
    pindown_lease copy = *lease;
    if (const Window *window = window_of(copy))
        copy.token = peek(window->binding.entry.token);
    const uint32_t slot = slot_of(copy);
    return copy.token != 0 && is_held(cache->table(), slot, pindown_token_halves(&copy)[1]) &&
           peek(cache->table().slots[slot].mapped) != 0;
}

int pindown_release_inherited(pindown_cache *cache, pindown_lease *lease) {
    if (cache != nullptr && lease != nullptr && !cache->attached() && lease->token != 0) {
        if (int error = end_window(*cache, *lease))
            return error;
        pindown_ioc_disown command{
            sizeof command, cache->id, cache->uverbs_fd, 0, lease->lkey, 0, 0};
        command.slot = slot_of(*lease);
        // It fails only where the key is gone already.
        if (command.slot < PINDOWN_MAX_SLOTS && node_ioctl(PINDOWN_IOC_DISOWN, &command) == 0 &&
            command.cookie != 0)
            verbs::dereg_mr(cache->verbs, std::bit_cast<ibv_mr *>(command.cookie));
    }
    return release_slowly(cache, lease);
}

int pindown_release(pindown_cache *cache, pindown_lease *lease) {
    return pindown_front_release(cache, lease) != 0 ? 0 : release_slowly(cache, lease);
}

// An entry also dies of a change beside the part, so the pages decide.
bool pindown_private_was_replaced(pindown_cache *cache, pindown_lease lease, const void *addr,
                                  size_t length) {
    if (cache == nullptr || !cache->attached())
        return false;
    const Window *window = window_of(lease);
    const uint32_t slot = slot_of(window != nullptr ? window->binding.entry : lease);
    pindown_ioc_check check{sizeof check,       0, reinterpret_cast<uintptr_t>(addr), length,
                            PINDOWN_ASK_PINNED, 0};
    return slot < PINDOWN_MAX_SLOTS && (cache->table().word(slot) & PINDOWN_WORD_DEAD) != 0 &&
           node_ioctl(PINDOWN_IOC_CHECK, &check) == ESTALE;
}
