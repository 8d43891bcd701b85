// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The firmware: it takes commands from a queue in the guest's memory, and keeps the objects that
// they make. A reset makes a new one.
#pragma once

#include "queues.hpp"

namespace pindown::mlx5 {

constexpr u32 bar_size = 32 << 20;

struct Command {
    u8 *in, *end, *out;

    [[nodiscard]] u32 opcode() const { return load(in, 2); }
    [[nodiscard]] u32 modifier() const { return load(in + 6, 2); }
    [[nodiscard]] u32 object() const { return load(in + 9, 3); }
    void give_number(u32 number) const { store(out + 8, 4, number); }
};

// queries.cpp: answers a command that asks what the adapter is. False if it is no such command.
bool answer_query(const Command &command);

class Firmware {
public:
    Firmware(const Bus &bus, u64 command_queue) : bus_(bus), command_queue_(command_queue) {}

    void run_command(u32 slot);

    u32 commands = 0, failing_command = 0;

private:
    struct Number {};

    void execute(const Command &command);
    u32 create_event_queue(const Command &command);
    u32 create_completion_queue(const Command &command);
    u32 create_shared_receive_queue(const Command &command);
    u32 create_queue_pair(const Command &command);
    u32 create_key(const Command &command);
    u32 create_umem(const Command &command);
    void free_pd(u32 number);

    const Bus &bus_;
    u64 command_queue_;
    Table<Number> doorbell_pages_{4, bar_size / adapter_page}, pds_{1, 1 << 23};
    Table<Number> xrc_domains_{1, 1 << 16}, counters_{1, 256}, contexts_{1, 1 << 16};
    Table<Pages> umems_{1, 1 << 24};

public:
    Events events{bus_};
    Keys keys{bus_};
    Queues queues{bus_, events, keys};
};

} // namespace pindown::mlx5
