// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The rows of the matrix that use userfaultfd.
#include "coherence/matrix.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <atomic>
#include <thread>

namespace pindown::test {
namespace {

// Newer than Debian 12's headers.
struct UffdMove {
    uint64_t dst, src, len, mode;
    int64_t moved;
};
struct PagemapScan {
    uint64_t size, flags, start, end, rest[8];
};
using UffdResolve = uffdio_zeropage;
constexpr unsigned long uffdio_move = _IOWR(UFFDIO, 0x05, UffdMove);
constexpr unsigned long uffdio_poison = _IOWR(UFFDIO, 0x08, UffdResolve);
constexpr unsigned long uffdio_rwprotect = _IOWR(UFFDIO, 0x09, uffdio_writeprotect);
constexpr unsigned long pagemap_scan = _IOWR('f', 16, PagemapScan);
constexpr uint64_t mode_rwp = 1 << 3, scan_write_protects = 1;
constexpr uint64_t feature_wp_async = 1 << 15, feature_rwp = 1 << 17, feature_rwp_async = 1 << 18;

// Gives -1 if the memory cannot be watched in this mode.
int watch(Cell &c, uint64_t mode, uint64_t features) {
    int fd = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK));
    c.cleanup.emplace_back([fd] { close(fd); });
    uffdio_api api{UFFD_API, features, 0};
    uffdio_register range{{iova_of(c.base), c.size}, mode, 0};
    return ioctl(fd, UFFDIO_API, &api) == 0 && ioctl(fd, UFFDIO_REGISTER, &range) == 0 ? fd : -1;
}

bool supply(int uffd, std::byte *at, size_t size) {
    uffdio_copy copy{iova_of(at), iova_of(spare), size, 0, 0};
    return fresh(spare, size) && ioctl(uffd, UFFDIO_COPY, &copy) == 0;
}

bool uffd_copy(Cell &c) {
    int uffd = watch(c, UFFDIO_REGISTER_MODE_MISSING, UFFD_FEATURE_SIGBUS);
    return uffd >= 0 && discard(c.middle(), c.unit) && supply(uffd, c.middle(), c.unit);
}

// Both kinds of protection take the same argument.
bool uffd_protect(Cell &c, uint64_t mode, uint64_t features, unsigned long request) {
    int uffd = watch(c, mode, features);
    uffdio_writeprotect range{{iova_of(c.base), c.size}, UFFDIO_WRITEPROTECT_MODE_WP};
    return uffd >= 0 && ioctl(uffd, request, &range) == 0;
}

bool uffd_move(Cell &c) {
    Cell target{};
    target.base = spare;
    fresh(spare, target.size);
    int uffd = watch(target, UFFDIO_REGISTER_MODE_MISSING, 0);
    c.cleanup.push_back(target.cleanup.front());
    UffdMove move{iova_of(spare), iova_of(c.middle()), page, 0, 0};
    return persist(
        [&] { return ioctl(uffd, uffdio_move, &move) == 0 || errno == EBUSY || errno == EEXIST; });
}

// Empties a page, and resolves the fault that would follow with this request.
bool uffd_resolve(Cell &c, uint64_t mode, unsigned long request) {
    int uffd = watch(c, mode, UFFD_FEATURE_SIGBUS);
    UffdResolve range{{iova_of(c.middle()), c.unit}, 0, 0};
    bool emptied = mode == UFFDIO_REGISTER_MODE_MINOR
                       ? madvise(c.middle(), c.unit, MADV_DONTNEED) == 0
                       : discard(c.middle(), c.unit);
    return uffd >= 0 && emptied && ioctl(uffd, request, &range) == 0;
}

// With no handler: the kernel lifts the protection at the next write, and notes the page.
bool scan_and_write_protect(Cell &c) {
    if (watch(c, UFFDIO_REGISTER_MODE_WP, feature_wp_async) < 0)
        return false;
    int pagemap = open("/proc/self/pagemap", O_RDONLY);
    c.cleanup.emplace_back([pagemap] { close(pagemap); });
    PagemapScan scan{
        sizeof scan, scan_write_protects, iova_of(c.base), iova_of(c.base + c.size), {}};
    return ioctl(pagemap, pagemap_scan, &scan) >= 0;
}

// Stalls a registration on its second page, and discards its first, which it has pinned by then.
bool discard_under_stalled_registration(Cell &c) {
    if (c.is_huge() || !discard(c.middle(), page))
        return false;
    int uffd = watch(c, UFFDIO_REGISTER_MODE_MISSING, 0);
    if (uffd < 0)
        return false;
    std::atomic<bool> over = false;
    bool stalled = false;
    std::thread handler([&] {
        pollfd fault{uffd, POLLIN, 0};
        while (!over && !stalled)
            stalled = poll(&fault, 1, 2) > 0;
        if (stalled)
            fresh(c.middle() - page, page);
        uffdio_range all{iova_of(c.base), c.size};
        ioctl(uffd, UFFDIO_UNREGISTER, &all);
    });
    c.cache();
    over = true;
    handler.join();
    return stalled;
}

} // namespace

std::vector<Change> userfaultfd_changes() {
    constexpr uint64_t missing = UFFDIO_REGISTER_MODE_MISSING, sigbus = UFFD_FEATURE_SIGBUS;
    auto resolve = [](uint64_t mode, unsigned long request) {
        return [=](Cell &c) { return uffd_resolve(c, mode, request); };
    };
    auto protect = [](uint64_t mode, uint64_t features, unsigned long request) {
        return [=](Cell &c) { return uffd_protect(c, mode, features, request); };
    };
    return {
        {"UFFDIO_COPY", uffd_copy, Change::none, "userfaultfd"},
        {"UFFDIO_ZEROPAGE", resolve(missing, UFFDIO_ZEROPAGE), Change::none, "userfaultfd"},
        {"UFFDIO_CONTINUE", resolve(UFFDIO_REGISTER_MODE_MINOR, UFFDIO_CONTINUE), Change::none,
         "userfaultfd's minor faults"},
        {"UFFDIO_POISON", resolve(missing, uffdio_poison), Change::none, "UFFDIO_POISON"},
        {"UFFDIO_WRITEPROTECT", protect(UFFDIO_REGISTER_MODE_WP, sigbus, UFFDIO_WRITEPROTECT),
         Change::none, "userfaultfd's write protection"},
        {"PAGEMAP_SCAN write-protects", scan_and_write_protect, Change::none,
         "UFFD_FEATURE_WP_ASYNC"},
        {"UFFDIO_RWPROTECT", protect(mode_rwp, feature_rwp | sigbus, uffdio_rwprotect),
         Change::none, "UFFD_FEATURE_RWP"},
        {"UFFDIO_RWPROTECT, asynchronous",
         protect(mode_rwp, feature_rwp | feature_rwp_async, uffdio_rwprotect), Change::none,
         "UFFD_FEATURE_RWP_ASYNC"},
        {"UFFDIO_MOVE", uffd_move, Change::none, "UFFDIO_MOVE"},
        {"MAP_FIXED under a stalled registration", discard_under_stalled_registration, Change::none,
         "userfaultfd for faults during pinning"},
    };
}

} // namespace pindown::test
