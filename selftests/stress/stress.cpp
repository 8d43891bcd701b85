// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Threads acquire, transfer, release, remap, fork and flush at random, against a model of which
// pages each address has. usage: stress [OPERATIONS [SEED]]
//
// The seed fixes each thread's choices, but not how the threads interleave.
#include "support/support.hpp"

#include <pindown.hpp>

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <cstring>
#include <iostream>
#include <mutex>
#include <random>
#include <set>
#include <thread>

namespace pindown::test {
namespace {

constexpr size_t nr_threads = 4, nr_regions = 6;
const size_t region_size = 2 * page;
constexpr int read_write = PROT_READ | PROT_WRITE;
// Far below where the kernel places mappings, so that nothing else lands in a hole.
std::byte *const arena = reinterpret_cast<std::byte *>(0x40000000);

// Regions touch, so that local entries merge across them.
struct Region {
    std::byte *data = nullptr;
    // Changes and verdicts take the lock. Acquires do not, so that they race with changes.
    std::mutex lock;
    std::atomic<uint64_t> version = 0; // odd during a change
    std::atomic<int> acquiring = 0;
    bool mapped = false, writable = false, shared = false;
    // The leases that have moved the right data in this version. A key alone would not tell one
    // entry from the next, since a driver may give it out again.
    std::set<std::pair<uint32_t, uint64_t>> proven;
};

struct Totals {
    std::atomic<uint64_t> acquires, overlapped, transfers, changes, forks, flushes;
    std::atomic<uint64_t> stale, wrongly_granted, wrongly_refused;
};

struct World {
    static pindown_options options() {
        pindown_options options = default_options();
        options.flags |= PINDOWN_REQUIRED;
        options.max_entries = 16; // a little under the working set, so that slots are reused
        return options;
    }

    Device device;
    Cache cache{device.pd(), options()};
    std::array<Region, nr_regions> regions;
    std::atomic<size_t> registering = 0; // where a registration is most likely under way
    Totals totals{};
};

void require(bool good, const char *what) {
    if (!good)
        throw std::system_error(errno, std::generic_category(), what);
}

// Raw system calls, because ThreadSanitizer takes a mapping over live memory for a data race.
void map(std::byte *at, size_t size, int sharing) {
    require(syscall(SYS_mmap, at, size, read_write, sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0L) >
                0,
            "mmap");
}

class Worker {
public:
    Worker(World &world, uint64_t seed) : world_(world), totals_(world.totals), random_(seed) {}

    void run(uint64_t operations) {
        for (uint64_t done = 0; done < operations; done++) {
            size_t roll = below(10000);
            if (roll < 5)
                fork_and_write();
            else if (roll < 10)
                flush();
            else if (roll < 110)
                change();
            else if (Held &held = held_[below(held_.size())]; held.lease.token != 0)
                release(held);
            else
                acquire(held);
        }
        for (Held &held : held_)
            if (held.lease.token != 0)
                release(held);
    }

private:
    struct Held {
        pindown_lease lease{};
        Region *region = nullptr;
        unsigned access = 0;
        uint64_t version = 0;
    };

    size_t below(size_t bound) { return random_() % bound; }

    int try_acquire(Held &held) {
        totals_.acquires++;
        held.version = held.region->version;
        // Local entries serve any part of their pages.
        size_t margin = held.access == remote_access ? 0 : below(page - 64);
        return pindown_acquire(world_.cache.get(), held.region->data + margin,
                               region_size - 2 * margin, held.access, &held.lease);
    }

    void acquire(Held &held) {
        size_t index = below(nr_regions);
        Region &region = world_.regions[index];
        held.region = &region;
        held.access = std::array{0U, local_access, remote_access}[below(3)];
        world_.registering = index;
        region.acquiring++;
        int error = try_acquire(held);
        region.acquiring--;

        std::scoped_lock guard(region.lock);
        if (held.version != region.version) {
            // Any answer was fair. What the race left in the cache must still be right.
            totals_.overlapped++;
            if (error == 0)
                put(held);
            error = try_acquire(held);
        }
        bool allowed = region.mapped && (region.writable || held.access == 0);
        if (error == 0 && allowed)
            judge(held);
        else if (error == 0)
            totals_.wrongly_granted++;
        else if (error != EFAULT || (allowed && verbs_accepts(held)))
            totals_.wrongly_refused++;
    }

