// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "hooks.hpp"

#include "loader/loader.hpp"

#include <array>
#include <atomic>

namespace pindown::guard::hooks {
namespace {

constexpr std::array patched_names{"mmap", "munmap", "mremap", "madvise", "shmat", "shmdt", "brk"};
std::array<Range, patched_names.size()> patched;

struct Heard {
    std::atomic<uintptr_t> start, end;
};

std::array<Heard, 256> latest;
std::atomic<uint64_t> nr_heard;

// The event starts with the address and the size.
void hear_ucx(int /*type*/, const uintptr_t *event, void * /*unused*/) {
    heard({event[0], event[0] + event[1]});
}

} // namespace

void prepare() {
    constexpr int vm_unmapped = 1 << 17, install_no_hooks = 1 << 24;
    static std::atomic_flag done;
    if (done.test_and_set())
        return;
    const loader::Library libc = loader::library_with("gnu_get_libc_version");
    for (size_t i = 0; i < patched.size(); i++)
        patched[i] = Range::of(libc.find(patched_names[i]), libc.size_of(patched_names[i]));
    constexpr const char *listen = "ucm_set_event_handler";
    if (auto *call = loader::library_with(listen).find<int(int, int, void *, void *)>(listen))
        call(vm_unmapped | install_no_hooks, 1000, reinterpret_cast<void *>(hear_ucx), nullptr);
}

void heard(Range range) {
    Heard &slot = latest[nr_heard++ % latest.size()];
    slot.start = range.start;
    slot.end = range.end;
}

uint64_t now() { return nr_heard; }

bool saw(Range range, uint64_t since) {
    const uint64_t until = now();
    if (until - since > latest.size())
        return true;
    for (; since != until; since++)
        if (const Heard &slot = latest[since % latest.size()];
            range.overlaps({slot.start, slot.end}))
            return true;
    return false;
}

bool are_at(uintptr_t instruction) {
    return std::ranges::any_of(patched, [&](Range function) {
        return function.overlaps({instruction, instruction + 1});
    });
}

} // namespace pindown::guard::hooks
