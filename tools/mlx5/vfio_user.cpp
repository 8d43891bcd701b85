// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// QEMU's docs/interop/vfio-user.rst has the protocol.
#include "vfio_user.hpp"

#include "controls.h"
#include "faults.hpp"

#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

namespace pindown::mlx5 {

u8 *Bus::dma(u64 address, u64 size) const {
    if (auto after = memory_.upper_bound(address); after != memory_.begin()) {
        const auto &[start, bytes] = *--after;
        if (address - start < bytes.size() && size <= bytes.size() - (address - start))
            return &bytes[address - start];
    }
    throw std::out_of_range("DMA outside the guest's memory, at " + std::to_string(address));
}

void Bus::interrupt(u32 vector) const {
    if (vectors_.at(vector) >= 0)
        eventfd_write(vectors_[vector], 1);
}

void Bus::map(u64 address, u64 size, int fd, u64 offset) {
    void *bytes =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
    if (bytes == MAP_FAILED)
        fault("cannot map the guest's memory: %s", strerror(errno));
    else
        memory_[address] = {static_cast<u8 *>(bytes), size};
    close(fd);
}

void Bus::unmap(u64 address, u64 size) {
    auto next = memory_.lower_bound(address);
    for (; next != memory_.end() && next->first - address < size; next = memory_.erase(next))
        munmap(next->second.data(), next->second.size());
}

void Bus::connect_vector(u32 vector, int eventfd) {
    if (const int old = std::exchange(vectors_.at(vector), eventfd); old >= 0)
        close(old);
}

namespace {

constexpr u32 register_bar = 0, msix_bar = 2, msix_bar_size = 4096;

class ConfigSpace {
public:
    explicit ConfigSpace(Function::Identity identity) {
        constexpr u32 msix = 0x40, pending_bits = 0x800;
        define(PCI_VENDOR_ID, identity.device << 16 | identity.vendor, 0);
        define(PCI_COMMAND, PCI_STATUS_CAP_LIST << 16,
               PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE);
        define(PCI_CLASS_REVISION, identity.class_code << 8, 0);
        define(PCI_BASE_ADDRESS_0, 0, -identity.bar_size);
        define(PCI_BASE_ADDRESS_2, 0, -msix_bar_size);
        define(PCI_CAPABILITY_LIST, msix, 0);
        define(msix, (Bus::nr_vectors - 1) << 16 | PCI_CAP_ID_MSIX,
               u32{PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL} << 16);
        define(msix + PCI_MSIX_TABLE, msix_bar, 0);
        define(msix + PCI_MSIX_PBA, pending_bits | msix_bar, 0);
    }

    void access(u64 offset, std::span<u8> data, bool write) {
        for (size_t i = 0; i < data.size() && offset + i < bytes_.size(); i++) {
            u8 &byte = bytes_[offset + i];
            if (write)
                byte ^= (byte ^ data[i]) & writable_[offset + i];
            else
                data[i] = byte;
        }
    }

private:
    void define(u32 offset, u32 value, u32 writable) {
        memcpy(&bytes_[offset], &value, sizeof value);
        memcpy(&writable_[offset], &writable, sizeof writable);
    }

    std::array<u8, PCI_CFG_SPACE_SIZE> bytes_{}, writable_{};
};

struct Message {
    enum Command : u16 {
        version = 1,
        dma_map,
        dma_unmap,
        device_info,
        region_info,
        irq_info = 7,
        set_irqs,
        region_read,
        region_write,
        device_reset = 13,
    };
    enum Flag : u32 { is_reply = 1, wants_no_reply = 0x10, is_error = 0x20 };

    struct Header {
        u16 id, command;
        u32 size, flags, error;
    } header{};
    Bytes body;
    std::vector<int> fds;

    // The body, made at least that long.
    template <typename Struct>
    Struct &as() {
        body.resize(std::max(body.size(), sizeof(Struct)));
        return *reinterpret_cast<Struct *>(body.data());
    }
};

struct DmaRange {
    u32 size, flags;
    u64 file_offset, address, length;
};

struct RegionAccess {
    u64 offset;
    u32 region, count;
};

class Server {
public:
    Server(int socket, Bus &bus, Function &function)
        : socket_(socket), bus_(bus), function_(function), config_(function.identity()) {}