    // Older kernels pin for writing whatever the rights, which read-only shared memory refuses.
    [[nodiscard]] bool verbs_accepts(const Held &held) const {
        ibv_mr *mr = ibv_reg_mr(world_.device.pd(), held.region->data, region_size, held.access);
        return mr && ibv_dereg_mr(mr) == 0;
    }

    // A key that this version has not seen always moves data; a proven one now and then.
    void judge(const Held &held) {
        Region &region = *held.region;
        const std::pair name{held.lease.lkey, held.lease.token};
        if (!region.mapped || (region.proven.contains(name) && below(200) != 0))
            return;
        totals_.transfers++;
        if (moves(held))
            region.proven.insert(name);
        else
            totals_.stale++;
    }

    bool moves(const Held &held) {
        std::span probe(held.region->data + page - 32, 64); // one packet, from both pages
        uint64_t iova = iova_of(probe.data());
        bool remote = held.access == remote_access && loop_.is_reliable();
        std::vector<std::byte> moved = pattern(probe.size(), random_());
        if (held.access != 0 && below(2) == 0) {
            if (!(remote ? loop_.remote_write(iova, moved, held.lease.rkey)
                         : loop_.local_write(iova, moved, held.lease.lkey)))
                return false;
        } else {
            if (held.region->writable)
                memcpy(probe.data(), moved.data(), probe.size());
            moved = remote ? loop_.remote_read(iova, probe.size(), held.lease.rkey)
                           : loop_.local_read(iova, probe.size(), held.lease.lkey);
        }
        return std::equal(probe.begin(), probe.end(), moved.begin(), moved.end());
    }

    void put(Held &held) { detail::check(pindown_release(world_.cache.get(), &held.lease)); }

    // No flush, eviction or fork may have taken the key from its holder.
    void release(Held &held) {
        if (std::scoped_lock guard(held.region->lock); held.version == held.region->version)
            judge(held);
        put(held);
    }

    void change() {
        Region &region = world_.regions[below(2) ? world_.registering.load() : below(nr_regions)];
        std::scoped_lock guard(region.lock);
        totals_.changes++;
        region.version++;
        region.proven.clear();
        apply_change(region);
        if (region.mapped && region.writable)
            ambush(region);
        if (region.mapped && region.writable)
            fill({region.data + page - 32, 64}, random_());
        region.version++;
    }

    // The next acquire of a changed region registers. Change it again while that goes on.
    void ambush(Region &region) {
        for (int turn = 0; turn < 50 && region.acquiring == 0; turn++)
            sched_yield();
        if (region.acquiring == 0)
            return;
        for (size_t pause = below(size_t{1} << below(10)); pause > 0; pause--)
            getppid();
        map(region.data, region_size, region.shared ? MAP_SHARED : MAP_PRIVATE);
    }

    void apply_change(Region &region) {
        std::byte *one_page = region.data + below(2) * page;
        switch (region.mapped && region.writable ? below(8) : below(2)) {
        case 0:
            if (region.mapped) {
                region.writable = !region.writable;
                require(mprotect(region.data, region_size,
                                 region.writable ? read_write : PROT_READ) == 0,
                        "mprotect");
                break;
            }
            [[fallthrough]];
        case 1:
            region.mapped = region.writable = true;
            region.shared = below(4) == 0;
            map(region.data, region_size, region.shared ? MAP_SHARED : MAP_PRIVATE);
            break;
        case 2:
            region.mapped = false;
            require(syscall(SYS_munmap, one_page, page) == 0, "munmap");
            break;
        case 3: {
            std::byte *source = region.data + 64 * MiB;
            map(source, region_size, MAP_PRIVATE);
            require(syscall(SYS_mremap, source, region_size, region_size,
                            MREMAP_MAYMOVE | MREMAP_FIXED, region.data) > 0,
                    "mremap");
            region.shared = false;
            break;
        }
        case 4:
            require(mprotect(one_page, page, PROT_NONE) == 0 &&
                        mprotect(one_page, page, read_write) == 0,
                    "mprotect");
            break;
        default:
            require(madvise(one_page, page, region.shared ? MADV_REMOVE : MADV_DONTNEED) == 0,
                    "madvise");
        }
    }

