// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The rows of the matrix.
#include "coherence/matrix.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

namespace pindown::test {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int fixed_anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
constexpr int move_to = MREMAP_MAYMOVE | MREMAP_FIXED;

// Newer than Debian 12's headers.
constexpr int madv_collapse = 25, madv_soft_offline = 101, madv_guard_install = 102,
              madv_guard_remove = 103;

bool advise(Cell &c, int advice) { return madvise(c.base, c.size, advice) == 0; }
bool protect(Cell &c, int prot) { return mprotect(c.base, c.size, prot) == 0; }

// In another process. _Fork() runs no handler, so a cache cannot pass by flushing itself.
bool elsewhere(const std::function<bool()> &body) {
    pid_t child = _Fork();
    if (child == 0)
        _exit(body() ? 0 : 1);
    return wait_for(child) == 0;
}

// A child that shares the memory copy-on-write until the cell ends.
void fork_and_linger(Cell &c) {
    pid_t child = spawn([] { return pause(); });
    c.cleanup.emplace_back([child] {
        kill(child, SIGKILL);
        wait_for(child);
    });
}

bool attach_segment(Cell &c) {
    int id = shmget(IPC_PRIVATE, c.size, 0600);
    bool attached = shmat(id, c.base, SHM_REMAP) == c.base;
    shmctl(id, IPC_RMID, nullptr);
    return attached;
}

bool raw_remap(Cell &c) {
    return syscall(SYS_munmap, c.base, c.size) == 0 &&
           syscall(SYS_mmap, c.base, c.size, read_write, fixed_anonymous, -1, 0L) != -1;
}

bool remap_in_vfork_child(Cell &c) {
    static std::array<std::byte, 64 * KiB> stack;
    auto body = [](void *cell) {
        auto &memory = *static_cast<Cell *>(cell);
        return fresh(memory.base, memory.size) ? 0 : 1;
    };
    return wait_for(clone(body, stack.end(), CLONE_VM | CLONE_VFORK | SIGCHLD, &c)) == 0;
}

bool shrink_and_grow_heap(Cell &c) {
    return sbrk(0) == c.base + c.size && brk(c.base) == 0 && brk(c.base + c.size) == 0;
}

bool truncate_elsewhere(Cell &c, bool grow_again) {
    return c.fd >= 0 && elsewhere([&] {
               return ftruncate(c.fd, static_cast<off_t>(c.size / 2)) == 0 &&
                      (!grow_again || ftruncate(c.fd, static_cast<off_t>(c.size)) == 0);
           });
}

bool fallocate_elsewhere(Cell &c, int mode) {
    return c.fd >= 0 && elsewhere([&] {
               return fallocate(c.fd, mode, static_cast<off_t>(c.size / 2),
                                static_cast<off_t>(c.unit)) == 0;
           });
}

bool direct_write_elsewhere(Cell &c) {
    return c.fd >= 0 && elsewhere([&] {
               Buffer block(page);
               fill(block.bytes(), 1);
               int fd = open(("/proc/self/fd/" + std::to_string(c.fd)).c_str(), O_RDWR | O_DIRECT);
               return pwrite(fd, block.data(), page, static_cast<off_t>(c.size / 2)) > 0;
           });
}

bool page_out_elsewhere(Cell &c) {
    return elsewhere([&] {
        iovec range{c.base, c.size};
        long parent = syscall(SYS_pidfd_open, getppid(), 0);
        return syscall(SYS_process_madvise, parent, &range, 1, MADV_PAGEOUT, 0) > 0;
    });
}

// As a debugger sets a breakpoint: the write copies the page although it is read-only.
bool poke_elsewhere(Cell &c) {
    if (!advise(c, MADV_DONTNEED) || !protect(c, PROT_READ))
        return false;
    c.cache();
    return elsewhere([&] {
        ptrace(PTRACE_SEIZE, getppid(), 0, 0); // some kernels force a write only for a tracer
        int fd = open(("/proc/" + std::to_string(getppid()) + "/mem").c_str(), O_RDWR);
        return pwrite(fd, "poke", 4, static_cast<off_t>(iova_of(c.middle()))) == 4;
    });
}

bool migrate(Cell &c) {
    void *target = c.middle();
    int node = -1, status = 0;
    syscall(SYS_move_pages, 0, 1, &target, nullptr, &node, 0);
    int other = node == 0 ? 1 : 0;
    return persist(
        [&] { return syscall(SYS_move_pages, 0, 1, &target, &other, &status, MPOL_MF_MOVE) >= 0; });
}

bool split_huge_pages(Cell &c) {
    if (!c.is_huge() || c.unit != page)
        return false;
    std::ostringstream request;
    request << getpid() << ',' << c.base << ',' << c.base + c.size;
    return persist([&] {
        return !!(std::ofstream("/sys/kernel/debug/split_huge_pages")
                  << request.str() << std::flush);
    });
}

bool collapse_huge_pages(Cell &c) {
    if (!split_huge_pages(c))
        return false;
    c.cache();
    return persist([&] { return advise(c, madv_collapse) || errno == EAGAIN || errno == EBUSY; });
}

bool merge_same_pages(Cell &c) {
    auto scans = [] { return std::stol(read_file("/sys/kernel/mm/ksm/full_scans")); };
    if (c.read_only)
        return false;
    memset(c.middle() - 2 * page, 0x5a, 4 * page);
    if (madvise(c.middle() - 2 * page, 4 * page, MADV_MERGEABLE) != 0 ||
        read_file("/proc/self/smaps").find(" mg") == std::string::npos)
        return false;
    Setting running("/sys/kernel/mm/ksm/run", "1");
    long enough = scans() + 4;
    return eventually([&] { return scans() >= enough; });
}

bool guard(Cell &c) { return madvise(c.middle(), page, madv_guard_install) == 0; }

bool discard_through_pidfd(Cell &c) {
    int self = static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0));
    c.cleanup.emplace_back([self] { close(self); });
    std::array<iovec, 2> ranges{{{c.base, c.unit}, {c.middle(), c.unit}}};
    return syscall(SYS_process_madvise, self, ranges.data(), ranges.size(), MADV_DONTNEED, 0) > 0;
}