    // False once QEMU has gone.
    bool answer() {
        Message message;
        if (!receive(message))
            return false;
        handle(message);
        return (message.header.flags & Message::wants_no_reply) != 0 || reply(message);
    }

private:
    bool receive(Message &message) const {
        alignas(cmsghdr) char control[CMSG_SPACE(Bus::nr_vectors * sizeof(int))];
        iovec first{&message.header, sizeof message.header};
        msghdr received{nullptr, 0, &first, 1, control, sizeof control, 0};
        if (recvmsg(socket_, &received, MSG_WAITALL) != sizeof message.header)
            return false;
        if (cmsghdr *rights = CMSG_FIRSTHDR(&received)) {
            const auto *fds = reinterpret_cast<int *>(CMSG_DATA(rights));
            message.fds.assign(fds, fds + (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        }
        message.body.resize(message.header.size - sizeof message.header);
        return message.body.empty() || recv(socket_, message.body.data(), message.body.size(),
                                            MSG_WAITALL) == std::ssize(message.body);
    }

    bool reply(Message &message) const {
        Message::Header &header = message.header;
        header.flags =
            header.error == 0 ? Message::is_reply : Message::is_reply | Message::is_error;
        header.size = sizeof header + message.body.size();
        iovec parts[] = {{&header, sizeof header}, {message.body.data(), message.body.size()}};
        const msghdr whole{nullptr, 0, parts, std::size(parts), nullptr, 0, 0};
        return sendmsg(socket_, &whole, MSG_NOSIGNAL) > 0;
    }

    // The message becomes its own reply.
    void handle(Message &message) {
        switch (message.header.command) {
        case Message::version: {
            constexpr char offer[] = R"({"capabilities":{"max_msg_fds":16,"max_dma_maps":65535}})";
            message.body.resize(2 * sizeof(u16)); // QEMU's own version numbers
            message.body.insert(message.body.end(), std::begin(offer), std::end(offer));
            return;
        }
        case Message::dma_map:
            // Only ROMs come without a file.
            if (const auto &range = message.as<DmaRange>(); !message.fds.empty())
                bus_.map(range.address, range.length, message.fds[0], range.file_offset);
            return message.body.clear();
        case Message::dma_unmap: {
            const auto &range = message.as<vfio_iommu_type1_dma_unmap>();
            return bus_.unmap(range.iova, range.size);
        }
        case Message::device_info: {
            using Info = std::array<u32, 4>; // the start of a vfio_device_info
            message.as<Info>() = {sizeof(Info), VFIO_DEVICE_FLAGS_PCI, VFIO_PCI_NUM_REGIONS,
                                  VFIO_PCI_NUM_IRQS};
            return;
        }
        case Message::region_info:
            message.body.resize(sizeof(vfio_region_info));
            return describe(message.as<vfio_region_info>());
        case Message::irq_info: {
            auto &info = message.as<vfio_irq_info>();
            info.flags = VFIO_IRQ_INFO_EVENTFD;
            // QEMU warns of a function that could report no error.
            info.count = info.index == VFIO_PCI_MSIX_IRQ_INDEX  ? Bus::nr_vectors
                         : info.index == VFIO_PCI_ERR_IRQ_INDEX ? 1
                                                                : 0;
            return;
        }
        case Message::set_irqs:
            connect_vectors(message.as<vfio_irq_set>(), message.fds);
            return message.body.clear();
        case Message::region_read:
        case Message::region_write:
            return access_region(message, message.header.command == Message::region_write);
        case Message::device_reset:
            return;
        default:
            message.header.error = ENOTSUP;
            return message.body.clear();
        }
    }

    void describe(vfio_region_info &info) const {
        info.argsz = sizeof info;
        info.size = info.index == register_bar                   ? function_.identity().bar_size
                    : info.index == msix_bar                     ? msix_bar_size
                    : info.index == VFIO_PCI_CONFIG_REGION_INDEX ? PCI_CFG_SPACE_SIZE
                                                                 : 0;
        info.flags = info.size == 0 ? 0 : VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
    }

    // A count of zero disconnects them all.
    void connect_vectors(const vfio_irq_set &set, const std::vector<int> &fds) {
        if (set.index != VFIO_PCI_MSIX_IRQ_INDEX)
            return;
        for (u32 i = 0; i < (set.count == 0 ? Bus::nr_vectors : set.count); i++)
            bus_.connect_vector(set.start + i, i < fds.size() ? fds[i] : -1);
    }

    void access_region(Message &message, bool write) {
        const RegionAccess access = message.as<RegionAccess>();
        message.body.resize(sizeof access + access.count);
        const std::span data = std::span(message.body).subspan(sizeof access);
        if (access.region == VFIO_PCI_CONFIG_REGION_INDEX)
            access_config(access.offset, data, write);
        else if (access.region == register_bar && write)
            function_.write_register(access.offset, data);
        else if (access.region == register_bar && data.size() == sizeof(u32))
            store(data.data(), data.size(), function_.read_register(access.offset));
        if (write)
            message.body.resize(sizeof access);
    }

    void access_config(u64 offset, std::span<u8> data, bool write) {
        const u64 control = (offset - MODEL_CONTROLS_OFFSET) / sizeof(u32);
        if (control >= MODEL_NR_CONTROLS || data.size() != sizeof(u32))
            return config_.access(offset, data, write);
        u32 &value = *reinterpret_cast<u32 *>(data.data());
        if (write)
            function_.write_control(control, value);
        else
            value = function_.read_control(control);
    }

    int socket_;
    Bus &bus_;
    Function &function_;
    ConfigSpace config_;
};

} // namespace

void serve(int socket, Bus &bus, Function &function) {
    constexpr int retry_ms = 1;
    Server server(socket, bus, function);
    pollfd readable{socket, POLLIN, 0};
    while (poll(&readable, 1, function.advance() ? retry_ms : -1) <= 0 || server.answer()) {
    }
}

} // namespace pindown::mlx5
