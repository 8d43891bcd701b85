// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "support/raw.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

namespace pindown::test {
namespace {

constexpr size_t array_bytes = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);

void check(int error, const char *what) {
    if (error != 0)
        throw std::system_error(error, std::generic_category(), what);
}

int open_pindown() {
    int fd = open("/dev/pindown", O_RDWR | O_CLOEXEC);
    check(fd < 0 ? errno : 0, "/dev/pindown");
    return fd;
}

void *map_array(int fd, int protection, off_t offset) {
    void *array = mmap(nullptr, array_bytes, protection, MAP_SHARED, fd, offset);
    check(array == MAP_FAILED ? errno : 0, "mmap");
    return array;
}

} // namespace

pindown_ioc_attach attach_request(ibv_pd *pd) {
    pindown_ioc_attach request{};
    request.size = sizeof request;
    request.version = PINDOWN_ABI_VERSION;
    request.flags = PINDOWN_ATTACH_TRUST_PEERS;
    request.uverbs_fd = pd->context->cmd_fd;
    request.device_index = ibv_get_device_index(pd->context->device);
    request.pd_handle = pd->handle;
    return request;
}

RawCache::RawCache(ibv_pd *pd, uint32_t flags) : fd(open_pindown()) {
    pindown_ioc_attach request = attach_request(pd);
    request.flags |= flags;
    check(call(fd, PINDOWN_IOC_ATTACH, request), "PINDOWN_IOC_ATTACH");
    id = request.id;
    slots = static_cast<pindown_slot *>(map_array(fd, PROT_READ, PINDOWN_MMAP_SLOTS));
    words = static_cast<pindown_word *>(map_array(fd, PROT_READ | PROT_WRITE, PINDOWN_MMAP_WORDS));
}

RawCache::~RawCache() {
    munmap(const_cast<pindown_slot *>(slots), array_bytes);
    munmap(words, array_bytes);
    close(fd);
}

int RawCache::acquire(const void *addr, size_t length, unsigned access, uint32_t &slot) const {
    pindown_ioc_acquire request{0, 0, iova_of(addr), length, iova_of(addr), access, 0, 0, 0};
    int error = call(fd, PINDOWN_IOC_ACQUIRE, request);
    slot = request.slot;
    return error;
}

void RawCache::release(uint32_t slot) const {
    pindown_ioc_reap reap{0, slot, 0};
    if ((word(slot).fetch_sub(PINDOWN_WORD_HOLDER) & PINDOWN_WORD_DEAD) != 0)
        call(fd, PINDOWN_IOC_REAP, reap);
}

pindown_ioc_query RawCache::query() const {
    pindown_ioc_query request{};
    check(call(fd, PINDOWN_IOC_QUERY, request), "PINDOWN_IOC_QUERY");
    return request;
}

} // namespace pindown::test
