// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// An unprivileged user calls every ioctl with plausible and with wild arguments, scribbles on the
// shared words and remaps its memory, from several threads. PINDOWN_FUZZ_SEED and
// PINDOWN_FUZZ_ROUNDS choose the run.
#include "support/raw.hpp"

#include <boost/test/unit_test.hpp>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>
#include <thread>

using namespace pindown::test;

namespace {

constexpr unsigned nr_ioctls = _IOC_NR(PINDOWN_IOC_NODE) + 1;
constexpr size_t arena_pages = 16;

// Shared with the parent.
struct Tally {
    std::array<std::atomic<unsigned>, nr_ioctls> accepted, rejected;
    std::atomic<unsigned> saw_another_cache;
};

uint64_t setting(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    return text ? std::stoull(text) : fallback;
}

class Fuzzer {
public:
    Fuzzer(const RawCache &cache, const Buffer &arena, const pindown_ioc_attach &attach,
           uint32_t victim, Tally &tally, uint64_t seed)
        : cache_(cache), arena_(arena), attach_(attach), victim_(victim), tally_(tally),
          random_(seed) {}

    void step() {
        size_t roll = below(100);
        if (roll < 70)
            call_ioctl();
        else if (roll < 85)
            scribble();
        else
            disturb_memory();
    }

    void detach() { send(cache_.fd, PINDOWN_IOC_DETACH, pindown_ioc_detach{}); }

private:
    uint32_t below(size_t bound) { return static_cast<uint32_t>(random_() % bound); }
    uint64_t address() {
        return iova_of(arena_.data()) + below(arena_pages) * page + below(2) * 99;
    }
    uint64_t length() { return 1 + below(4) * page; }
    uint32_t slot() { return below(header().nr_slots + 1); }
    uint32_t id() { return std::array{0U, cache_.id, victim_, below(64)}[below(4)]; }
    uint64_t limit() { return below(3) ? PINDOWN_UNLIMITED : below(8) * uint64_t{1 + below(page)}; }
    [[nodiscard]] const pindown_header &header() const {
        return *reinterpret_cast<const pindown_header *>(cache_.slots);
    }

    uint64_t wild() {
        uint64_t bit = uint64_t{1} << below(64);
        return std::array<uint64_t, 7>{
            0, bit, bit - 1, -bit, ~0ULL, below(300), random_()}[below(7)];
    }

    template <typename Argument>
    void send(int fd, unsigned long request, Argument argument) {
        // Room for a size that claims more than the struct.
        std::array<std::byte, 2 * page> block{};
        argument.size = sizeof argument;
        memcpy(block.data(), &argument, sizeof argument);
        while (below(4) == 0) {
            uint64_t value = wild();
            size_t offset = size_t{4} * below(std::min(sizeof argument / 4, size_t{10}));
            memcpy(&block[offset], &value, below(2) ? 4 : 8);
        }
        // The kernel writes a list wherever it is told to.
        if (request == PINDOWN_IOC_LIST) {
            uint64_t target = below(8) ? address() : below(2) ? 0 : -uint64_t{page};
            memcpy(&block[offsetof(pindown_ioc_list, entries)], &target, sizeof target);
        }
        void *pointer = below(50) ? block.data() : arena_.data() + arena_.size() - below(64);
        bool accepted = ioctl(fd, request, pointer) == 0;
        if (_IOC_NR(request) < nr_ioctls)
            (accepted ? tally_.accepted : tally_.rejected)[_IOC_NR(request)]++;

        memcpy(&argument, block.data(), sizeof argument);
        if constexpr (requires { argument.id; })
            tally_.saw_another_cache +=
                accepted && pointer == block.data() && argument.id == victim_;
        if constexpr (std::is_same_v<Argument, pindown_ioc_acquire>)
            if (accepted && pointer == block.data() && below(4) != 0)
                settle(argument);
    }

    void settle(const pindown_ioc_acquire &acquired) {
        if (acquired.flags & PINDOWN_ACQUIRE_PENDING)
            send(cache_.fd, PINDOWN_IOC_COMMIT,
                 pindown_ioc_commit{0, acquired.slot, below(9), below(9), below(9)});
        cache_.word(acquired.slot) -= PINDOWN_WORD_HOLDER;
    }