// The cut makes two mappings of it, which one call then moves.
bool move_two_mappings(Cell &c) {
    return madvise(c.middle(), c.size / 2, MADV_DONTFORK) == 0 &&
           mremap(c.base, c.size, c.size, move_to, spare) == spare && fresh(c.base, c.size);
}

// Sweeps the moment of a discard across the time that a registration takes.
bool discard_during_registration(Cell &c) {
    using Clock = std::chrono::steady_clock;
    constexpr int rounds = 40;
    if (c.base != arena || c.is_huge() || c.fd >= 0 || c.sysv)
        return false;
    Clock::duration miss{};
    for (int round = 0; round < rounds; round++) {
        advise(c, MADV_DONTNEED);
        std::atomic<int> ready = 0;
        auto meet = [&] {
            for (ready++; ready < 2;)
                sched_yield();
            return Clock::now();
        };
        std::thread racer([&, delay = miss * round / rounds] {
            for (auto due = meet() + delay; Clock::now() < due;) {
            }
            advise(c, MADV_DONTNEED);
        });
        auto start = meet();
        c.cache();
        miss = round == 0 ? Clock::now() - start : std::min(miss, Clock::now() - start);
        racer.join();
        c.check();
    }
    return true;
}

} // namespace

std::vector<Change> changes() {
    return {
        {"nothing", [](Cell &) { return true; }, Change::harmless},

        {"munmap", [](Cell &c) { return munmap(c.base, c.size) == 0; }},
        {"munmap of a part", [](Cell &c) { return munmap(c.middle(), c.unit) == 0; }},
        {"munmap, mmap",
         [](Cell &c) { return munmap(c.base, c.size) == 0 && fresh(c.base, c.size); }},
        {"munmap, mmap of a part",
         [](Cell &c) { return munmap(c.middle(), c.unit) == 0 && fresh(c.middle(), c.unit); }},
        {"munmap, mmap as raw system calls", raw_remap},
        {"MAP_FIXED", [](Cell &c) { return fresh(c.base, c.size); }},
        {"MAP_FIXED over a part", [](Cell &c) { return fresh(c.middle() - c.unit, c.unit); }},
        {"MAP_FIXED, same file, other offset",
         [](Cell &c) {
             return c.fd >= 0 && mmap(c.base, c.size, read_write, MAP_SHARED | MAP_FIXED, c.fd,
                                      static_cast<off_t>(c.size)) == c.base;
         }},
        {"MAP_FIXED by a vfork child", remap_in_vfork_child},
        {"remap_file_pages",
         [](Cell &c) { return remap_file_pages(c.middle(), c.unit, 0, 0, 0) == 0; }},
        {"shmat with SHM_REMAP", attach_segment},
        {"shmdt, shmat", [](Cell &c) { return c.sysv && shmdt(c.base) == 0 && attach_segment(c); }},
        {"brk down and up", shrink_and_grow_heap},

        {"mremap away, mmap",
         [](Cell &c) {
             return mremap(c.base, c.size, c.size, move_to, spare) == spare &&
                    fresh(c.base, c.size);
         }},
        {"mremap onto it",
         [](Cell &c) {
             return fresh(spare, c.size) &&
                    mremap(spare, c.size, c.size, move_to, c.base) == c.base;
         }},
        {"mremap of two mappings away, mmap", move_two_mappings, Change::none,
         "mremap() across mappings"},
        {"mremap smaller and larger",
         [](Cell &c) {
             return mremap(c.base, c.size, c.size / 2, 0) == c.base &&
                    mremap(c.base, c.size / 2, c.size, 0) == c.base;
         }},
        {"mremap larger in place",
         [](Cell &c) { return c.base == arena && mremap(c.base, c.size, 2 * c.size, 0) == c.base; },
         Change::harmless},
        {"MREMAP_DONTUNMAP",
         [](Cell &c) {
             return syscall(SYS_mremap, c.base, c.size, c.size, move_to | MREMAP_DONTUNMAP,
                            spare) != -1;
         }},
        {"mremap to an alias, MADV_REMOVE there",
         [](Cell &c) {
             return mremap(c.base, 0, c.size, move_to, spare) == spare &&
                    madvise(spare, c.size, MADV_REMOVE) == 0;
         }},

        {"MADV_DONTNEED", [](Cell &c) { return advise(c, MADV_DONTNEED); }},
        {"MADV_DONTNEED of a part",
         [](Cell &c) { return madvise(c.middle(), c.unit, MADV_DONTNEED) == 0; }},
        {"MADV_DONTNEED_LOCKED", [](Cell &c) { return advise(c, MADV_DONTNEED_LOCKED); },
         Change::none, "MADV_DONTNEED_LOCKED"},
        {"MADV_DONTNEED by process_madvise", discard_through_pidfd, Change::none,
         "process_madvise() with any advice"},
        {"MADV_GUARD_INSTALL", guard, Change::none, "guard regions"},
        {"MADV_GUARD_INSTALL and MADV_GUARD_REMOVE",
         [](Cell &c) { return guard(c) && madvise(c.middle(), page, madv_guard_remove) == 0; },
         Change::none, "guard regions"},
        {"MADV_FREE, reclaim",
         [](Cell &c) {
             return advise(c, MADV_FREE) && persist([&] { return advise(c, MADV_PAGEOUT); });
         }},
        {"MADV_REMOVE", [](Cell &c) { return advise(c, MADV_REMOVE); }},
        {"first write to untouched pages",
         [](Cell &c) {
             bool untouched = discard(c.base, c.size);
             c.cache();
             return untouched;
         }},

        {"truncate by another process", [](Cell &c) { return truncate_elsewhere(c, false); }},
        {"truncate and extend by another process",
         [](Cell &c) { return truncate_elsewhere(c, true); }},
        {"hole punched by another process",
         [](Cell &c) {
             return fallocate_elsewhere(c, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
         }},
        {"range collapsed by another process",
         [](Cell &c) { return fallocate_elsewhere(c, FALLOC_FL_COLLAPSE_RANGE); }, Change::none,
         "a file system with FALLOC_FL_COLLAPSE_RANGE"},
        {"O_DIRECT write by another process", direct_write_elsewhere},
        {"MADV_REMOVE by another process",
         [](Cell &c) { return elsewhere([&] { return advise(c, MADV_REMOVE); }); }},
        {"/proc/PID/mem write by another process", poke_elsewhere},

        {"fork, the child writes",
         [](Cell &c) {
             return in_child([&] {
                        c.fill_window(2);
                        return 0;
                    }) == 0;
         }},
        {"fork, the parent writes",
         [](Cell &c) {
             fork_and_linger(c);
             c.fill_window(3);
             return true;
         }},
        {"cached while shared with a child",
         [](Cell &c) {
             advise(c, MADV_DONTNEED);
             c.fill_window(4);
             fork_and_linger(c);
             c.cache();
             return true;
         }},
        // NOLINTNEXTLINE(cert-env33-c): the call under test
        {"system()", [](Cell &c) { return c.fd < 0 && system("") == 0; }, Change::harmless},

        {"mprotect to read-only", [](Cell &c) { return protect(c, PROT_READ); }},
        {"mprotect of a part to none",
         [](Cell &c) { return mprotect(c.middle(), c.unit, PROT_NONE) == 0; }},
        {"mprotect there and back",
         [](Cell &c) { return protect(c, PROT_NONE) && protect(c, read_write); },
         Change::write_protect},
        {"mprotect of a neighbour",
         [](Cell &c) { return mprotect(c.middle() + page, page, PROT_NONE) == 0; },
         Change::harmless},
        {"munmap and MADV_DONTNEED of neighbours",
         [](Cell &c) {
             return munmap(c.middle() + page, page) == 0 &&
                    madvise(c.middle() - 2 * page, page, MADV_DONTNEED) == 0;
         },
         Change::harmless},
        {"mlock, munlock",
         [](Cell &c) {
             return syscall(SYS_mlock, c.base, c.size) == 0 &&
                    syscall(SYS_munlock, c.base, c.size) == 0;
         },
         Change::harmless},
        {"soft-dirty bits cleared",
         [](Cell &) {
             write_file("/proc/self/clear_refs", "4");
             return true;
         }},

        {"migration to another node", migrate, Change::none, "a second NUMA node"},
        {"compaction",
         [](Cell &) {
             write_file("/proc/sys/vm/compact_memory", "1");
             return true;
         },
         Change::node_wide},
        {"huge page split", split_huge_pages, Change::node_wide, "split_huge_pages by address"},
        {"huge page collapse", collapse_huge_pages, Change::node_wide, "MADV_COLLAPSE"},
        {"KSM merge", merge_same_pages, Change::node_wide},
        {"cached while merged by KSM",
         [](Cell &c) {
             if (!advise(c, MADV_DONTNEED) || !merge_same_pages(c))
                 return false;
             c.cache();
             return true;
         },
         Change::node_wide},
        {"swap", [](Cell &c) { return persist([&] { return advise(c, MADV_PAGEOUT); }); }},
        {"swap by another process", page_out_elsewhere, Change::none, "process_madvise()"},
        {"soft offline",
         [](Cell &c) {
             return !c.is_huge() && persist([&] {
                 return madvise(c.middle(), page, madv_soft_offline) == 0 || errno == EBUSY ||
                        errno == EIO;
             });
         },
         Change::node_wide, "CONFIG_MEMORY_FAILURE"},

        {"MADV_DONTNEED racing a registration", discard_during_registration},
    };
}

} // namespace pindown::test
