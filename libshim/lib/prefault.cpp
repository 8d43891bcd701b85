// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A registration faults and zeroes each missing page in turn, which for a fresh pool takes minutes.
// So several threads bring the pages in first. Whatever goes wrong here is left for the
// registration to meet again, and to report.
#include "base/base.hpp"
#include "cache.hpp"
#include "lib.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>

namespace pindown {
namespace {

// A chunk is whole huge pages. A thread holds the mmap lock for one, so munmap() waits no longer.
constexpr size_t chunk = 4 << 20, least_for_a_thread = 32 << 20, most_helpers = 63;
constexpr int populate_write = 23; // MADV_POPULATE_WRITE, from Linux 5.14

struct Pool {
    uintptr_t start, end;
    std::atomic<uintptr_t> next;
    cpu_set_t cpus;
    bool must_bind;  // a helper to those
    PlainMutex gate; // held while threads are made, which needs the mmap lock for writing
};

// By samples, so that a pool which is resident pays next to nothing. Not by mincore(), for which
// systemd's usual seccomp filter kills a service.
size_t estimate_missing(const Pool &pool) {
    constexpr size_t samples = 8;
    constexpr uint64_t present = uint64_t{1} << 63;
    const size_t part = (pool.end - pool.start) / samples;
    const int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    size_t missing = 0;
    for (uintptr_t at = pool.start + part / 2; at < pool.end; at += part)
        if (uint64_t entry = 0; pread(fd, &entry, sizeof entry,
                                      static_cast<off_t>(at / getpagesize() * sizeof entry)) > 0 &&
                                (entry & present) == 0)
            missing += part;
    close(fd);
    return missing;
}

// A page goes to the NUMA node of the CPU that faults it, so only the caller's own node may help.
bool find_cpus(Pool &pool) {
    cpu_set_t &cpus = pool.cpus;
    unsigned node = 0;
    std::array<char, 512> text{};
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || getcpu(nullptr, &node) != 0)
        return false;
    snprintf(text.data(), text.size(), "/sys/devices/system/node/node%u/cpulist", node);
    const int fd = open(text.data(), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    text = {};
    std::ignore = read(fd, text.data(), text.size() - 1);
    close(fd);

    // Such as "0-15,64-79". A number at the very end may have been cut off.
    CPU_ZERO(&cpus);
    for (char *rest = text.data(); *rest >= '0' && *rest <= '9'; rest++) {
        const unsigned long first = strtoul(rest, &rest, 10),
                            last = *rest == '-' ? strtoul(rest + 1, &rest, 10) : first;
        if (*rest == '\0')
            break;
        for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, &cpus);
    }
    CPU_AND(&cpus, &cpus, &allowed);
    pool.must_bind = !CPU_EQUAL(&cpus, &allowed);
    // A seccomp filter may kill for that call too.
    return CPU_COUNT(&cpus) > 1 && (!pool.must_bind || prctl(PR_GET_SECCOMP) <= 0);
}

void populate(Pool &pool) {
    for (uintptr_t at = 0; (at = pool.next.fetch_add(chunk)) < pool.end;) {
        const uintptr_t start = std::max(at, pool.start), end = std::min(at + chunk, pool.end);
        if (madvise(std::bit_cast<void *>(start), end - start, populate_write) != 0)
            pool.next = pool.end;
    }
}

void help(void *argument) {
    auto &pool = *static_cast<Pool *>(argument);
    pool.gate.lock();
    pool.gate.unlock();
    if (!pool.must_bind || sched_setaffinity(0, sizeof pool.cpus, &pool.cpus) == 0)
        populate(pool);
}

[[gnu::noinline]] void prefault(Wanted wanted) {
    const auto addr = reinterpret_cast<uintptr_t>(wanted.addr),
               start = addr & -static_cast<size_t>(getpagesize());
    Pool pool{start, addr + wanted.length, start & -chunk, {}, false, {}};
    const NoCancel no_cancel;
    const size_t worth = pool.end > start ? estimate_missing(pool) / least_for_a_thread : 0;
    // A registration that verbs will refuse at once must not fill the memory first.
    if (worth < 2 || !find_cpus(pool) || madvise(nullptr, 0, populate_write) != 0 ||
        !can_pin(wanted))
        return;

    std::array<pthread_t, most_helpers> helpers{};
    const size_t most =
        std::min({worth - 1, static_cast<size_t>(CPU_COUNT(&pool.cpus)) - 1, most_helpers});
    size_t started = 0;
    pool.gate.lock();
    while (started < most && start_thread<help>(&helpers[started], &pool))
        started++;
    pool.gate.unlock();
    if (started != 0)
        populate(pool);
    for (const pthread_t helper : std::span(helpers).first(started))
        pthread_join(helper, nullptr);
}

} // namespace
} // namespace pindown

// Pages that are only to be read need not be the process's own, so those are left alone.
void pindown_private_prefault(const void *addr, size_t length, uint64_t iova, unsigned access) {
    using namespace pindown;
    if (length < 2 * least_for_a_thread || (access & IBV_ACCESS_LOCAL_WRITE) == 0 ||
        (access & ~(PINDOWN_ACCESS_CACHEABLE | IBV_ACCESS_MW_BIND)) != 0)
        return;
    const int error = errno;
    prefault({addr, length, iova, access});
    errno = error;
}
