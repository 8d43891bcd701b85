// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// How the adapter reports: event queues, which interrupt, and completion queues, which raise
// events.
#pragma once

#include "objects.hpp"
#include "vfio_user.hpp"

namespace pindown::mlx5 {

constexpr u32 port_lid = 1;

enum class Event : u8 {
    completion = 0,
    command_done = 0xa,
    invalid_request = 0x10,
    access_error = 0x11,
    last_receive = 0x13,
};

struct EventQueue {
    Pages pages;
    u64 log_size, vector;
    u64 subscribed; // a bit for each Event
    u32 produced = 0;
    bool armed = true;
};

struct CompletionQueue {
    enum class Armed { no, for_any, for_solicited };

    Pages pages;
    u64 log_size, entry_size, event_queue;
    u32 produced = 0;
    Armed armed = Armed::no;
};

struct Completion {
    enum Kind : u8 {
        sent,
        written_with_immediate,
        received,
        received_with_immediate,
        received_with_invalidate,
        send_failed = 13,
        receive_failed,
    };
    static constexpr size_t most_scattered = 32;

    Kind kind;
    u8 opcode = 0; // of a send
    Syndrome syndrome = Syndrome::none;
    u16 index = 0; // in its work queue
    u32 size = 0, immediate = 0, source_qp = 0;
    bool solicited = false;
    std::span<const u8> scattered{}; // a short message, which the provider copies with no key
};

class Events {
public:
    explicit Events(const Bus &bus) : bus_(bus) {}

    // Null if no queue has subscribed to it.
    EventQueue *queue_for(Event event);
    // The subject is a queue's number, or a bit for each command.
    void raise(Event event, u32 subject) { raise_on(queue_for(event), event, subject); }
    void complete(u32 cq, u32 qp, u32 user_index, const Completion &completion);

    // The doorbells. Both say how far the guest has read.
    void arm_event_queue(u32 doorbell);
    void arm_completion_queue(u32 number, u32 doorbell);

    Table<EventQueue> event_queues{1, 256};
    Table<CompletionQueue> completion_queues{1, 1 << 16};

private:
    using Entry = std::array<u8, 64>;

    void raise_on(EventQueue *queue, Event event, u32 subject);
    void notify(u32 cq, bool solicited);
    void publish(u64 address, const Entry &entry);

    const Bus &bus_;
};

} // namespace pindown::mlx5
