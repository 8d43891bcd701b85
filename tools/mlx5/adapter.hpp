// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The adapter as its driver finds it on the bus: registers and doorbells, with firmware behind
// them.
#pragma once

#include "firmware.hpp"

#include <memory>

namespace pindown::mlx5 {

class Adapter : public Function {
public:
    explicit Adapter(const Bus &bus) : bus_(bus) {}

    [[nodiscard]] Identity identity() const override;
    u32 read_register(u64 offset) override;
    void write_register(u64 offset, std::span<const u8> data) override;
    u32 read_control(u32 index) override;
    void write_control(u32 index, u32 value) override;
    bool advance() override { return !crashed_ && firmware_->queues.advance(); }

private:
    void ring_doorbell(u64 offset, std::span<const u8> data);

    const Bus &bus_;
    std::unique_ptr<Firmware> firmware_ = std::make_unique<Firmware>(bus_, 0);
    u64 command_queue_high_ = 0;
    u32 heartbeat_ = 0;
    bool crashed_ = false;
};

} // namespace pindown::mlx5
