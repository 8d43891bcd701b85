// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A stand-in for /dev/pindown, so that the built library and shim can hit on a CPU that is not
// emulated. It lays the table out as the module does, and neither watches nor pins anything.
// Every ACQUIRE counts as a registration, so that zero means "no system call".
#include <fcntl.h>
#include <linux/pindown.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstring>
#include <map>
#include <mutex>

namespace {

constexpr size_t array_bytes = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);
constexpr size_t file_bytes = PINDOWN_MMAP_WORDS + array_bytes;

// The process has one cache at a time.
class Cache {
public:
    int attach(int fd) {
        *this = {};
        void *file = MAP_FAILED;
        if (ftruncate(fd, file_bytes) == 0)
            file = mmap(nullptr, file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (file == MAP_FAILED)
            return errno;
        header_ = static_cast<pindown_header *>(file);
        slots_ = static_cast<pindown_slot *>(file);
        words_ = static_cast<pindown_word *>(file) + PINDOWN_MMAP_WORDS / sizeof(pindown_word);
        header_->nr_slots = 1;
        header_->policy = PINDOWN_POLICY_EXACT;
        words_[0].value = PINDOWN_WORD_DEAD;
        return 0;
    }

    void detach() { munmap(header_, file_bytes); }

    void configure(const pindown_ioc_configure &command) { header_->policy = command.policy; }

    int acquire(pindown_ioc_acquire &command) {
        pindown_slot want{};
        want.start = command.start;
        want.end = command.start + command.length;
        want.access = command.access;
        if ((want.access & PINDOWN_ACCESS_REMOTE) != 0 && header_->policy == PINDOWN_POLICY_EXACT) {
            want.access |= PINDOWN_ACCESS_EXACT;
        } else {
            uint64_t page = sysconf(_SC_PAGESIZE);
            want.start -= want.start % page;
            want.end += -want.end % page;
        }

        auto found = by_end_.lower_bound(want.end);
        if (found == by_end_.end() || slots_[found->second].start > want.start) {
            if (header_->nr_slots == command.mapped_slots)
                return ENOSPC;
            want.lkey = want.rkey = want.serial = header_->nr_slots++;
            want.plain_access = want.access;
            want.margin = 63;
            slots_[want.lkey] = want;
            found = by_end_.insert_or_assign(want.end, want.lkey).first;
        }
        acquires_++;
        command.slot = found->second;
        command.start = command.iova = slots_[command.slot].start;
        command.length = slots_[command.slot].end - command.start;
        std::atomic_ref(words_[command.slot].value) += PINDOWN_WORD_HOLDER;
        return 0;
    }

    void flush() {
        for (auto [end, slot] : by_end_) {
            std::atomic_ref(words_[slot].value) |= PINDOWN_WORD_DEAD;
            slots_[slot].serial = 0;
        }
        by_end_.clear();
    }

    int query(pindown_ioc_query &command) const {
        if (command.flags == PINDOWN_QUERY_NEXT && command.id != 0)
            return ESRCH;
        command.id = 1;
        command.pid = getpid();
        command.counters.registrations = acquires_;
        return 0;
    }

private:
    pindown_header *header_ = nullptr;
    pindown_slot *slots_ = nullptr;
    pindown_word *words_ = nullptr;
    std::map<uint64_t, uint32_t> by_end_;
    uint64_t acquires_ = 0;
};

int serve(int fd, unsigned long request, void *argument) {
    static std::mutex lock;
    static auto &cache = *new Cache; // the shim calls at exit
    std::scoped_lock locked(lock);
    switch (request) {
    case PINDOWN_IOC_ATTACH:
        return cache.attach(fd);
    case PINDOWN_IOC_DETACH:
        cache.detach();
        return 0;
    case PINDOWN_IOC_CONFIGURE:
        cache.configure(*static_cast<pindown_ioc_configure *>(argument));
        return 0;
    case PINDOWN_IOC_ACQUIRE:
        return cache.acquire(*static_cast<pindown_ioc_acquire *>(argument));
    case PINDOWN_IOC_FLUSH:
        cache.flush();
        return 0;
    case PINDOWN_IOC_QUERY:
        return cache.query(*static_cast<pindown_ioc_query *>(argument));
    default:
        return ENOTTY;
    }
}

} // namespace

extern "C" int open(const char *path, int flags, ...) {
    if (strcmp(path, "/dev/pindown") == 0) {
        int fd = memfd_create("pindown", MFD_CLOEXEC);
        fcntl(fd, F_SETFL, flags);
        return fd;
    }
    va_list more;
    va_start(more, flags);
    mode_t mode = va_arg(more, mode_t);
    va_end(more);
    return openat(AT_FDCWD, path, flags, mode);
}

extern "C" int ioctl(int fd, unsigned long request, void *argument) {
    if (_IOC_TYPE(request) != PINDOWN_IOC_TYPE)
        return static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
    int error = serve(fd, request, argument);
    if (error != 0)
        errno = error;
    return error != 0 ? -1 : 0;
}
