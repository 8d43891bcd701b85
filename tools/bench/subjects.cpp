// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The subjects that need no plug-in.
#include "base/base.hpp"
#include "domain.hpp"

#include <pindown.hpp>

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/pindown.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <map>
#include <utility>

namespace pindown::bench {
namespace {

// What any cache pays that counts holders.
class Atomics final : public InlineSubject<Atomics> {
public:
    Held acquire(Range) override {
        holders.fetch_add(1, std::memory_order_acquire);
        return {};
    }
    void release(Held) override { holders.fetch_sub(1, std::memory_order_release); }
    uint64_t registrations() override { return 0; }

private:
    alignas(64) static inline thread_local std::atomic<uint64_t> holders;
};

// The least that two calls can do: find an entry by a hash, hold it, match it once, and let go.
// It checks no argument and knows nothing of fork, policy or dead entries, so it is no cache.
class Floor final : public InlineSubject<Floor> {
public:
    [[OUT_OF_LINE]] Held acquire(Range range) override {
        auto start = reinterpret_cast<uintptr_t>(range.addr);
        Entry &entry = entries_[hints_[(start + range.length) * 0x9e3779b97f4a7c15 >> 54]];
        entry.holders.fetch_add(1, std::memory_order_acquire);
        if (entry.range.addr != range.addr || entry.range.length != range.length) [[unlikely]]
            entry.range = range;
        return {.words = {reinterpret_cast<uintptr_t>(&entry), entry.keys}};
    }
    [[OUT_OF_LINE]] void release(Held held) override {
        static_cast<Entry *>(held.pointer)->holders.fetch_sub(1, std::memory_order_release);
    }
    uint64_t registrations() override { return 0; }

private:
    struct Entry {
        Range range;
        uint64_t keys;
        alignas(64) std::atomic<uint64_t> holders;
    };

    std::array<uint32_t, 1024> hints_{};
    std::array<Entry, 2> entries_{};
};

ibv_mr *register_range(ibv_pd *pd, Range range) {
    ibv_mr *mr = ibv_reg_mr(pd, range.addr, range.length, rights);
    if (!mr)
        fail("ibv_reg_mr (see ulimit -l)");
    return mr;
}

void deregister(Held held) {
    if (int error = ibv_dereg_mr(static_cast<ibv_mr *>(held.pointer)))
        fail("ibv_dereg_mr", error);
}

class Verbs final : public InlineSubject<Verbs> {
public:
    explicit Verbs(const Settings &settings) : domain_(settings.device) {}

    Held acquire(Range range) override {
        registrations_.fetch_add(1, std::memory_order_relaxed);
        return {register_range(domain_.pd(), range)};
    }
    void release(Held held) override { deregister(held); }
    uint64_t registrations() override { return registrations_; }
    [[nodiscard]] bool caches() const override { return false; }

private:
    Domain domain_;
    std::atomic<uint64_t> registrations_ = 0;
};

// On-demand paging. Such an MR is never stale, so it is kept without hooks. Prefetching stands for
// the faults that a transfer would take, so this is only for works whose pages are new to the MR.
class OnDemand final : public InlineSubject<OnDemand> {
public:
    explicit OnDemand(const Settings &settings) : domain_(settings.device) {}
    ~OnDemand() override { OnDemand::flush(); }

