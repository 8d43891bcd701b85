// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "adapter.hpp"

#include "controls.h"

#include <stdexcept>

namespace pindown::mlx5 {
namespace {

// The first page is a struct mlx5_init_seg.
enum Register : u64 {
    firmware_version = 0,
    interface_version = 4,
    command_queue_high = 0x10,
    command_queue_low = 0x14, // with the queue's shape and the interface's state
    command_doorbell = 0x18,
    timer_high = 0x1000,
    timer_low = 0x1004,
    health_counter = 0x1010,
};

// In each of the later pages.
enum Doorbell : u64 { arm_cq = 0x20, arm_eq = 0x40, advance_eq = 0x48, first_send = 0x800 };

constexpr u32 nr_slots = 32;

} // namespace

Function::Identity Adapter::identity() const {
    constexpr u16 mellanox = 0x15b3, connectx6_vf = 0x101c;
    constexpr u32 infiniband = 0x020700;
    return {mellanox, connectx6_vf, infiniband, bar_size};
}

u32 Adapter::read_register(u64 offset) {
    constexpr u32 log_slots_and_size = 0x56, interface_disabled = 1 << 8;
    const u64 now = QueuePair::Clock::now().time_since_epoch().count();
    switch (offset) {
    case firmware_version:
        return 99 << 16 | 20;
    case interface_version:
        return 5 << 16 | 1;
    case command_queue_low:
        return log_slots_and_size | (crashed_ ? interface_disabled : 0);
    case timer_high:
        return now >> 32;
    case timer_low:
        return now;
    case health_counter:
        return ++heartbeat_ & 0xffffff;
    default:
        return 0;
    }
}

void Adapter::write_register(u64 offset, std::span<const u8> data) try {
    const u32 value = load(data.data(), std::min(data.size(), sizeof value));
    if (offset == command_queue_high) {
        command_queue_high_ = u64{value} << 32;
    } else if (offset == command_queue_low) {
        // A driver gives the address when it starts, and also after a crash.
        if (const u64 page = value & -adapter_page) {
            firmware_ = std::make_unique<Firmware>(bus_, command_queue_high_ | page);
            crashed_ = false;
        }
    } else if (!crashed_) {
        ring_doorbell(offset, data);
        advance();
    }
} catch (const std::out_of_range &error) {
    fault("%s", error.what());
}

void Adapter::ring_doorbell(u64 offset, std::span<const u8> data) {
    constexpr u64 send_spacing = 256;
    const u32 first = load(data.data(), 4), second = data.size() == 8 ? load(&data[4], 4) : 0;
    const u64 in_page = offset % adapter_page;
    if (offset == command_doorbell) {
        for (u32 slot = 0; slot < nr_slots; slot++)
            if ((first >> slot & 1) != 0)
                firmware_->run_command(slot);
    } else if (in_page == arm_cq) {
        firmware_->events.arm_completion_queue(second, first);
    } else if (in_page == arm_eq) {
        firmware_->events.arm_event_queue(first);
    } else if (in_page >= first_send) {
        // Any further bytes are a copy of the request, which is in its queue too.
        if (in_page % send_spacing == 0)
            firmware_->queues.ring_doorbell(second >> 8);
    } else if (in_page != advance_eq) {
        fault("unknown register at %#lx", offset);
    }
}

u32 Adapter::read_control(u32 index) {
    switch (index) {
    case MODEL_MAGIC:
        return MODEL_MAGIC_VALUE;
    case MODEL_COMMANDS:
        return firmware_->commands;
    case MODEL_UMRS:
        return firmware_->queues.umrs;
    case MODEL_WORK_REQUESTS:
        return firmware_->queues.other_requests;
    case MODEL_LIVE_KEYS:
        return firmware_->keys.count_live();
    case MODEL_FAILING_COMMAND:
        return firmware_->failing_command;
    case MODEL_FAILING_BINDS:
        return firmware_->queues.failing_binds;
    case MODEL_NO_LOCAL_WINDOWS:
        return firmware_->keys.windows_work_locally ? 0 : 1;
    default:
        return crashed_ ? 1 : 0;
    }
}

void Adapter::write_control(u32 index, u32 value) {
    if (index == MODEL_FAILING_COMMAND)
        firmware_->failing_command = value;
    else if (index == MODEL_FAILING_BINDS)
        firmware_->queues.failing_binds = value;
    else if (index == MODEL_NO_LOCAL_WINDOWS)
        firmware_->keys.windows_work_locally = value == 0;
    else if (index == MODEL_CRASHED)
        crashed_ |= value != 0;
}

} // namespace pindown::mlx5
