// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A queue pair's states, and taking requests from its queues.
#include "queues.hpp"

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <utility>

namespace pindown::mlx5 {
namespace {

constexpr size_t segment_size = 16, block_size = 64, longest_request = 1024;

void take(QueuePair &qp, const u8 *context, std::initializer_list<Field> fields) {
    for (const Field field : fields)
        field.copy(qp.context.data(), context);
}

void move(QueuePair &qp, QueuePair::State from, QueuePair::State to) {
    if (QP(qp, state) != from)
        throw Status::bad_state;
    SET(qpc, qp.context.data(), state, to);
}

} // namespace

u32 Queues::create(Pages pages, const u8 *context) {
    QueuePair qp{0, std::move(pages), {}};
    std::copy_n(context, qp.context.size(), qp.context.begin());
    const u32 number = pairs.add(std::move(qp));
    return pairs.at(number).number = number;
}

void Queues::modify(u32 number, u32 opcode, u32 optional_fields, const u8 *context) {
    QueuePair &qp = pairs.at(number);
    switch (opcode) {
    case MLX5_CMD_OP_2ERR_QP:
        return fail(qp);
    case MLX5_CMD_OP_2RST_QP:
        qp.sent = qp.received = 0;
        return SET(qpc, qp.context.data(), state, QueuePair::reset);
    case MLX5_CMD_OP_RST2INIT_QP:
        move(qp, QueuePair::reset, QueuePair::init);
        optional_fields = UINT32_MAX;
        take(qp, context, {FIELD(qpc, primary_address_path.vhca_port_num)});
        // The kernel gives these only now, and DEVX only at creation.
        for (const Field field : {FIELD(qpc, pd), FIELD(qpc, cqn_snd), FIELD(qpc, cqn_rcv)})
            if (field.get(context) != 0)
                take(qp, context, {field});
        break;
    case MLX5_CMD_OP_INIT2RTR_QP:
        move(qp, QueuePair::init, QueuePair::ready_to_receive);
        take(qp, context,
             {FIELD(qpc, remote_qpn), FIELD(qpc, mtu), FIELD(qpc, primary_address_path.rlid),
              FIELD(qpc, min_rnr_nak), FIELD(qpc, next_rcv_psn), FIELD(qpc, log_rra_max)});
        break;
    case MLX5_CMD_OP_RTR2RTS_QP:
        move(qp, QueuePair::ready_to_receive, QueuePair::ready_to_send);
        take(qp, context,
             {FIELD(qpc, rnr_retry), FIELD(qpc, retry_count), FIELD(qpc, next_send_psn),
              FIELD(qpc, primary_address_path.ack_timeout), FIELD(qpc, log_sra_max)});
        break;
    default:
        break;
    }
    // By the bits of MLX5_QP_OPTPAR_*.
    for (const auto &[bit, field] : {std::pair{1, FIELD(qpc, rre)},
                                     {2, FIELD(qpc, rae)},
                                     {3, FIELD(qpc, rwe)},
                                     {5, FIELD(qpc, q_key)}})
        if ((optional_fields >> bit & 1) != 0)
            take(qp, context, {field});
}

void Queues::complete(QueuePair &qp, const Completion &completion) {
    const bool of_send =
        completion.kind == Completion::sent || completion.kind == Completion::send_failed;
    events_.complete(of_send ? QP(qp, cqn_snd) : QP(qp, cqn_rcv), qp.number, QP(qp, user_index),
                     completion);
}

void Queues::fail(QueuePair &qp) {
    if (QP(qp, state) != QueuePair::error && qp.uses_srq())
        events_.raise(Event::last_receive, qp.number);
    SET(qpc, qp.context.data(), state, QueuePair::error);
    busy_.insert(qp.number);
}

u16 Queues::count_posted(u64 doorbell) const {
    auto *record = reinterpret_cast<u32 *>(bus_.dma(doorbell, sizeof(u32)));
    return be32toh(std::atomic_ref(*record).load());
}

bool Queues::can_receive(QueuePair &qp) {
    if (!qp.uses_srq())
        return qp.receive_bytes() != 0 && count_posted(QP(qp, dbr_addr)) != qp.received;
    const SharedReceiveQueue &srq = shared.at(QP(qp, srqn_rmpn_xrqn));
    return count_posted(srq.doorbell) != srq.taken;
}

// False if the receive failed.
bool Queues::receive(QueuePair &qp, Completion completion, const Bytes &data) {
    std::span<u8> segments;
    User user = qp.user();
    if (qp.uses_srq()) {
        SharedReceiveQueue &srq = shared.at(QP(qp, srqn_rmpn_xrqn));
        const u64 stride = u64{1} << srq.log_stride;
        u8 *request = bus_.dma(srq.pages.address(srq.next * stride), stride);
        segments = {request + segment_size, request + stride};
        completion.index = std::exchange(srq.next, load(request + 2, 2));
        srq.taken++;
        user.pd = srq.pd;
    } else {
        const u64 stride = qp.receive_stride();
        completion.index = qp.received++;
        segments = {
            bus_.dma(qp.pages.address(completion.index * stride % qp.receive_bytes()), stride),
            stride};
    }
    try {
        if (QP(qp, cs_res) != 0 && data.size() <= Completion::most_scattered)
            completion.scattered = data;
        else if (const Spans to = local_memory(segments, user, Right::local_write, data.size());
                 size_of(to) == data.size())
            scatter(data, to);
        else
            throw Syndrome::local_length;
    } catch (const Syndrome syndrome) {
        completion.kind = Completion::receive_failed;
        completion.syndrome = syndrome;
        fail(qp);
    }
    complete(qp, completion);
    return completion.syndrome == Syndrome::none;
}

// False if the request must wait for its peer.
bool Queues::send_next(QueuePair &qp) {
    constexpr u8 signalled = 8;
    std::array<u8, longest_request> request{};
    size_t size = block_size, blocks = 0;
    for (; blocks * block_size < size; blocks++) {
        const u64 index = (qp.sent + blocks) % (u64{1} << QP(qp, log_sq_size));
        const u64 address = qp.pages.address(qp.receive_bytes() + index * block_size);
        std::copy_n(bus_.dma(address, block_size), block_size, &request[blocks * block_size]);
        size = (request[7] & 63) * segment_size;
    }

    Completion completion{.kind = Completion::sent, .opcode = request[3], .index = qp.sent};
    try {
        if (QP(qp, state) == QueuePair::error)
            throw Syndrome::flushed;
        completion.size = execute(qp, {request.data(), size});
    } catch (const Syndrome syndrome) {
        completion.syndrome = syndrome;
    } catch (const NotReady &wait) {
        const auto now = QueuePair::Clock::now();
        qp.waiting_since = qp.waiting_since.value_or(now);
        if (now - *qp.waiting_since < wait.patience)
            return false;
        completion.syndrome = wait.in_the_end;
    }
    qp.waiting_since.reset();
    qp.sent += blocks;
    if (completion.syndrome != Syndrome::none) {
        completion.kind = Completion::send_failed;
        fail(qp);
    }
    if (completion.kind == Completion::send_failed || (request[11] & signalled) != 0)
        complete(qp, completion);
    return true;
}

// False if it must be looked at again.
bool Queues::run(QueuePair &qp) {
    while (QP(qp, state) >= QueuePair::ready_to_send && QP(qp, no_sq) == 0 &&
           count_posted(QP(qp, dbr_addr) + sizeof(u32)) != qp.sent)
        if (!send_next(qp))
            return false;
    if (QP(qp, state) != QueuePair::error || qp.receive_bytes() == 0)
        return true;
    while (can_receive(qp))
        complete(qp, {.kind = Completion::receive_failed,
                      .syndrome = Syndrome::flushed,
                      .index = qp.received++});
    // A receive that is posted from now on rings no doorbell, and must be flushed too.
    return false;
}

bool Queues::advance() {
    for (const u32 number : std::exchange(busy_, {})) {
        try {
            if (QueuePair *qp = pairs.find(number); qp != nullptr && !run(*qp))
                busy_.insert(number);
        } catch (const Status) {
            fault("queue pair %#x has outlived a queue that it uses", number);
        } catch (const std::out_of_range &error) {
            fault("queue pair %#x: %s", number, error.what());
        }
    }
    return !busy_.empty();
}

} // namespace pindown::mlx5
