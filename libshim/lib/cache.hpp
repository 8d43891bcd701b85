// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the library's files share. They are declared below from the bottom up: each calls only those
// before it.
#pragma once

#include "base/base.hpp"
#include "descriptor.hpp"
#include "error.hpp"
#include "hints.hpp"
#include "windows.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace pindown {

// The sizes in ABI 1. They stay the least that a caller may give when the structs grow.
constexpr size_t least_options_size = 40, least_stats_size = 80;

// The caller's struct may be older and shorter than the library's, or younger and longer.
template <typename Struct>
void copy_out(Struct *out, size_t size, const Struct &value) {
    memset(out, 0, size);
    memcpy(out, &value, std::min(size, sizeof value));
}

// All that a hit reads. It has pages of its own that fork() wipes, so however a child was made it
// finds no table, and never uses its parent's entries.
struct Attachment {
    pindown_front front;
    // Lesser rights go straight to the hints for covering entries. It follows the policy as of the
    // last miss, which is enough for a guess.
    unsigned covering_below;
    Hints hints;

    alignas(64) GrowingMapping slots;
    GrowingMapping words;
    std::atomic<uint32_t> mapped_slots;
    Mutex growing, collecting;
    bool first_is_gone; // of the retired MRs
    Windows windows;
};

// What a caller asks for, unchecked.
struct Wanted {
    const void *addr;
    size_t length;
    uint64_t iova;
    unsigned access;
    bool fenced = false;
};

inline bool are_possible(unsigned rights) {
    constexpr unsigned peer_writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    return (rights & peer_writes) == 0 || (rights & IBV_ACCESS_LOCAL_WRITE) != 0;
}

// PINDOWN_MAX_SLOTS or more if the lease is uncached or fenced.
inline uint32_t slot_of(pindown_lease lease) {
    return pindown_token_halves(&lease)[0] / places_per_slot;
}

constexpr const char *not_taken = "the cache does not take this range";

enum class OnMiss { fail, register_cached, register_anyhow };

// options.cpp. Checks a caller's options, and gives defaults for the fields that are younger than
// it.
int read_options(const pindown_options *given, pindown_options &options);

// review.cpp: prints what pindown_review_variables() finds, unless the program has called that.
void review_variables_once();
bool administrator_holds_to_fenced();

// layout.cpp. A table that was found full at some size has room once grow_table() gives true.
int map_table(Attachment &attachment, int fd);
void unmap_table(Attachment &attachment);
bool grow_table(Attachment &attachment, uint32_t full_at);

// collect.cpp
bool device_is_open(const pindown_cache &cache);
void collect(pindown_cache &cache, bool device_open);
int collect(pindown_cache &cache);
void drop_idle_windows(pindown_cache &cache);
int flush(pindown_cache &cache, uint64_t min_length);

// process.cpp: the caches that are open. The lock is held from a cache's first ioctl to remember(),
// and from forget() to its last, so that the descriptor is not closed meanwhile.
extern constinit Mutex caches_mutex;
pindown_cache *first_cache();
void remember(pindown_cache &cache);
void forget(pindown_cache &cache);
void collect_everywhere();
// Needs no lock, and leaves the deregistering to the kernel or the collector. False with no cache.
bool flush_by_kernel();
bool is_forking();

// collector.cpp: sees that the thread of library mode runs, if it can. Under the lock.
bool start_collector();

// release.cpp
pindown_lease lease_of(ibv_mr *uncached);
pindown_lease lease_of(Window &window);
void undo_hold(pindown_cache &cache, uint32_t slot);

// room.cpp: whether the arguments, the mappings and RLIMIT_MEMLOCK all allow a registration.
bool can_pin(Wanted wanted);

// miss.cpp
bool ask_kernel(pindown_cache &cache, Wanted wanted, uint32_t flags, pindown_lease &lease);
int acquire_slowly(pindown_cache &cache, Wanted wanted, OnMiss on_miss, pindown_lease *lease);

// fenced.cpp. If it gives false, pindown_last_error() says why.
bool acquire_fenced(pindown_cache &cache, Wanted wanted, bool may_pin, pindown_lease &lease);

} // namespace pindown

struct pindown_cache {
    pindown::Attachment attachment{};
    ibv_pd *pd = nullptr;
    pindown::verbs::Calls verbs{};
    int uverbs_fd = -1;
    uint32_t driver = 0; // enum rdma_driver_id
    uint32_t id = 0;
    uint64_t memory_limit = 0; // of the cgroup, when it was opened
    bool library_mode = false;
    std::atomic<bool> has_library_mrs{false}; // in that mode, or for windows
    std::atomic<bool> fenced{false};
    std::atomic<uint64_t> min_fenced_bytes{0};
    std::atomic<uint32_t> miss_flags{UINT32_MAX}; // all ones until the first miss
    bool hugetlb = false;
    bool keeps_entries = true;
    bool bequeathed = false;
    pindown_cache *next = nullptr;
    char uncached_reason[256] = "the cache was inherited from the parent process";
    std::atomic<uint64_t> uncached{0};
    std::atomic<uint64_t> uncached_held{0};

    [[nodiscard]] pindown::Table table() const {
        return {reinterpret_cast<pindown_slot *>(attachment.front.table)};
    }
    [[nodiscard]] bool attached() const { return table().slots != nullptr; }
    [[nodiscard]] bool has_own_objects() const {
        return has_library_mrs || attachment.windows.were_used();
    }
    [[nodiscard]] bool has_retired() const {
        return attached() && pindown::peek(table().header().nr_retired) != 0;
    }

    // Gives 0 or the errno.
    template <typename Argument>
    int call(unsigned long request, Argument &argument) const {
        argument.size = sizeof argument;
        argument.id = id;
        return pindown::process_ioctl(request, &argument);
    }
};

namespace pindown {

// An ioctl, and then the deregistrations that it leaves to the library. A cache that is not
// attached has no entries, so there is nothing to do and nothing to count.
template <typename Argument>
int control(pindown_cache &cache, unsigned long request, Argument &argument, const char *verb) {
    int error = cache.attached() ? cache.call(request, argument) : 0;
    const int kept =
        request != PINDOWN_IOC_QUERY && request != PINDOWN_IOC_LIST ? collect(cache) : 0;
    if (error == 0 && kept != 0 &&
        (request == PINDOWN_IOC_FLUSH || request == PINDOWN_IOC_INVALIDATE))
        return failf(kept, "cannot %s: the driver keeps an MR, whose key still works", verb);
    return error == 0 ? 0 : failf(error, "cannot %s: %s", verb, strerror(error));
}

} // namespace pindown
