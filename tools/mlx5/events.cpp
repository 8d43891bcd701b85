// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The offsets are those of struct mlx5_eqe and struct mlx5_cqe64, in <linux/mlx5/device.h>.
#include "events.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

namespace pindown::mlx5 {
namespace {

constexpr u32 index_mask = 0xffffff;

// It flips each time round the queue, and so tells a new entry from an old one.
u8 owner_bit(const auto &queue) { return queue.produced >> queue.log_size & 1; }
u64 next_index(const auto &queue) { return queue.produced % (u64{1} << queue.log_size); }

} // namespace

EventQueue *Events::queue_for(Event event) {
    for (auto &[number, queue] : event_queues)
        if ((queue.subscribed >> static_cast<u8>(event) & 1) != 0)
            return &queue;
    return nullptr;
}

// The guest reads an entry once its last byte, which has the owner bit, has changed.
void Events::publish(u64 address, const Entry &entry) {
    u8 *to = bus_.dma(address, entry.size());
    to = std::copy(entry.begin(), entry.end() - 1, to);
    std::atomic_ref(*to).store(entry.back(), std::memory_order_release);
}

void Events::raise_on(EventQueue *queue, Event event, u32 subject) {
    if (queue == nullptr)
        return;
    Entry entry{0, static_cast<u8>(event)};
    store(&entry[event == Event::command_done ? 32 : 56], 4, subject);
    entry.back() = owner_bit(*queue);
    publish(queue->pages.address(next_index(*queue) * entry.size()), entry);
    queue->produced++;
    if (std::exchange(queue->armed, false))
        bus_.interrupt(queue->vector);
}

void Events::arm_event_queue(u32 doorbell) {
    EventQueue *queue = event_queues.find(doorbell >> 24);
    if (queue == nullptr)
        return;
    queue->armed = ((doorbell ^ queue->produced) & index_mask) == 0;
    if (!queue->armed)
        bus_.interrupt(queue->vector);
}

void Events::arm_completion_queue(u32 number, u32 doorbell) {
    using enum CompletionQueue::Armed;
    CompletionQueue *queue = completion_queues.find(number);
    if (queue == nullptr)
        return;
    queue->armed = (doorbell >> 24 & 1) != 0 ? for_solicited : for_any;
    if (((doorbell ^ queue->produced) & index_mask) != 0)
        notify(number, true);
}

void Events::notify(u32 cq, bool solicited) {
    using enum CompletionQueue::Armed;
    CompletionQueue &queue = completion_queues.at(cq);
    if (queue.armed == for_any || (queue.armed == for_solicited && solicited)) {
        queue.armed = no;
        raise_on(event_queues.find(queue.event_queue), Event::completion, cq);
    }
}

void Events::complete(u32 cq, u32 qp, u32 user_index, const Completion &completion) {
    constexpr u8 has_scattered_data = 4, is_solicited = 2;
    CompletionQueue &queue = completion_queues.at(cq);
    Entry entry{};
    store(&entry[22], 2, port_lid);
    store(&entry[24], 4, completion.source_qp);
    std::ranges::copy(completion.scattered, entry.begin());
    store(&entry[32], 4, user_index);
    store(&entry[36], 4, completion.immediate);
    store(&entry[44], 4, completion.size);
    entry[55] = static_cast<u8>(completion.syndrome);
    store(&entry[56], 4, completion.opcode << 24 | qp);
    store(&entry[60], 2, completion.index);
    entry.back() = completion.kind << 4 | (completion.scattered.empty() ? 0 : has_scattered_data) |
                   (completion.solicited ? is_solicited : 0) | owner_bit(queue);
    // A long entry has these bytes at its end.
    publish(queue.pages.address((next_index(queue) + 1) * queue.entry_size - entry.size()), entry);
    queue.produced++;
    notify(cq, completion.solicited || completion.syndrome != Syndrome::none);
}

} // namespace pindown::mlx5