    void call_ioctl() {
        int fd = cache_.fd;
        switch (below(18)) {
        case 0: {
            int fresh = open("/dev/pindown", O_RDWR);
            send(below(4) ? fresh : fd, PINDOWN_IOC_ATTACH, attach_);
            send(fresh, PINDOWN_IOC(below(nr_ioctls + 2)), pindown_ioc_detach{});
            close(fresh);
            return;
        }
        case 1:
            return send(fd, PINDOWN_IOC_COMMIT, pindown_ioc_commit{0, slot(), 1, 2, below(3)});
        case 2:
            return send(fd, PINDOWN_IOC_COLLECT, pindown_ioc_collect{});
        case 3: {
            // The worker would usually be first.
            uint32_t chosen = 1 + below(std::max(header().nr_slots, 2U) - 1);
            if (chosen < header().nr_slots)
                cache_.word(chosen) &= ~PINDOWN_WORD_HOLDERS;
            return send(fd, PINDOWN_IOC_REAP, pindown_ioc_reap{0, chosen});
        }
        case 4:
            return send(fd, PINDOWN_IOC_INVALIDATE,
                        pindown_ioc_invalidate{0, below(2), address(), length(), below(9), 0});
        case 5:
            return send(fd, PINDOWN_IOC_CONFIGURE,
                        pindown_ioc_configure{0, 1 + below(3), limit(), limit(), limit()});
        case 6:
            return send(fd, PINDOWN_IOC_FLUSH, pindown_ioc_flush{0, 0, length(), id(), 0});
        case 7: {
            pindown_ioc_query query{};
            query.flags = below(2);
            query.id = id();
            return send(fd, PINDOWN_IOC_QUERY, query);
        }
        case 8:
            return send(fd, PINDOWN_IOC_LIST, pindown_ioc_list{0, id(), slot(), below(99), 0});
        case 9:
            return send(fd, PINDOWN_IOC_NODE, pindown_ioc_node{});
        default:
            uint64_t start = address();
            return send(fd, PINDOWN_IOC_ACQUIRE,
                        pindown_ioc_acquire{0, std::array{0U, 0U, 1U, 4U}[below(4)], start,
                                            length(), start + (below(4) ? 0 : page * wild()),
                                            std::array{0U, local_access, remote_access}[below(3)],
                                            0});
        }
    }

    void scribble() {
        if (uint32_t used = header().nr_slots; used > 1) {
            auto word = cache_.word(below(used));
            word = below(2) ? wild() : word ^ (uint64_t{1} << below(33));
        }
    }

    void disturb_memory() {
        std::byte *at = arena_.data() + below(arena_pages) * page;
        switch (below(6)) {
        case 0:
            mprotect(at, page, below(2) ? PROT_READ : PROT_NONE);
            return;
        case 1:
            madvise(at, page, MADV_DONTNEED);
            return;
        case 2:
            madvise(cache_.words, page, MADV_DONTNEED);
            return;
        default:
            std::ignore =
                mmap(at, page, PROT_READ | PROT_WRITE,
                     (below(4) ? MAP_PRIVATE : MAP_SHARED) | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        }
    }

    const RawCache &cache_;
    const Buffer &arena_;
    pindown_ioc_attach attach_;
    uint32_t victim_;
    Tally &tally_;
    std::mt19937_64 random_;
};

int fuzz(uint32_t victim, Tally &tally) {
    become(nobody);
    Device device;
    pindown_ioc_attach attach = attach_request(device.pd());
    std::mt19937_64 seeds(setting("PINDOWN_FUZZ_SEED", 1));
    for (uint64_t round = setting("PINDOWN_FUZZ_ROUNDS", 8); round > 0; round--) {
        Buffer arena(arena_pages * page);
        RawCache cache(device.pd(), round % 2 ? PINDOWN_ATTACH_TRACK : 0);
        std::array<std::jthread, 3> threads;
        for (size_t thread = 0; thread < threads.size(); thread++)
            threads[thread] = std::jthread([&, thread, seed = seeds()] {
                Fuzzer fuzzer(cache, arena, attach, victim, tally, seed);
                for (int step = 0; step < 500; step++) {
                    fuzzer.step();
                    if (thread == 0 && step == 450 && round % 4 < 2)
                        fuzzer.detach();
                }
            });
    }
    return eventually([] { return pinned_bytes() == 0; }) ? 0 : 1;
}

} // namespace

BOOST_AUTO_TEST_CASE(fuzzing_harms_only_the_fuzzer) {
    BOOST_REQUIRE_MESSAGE(in_guest(), "runs only under tools/vm");
    Device device;
    Loopback loop(device.pd());
    RawCache victim(device.pd());
    Buffer buffer(page);
    uint32_t slot = 0;
    BOOST_REQUIRE(victim.acquire(buffer.data(), page, remote_access, slot) == 0);

    auto node_use = [&] {
        pindown_ioc_node node{};
        BOOST_REQUIRE(call(victim.fd, PINDOWN_IOC_NODE, node) == 0);
        return std::tuple(node.used.bytes, node.used.entries, device_mrs());
    };
    auto before = node_use();
    auto *tally = new (mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Tally{};

    BOOST_TEST(in_child([&] { return fuzz(victim.id, *tally); }) == 0);

    BOOST_TEST(tally->saw_another_cache == 0U);
    for (unsigned nr = 0; nr < nr_ioctls; nr++)
        BOOST_TEST((tally->accepted[nr] > 0 && tally->rejected[nr] > 0),
                   "ioctl " << nr << ": accepted " << tally->accepted[nr] << " times, rejected "
                            << tally->rejected[nr]);
    BOOST_TEST(eventually([&] { return node_use() == before; }));
    BOOST_TEST(victim.query().entries == 1U);
    BOOST_TEST(rkey_moves(loop, buffer.bytes(), victim.slots[slot].rkey));
    munmap(tally, sizeof(Tally));
}