    Held acquire(Range range) override {
        ibv_mr *&mr = mrs_[{range.addr, range.length}];
        if (mr == nullptr) {
            mr = ibv_reg_mr(domain_.pd(), range.addr, range.length, rights | IBV_ACCESS_ON_DEMAND);
            registrations_++;
        }
        if (mr == nullptr)
            fail("ibv_reg_mr with IBV_ACCESS_ON_DEMAND");
        ibv_sge pages{reinterpret_cast<uintptr_t>(range.addr), static_cast<uint32_t>(range.length),
                      mr->lkey};
        if (int error = ibv_advise_mr(domain_.pd(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
                                      IBV_ADVISE_MR_FLAG_FLUSH, &pages, 1))
            fail("ibv_advise_mr", error);
        return {};
    }
    void release(Held) override {}
    void flush() override {
        for (auto [range, mr] : std::exchange(mrs_, {}))
            if (mr != nullptr)
                ibv_dereg_mr(mr);
    }
    uint64_t registrations() override { return registrations_; }

private:
    Domain domain_;
    std::map<std::pair<std::byte *, size_t>, ibv_mr *> mrs_;
    uint64_t registrations_ = 0;
};

// The shim keeps its cache to itself, so ask the kernel.
uint64_t registrations_of_process() {
    int fd = open("/dev/pindown", O_RDWR | O_CLOEXEC);
    uint64_t total = 0;
    pindown_ioc_query query{};
    query.size = sizeof query;
    query.flags = PINDOWN_QUERY_NEXT;
    while (ioctl(fd, PINDOWN_IOC_QUERY, &query) == 0)
        if (query.pid == static_cast<uint32_t>(getpid()))
            total += query.counters.registrations;
    int error = errno;
    close(fd);
    if (error != ESRCH)
        fail("querying /dev/pindown", error);
    return total;
}

// The same calls as Verbs, in a process that has the shim preloaded.
class Shim final : public InlineSubject<Shim> {
public:
    explicit Shim(const Settings &settings) : domain_(settings.device) {
        // The shim fails open, and plain verbs must not be timed under its name.
        static std::byte probe;
        deregister({register_range(domain_.pd(), {&probe, 1})});
        ibv_mr *mr = register_range(domain_.pd(), {&probe, 1});
        bool cached = mr->handle == UINT32_MAX;
        deregister({mr});
        if (!cached)
            throw std::runtime_error("the shim does not cache here");
        flush();
    }

    Held acquire(Range range) override { return {register_range(domain_.pd(), range)}; }
    void release(Held held) override { deregister(held); }
    void flush() override { pindown_make_room(ENOMEM); }
    uint64_t registrations() override { return registrations_of_process(); }

private:
    Domain domain_;
};

class Library final : public InlineSubject<Library> {
public:
    explicit Library(const Settings &settings)
        : domain_(settings.device), cache_(domain_.pd(), options(settings)) {}

    Held acquire(Range range) override {
        pindown_lease lease;
        detail::check(pindown_acquire(cache_.get(), range.addr, range.length, rights, &lease));
        return std::bit_cast<Held>(lease);
    }
    void release(Held held) override {
        auto lease = std::bit_cast<pindown_lease>(held);
        detail::check(pindown_release(cache_.get(), &lease));
    }
    // As a caller would write it, with the lease left where it was filled in.
    void cycle_one(Range range) {
        pindown_lease lease;
        detail::check(pindown_acquire(cache_.get(), range.addr, range.length, rights, &lease));
        // Stands for a transfer, so that the release cannot reuse what the acquire had in
        // registers.
        asm volatile("" : : "r"(&lease) : "memory");
        detail::check(pindown_release(cache_.get(), &lease));
    }
    void flush() override { cache_.flush(); }
    void reap(Range range) override { cache_.invalidate(range.addr, range.length); }
    uint64_t registrations() override { return cache_.stats().registrations; }
    uint64_t evictions() override { return cache_.stats().evictions; }

private:
    static pindown_options options(const Settings &settings) {
        pindown_options options = default_options();
        options.flags |= PINDOWN_REQUIRED;
        options.max_bytes = settings.max_bytes;
        options.max_entries = settings.max_entries;
        if (settings.covering)
            options.remote = PINDOWN_REMOTE_COVERING;
        if (settings.fenced) {
            options.remote = PINDOWN_REMOTE_FENCED;
            if (options.min_fenced_bytes == PINDOWN_BY_DEVICE)
                options.min_fenced_bytes = 64 << 10; // or rxe would have no window to measure
        }
        return options;
    }

    Domain domain_;
    Cache cache_;
};

} // namespace

std::unique_ptr<Subject> make_subject(const std::string &name, const Settings &settings) {
    if (name == "atomics")
        return std::make_unique<Atomics>();
    if (name == "floor")
        return std::make_unique<Floor>();
    if (name == "verbs")
        return std::make_unique<Verbs>(settings);
    if (name == "odp")
        return std::make_unique<OnDemand>(settings);
    if (name == "shim" || name == "default")
        return std::make_unique<Shim>(settings);
    if (name == "library")
        return std::make_unique<Library>(settings);
    if (name == "fenced")
        return std::make_unique<Library>(Settings{.device = settings.device, .fenced = true});
    auto *peer =
        reinterpret_cast<decltype(&pindown_bench_peer)>(dlsym(RTLD_DEFAULT, "pindown_bench_peer"));
    if (!peer)
        throw std::runtime_error("its plug-in did not load");
    return std::unique_ptr<Subject>(peer(settings));
}

} // namespace pindown::bench
