// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A static program that uses /dev/pindown on its parent's PD, and remaps by raw system calls.
// It reads a pindown_ioc_attach, then twice: writes its buffer's address and rkey, and waits.
#include <fcntl.h>
#include <linux/pindown.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>

int main() {
    const size_t page = getpagesize();
    constexpr uint32_t remote_read = 4;
    void *buffer = mmap(nullptr, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto address = reinterpret_cast<uintptr_t>(buffer);

    pindown_ioc_attach attach{};
    int fd = open("/dev/pindown", O_RDWR);
    if (read(0, &attach, sizeof attach) != sizeof attach || ioctl(fd, PINDOWN_IOC_ATTACH, &attach))
        return 1;
    constexpr size_t table = PINDOWN_MAX_SLOTS * sizeof(pindown_slot);
    auto *slots = static_cast<pindown_slot *>(
        mmap(nullptr, table, PROT_READ, MAP_SHARED, fd, PINDOWN_MMAP_SLOTS));

    for (char letter : {'a', 'b'}) {
        syscall(SYS_munmap, address, page);
        syscall(SYS_mmap, address, page, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0L);
        memset(buffer, letter, page);
        pindown_ioc_acquire acquire{sizeof acquire, 0, address, page, address,
                                    remote_read,    0, 0,       0};
        if (ioctl(fd, PINDOWN_IOC_ACQUIRE, &acquire) != 0)
            return 2;
        std::array<uint64_t, 2> reply{address, slots[acquire.slot].rkey};
        if (write(0, &reply, sizeof reply) != sizeof reply || read(0, &letter, 1) != 1)
            return 3;
    }
    // Keys that are held at exit would stay, as plain MRs do, and keep the parent's PD busy.
    return munmap(slots, table) == 0 && close(fd) == 0 ? 0 : 4;
}
