// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the caches of UCX and Open MPI have in common. Each lets its user choose the size of a
// region and how to register one, so the guard adds a tail to every region, with a watch in it.
//
// A region that has changed stays in the stack's cache until a request finds it there, or the
// stack's hooks remove it, though its pins go earlier. So the guard sees each hit that would have
// been stale.
#pragma once

#include "watch.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

namespace pindown::guard {

class RegionCache : public Cache {
public:
    struct Tail {
        Watch watch;
        const uint32_t *for_hits; // the watch's state, unless each hit needs a closer look
        Range stale;              // where the stack alone would still have the old pages
        enum : uint8_t { pinned, unpinning, unpinned } pins;
        unsigned counted_hits;
        bool was_handed_out; // until then it may look idle
        unsigned holders;    // Open MPI's own count cannot be found

        [[nodiscard]] bool lets_hit() const {
            return __atomic_load_n(for_hits, __ATOMIC_ACQUIRE) == PINDOWN_WATCH_UNCHANGED;
        }
    };

    // Gives the size that a region needs with its tail.
    size_t add_tail(size_t region_size) {
        tail_at_ = (region_size + alignof(Tail) - 1) & -alignof(Tail);
        return tail_at_ + sizeof(Tail);
    }

    [[nodiscard]] Tail &tail_of(void *region) const {
        return *reinterpret_cast<Tail *>(static_cast<char *>(region) + tail_at_);
    }

    // The calls below take the lock themselves. These two go around the stack's own, which give 0
    // for success.
    auto register_region(void *region, Range range, auto real) {
        const char *outer = before_registering(region, range);
        const auto status = real();
        after_registering(region, outer, status == 0);
        return status;
    }
    bool must_deregister(void *region);

    // The stack's own lookup sets a region that it holds. If that must not be used, drop takes it
    // out of the cache and lets go of it.
    [[gnu::always_inline]] auto get(Range request, void *const &region, auto real, auto drop) {
        for (Range stale;;) {
            just_registered = nullptr;
            const auto status = real();
            if (status != 0 || (region != just_registered && tail_of(region).lets_hit())) [[likely]]
                return status;
            if (may_use(region, request, stale))
                return status;
            drop();
        }
    }

protected:
    explicit RegionCache(const char *stack) : stack_(stack) {}
    ~RegionCache() = default;

    // Gives back the pins of changed regions that are idle. The guard's thread does so only for one
    // whose pages are all gone, since a stack's thread may be taking any other just now.
    void unpin_changed(size_t most, bool on_stacks_thread);

    virtual bool is_idle(void * /*region*/) { return false; }
    virtual void deregister(void * /*region*/) {}
    // Asked, with no lock, of a request whose region could not be watched.
    virtual bool is_known_as_device_memory(Range /*request*/) { return false; }

private:
    const char *before_registering(void *region, Range range);
    void after_registering(void *region, const char *outer, bool success);
    bool may_use(void *region, Range request, Range &stale);
    void finish_miss(Tail &tail, Range request, Range stale);
    void count_once(Range request, bool urgent) const;

    [[gnu::tls_model("initial-exec")]] static inline thread_local constinit void *just_registered =
        nullptr;
    size_t tail_at_ = 0;
    const char *stack_;
};

// The caches of one kind. They are used again but never freed, so that a hit can search them with
// no lock.
template <typename Kind>
class CacheList {
public:
    [[gnu::always_inline]] Kind *find(auto matches) const {
        Item *item = newest_.load(std::memory_order_acquire);
        while (item != nullptr && !matches(*item))
            item = item->older;
        return item;
    }

    // For one that must be there.
    [[gnu::always_inline]] Kind &get(auto matches) const {
        Item *item = newest_.load(std::memory_order_acquire);
        while (!matches(*item))
            item = item->older;
        return *item;
    }

    // Null if there is no memory.
    Kind *take() {
        const std::lock_guard lock(mutex);
        auto *item = static_cast<Item *>(find([](const Item &each) { return each.is_spare; }));
        if (void *memory = item == nullptr ? malloc(sizeof(Item)) : nullptr) {
            item = new (memory) Item;
            item->older = newest_;
            newest_ = item;
        }
        if (item != nullptr)
            item->is_spare = false;
        return item;
    }

    void give_back(Kind &cache) {
        const std::lock_guard lock(mutex);
        static_cast<Item &>(cache).is_spare = true;
    }

private:
    struct Item final : Kind {
        Item *older = nullptr;
        bool is_spare = false;
    };

    std::atomic<Item *> newest_ = nullptr;
};

} // namespace pindown::guard
