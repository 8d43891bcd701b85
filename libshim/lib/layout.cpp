// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Where a cache's slots, words and hints lie, and how they grow.
//
// The inline hit finds a word 64 MiB after its slot. To reserve that much for each PD would cost
// a program its RLIMIT_AS and its mlockall(). So only the start of each array is mapped, far from
// where the kernel puts other mappings, and the room to grow is simply left free.
#include "cache.hpp"
#include "error.hpp"

#include <sys/mman.h>

namespace pindown {
namespace {

constexpr size_t array_bytes = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);
constexpr size_t room_bytes = 4 * array_bytes; // for three arrays
constexpr uint32_t first_slots = 1024;

// The far distance is beyond what a process maps. The near one is for small address spaces, and for
// those that a sanitizer has divided up.
constexpr uintptr_t distances[] = {uintptr_t{8} << 40, uintptr_t{64} << 30};
constexpr int tries_at_each = 8;

char *some_room(const void *recent_mapping, uintptr_t distance) {
    static std::atomic<uint32_t> turn;
    auto from = reinterpret_cast<uintptr_t>(recent_mapping) / room_bytes * room_bytes;
    // An odd step visits every room before any comes again.
    uintptr_t offset =
        distance / 2 + turn++ * 0x9e3779b9U % (distance / 2 / room_bytes) * room_bytes;
    return reinterpret_cast<char *>(from > distance ? from - offset : from + offset);
}

int map_at(Attachment &attachment, char *room, int fd) {
    constexpr size_t bytes = first_slots * sizeof(pindown_slot);
    int error = attachment.slots.map(room, bytes, PROT_READ, fd, PINDOWN_MMAP_SLOTS);
    if (error == 0)
        error = attachment.words.map(room + array_bytes, bytes, PROT_READ | PROT_WRITE, fd,
                                     PINDOWN_MMAP_WORDS);
    if (error == 0)
        error = attachment.hints.open(room + 2 * array_bytes);
    if (error != 0)
        unmap_table(attachment);
    return error;
}

} // namespace

int map_table(Attachment &attachment, int fd) {
    int error = EEXIST;
    for (uintptr_t distance : distances)
        for (int attempt = 0; attempt < tries_at_each && error == EEXIST; attempt++)
            error = map_at(attachment, some_room(&attachment, distance), fd);
    if (error == EINVAL)
        return fail(EPROTO, "the module is older than the library: load the new one");
    if (error != 0)
        return failf(error, "cannot map the cache's table: %s", strerror(error));
    attachment.mapped_slots = first_slots;
    attachment.front.table = reinterpret_cast<uint64_t *>(attachment.slots.data());
    attachment.front.places = PINDOWN_FRONT_PLACES;
    return 0;
}

void unmap_table(Attachment &attachment) {
    attachment.front = {};
    attachment.slots.unmap();
    attachment.words.unmap();
    attachment.hints.close();
}

bool grow_table(Attachment &attachment, uint32_t full_at) {
    std::lock_guard lock(attachment.growing);
    const size_t bytes = 2 * full_at * sizeof(pindown_slot);
    if (attachment.mapped_slots == full_at && bytes <= array_bytes &&
        attachment.slots.grow_to(bytes) && attachment.words.grow_to(bytes))
        attachment.mapped_slots = 2 * full_at;
    return attachment.mapped_slots != full_at;
}

} // namespace pindown
