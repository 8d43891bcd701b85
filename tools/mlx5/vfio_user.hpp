// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The transport: a PCI function behind QEMU's vfio-user-pci, with one BAR of registers, MSI-X, and
// DMA into the guest's memory, which QEMU shares.
#pragma once

#include "layout.hpp"

#include <array>
#include <map>

namespace pindown::mlx5 {

// What the function can do to its guest.
class Bus {
public:
    static constexpr u32 nr_vectors = 16;

    Bus() { vectors_.fill(-1); }

    // Throws std::out_of_range if the guest has no memory there.
    [[nodiscard]] u8 *dma(u64 address, u64 size) const;
    void interrupt(u32 vector) const;

    void map(u64 address, u64 size, int fd, u64 offset);
    void unmap(u64 address, u64 size);
    void connect_vector(u32 vector, int eventfd);

private:
    std::map<u64, std::span<u8>> memory_;
    std::array<int, nr_vectors> vectors_{};
};

// What the guest can do to the function.
class Function {
public:
    struct Identity {
        u16 vendor, device;
        u32 class_code, bar_size;
    };

    virtual ~Function() = default;
    [[nodiscard]] virtual Identity identity() const = 0;
    virtual u32 read_register(u64 offset) = 0;
    virtual void write_register(u64 offset, std::span<const u8> data) = 0;
    virtual u32 read_control(u32 index) = 0;
    virtual void write_control(u32 index, u32 value) = 0;
    // Does what was waiting and can go on. True if something still waits.
    virtual bool advance() = 0;
};

// Serves the QEMU at the other end of a connected socket, until it hangs up.
void serve(int socket, Bus &bus, Function &function);

} // namespace pindown::mlx5
