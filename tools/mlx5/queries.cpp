// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the adapter says that it is: a ConnectX-6 virtual function with one InfiniBand port.
#include "firmware.hpp"

namespace pindown::mlx5 {
namespace {

constexpr u64 guid = 0x0002c90300000001;

void general_capabilities(u8 *out) {
#define OFFER(name, value) SET(cmd_hca_cap, out, name, value)
    OFFER(num_ports, 1);
    OFFER(ib_virt, 1); // so the driver asks by commands, and not by MADs
    OFFER(rc, 1);
    OFFER(ud, 1);
    OFFER(xrc, 1); // the driver does not load without
    OFFER(atomic, 1);
    OFFER(imaicl, 1); // memory windows
    OFFER(cqe_version, 1);
    OFFER(sctr_data_cqe, 1);
    OFFER(relaxed_ordering_write, 1); // which no UMR may change
    OFFER(umr_extended_translation_offset, 1);
    OFFER(fixed_buffer_size, 1);
    OFFER(device_frequency_khz, 1'000'000);
    OFFER(device_frequency_mhz, 1000);
    OFFER(log_bf_reg_size, 9); // it spaces the doorbells, even without BlueFlame
    OFFER(log_pg_sz, 12);

    OFFER(log_max_qp, 18);
    OFFER(log_max_qp_sz, 15);
    OFFER(log_max_cq, 16);
    OFFER(log_max_cq_sz, 22);
    OFFER(log_max_srq, 16);
    OFFER(log_max_srq_sz, 15);
    OFFER(log_max_rmp, 16);
    OFFER(log_max_eq, 6);
    OFFER(log_max_eq_sz, 22);
    OFFER(log_max_pd, 23);
    OFFER(log_max_mkey, 24);
    OFFER(log_max_mrw_sz, 64);
    OFFER(log_max_klm_list_size, 16);
    OFFER(max_indirection, 4);
    OFFER(log_max_msg, 30);
    OFFER(log_max_ra_req_qp, 4);
    OFFER(log_max_ra_res_qp, 4);
    OFFER(max_wqe_sz_sq, 1024);
    OFFER(max_wqe_sz_rq, 512);
    OFFER(log_max_uctx, 16); // these two give DEVX
    OFFER(log_max_umem, 24);
#undef OFFER
}

void atomic_capabilities(u8 *out) {
    constexpr u64 swap_and_add = 3, in_host_order = 1;
    SET(atomic_caps, out, atomic_operations, swap_and_add);
    SET(atomic_caps, out, atomic_size_qp, sizeof(u64));
    SET(atomic_caps, out, supported_atomic_req_8B_endianness_mode_1, 1);
    SET(atomic_caps, out, atomic_req_8B_endianness_mode, in_host_order);
}

// Of any other kind it has none.
void capabilities(u32 kind, u8 *out) {
    constexpr u32 general = 0, atomic = 3;
    if (kind == general)
        general_capabilities(out);
    if (kind == atomic)
        atomic_capabilities(out);
}

void port_context(u8 *out) {
    constexpr u64 link_up = 5, active = 4;
    SET(hca_vport_context, out, port_physical_state, link_up);
    SET(hca_vport_context, out, port_state, active);
    SET(hca_vport_context, out, vport_state, active);
    SET(hca_vport_context, out, lid, port_lid);
    SET(hca_vport_context, out, sm_lid, port_lid + 1);
    SET(hca_vport_context, out, cap_mask1_field_select, UINT32_MAX);
    SET(hca_vport_context, out, system_image_guid, guid);
    SET(hca_vport_context, out, node_guid, guid);
    SET(hca_vport_context, out, port_guid, guid);
}

void port_register(u32 number, u8 *out) {
    constexpr u32 pmtu = 0x5003, ptys = 0x5004, pvlc = 0x500f, node_description = 0x6001;
    constexpr u32 four_lanes = 4, edr = 32;
    switch (number) {
    case node_description:
        return; // it is empty
    case pmtu:
        SET(pmtu_reg, out, max_mtu, 4096);
        return SET(pmtu_reg, out, oper_mtu, 4096);
    case ptys:
        SET(ptys_reg, out, ib_link_width_oper, four_lanes);
        return SET(ptys_reg, out, ib_proto_oper, edr);
    case pvlc:
        return SET(pvlc_reg, out, vl_hw_cap, 1);
    default:
        fault("unknown register %#x", number);
        throw Status::bad_opcode;
    }
}

} // namespace

bool answer_query(const Command &command) {
    constexpr u64 link_local = u64{0xfe80} << 48, default_partition = 0xffff, end_of_list = 0x100;
    u8 *out = command.out;
    switch (command.opcode()) {
    case MLX5_CMD_OP_QUERY_HCA_CAP:
        capabilities(command.modifier() >> 1, ADDRESS_OF(query_hca_cap_out, out, capability));
        return true;
    case MLX5_CMD_OP_QUERY_ADAPTER:
        SET(query_adapter_out, out, query_adapter_struct.ieee_vendor_id, guid >> 40);
        return true;
    case MLX5_CMD_OP_QUERY_ISSI:
        SET(query_issi_out, out, supported_issi_dw0, 1 << 1);
        return true;
    case MLX5_CMD_OP_QUERY_SPECIAL_CONTEXTS:
        SET(query_special_contexts_out, out, terminate_scatter_list_mkey, end_of_list);
        return true;
    case MLX5_CMD_OP_ACCESS_REG:
        port_register(command.object(), ADDRESS_OF(access_register_out, out, register_data));
        return true;
    case MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT:
        port_context(ADDRESS_OF(query_hca_vport_context_out, out, hca_vport_context));
        return true;
    case MLX5_CMD_OP_QUERY_HCA_VPORT_GID:
        // Programs that were written for RoCE take the second.
        if (const u32 index = GET(query_hca_vport_gid_in, command.in, gid_index); index < 2) {
            store(out + 16, 8, link_local);
            store(out + 24, 8, guid + index);
        }
        return true;
    case MLX5_CMD_OP_QUERY_HCA_VPORT_PKEY:
        if (GET(query_hca_vport_pkey_in, command.in, pkey_index) == 0)
            store(out + 16, 4, default_partition);
        return true;
    default:
        return false;
    }
}

} // namespace pindown::mlx5
