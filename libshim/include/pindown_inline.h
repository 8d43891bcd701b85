/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * A repeated hit and its release, compiled into the caller. <pindown.h> includes this file, and a
 * program need name nothing in it. It is user space's half of the slot protocol in
 * <linux/pindown.h>, and all memory ordering is here.
 *
 * Programs carry this code, so the front, the hash and the token are ABI. A library can still
 * change anything behind them: while its front is zero, every call reaches it.
 */
#ifndef PINDOWN_INLINE_H
#define PINDOWN_INLINE_H

#include <linux/pindown.h>
#include <pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_INLINE static __inline__ __attribute__((__always_inline__))
#define PINDOWN_RARELY(condition) __builtin_expect(!!(condition), 0)
#define PINDOWN_PEEK(shared) __atomic_load_n(&(shared), __ATOMIC_RELAXED)

#define PINDOWN_FRONT_BITS 10
/* A place is the offset of a slot, or of its word, in the units of 8 bytes that a CPU can scale. */
#define PINDOWN_FRONT_PLACES (PINDOWN_MAX_SLOTS * sizeof(struct pindown_slot) / 8)

/* The entry that last served a request. Only a guess, so threads may race on it. */
struct pindown_front_cell {
    uint64_t hash;
    uint32_t place;
    uint32_t serial;
};

/* The start of every struct pindown_cache. It is zero in a child, and where nothing is cached. */
struct pindown_front {
    struct pindown_front_cell cells[1 << PINDOWN_FRONT_BITS];
    uint64_t *table; /* the slots, and right after them the words */
    uint64_t places; /* PINDOWN_FRONT_PLACES */
};

/* Frees the dead entry at this place, if it has no holder left. */
void pindown_front_reap(struct pindown_cache *cache, size_t place);

/* Always odd, so that no request matches an empty cell. Neither product waits for the other. */
PINDOWN_INLINE uint64_t pindown_front_hash(uint64_t start, uint64_t length, unsigned access) {
    return start * 0x3c6ef372fe94f82a +
           (2 * length + (((uint64_t)access << 40) + 1)) * 0xb504f333f9de6485;
}

PINDOWN_INLINE struct pindown_front_cell *pindown_front_cell_of(struct pindown_front *front,
                                                                uint64_t hash) {
    return &front->cells[hash >> (64 - PINDOWN_FRONT_BITS)];
}

/*
 * A cached lease's token is its place and the low half of its word; no other token starts with a
 * place. The halves go apart, so that a release need not wait for the hold to learn its address.
 */
typedef volatile uint32_t __attribute__((__may_alias__)) pindown_token_half;

PINDOWN_INLINE pindown_token_half *pindown_token_halves(struct pindown_lease *lease) {
    return (pindown_token_half *)(void *)&lease->token;
}

/* For a slot that the caller holds. The keys go in one store, which one load can then take. */
PINDOWN_INLINE void pindown_lease_fill(struct pindown_lease *lease, const struct pindown_slot *slot,
                                       size_t place, uint64_t word) {
    __builtin_memcpy(lease, (const char *)slot + offsetof(struct pindown_slot, lkey),
                     sizeof lease->lkey + sizeof lease->rkey);
    pindown_token_halves(lease)[0] = (uint32_t)place;
    pindown_token_halves(lease)[1] = (uint32_t)word;
}

/*
 * Adds a holder and a hit to whatever is in the slot by now, and gives the word after that. Here
 * and below, a load after the operation beats one that returns a value, at least on Zen 3.
 */
