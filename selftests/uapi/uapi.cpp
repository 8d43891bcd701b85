// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The ioctls and the shared table, with no library in between.
#include "support/raw.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "support/kselftest.hpp"

using namespace pindown::test;

namespace {

int open_pindown() { return open("/dev/pindown", O_RDWR); }

int try_attach(pindown_ioc_attach request) {
    int fd = open_pindown(), error = call(fd, PINDOWN_IOC_ATTACH, request);
    close(fd);
    return error;
}

struct Ioctl {
    unsigned long request;
    uint32_t size;
};

constexpr Ioctl ioctls[] = {
    {PINDOWN_IOC_ATTACH, sizeof(pindown_ioc_attach)},
    {PINDOWN_IOC_DETACH, sizeof(pindown_ioc_detach)},
    {PINDOWN_IOC_ACQUIRE, sizeof(pindown_ioc_acquire)},
    {PINDOWN_IOC_COMMIT, sizeof(pindown_ioc_commit)},
    {PINDOWN_IOC_COLLECT, sizeof(pindown_ioc_collect)},
    {PINDOWN_IOC_REAP, sizeof(pindown_ioc_reap)},
    {PINDOWN_IOC_INVALIDATE, sizeof(pindown_ioc_invalidate)},
    {PINDOWN_IOC_CONFIGURE, sizeof(pindown_ioc_configure)},
    {PINDOWN_IOC_FLUSH, sizeof(pindown_ioc_flush)},
    {PINDOWN_IOC_QUERY, sizeof(pindown_ioc_query)},
    {PINDOWN_IOC_LIST, sizeof(pindown_ioc_list)},
    {PINDOWN_IOC_NODE, sizeof(pindown_ioc_node)},
};

int error_of(int fd, unsigned long request, void *argument) {
    return ioctl(fd, request, argument) == 0 ? 0 : errno;
}

int mmap_error(int fd, size_t length, int protection, int flags, off_t offset) {
    return mmap(nullptr, length, protection, flags, fd, offset) == MAP_FAILED ? errno : 0;
}

// Each test is a process of its own, so these are made afresh for each.
struct Rig {
    Device device;
    Loopback loop{device.pd()};
    RawCache cache{device.pd()};
    Buffer buffer{16 * page};
    size_t pinned_at_start = pinned_bytes();
    uint32_t slot = 0;

    int acquire() { return cache.acquire(buffer.data(), buffer.size(), remote_access, slot); }
    [[nodiscard]] uint32_t rkey() const { return cache.slots[slot].rkey; }
    [[nodiscard]] bool unpins() const {
        return eventually([this] { return pinned_bytes() == pinned_at_start; });
    }
};

} // namespace

// NOLINTBEGIN(bugprone-suspicious-semicolon): the harness's assertions end in an empty loop

TEST(a_miss_publishes_a_slot_whose_key_moves_data) {
    Rig rig;
    ASSERT_EQ(0, rig.acquire());
    EXPECT_EQ(iova_of(rig.buffer.data()), rig.cache.slots[rig.slot].start);
    EXPECT_EQ(remote_access | PINDOWN_ACCESS_EXACT, rig.cache.slots[rig.slot].access);
    EXPECT_EQ(1U, rig.cache.word(rig.slot) & (PINDOWN_WORD_HOLDERS | PINDOWN_WORD_SLOW));
    EXPECT_TRUE(rkey_moves(rig.loop, rig.buffer.bytes(), rig.rkey()));
    ASSERT_EQ(0, rig.acquire());
    EXPECT_EQ(1U, rig.cache.query().counters.hits);
    EXPECT_EQ(1U, rig.cache.query().counters.registrations);
}

TEST(munmap_of_an_idle_buffer_unpins_it_and_ends_its_rkey) {
    Rig rig;
    ASSERT_EQ(0, rig.acquire());
    rig.cache.release(rig.slot);
    ASSERT_EQ(rig.pinned_at_start + rig.buffer.size(), pinned_bytes());
    rig.buffer.unmap();
    EXPECT_NE(0U, rig.cache.word(rig.slot) & PINDOWN_WORD_DEAD);
    ASSERT_TRUE(rig.unpins());
    EXPECT_FALSE(rig.loop.remote_write(iova_of(rig.buffer.data()), pattern(page, 1), rig.rkey()));
}

TEST(a_held_entry_outlives_munmap_until_its_release) {
    Rig rig;
    fill(rig.buffer.bytes(), 7);
    ASSERT_EQ(0, rig.acquire());
    rig.buffer.map();
    pindown_ioc_reap reap{0, rig.slot};
    EXPECT_EQ(ENOENT, call(rig.cache.fd, PINDOWN_IOC_REAP, reap));
    EXPECT_TRUE(rig.loop.remote_read(iova_of(rig.buffer.data()), page, rig.rkey()) ==
                pattern(page, 7));
    rig.cache.release(rig.slot);
    EXPECT_EQ(rig.pinned_at_start, pinned_bytes());
}