    // The write copies whatever pages the child shares. No version changes: keys must stay good.
    void fork_and_write() {
        totals_.forks++;
        pid_t child = spawn([] { return pause(); });
        for (Region &region : world_.regions) {
            std::scoped_lock guard(region.lock);
            region.proven.clear();
            if (region.mapped && region.writable)
                fill({region.data + page - 32, 64}, random_());
        }
        kill(child, SIGKILL);
        wait_for(child);
    }

    void flush() {
        totals_.flushes++;
        if (below(2) == 0)
            world_.cache.flush();
        else
            world_.cache.invalidate(world_.regions[below(nr_regions)].data, region_size);
    }

    World &world_;
    Totals &totals_;
    std::mt19937_64 random_;
    Loopback loop_{world_.device.pd()};
    std::array<Held, 2> held_;
};

int run(uint64_t operations, uint64_t seed) {
    World world;
    size_t pinned = pinned_bytes(), mrs = device_mrs();
    for (size_t index = 0; index < nr_regions; index++)
        world.regions[index].data = arena + index * region_size;
    {
        std::vector<std::jthread> threads;
        for (size_t index = 0; index < nr_threads; index++)
            threads.emplace_back([&, index] {
                Worker(world, seed * nr_threads + index).run((operations + index) / nr_threads);
            });
    }
    world.cache.flush();

    const Totals &totals = world.totals;
    pindown_stats stats = world.cache.stats();
    std::cout << "# seed=" << seed << " operations=" << operations
              << " acquires=" << totals.acquires << " overlapped=" << totals.overlapped
              << " transfers=" << totals.transfers << " changes=" << totals.changes
              << " forks=" << totals.forks << " flushes=" << totals.flushes
              << "\n# hits=" << stats.hits << " registrations=" << stats.registrations
              << " invalidations=" << stats.invalidations << " evictions=" << stats.evictions
              << " stale=" << totals.stale << " wrongly_granted=" << totals.wrongly_granted
              << " wrongly_refused=" << totals.wrongly_refused << '\n';

    int count = 0, failures = 0;
    auto report = [&](bool good, const char *name) {
        std::cout << (good ? "ok " : "not ok ") << ++count << ' ' << name << '\n';
        failures += good ? 0 : 1;
    };
    report(totals.stale == 0, "no stale key");
    report(totals.wrongly_granted == 0 && totals.wrongly_refused == 0,
           "an acquire fails where ibv_reg_mr does, and only there");
    report(stats.hits > 0 && stats.invalidations > 0, "the run both hit and invalidated");
    report(stats.held == 0 && stats.entries == 0 &&
               eventually([&] { return pinned_bytes() == pinned && device_mrs() == mrs; }),
           "pins and MRs are back at their start");
    std::cout << "1.." << count << '\n';
    return failures == 0 ? 0 : 1;
}

uint64_t number(std::string_view text) {
    uint64_t value = 0;
    auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end())
        throw std::invalid_argument("'" + std::string(text) +
                                    "' is not a number; usage: stress [OPERATIONS [SEED]]");
    return value;
}

} // namespace
} // namespace pindown::test

int main(int argc, char **argv) try {
    using namespace pindown::test;
    return run(argc > 1 ? number(argv[1]) : 30'000, argc > 2 ? number(argv[2]) : 1);
} catch (const std::exception &error) {
    std::cerr << "stress: " << error.what() << '\n';
    return 2;
}
