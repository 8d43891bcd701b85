// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Fails each allocation and each user copy of a cache's whole life in turn.
#include "support/raw.hpp"

#include <boost/test/unit_test.hpp>
#include <fcntl.h>
#include <unistd.h>

#include <array>

using namespace pindown::test;

namespace {

constexpr size_t table_size = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);

// Counts fault sites across several system calls, and none between them.
class Injector {
public:
    explicit Injector(unsigned nth) : left_(nth) {}
    Injector(const Injector &) = delete;
    ~Injector() { close(fd_); }

    [[nodiscard]] bool fired() const { return left_ == 0; }

    template <typename Call>
    auto during(Call body) {
        if (fired())
            return body();
        std::array<char, 16> text{};
        set(left_);
        auto result = body();
        // Reading the count is a site too. If the fault falls there, the next call gets it.
        left_ = pread(fd_, text.data(), text.size() - 1, 0) > 0 ? std::stoul(text.data()) : 1;
        set(0);
        return result;
    }

private:
    void set(unsigned nth) const {
        std::string text = std::to_string(nth);
        while (pwrite(fd_, text.data(), text.size(), 0) < 0 && errno == EFAULT) {
        }
    }

    int fd_ = open("/proc/thread-self/fail-nth", O_RDWR);
    unsigned left_;
};

// Every ioctl at least once. A call that the fault hits must succeed when it is made again.
void live(Injector &injector, Loopback &loop, pindown_ioc_attach attach) {
    Buffer buffer(4 * page);
    fill(buffer.bytes(), 1);
    uint64_t start = iova_of(buffer.data());
    bool track = attach.flags & PINDOWN_ATTACH_TRACK;

    int fd = injector.during([] { return open("/dev/pindown", O_RDWR); });
    if (fd < 0)
        return;
    // A copy that fails on the way out leaves the work done, and the second call says so.
    auto must = [&](unsigned long request, auto argument, int if_done = 0) {
        auto first = argument;
        bool armed = !injector.fired();
        int error = injector.during([&] { return call(fd, request, first); });
        if (error == 0)
            return first;
        BOOST_TEST((armed && injector.fired() && (error == ENOMEM || error == EFAULT)),
                   "ioctl " << _IOC_NR(request) << " gave errno " << error);
        error = call(fd, request, argument);
        BOOST_TEST((error == 0 || error == if_done),
                   "ioctl " << _IOC_NR(request) << " then gave errno " << error);
        return argument;
    };
    auto map = [&](int prot, off_t offset) {
        auto once = [&] { return mmap(nullptr, table_size, prot, MAP_SHARED, fd, offset); };
        void *table = injector.during(once);
        return table != MAP_FAILED ? table : once();
    };

    must(PINDOWN_IOC_ATTACH, attach, EISCONN);
    auto *slots = static_cast<pindown_slot *>(map(PROT_READ, PINDOWN_MMAP_SLOTS));
    auto *words = static_cast<pindown_word *>(map(PROT_READ | PROT_WRITE, PINDOWN_MMAP_WORDS));
    BOOST_REQUIRE((slots != MAP_FAILED && words != MAP_FAILED));

    auto acquire = [&](size_t offset, size_t length) {
        auto got = must(PINDOWN_IOC_ACQUIRE, pindown_ioc_acquire{0, 0, start + offset, length,
                                                                 start + offset, local_access, 0});
        if (got.flags & PINDOWN_ACQUIRE_PENDING)
            must(PINDOWN_IOC_COMMIT, pindown_ioc_commit{0, got.slot, 1, 1, 1}, ENOENT);
        if (!track)
            BOOST_TEST(lkey_moves(loop, buffer.bytes().subspan(offset, 64), slots[got.slot].lkey));
        return got.slot;
    };
    auto release = [&](uint32_t slot) { std::atomic_ref(words[slot].value)--; };

    release(acquire(0, 2 * page));
    release(acquire(page, 2 * page)); // merges
    mprotect(buffer.data(), buffer.size(), PROT_READ);
    mprotect(buffer.data(), buffer.size(), PROT_READ | PROT_WRITE);
    uint32_t held = acquire(page, page); // rechecks

    std::array<pindown_entry_info, 4> entries{};
    must(PINDOWN_IOC_LIST, pindown_ioc_list{0, 0, 0, entries.size(), iova_of(entries.data())});
    must(PINDOWN_IOC_QUERY, pindown_ioc_query{});
    must(PINDOWN_IOC_NODE, pindown_ioc_node{});
    must(PINDOWN_IOC_CONFIGURE, pindown_ioc_configure{0, PINDOWN_POLICY_COVERING, MiB, 8, 9999});
    must(PINDOWN_IOC_INVALIDATE, pindown_ioc_invalidate{0, 0, start, buffer.size(), 0, 0});
    release(held);
    pindown_ioc_reap reap{0, held};
    injector.during([&] { return call(fd, PINDOWN_IOC_REAP, reap); }); // the worker may be first
    release(acquire(0, page));
    must(PINDOWN_IOC_FLUSH, pindown_ioc_flush{});
    if (track)
        must(PINDOWN_IOC_COLLECT, pindown_ioc_collect{}, ENOENT);
    acquire(0, page);
    must(PINDOWN_IOC_DETACH, pindown_ioc_detach{}, ENODEV);

    munmap(slots, table_size);
    munmap(words, table_size);
    injector.during([&] { return close(fd); });
}

void fail_each(uint32_t flags) {
    if (!in_guest() || access("/proc/thread-self/fail-nth", W_OK) != 0)
        return skip("needs the debug kernel's fault injection");
    const std::string knobs = "/sys/kernel/debug/";
    Setting slab(knobs + "failslab/ignore-gfp-wait", "N"), quiet(knobs + "failslab/verbose", "0");
    Setting pages(knobs + "fail_page_alloc/ignore-gfp-wait", "N");
    Setting high(knobs + "fail_page_alloc/ignore-gfp-highmem", "N");
    Setting order(knobs + "fail_page_alloc/min-order", "0");
    Setting quiet_pages(knobs + "fail_page_alloc/verbose", "0");
    Setting quiet_copies(knobs + "fail_usercopy/verbose", "0");

    Device device;
    Loopback loop(device.pd());
    pindown_ioc_attach attach = attach_request(device.pd());
    attach.flags |= flags;
    size_t pinned = pinned_bytes(), mrs = device_mrs();
    unsigned nth = 0;
    for (bool fired = true; fired;) {
        Injector injector(++nth);
        BOOST_TEST_CONTEXT("fault " << nth) {
            live(injector, loop, attach);
            BOOST_REQUIRE(pinned_bytes() == pinned);
        }
        fired = injector.fired();
    }
    printf("# %u faults injected\n", nth - 1);
    BOOST_TEST(nth > 30U);
    BOOST_TEST(device_mrs() == mrs);
}

} // namespace

BOOST_AUTO_TEST_SUITE(fail_nth)
BOOST_AUTO_TEST_CASE(kernel_owns_the_mrs) { fail_each(0); }
BOOST_AUTO_TEST_CASE(library_owns_the_mrs) { fail_each(PINDOWN_ATTACH_TRACK); }
BOOST_AUTO_TEST_SUITE_END()