TEST(bad_ranges_and_rights_are_refused_and_leak_nothing) {
    Rig rig;
    std::byte *data = rig.buffer.data();
    auto acquire = [&](const void *addr, size_t length, unsigned access) {
        return rig.cache.acquire(addr, length, access, rig.slot);
    };
    EXPECT_EQ(EFAULT, acquire(nullptr, page, 0));
    EXPECT_EQ(EFAULT, acquire(data, rig.buffer.size() + 1, 0));
    EXPECT_EQ(EFAULT, acquire(data, SIZE_MAX / 2, 0));
    EXPECT_EQ(EINVAL, acquire(data, 0, 0));
    EXPECT_EQ(EINVAL, acquire(data, SIZE_MAX, 0));
    EXPECT_EQ(EINVAL, acquire(data, SIZE_MAX - iova_of(data), 0));
    EXPECT_EQ(EINVAL, acquire(data, page, IBV_ACCESS_REMOTE_WRITE));
    EXPECT_EQ(EINVAL, acquire(data, page, PINDOWN_ACCESS_EXACT));
    EXPECT_EQ(EOPNOTSUPP, acquire(data, page, IBV_ACCESS_MW_BIND));
    mprotect(data, page, PROT_READ);
    EXPECT_EQ(EFAULT, acquire(data, page, local_access));

    pindown_ioc_acquire skewed{0, 0, iova_of(data), page, 1, 0, 0};
    EXPECT_EQ(EINVAL, call(rig.cache.fd, PINDOWN_IOC_ACQUIRE, skewed));
    EXPECT_EQ(0U, rig.cache.query().entries);
    EXPECT_EQ(rig.pinned_at_start, pinned_bytes());
}

TEST(every_ioctl_checks_its_size) {
    Rig rig;
    for (const Ioctl &each : ioctls) {
        uint32_t argument[256] = {each.size - 1};
        EXPECT_EQ(EINVAL, error_of(rig.cache.fd, each.request, argument));
        argument[0] = each.size + 4;
        argument[each.size / 4] = 1;
        EXPECT_EQ(E2BIG, error_of(rig.cache.fd, each.request, argument));
        argument[0] = UINT32_MAX;
        EXPECT_EQ(E2BIG, error_of(rig.cache.fd, each.request, argument));
        EXPECT_EQ(EFAULT, error_of(rig.cache.fd, each.request, nullptr));
    }
    uint32_t newer[256] = {sizeof newer};
    EXPECT_EQ(0, error_of(rig.cache.fd, PINDOWN_IOC_NODE, newer));
    EXPECT_EQ(ENOTTY, error_of(rig.cache.fd, PINDOWN_IOC(std::size(ioctls)), newer));
    EXPECT_EQ(ENOTTY, error_of(rig.cache.fd, _IOWR(PINDOWN_IOC_TYPE, 2, int), newer));
}

TEST(unknown_flags_and_slots_are_refused) {
    Rig rig;
    for (const Ioctl &each : ioctls) {
        // The second word is the flags, a reserved field, a slot or an id.
        uint32_t argument[256] = {each.size, 0x7fffff00};
        int error = error_of(rig.cache.fd, each.request, argument);
        if (each.request == PINDOWN_IOC_COMMIT || each.request == PINDOWN_IOC_REAP) {
            EXPECT_EQ(ENOENT, error);
        } else if (each.request == PINDOWN_IOC_LIST) {
            EXPECT_EQ(ESRCH, error);
        } else if (each.request == PINDOWN_IOC_ATTACH) {
            EXPECT_EQ(EISCONN, error);
        } else if (each.request != PINDOWN_IOC_NODE) {
            EXPECT_EQ(EINVAL, error);
        }
    }
}

TEST(an_acquire_that_cannot_reply_holds_nothing) {
    Rig rig;
    Buffer argument(page);
    uint64_t start = iova_of(rig.buffer.data());
    new (argument.data())
        pindown_ioc_acquire{sizeof(pindown_ioc_acquire), 0, start, page, start, 0, 0};
    mprotect(argument.data(), page, PROT_READ);
    EXPECT_EQ(EFAULT, error_of(rig.cache.fd, PINDOWN_IOC_ACQUIRE, argument.data()));
    EXPECT_EQ(0U, rig.cache.query().held_entries);
}

