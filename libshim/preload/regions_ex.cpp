// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The registration calls of rdma-core 59 and later. The shim builds without them, so their types
// are declared here.
#include "base/base.hpp"
#include "region.hpp"
#include "room.hpp"

namespace pindown::preload {

// struct ibv_mr_init_attr, as far as plain memory goes.
struct MrRequest {
    enum : uint64_t { has_iova = 1 << 0, has_addr = 1 << 1, has_buffer = 1 << 5 };

    size_t length;
    int access;
    uint64_t comp_mask;
    uint64_t iova;
    void *addr;
    int fd;
    uint64_t fd_offset;
    void *dma_handle;
    void *buffer;
};

namespace {

// What ibv_alloc_buf() gave. Its own record is private to the providers. One that is not known here
// is registered as it would be without the shim.
struct Buffer {
    const void *key; // its handle
    const ibv_pd *pd;
    uintptr_t start;
    size_t size;
};

constinit Mutex mutex;
constinit Tree<Buffer> buffers;

[[gnu::constructor]] void forget_buffers_in_children() {
    pthread_atfork(nullptr, nullptr, [] {
        new (&mutex) Mutex;
        buffers.abandon();
    });
}

bool lies_in_its_buffer(const ibv_pd *pd, const MrRequest &request) {
    const std::lock_guard lock(mutex);
    const Buffer *buffer = buffers.find(request.buffer);
    if (buffer == nullptr)
        return false;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(request.addr) - buffer->start;
    return buffer->pd == pd && offset <= buffer->size && request.length <= buffer->size - offset;
}

// The kernel refuses to cache a buffer that is a dma-buf's mapping.
bool is_plain_memory(const ibv_pd *pd, const MrRequest &request) {
    const uint64_t kind = request.comp_mask & ~uint64_t{MrRequest::has_iova};
    return kind == MrRequest::has_addr || (kind == (MrRequest::has_addr | MrRequest::has_buffer) &&
                                           lies_in_its_buffer(pd, request));
}

ibv_mr *reg_mr_ex(Verbs &verbs, ibv_pd *pd, MrRequest *request) {
    auto plain = [&] { return verbs.reg_mr_ex(pd, request); };
    const auto access = static_cast<unsigned>(request->access);
    ibv_mr *mr = nullptr;
    if (is_plain_memory(pd, *request)) {
        const uint64_t iova = (request->comp_mask & MrRequest::has_iova) != 0
                                  ? request->iova
                                  : reinterpret_cast<uintptr_t>(request->addr);
        mr = reg_mr_cached(pd, request->addr, request->length, iova, access);
        if (mr != nullptr)
            return mr;
        mr = retry(plain, [&](int error) {
            return pindown_make_room_to_register(error, request->addr, request->length, iova,
                                                 access);
        });
    } else {
        mr = with_room(plain, request->comp_mask, request->length, access);
    }
    if (mr != nullptr)
        count_uncached();
    return mr;
}

void *alloc_buf(Verbs &verbs, ibv_pd *pd, size_t size, void **handle) {
    void *memory = verbs.alloc_buf(pd, size, handle);
    const std::lock_guard lock(mutex);
    if (Buffer *buffer = memory == nullptr ? nullptr : buffers.find_or_add(*handle))
        *buffer = {*handle, pd, reinterpret_cast<uintptr_t>(memory), size};
    return memory;
}

void free_buf(Verbs &verbs, void *handle) {
    if (const std::lock_guard lock(mutex); Buffer *buffer = buffers.find(handle))
        buffers.erase(buffer);
    verbs.free_buf(handle);
}

} // namespace

// The library's own ibv_reg_buf_mr() ends in ibv_reg_mr_ex().
bool redirect_regions_ex(const Library &library, Verbs &verbs) {
    return redirect<free_buf>(library, verbs, "ibv_free_buf", verbs.free_buf) &&
           redirect<alloc_buf>(library, verbs, "ibv_alloc_buf", verbs.alloc_buf) &&
           redirect<reg_mr_ex>(library, verbs, "ibv_reg_mr_ex", verbs.reg_mr_ex) &&
           library.rebind("ibv_reg_mr_ex", library.find("ibv_reg_mr_ex"));
}

} // namespace pindown::preload
