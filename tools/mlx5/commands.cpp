// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The command queue, and the commands that make and destroy objects.
#include "firmware.hpp"

#include <algorithm>
#include <atomic>

namespace pindown::mlx5 {
namespace {

// Success with an empty answer is right for these: the model has nothing to start or stop, needs
// none of the guest's pages, has fixed capabilities, no bond, and no subnet manager to tell
// anything.
constexpr u32 ignored[] = {
    MLX5_CMD_OP_ENABLE_HCA,   MLX5_CMD_OP_DISABLE_HCA, MLX5_CMD_OP_INIT_HCA,
    MLX5_CMD_OP_TEARDOWN_HCA, MLX5_CMD_OP_QUERY_PAGES, MLX5_CMD_OP_SET_ISSI,
    MLX5_CMD_OP_SET_HCA_CAP,  MLX5_CMD_OP_MAD_IFC,     MLX5_CMD_OP_MODIFY_HCA_VPORT_CONTEXT,
    MLX5_CMD_OP_MANAGE_PAGES, MLX5_CMD_OP_QUERY_LAG,
};

// A message has 16 bytes in its slot, and the rest in a chain of mailboxes.
Spans parts_of_message(const Bus &bus, u8 *first, u64 mailbox, size_t size) {
    constexpr size_t in_slot = 16, in_mailbox = 512, next_at = 560, mailbox_size = 576;
    Spans parts{{first, std::min(size, in_slot)}};
    for (size_t done = in_slot; done < size; done += in_mailbox) {
        u8 *bytes = bus.dma(mailbox, mailbox_size);
        parts.emplace_back(bytes, std::min(size - done, in_mailbox));
        mailbox = load(bytes + next_at, 8);
    }
    return parts;
}

} // namespace

// The slot is a struct mlx5_cmd_layout.
void Firmware::run_command(u32 slot) {
    constexpr size_t slot_size = 64, longest_answer = 8192;
    u8 *layout = bus_.dma(command_queue_ + slot * slot_size, slot_size);
    Bytes in =
        gather(parts_of_message(bus_, layout + 16, load(layout + 8, 8), load(layout + 4, 4)));
    const size_t out_size = load(layout + 56, 4);
    Bytes out(std::max(out_size, longest_answer));
    // The driver polls for the command that creates that queue.
    const bool by_event = events.queue_for(Event::command_done) != nullptr;

    commands++;
    try {
        execute({in.data(), in.data() + in.size(), out.data()});
    } catch (const Status status) {
        out[0] = static_cast<u8>(status);
    }
    scatter(out, parts_of_message(bus_, layout + 32, load(layout + 48, 8), out_size));
    std::atomic_ref(layout[slot_size - 1]).store(0, std::memory_order_release);
    if (by_event)
        events.raise(Event::command_done, 1U << slot);
}

void Firmware::execute(const Command &command) {
    const u32 opcode = command.opcode(), object = command.object();
    if (opcode == failing_command)
        throw Status::no_resources;
    switch (opcode) {
    case MLX5_CMD_OP_ALLOC_UAR:
        return command.give_number(doorbell_pages_.add({}));
    case MLX5_CMD_OP_DEALLOC_UAR:
        return doorbell_pages_.remove(object);
    case MLX5_CMD_OP_ALLOC_PD:
        return command.give_number(pds_.add({}));
    case MLX5_CMD_OP_DEALLOC_PD:
        return free_pd(object);
    case MLX5_CMD_OP_ALLOC_XRCD:
        return command.give_number(xrc_domains_.add({}));
    case MLX5_CMD_OP_DEALLOC_XRCD:
        return xrc_domains_.remove(object);
    case MLX5_CMD_OP_ALLOC_Q_COUNTER:
        return command.give_number(counters_.add({}));
    case MLX5_CMD_OP_DEALLOC_Q_COUNTER:
        return counters_.remove(object);
    case MLX5_CMD_OP_CREATE_UCTX:
        return command.give_number(contexts_.add({}));
    case MLX5_CMD_OP_DESTROY_UCTX:
        return contexts_.remove(object);
    case MLX5_CMD_OP_CREATE_UMEM:
        return command.give_number(create_umem(command));
    case MLX5_CMD_OP_DESTROY_UMEM:
        return umems_.remove(object);
    case MLX5_CMD_OP_CREATE_EQ:
        return command.give_number(create_event_queue(command));
    case MLX5_CMD_OP_DESTROY_EQ:
        return events.event_queues.remove(object);
    case MLX5_CMD_OP_CREATE_CQ:
        return command.give_number(create_completion_queue(command));
    case MLX5_CMD_OP_DESTROY_CQ:
        return events.completion_queues.remove(object);
    case MLX5_CMD_OP_CREATE_RMP:
        return command.give_number(create_shared_receive_queue(command));
    // The driver makes one for itself, and numbers both kinds alike. No XRC traffic is modelled.
    case MLX5_CMD_OP_CREATE_XRC_SRQ:
        return command.give_number(queues.shared.add({}));
    case MLX5_CMD_OP_DESTROY_RMP:
    case MLX5_CMD_OP_DESTROY_XRC_SRQ:
        return queues.shared.remove(object);
    case MLX5_CMD_OP_CREATE_MKEY:
        return command.give_number(create_key(command));
    case MLX5_CMD_OP_QUERY_MKEY:
        std::ranges::copy(keys.context_of(object),
                          ADDRESS_OF(query_mkey_out, command.out, memory_key_mkey_entry));
        return;
    case MLX5_CMD_OP_DESTROY_MKEY:
        return keys.destroy(object);
    case MLX5_CMD_OP_CREATE_QP:
        return command.give_number(create_queue_pair(command));
    case MLX5_CMD_OP_QUERY_QP:
        std::ranges::copy(queues.pairs.at(object).context,
                          ADDRESS_OF(query_qp_out, command.out, qpc));
        return;
    case MLX5_CMD_OP_RST2INIT_QP:
    case MLX5_CMD_OP_INIT2INIT_QP:
    case MLX5_CMD_OP_INIT2RTR_QP:
    case MLX5_CMD_OP_RTR2RTS_QP:
    case MLX5_CMD_OP_RTS2RTS_QP:
        return queues.modify(object, opcode, GET(rst2init_qp_in, command.in, opt_param_mask),
                             ADDRESS_OF(rst2init_qp_in, command.in, qpc));
    case MLX5_CMD_OP_2ERR_QP:
    case MLX5_CMD_OP_2RST_QP:
        return queues.modify(object, opcode, 0, nullptr);
    case MLX5_CMD_OP_DESTROY_QP:
        return queues.pairs.remove(object);
    default:
        if (answer_query(command) || std::ranges::count(ignored, opcode) != 0)
            return;
        fault("unknown command %#x", opcode);
        throw Status::bad_opcode;
    }
}

void Firmware::free_pd(u32 number) {
    if (keys.any_live_on(number))
        fault("PD %#x was freed while a key of it could still reach memory", number);
    pds_.remove(number);
}

u32 Firmware::create_umem(const Command &command) {
    const u8 *umem = ADDRESS_OF(create_umem_in, command.in, umem);
    const Pages pages(ADDRESS_OF(umem, umem, mtt), command.end, GET(umem, umem, log_page_size));
    return umems_.add(pages.from(GET(umem, umem, page_offset)));
}

u32 Firmware::create_event_queue(const Command &command) {
    const u8 *context = ADDRESS_OF(create_eq_in, command.in, eq_context_entry);
    return events.event_queues.add(
        {{ADDRESS_OF(create_eq_in, command.in, pas), command.end, GET(eqc, context, log_page_size)},
         GET(eqc, context, log_eq_size),
         GET(eqc, context, intr),
         load(ADDRESS_OF(create_eq_in, command.in, event_bitmask), 8)});
}

// The kernel lists a queue's pages, and DEVX names a umem. The kernel's header has no names for
// some fields of the latter, so those go by their offsets.
u32 Firmware::create_completion_queue(const Command &command) {
    constexpr size_t umem_offset_at = 80, umem_at = 88;
    const u8 *in = command.in, *context = ADDRESS_OF(create_cq_in, in, cq_context);
    return events.completion_queues.add(
        {GET(create_cq_in, in, cq_umem_valid) != 0
             ? umems_.at(load(in + umem_at, 4)).from(load(in + umem_offset_at, 8))
             : Pages(ADDRESS_OF(create_cq_in, in, pas), command.end,
                     GET(cqc, context, log_page_size), GET(cqc, context, page_offset)),
         GET(cqc, context, log_cq_size), GET(cqc, context, cqe_sz) == 0 ? 64U : 128U,
         GET(cqc, context, c_eqn_or_apu_element)});
}

u32 Firmware::create_shared_receive_queue(const Command &command) {
    const u8 *queue = ADDRESS_OF(create_rmp_in, command.in, ctx.wq);
    const u64 doorbell = GET(wq, queue, dbr_addr);
    return queues.shared.add(
        {GET(wq, queue, wq_umem_valid) != 0
             ? umems_.at(GET(wq, queue, wq_umem_id)).from(GET(wq, queue, wq_umem_offset))
             : Pages(ADDRESS_OF(wq, queue, pas), command.end, GET(wq, queue, log_wq_pg_sz),
                     GET(wq, queue, page_offset)),
         GET(wq, queue, log_wq_stride), GET(wq, queue, pd),
         GET(wq, queue, dbr_umem_valid) != 0
             ? umems_.at(GET(wq, queue, dbr_umem_id)).address(doorbell)
             : doorbell});
}

u32 Firmware::create_queue_pair(const Command &command) {
    constexpr size_t doorbell_umem_at = 228;
    u8 *in = command.in, *context = ADDRESS_OF(create_qp_in, in, qpc);
    if (GET(qpc, context, dbr_umem_valid) != 0)
        SET(qpc, context, dbr_addr,
            umems_.at(load(context + doorbell_umem_at, 4)).address(GET(qpc, context, dbr_addr)));
    return queues.create(GET(create_qp_in, in, wq_umem_valid) != 0
                             ? umems_.at(GET(create_qp_in, in, wq_umem_id))
                                   .from(GET(create_qp_in, in, wq_umem_offset))
                             : Pages(ADDRESS_OF(create_qp_in, in, pas), command.end,
                                     GET(qpc, context, log_page_size),
                                     GET(qpc, context, page_offset)),
                         context);
}

u32 Firmware::create_key(const Command &command) {
    const u8 *context = ADDRESS_OF(create_mkey_in, command.in, memory_key_mkey_entry);
    if (GET(mkc, context, free) == 0 && pds_.find(GET(mkc, context, pd)) == nullptr)
        throw Status::bad_resource;
    u8 *table = ADDRESS_OF(create_mkey_in, command.in, klm_pas_mtt);
    return keys.create(context, {std::min(table, command.end), command.end});
}

} // namespace pindown::mlx5
