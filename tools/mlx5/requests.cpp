// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Carrying out a work request. The offsets are those of the mlx5_wqe_*_seg in <linux/mlx5/qp.h>.
#include "queues.hpp"

#include <algorithm>
#include <atomic>

namespace pindown::mlx5 {
namespace {

using namespace std::chrono_literals;
using Duration = QueuePair::Clock::duration;

enum Opcode : u8 {
    nop,
    send_with_invalidate,
    write = 8,
    write_with_immediate,
    send,
    send_with_immediate,
    read = 0x10,
    compare_and_swap,
    fetch_and_add,
    umr = 0x25,
};

constexpr size_t segment_size = 16;

u8 opcode_of(std::span<u8> request) { return request[3]; }
u32 immediate_of(std::span<u8> request) { return load(&request[12], 4); }

Completion arrival_of(std::span<u8> request, size_t size) {
    const u8 opcode = opcode_of(request);
    return {.kind = opcode == send                   ? Completion::received
                    : opcode == send_with_immediate  ? Completion::received_with_immediate
                    : opcode == send_with_invalidate ? Completion::received_with_invalidate
                                                     : Completion::written_with_immediate,
            .size = static_cast<u32>(size),
            .immediate = immediate_of(request),
            .solicited = (request[11] & 2) != 0};
}

// InfiniBand's encodings of the two timers.
Duration patience_for_peer(const QueuePair &qp) {
    const u64 timeout = QP(qp, primary_address_path.ack_timeout);
    return timeout == 0 ? Duration::max() : Duration((QP(qp, retry_count) + 1) * 4096 << timeout);
}

Duration patience_for_receive(const QueuePair &qp, const QueuePair &peer) {
    constexpr u64 endless = 7;
    const u64 code = QP(peer, min_rnr_nak) == 0 ? 32 : QP(peer, min_rnr_nak);
    const Duration pause = (code % 2 == 0 ? 10us : 15us) * (1 << code / 2);
    return QP(qp, rnr_retry) == endless ? Duration::max()
                                        : pause * static_cast<int>(QP(qp, rnr_retry));
}

// Gives the old value.
u64 apply_atomic(u8 opcode, const u8 *operands, u8 *memory) {
    const std::atomic_ref target(*reinterpret_cast<u64 *>(memory));
    if (opcode == fetch_and_add)
        return target.fetch_add(load(operands, 8));
    u64 expected = load(operands + 8, 8);
    target.compare_exchange_strong(expected, load(operands, 8));
    return expected;
}

} // namespace

u64 size_of(const Spans &spans) {
    u64 size = 0;
    for (const std::span<u8> part : spans)
        size += part.size();
    return size;
}

Bytes gather(const Spans &from) {
    Bytes data;
    for (const std::span<u8> part : from)
        data.insert(data.end(), part.begin(), part.end());
    return data;
}

void scatter(std::span<const u8> data, const Spans &to) {
    for (const std::span<u8> part : to) {
        std::copy_n(data.begin(), part.size(), part.begin());
        data = data.subspan(part.size());
    }
}

// Each segment has a length, a key and an address, or else its data inline.
Spans Queues::local_memory(std::span<u8> segments, User user, Right right, u64 most) {
    constexpr u32 is_inline = 1U << 31, end_of_list = 0x100;
    Spans spans;
    while (segments.size() >= segment_size && most > 0) {
        const u64 length = load(segments.data(), 4), key = load(&segments[4], 4);
        size_t used = segment_size;
        if ((length & is_inline) != 0 && right == Right::local_read) {
            spans.push_back(segments.subspan(4, length - is_inline));
            used = (4 + spans.back().size() + segment_size - 1) / segment_size * segment_size;
        } else if (key == end_of_list) {
            break;
        } else if (keys_.translate(key, user, right, load(&segments[8], 8), std::min(length, most),
                                   spans)) {
            most -= std::min(length, most);
        } else {
            throw Syndrome::local_protection;
        }
        segments = segments.subspan(used);
    }
    return spans;
}

// Both ends fail.
void Queues::refuse(QueuePair &peer, Event event) {
    events_.raise(event, peer.number);
    fail(peer);
    throw event == Event::access_error ? Syndrome::remote_access : Syndrome::invalid_request;
}

QueuePair &Queues::ready_peer(const QueuePair &qp, bool needs_receive) {
    QueuePair *peer = pairs.find(QP(qp, remote_qpn));
    if (peer == nullptr || !peer->is_up() || QP(*peer, remote_qpn) != qp.number)
        throw NotReady{Syndrome::retries_exceeded, patience_for_peer(qp)};
    if (needs_receive && !can_receive(*peer))
        throw NotReady{Syndrome::rnr_retries_exceeded, patience_for_receive(qp, *peer)};
    return *peer;
}

u32 Queues::send_message(QueuePair &qp, Request request) {
    const Spans local = local_memory(request.subspan(segment_size), qp.user(), Right::local_read);
    QueuePair &peer = ready_peer(qp, true);
    if (opcode_of(request) == send_with_invalidate &&
        !keys_.invalidate_for_peer(immediate_of(request), peer.user()))
        refuse(peer, Event::access_error);
    if (!receive(peer, arrival_of(request, size_of(local)), gather(local)))
        throw Syndrome::remote_operation;
    return size_of(local);
}

u32 Queues::access_memory(QueuePair &qp, Request request) {
    const u8 opcode = opcode_of(request);
    const Right right = opcode == read  ? Right::remote_read
                        : opcode > read ? Right::atomic
                                        : Right::remote_write;
    const Spans local =
        local_memory(request.subspan((right == Right::atomic ? 3 : 2) * segment_size), qp.user(),
                     right == Right::remote_write ? Right::local_read : Right::local_write);
    const u64 size = size_of(local), address = load(&request[16], 8);

    QueuePair &peer = ready_peer(qp, opcode == write_with_immediate);
    const u64 enabled = right == Right::remote_read ? QP(peer, rre)
                        : right == Right::atomic    ? QP(peer, rae)
                                                    : QP(peer, rwe);
    if (enabled == 0 || (right == Right::atomic && (size != 8 || address % 8 != 0)))
        refuse(peer, Event::invalid_request);
    Spans remote;
    if (!keys_.translate(load(&request[24], 4), peer.user(), right, address, size, remote))
        refuse(peer, Event::access_error);

    if (right == Right::remote_write) {
        scatter(gather(local), remote);
    } else if (right == Right::remote_read) {
        scatter(gather(remote), local);
    } else {
        const u64 old = apply_atomic(opcode, &request[32], remote[0].data());
        scatter({reinterpret_cast<const u8 *>(&old), sizeof old}, local);
    }
    if (opcode == write_with_immediate)
        receive(peer, arrival_of(request, size), {});
    return size;
}

// A datagram that cannot be delivered is dropped.
u32 Queues::send_datagram(QueuePair &qp, Request request) {
    constexpr size_t room_for_route_header = 40;
    const bool has_long_address = request[24] >> 7 != 0;
    Bytes data = gather(
        local_memory(request.subspan(has_long_address ? 64 : 32), qp.user(), Right::local_read));
    const u32 size = data.size();
    QueuePair *peer = pairs.find(load(&request[25], 3));
    if (load(&request[30], 2) == port_lid && peer != nullptr && QP(*peer, st) == QueuePair::ud &&
        peer->is_up() && can_receive(*peer)) {
        data.insert(data.begin(), room_for_route_header, 0);
        Completion arrival = arrival_of(request, data.size());
        arrival.source_qp = qp.number;
        receive(*peer, arrival, data);
    }
    return size;
}

u32 Queues::update_key(QueuePair &qp, Request request) {
    constexpr size_t context_at = 64, table_at = 128;
    constexpr u8 table_is_inline = 0x80;
    KeyUpdate update{immediate_of(request), request[16], load(&request[24], 8),
                     &request[context_at],  0,           {}};
    if (const size_t size = load(&request[20], 2) * segment_size) {
        const Request table = request.subspan(table_at);
        update.table = (update.flags & table_is_inline) != 0
                           ? Bytes(table.begin(), table.end())
                           : gather(local_memory(table, qp.user(), Right::local_read));
        update.table.resize(size);
        if ((update.flags & KeyUpdate::has_offset) != 0)
            update.table_offset =
                (load(&request[32], 4) << 16 | load(&request[22], 2)) * segment_size;
    }
    umrs++;
    const bool privileged = QP(qp, st) == QueuePair::kernel_umrs;
    if (failing_binds > 0 && !privileged) {
        failing_binds--;
        throw Syndrome::bind_failed;
    }
    if (!keys_.update(update, qp.user(), privileged))
        throw Syndrome::bind_failed;
    return 0;
}

u32 Queues::execute(QueuePair &qp, Request request) {
    const u8 opcode = opcode_of(request);
    if (opcode == umr)
        return update_key(qp, request);
    const u64 service = QP(qp, st);
    if (service != QueuePair::rc && service != QueuePair::ud && service != QueuePair::management) {
        fault("unknown kind of queue pair %#lx", service);
        throw Syndrome::local_operation;
    }
    other_requests += qp.waiting_since ? 0 : 1;
    switch (opcode) {
    case nop:
        return 0;
    case send:
    case send_with_immediate:
    case send_with_invalidate:
        return service == QueuePair::rc ? send_message(qp, request) : send_datagram(qp, request);
    case write:
    case write_with_immediate:
    case read:
    case compare_and_swap:
    case fetch_and_add:
        return access_memory(qp, request);
    default:
        fault("unknown work request %#x", opcode);
        throw Syndrome::local_operation;
    }
}

} // namespace pindown::mlx5