PINDOWN_INLINE uint64_t pindown_word_hold(uint64_t *word) {
    __atomic_fetch_add(word, PINDOWN_WORD_HOLDER + PINDOWN_WORD_HIT, __ATOMIC_RELAXED);
    /* Pairs with the release in the kernel's pindown_table_publish(). */
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

/* Takes a holder away, and a hit that was none. Nonzero if the entry is dead. */
PINDOWN_INLINE int pindown_word_let_go(uint64_t *word, uint64_t false_hit) {
    /* Pairs with the acquire in the kernel's pindown_note_use(). */
    __atomic_fetch_sub(word, PINDOWN_WORD_HOLDER + false_hit, __ATOMIC_RELEASE);
    return (PINDOWN_PEEK(*word) & PINDOWN_WORD_DEAD) != 0;
}

/* A change of policy kills the entries that it forbids, so the slot alone decides. */
PINDOWN_INLINE int pindown_slot_serves(const struct pindown_slot *slot, uint64_t start,
                                       uint64_t end, unsigned access) {
    if (PINDOWN_RARELY(access & ~PINDOWN_ACCESS_CACHEABLE))
        return 0;
    if ((access & PINDOWN_ACCESS_REMOTE) &&
        !PINDOWN_RARELY(slot->plain_access != (access | PINDOWN_ACCESS_EXACT)))
        return !PINDOWN_RARELY(slot->start != start) && !PINDOWN_RARELY(slot->end != end);
    return !PINDOWN_RARELY(slot->plain_access != access) && !PINDOWN_RARELY(slot->start > start) &&
           !PINDOWN_RARELY(slot->end < end) && !PINDOWN_RARELY(start >= end);
}

/* Nonzero if it filled the lease in. */
PINDOWN_INLINE int pindown_front_hit(struct pindown_cache *cache, const void *addr, size_t length,
                                     uint64_t iova, unsigned access, struct pindown_lease *lease) {
    struct pindown_front *front = (struct pindown_front *)(void *)cache;
    uint64_t start = (uintptr_t)addr, hash = pindown_front_hash(start, length, access);
    const struct pindown_front_cell *cell;
    const struct pindown_slot *slot;
    uint64_t *at, word;
    size_t place;

    if (PINDOWN_RARELY(!cache) || PINDOWN_RARELY(!lease) || PINDOWN_RARELY(iova != start))
        return 0;
    cell = pindown_front_cell_of(front, hash);
    if (PINDOWN_RARELY(PINDOWN_PEEK(cell->hash) != hash))
        return 0;
    place = PINDOWN_PEEK(cell->place);
    at = front->table + place;
    slot = (const struct pindown_slot *)(const void *)at;
    /* Even a brief hold of the slot's next entry could put off that one's deregistration. */
    if (PINDOWN_RARELY(slot->serial != PINDOWN_PEEK(cell->serial)))
        return 0;

    /* Only a held slot stands still. Hashes collide and serials wrap, so no key rests on them. */
    word = pindown_word_hold(at + PINDOWN_FRONT_PLACES);
    if (PINDOWN_RARELY(word & PINDOWN_WORD_SLOW) ||
        PINDOWN_RARELY(!pindown_slot_serves(slot, start, start + length, access))) {
        if (pindown_word_let_go(at + PINDOWN_FRONT_PLACES, PINDOWN_WORD_HIT))
            pindown_front_reap(cache, place);
        return 0;
    }
    pindown_lease_fill(lease, slot, place, word);
    return 1;
}

/* Nonzero if it released the lease. */
PINDOWN_INLINE int pindown_front_release(struct pindown_cache *cache, struct pindown_lease *lease) {
    struct pindown_front *front = (struct pindown_front *)(void *)cache;
    uint64_t *word;
    uint32_t changed;
    size_t place;

    if (PINDOWN_RARELY(!cache) || PINDOWN_RARELY(!lease))
        return 0;
    place = pindown_token_halves(lease)[0];
    if (PINDOWN_RARELY(place >= front->places))
        return 0;
    word = front->table + place + PINDOWN_FRONT_PLACES;
    /* A second release finds another generation, or no holder and so borrows from the flags. */
    changed =
        (uint32_t)(PINDOWN_PEEK(*word) - PINDOWN_WORD_HOLDER) ^ pindown_token_halves(lease)[1];
    if (PINDOWN_RARELY(changed & (PINDOWN_WORD_GENERATION | PINDOWN_WORD_SLOW)))
        return 0;

    if (PINDOWN_RARELY(pindown_word_let_go(word, 0)))
        pindown_front_reap(cache, place);
    __builtin_memset(lease, 0, sizeof *lease);
    return 1;
}

PINDOWN_INLINE int pindown_inline_acquire(struct pindown_cache *cache, const void *addr,
                                          size_t length, unsigned access,
                                          struct pindown_lease *lease) {
    return pindown_front_hit(cache, addr, length, (uintptr_t)addr, access, lease)
               ? 0
               : pindown_acquire(cache, addr, length, access, lease);
}

PINDOWN_INLINE int pindown_inline_acquire_iova(struct pindown_cache *cache, const void *addr,
                                               size_t length, uint64_t iova, unsigned access,
                                               struct pindown_lease *lease) {
    return pindown_front_hit(cache, addr, length, iova, access, lease)
               ? 0
               : pindown_acquire_iova(cache, addr, length, iova, access, lease);
}

PINDOWN_INLINE int pindown_inline_acquire_cached(struct pindown_cache *cache, const void *addr,
                                                 size_t length, uint64_t iova, unsigned access,
                                                 struct pindown_lease *lease) {
    return pindown_front_hit(cache, addr, length, iova, access, lease)
               ? 0
               : pindown_acquire_cached(cache, addr, length, iova, access, lease);
}

PINDOWN_INLINE int pindown_inline_probe(struct pindown_cache *cache, const void *addr,
                                        size_t length, unsigned access,
                                        struct pindown_lease *lease) {
    return pindown_front_hit(cache, addr, length, (uintptr_t)addr, access, lease)
               ? 0
               : pindown_probe(cache, addr, length, access, lease);
}

PINDOWN_INLINE int pindown_inline_release(struct pindown_cache *cache,
                                          struct pindown_lease *lease) {
    return pindown_front_release(cache, lease) ? 0 : pindown_release(cache, lease);
}

#ifndef PINDOWN_NO_INLINE
#define pindown_acquire(...) pindown_inline_acquire(__VA_ARGS__)
#define pindown_acquire_iova(...) pindown_inline_acquire_iova(__VA_ARGS__)
#define pindown_acquire_cached(...) pindown_inline_acquire_cached(__VA_ARGS__)
#define pindown_probe(...) pindown_inline_probe(__VA_ARGS__)
#define pindown_release(...) pindown_inline_release(__VA_ARGS__)
#endif

#ifdef __cplusplus
}
#endif

#endif