TEST(attach_needs_the_descriptor_that_owns_the_pd) {
    Device device, other;
    const pindown_ioc_attach good = attach_request(device.pd());
    auto with = [&](auto pindown_ioc_attach::*field, int value) {
        pindown_ioc_attach request = good;
        request.*field = value;
        return try_attach(request);
    };
    EXPECT_EQ(0, try_attach(good));
    EXPECT_EQ(EPROTO, with(&pindown_ioc_attach::version, 99));
    EXPECT_EQ(EINVAL, with(&pindown_ioc_attach::flags, 1 << 20));
    EXPECT_EQ(EBADF, with(&pindown_ioc_attach::uverbs_fd, -1));
    EXPECT_EQ(ENOTSOCK, with(&pindown_ioc_attach::uverbs_fd, open("/dev/null", O_RDWR)));
    EXPECT_EQ(ENOTSOCK, with(&pindown_ioc_attach::uverbs_fd, open_pindown()));
    EXPECT_EQ(ENOTSOCK, with(&pindown_ioc_attach::uverbs_fd, device.context()->async_fd));
    EXPECT_EQ(ENODEV, with(&pindown_ioc_attach::device_index, 9999));
    EXPECT_EQ(ENOENT, with(&pindown_ioc_attach::pd_handle, 9999));
    EXPECT_EQ(ENOENT, with(&pindown_ioc_attach::uverbs_fd, other.context()->cmd_fd));
    EXPECT_EQ(ENOENT, in_child([&] {
                  Device own;
                  return with(&pindown_ioc_attach::uverbs_fd, own.context()->cmd_fd);
              }));
}

TEST(a_driver_off_the_list_is_refused_by_name) {
    if (!in_guest())
        SKIP(return, "it changes a module parameter");
    Device device;
    pindown_ioc_attach request = attach_request(device.pd());
    Setting empty_list = module_parameter("kernel_mrs", "N");
    EXPECT_EQ(EOPNOTSUPP, try_attach(request));
    EXPECT_EQ(0, system("dmesg | grep -qE 'pindown: .* driver (rdma_rxe|siw)'"));
}

TEST(the_pd_stays_until_detach) {
    Device device;
    ibv_pd *pd = ibv_alloc_pd(device.context());
    RawCache cache(pd);
    Buffer buffer(page);
    uint32_t slot = 0;
    ASSERT_EQ(0, cache.acquire(buffer.data(), page, 0, slot));
    EXPECT_EQ(EBUSY, ibv_dealloc_pd(pd));
    pindown_ioc_detach detach{};
    ASSERT_EQ(0, call(cache.fd, PINDOWN_IOC_DETACH, detach));
    EXPECT_EQ(0U, pinned_bytes());
    EXPECT_EQ(ENODEV, cache.acquire(buffer.data(), page, 0, slot));
    EXPECT_EQ(0, ibv_dealloc_pd(pd));
}

TEST(a_descriptor_serves_only_its_own_attached_process) {
    Rig rig;
    pindown_ioc_acquire request{};
    EXPECT_EQ(ENOTCONN, call(open_pindown(), PINDOWN_IOC_ACQUIRE, request));
    EXPECT_EQ(EPERM, in_child([&] { return rig.acquire(); }));
}

TEST(slots_can_never_be_written) {
    Rig rig;
    constexpr size_t whole = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);
    int fd = rig.cache.fd;
    EXPECT_EQ(EACCES, mmap_error(fd, whole, PROT_WRITE, MAP_SHARED, PINDOWN_MMAP_SLOTS));
    EXPECT_EQ(EINVAL, mmap_error(fd, whole, PROT_READ, MAP_PRIVATE, PINDOWN_MMAP_SLOTS));
    EXPECT_EQ(EINVAL, mmap_error(fd, page, PROT_READ, MAP_SHARED, PINDOWN_MMAP_WORDS));
    EXPECT_EQ(EINVAL, mmap_error(fd, whole, PROT_READ, MAP_SHARED, page));
    EXPECT_EQ(-1, mprotect(const_cast<pindown_slot *>(rig.cache.slots), page, PROT_WRITE));
}

TEST(exit_and_sigkill_leave_no_mr) {
    size_t before = device_mrs();
    for (int ending : {0, SIGKILL}) {
        EXPECT_EQ(ending == 0 ? 0 : 128 + ending, in_child([&] {
                      auto *rig = new Rig;
                      return rig->acquire() != 0 ? 1 : raise(ending);
                  }));
        EXPECT_TRUE(eventually([&] { return device_mrs() == before; }));
    }
}

TEST(fdinfo_and_tracepoints_tell_what_happened) {
    if (!in_guest())
        SKIP(return, "it turns tracing on");
    Rig rig;
    Setting tracing("/sys/kernel/debug/tracing/events/pindown/enable", "1");
    ASSERT_EQ(0, rig.acquire());
    rig.cache.release(rig.slot);
    std::string info = read_file("/proc/self/fdinfo/" + std::to_string(rig.cache.fd));
    EXPECT_NE(std::string::npos, info.find("pindown-idle-bytes:\t65536\n"));

    rig.buffer.map();
    ASSERT_EQ(0, rig.acquire());
    rig.cache.release(rig.slot);
    pindown_ioc_flush flush{};
    ASSERT_EQ(0, call(rig.cache.fd, PINDOWN_IOC_FLUSH, flush));
    for (const char *event : {"miss: .*length=65536 access=0x7 kept=1", "invalidate: .*cause=unmap",
                              "evict: .*cause=flush"}) {
        std::string grep =
            "grep -q 'pindown_" + std::string(event) + "' /sys/kernel/debug/tracing/trace";
        EXPECT_EQ(0, system(grep.c_str()));
    }
}

// NOLINTEND(bugprone-suspicious-semicolon)

TEST_HARNESS_MAIN
