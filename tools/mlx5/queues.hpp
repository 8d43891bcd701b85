// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Queue pairs and shared receive queues. The port reaches only itself, so a work request is carried
// out whole, at both ends, as soon as its peer is ready.
#pragma once

#include "events.hpp"
#include "keys.hpp"

#include <chrono>
#include <optional>

#define QP(qp, field) GET(qpc, (qp).context.data(), field)

namespace pindown::mlx5 {

struct SharedReceiveQueue {
    Pages pages;
    u64 log_stride, pd, doorbell;
    u32 next = 0; // its requests are a linked list
    u16 taken = 0;
};

struct QueuePair {
    enum State : u8 { reset, init, ready_to_receive, ready_to_send, error = 6 };
    enum Service : u8 { rc, ud = 2, management = 8, kernel_umrs = 0xc };
    using Clock = std::chrono::steady_clock;

    u32 number;
    Pages pages; // the receive queue, and then the send queue
    std::array<u8, SIZE_OF(qpc)> context;
    u16 sent = 0, received = 0;
    std::optional<Clock::time_point> waiting_since{};

    [[nodiscard]] User user() const { return {QP(*this, pd), number}; }
    [[nodiscard]] bool uses_srq() const { return QP(*this, rq_type) == 1; }
    [[nodiscard]] u64 receive_stride() const { return u64{16} << QP(*this, log_rq_stride); }
    [[nodiscard]] u64 receive_bytes() const {
        return QP(*this, rq_type) != 0 ? 0 : receive_stride() << QP(*this, log_rq_size);
    }
    [[nodiscard]] bool is_up() const {
        return QP(*this, state) == ready_to_receive || QP(*this, state) == ready_to_send;
    }
};

class Queues {
public:
    Queues(const Bus &bus, Events &events, Keys &keys) : bus_(bus), events_(events), keys_(keys) {}

    u32 create(Pages pages, const u8 *context);
    // One of the commands that change a queue pair's state.
    void modify(u32 number, u32 opcode, u32 optional_fields, const u8 *context);
    void ring_doorbell(u32 number) { busy_.insert(number); }
    // True if a queue pair is still waiting.
    bool advance();

    Table<QueuePair> pairs{0x40, 1 << 18};
    Table<SharedReceiveQueue> shared{1, 1 << 16};
    u32 umrs = 0, other_requests = 0, failing_binds = 0;

private:
    // A send's segments, of 16 bytes each.
    using Request = std::span<u8>;

    // Thrown by a request that must be tried again, until its patience is over.
    struct NotReady {
        Syndrome in_the_end;
        QueuePair::Clock::duration patience;
    };

    // queues.cpp
    [[nodiscard]] u16 count_posted(u64 doorbell) const;
    bool can_receive(QueuePair &qp);
    bool receive(QueuePair &qp, Completion completion, const Bytes &data);
    bool send_next(QueuePair &qp);
    bool run(QueuePair &qp);
    void complete(QueuePair &qp, const Completion &completion);
    void fail(QueuePair &qp);

    // requests.cpp. Executing gives the number of bytes moved.
    Spans local_memory(std::span<u8> segments, User user, Right right, u64 most = UINT64_MAX);
    [[noreturn]] void refuse(QueuePair &peer, Event event);
    QueuePair &ready_peer(const QueuePair &qp, bool needs_receive);
    u32 execute(QueuePair &qp, Request request);
    u32 send_message(QueuePair &qp, Request request);
    u32 access_memory(QueuePair &qp, Request request);
    u32 send_datagram(QueuePair &qp, Request request);
    u32 update_key(QueuePair &qp, Request request);

    const Bus &bus_;
    Events &events_;
    Keys &keys_;
    std::set<u32> busy_;
};

u64 size_of(const Spans &spans);
Bytes gather(const Spans &from);
void scatter(std::span<const u8> data, const Spans &to);

} // namespace pindown::mlx5
