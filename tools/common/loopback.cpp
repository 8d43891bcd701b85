// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "common/loopback.hpp"

#include "lib/lib.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <system_error>

namespace pindown::common {
namespace {

constexpr unsigned all_rights =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
constexpr std::chrono::seconds patience{30};
// A datagram fits the least MTU, and arrives behind a route header.
constexpr uint32_t datagram_key = 1, datagram_size = 256, route_header_size = sizeof(ibv_grh);

[[noreturn]] void raise(int error, const std::string &what) {
    throw std::system_error(error, std::generic_category(), what);
}

void check(int result, const char *what) {
    if (result != 0)
        raise(result > 0 ? result : errno, what);
}

template <typename T>
T *made(T *object, const char *what) {
    if (object == nullptr)
        raise(errno, what);
    return object;
}

ibv_context *open_device(std::string name) {
    if (const char *chosen = getenv("PINDOWN_TEST_DEVICE"); name.empty() && chosen != nullptr)
        name = chosen;
    int count = 0;
    std::unique_ptr<ibv_device *, void (*)(ibv_device **)> list(ibv_get_device_list(&count),
                                                                ibv_free_device_list);
    for (ibv_device *device : std::span(list.get(), list ? count : 0))
        if (name.empty() || name == ibv_get_device_name(device))
            return made(ibv_open_device(device), "ibv_open_device");
    raise(ENODEV, name.empty() ? "no RDMA device" : "no RDMA device named " + name);
}

// The way from a device's first active port back to itself.
ibv_ah_attr own_address(ibv_context *context, ibv_mtu &mtu) {
    ibv_port_attr port{};
    ibv_ah_attr address{};
    while (port.state != IBV_PORT_ACTIVE)
        if (ibv_query_port(context, ++address.port_num, &port) != 0)
            raise(ENETDOWN, "the device has no active port");
    mtu = port.active_mtu;
    address.dlid = port.lid;
    if (port.link_layer == IBV_LINK_LAYER_INFINIBAND)
        return address;

    address.is_global = 1;
    address.grh.hop_limit = 1;
    check(ibv_query_gid(context, address.port_num, 0, &address.grh.dgid), "ibv_query_gid");
    for (int index = 0; index < std::min(port.gid_tbl_len, 256); index++) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(context, address.port_num, index, &entry, 0) == 0 &&
            entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.global.subnet_prefix == 0) {
            address.grh.sgid_index = static_cast<uint8_t>(index);
            address.grh.dgid = entry.gid;
            break;
        }
    }
    return address;
}

void move_to(ibv_qp *qp, ibv_qp_state state, ibv_qp_attr &attr, int mask) {
    attr.qp_state = state;
    check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
}

void open_for_datagrams(ibv_qp *qp, uint8_t port) {
    ibv_qp_attr attr{};
    attr.port_num = port;
    attr.qkey = datagram_key;
    move_to(qp, IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    move_to(qp, IBV_QPS_RTR, attr, 0);
    move_to(qp, IBV_QPS_RTS, attr, IBV_QP_SQ_PSN);
}

// iWARP connects only through rdma_cm, here on one of the device's own IPv4 addresses.
class ManagedLink {
public:
    ManagedLink(ibv_qp *active, ibv_qp *passive)
        : channel_(made(rdma_create_event_channel(), "rdma_create_event_channel"),
                   rdma_destroy_event_channel) {
        Id listener = listen(active->context->device);
        sockaddr_in to = listener->route.addr.src_sin, from = to;
        from.sin_port = 0;
        client_ = new_id();
        check(rdma_resolve_addr(client_.get(), reinterpret_cast<sockaddr *>(&from),
                                reinterpret_cast<sockaddr *>(&to), 5000),
              "rdma_resolve_addr");
        await(RDMA_CM_EVENT_ADDR_RESOLVED);
        check(rdma_resolve_route(client_.get(), 5000), "rdma_resolve_route");
        await(RDMA_CM_EVENT_ROUTE_RESOLVED);

        rdma_conn_param parameters{};
        parameters.responder_resources = parameters.initiator_depth = 1;
        parameters.qp_num = active->qp_num;
        check(rdma_connect(client_.get(), &parameters), "rdma_connect");
        server_.reset(await(RDMA_CM_EVENT_CONNECT_REQUEST));
        parameters.qp_num = passive->qp_num;
        check(rdma_accept(server_.get(), &parameters), "rdma_accept");
        await(RDMA_CM_EVENT_ESTABLISHED);
        await(RDMA_CM_EVENT_ESTABLISHED);
    }

private:
    using Id = std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id *)>;

    Id new_id() {
        rdma_cm_id *id = nullptr;
        check(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
        return {id, rdma_destroy_id};
    }

    Id listen(ibv_device *device) {
        ifaddrs *first = nullptr;
        check(getifaddrs(&first), "getifaddrs");
        std::unique_ptr<ifaddrs, void (*)(ifaddrs *)> addresses(first, freeifaddrs);
        for (const ifaddrs *at = first; at != nullptr; at = at->ifa_next) {
            if (at->ifa_addr == nullptr || at->ifa_addr->sa_family != AF_INET)
                continue;
            Id id = new_id();
            if (rdma_bind_addr(id.get(), at->ifa_addr) == 0 && id->verbs != nullptr &&
                strcmp(id->verbs->device->name, device->name) == 0) {
                check(rdma_listen(id.get(), 1), "rdma_listen");
                return id;
            }
        }
        raise(EADDRNOTAVAIL, "the device has no IPv4 address");
    }

    rdma_cm_id *await(rdma_cm_event_type expected) {
        rdma_cm_event *event = nullptr;
        check(rdma_get_cm_event(channel_.get(), &event), "rdma_get_cm_event");
        rdma_cm_event seen = *event;
        rdma_ack_cm_event(event);
        if (seen.event != expected)
            raise(ECONNABORTED, rdma_event_str(seen.event));
        return seen.id;
    }

    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel *)> channel_;
    Id client_{nullptr, rdma_destroy_id}, server_{nullptr, rdma_destroy_id};
};

std::byte *map_buffer() {
    void *buffer =
        mmap(nullptr, Loopback::piece, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(buffer == MAP_FAILED ? errno : 0, "mmap");
    madvise(buffer, Loopback::piece, MADV_NOHUGEPAGE);
    return static_cast<std::byte *>(buffer);
}

} // namespace

void connect_directly(ibv_qp *qp, uint32_t peer, RnrRetries retries) {
    ibv_qp_attr path{};
    connect_directly(qp, peer, path, retries);
}

void connect_directly(ibv_qp *qp, uint32_t peer, ibv_qp_attr &attr, RnrRetries retries) {
    if (attr.port_num == 0)
        attr.ah_attr = own_address(qp->context, attr.path_mtu);
    attr.port_num = attr.ah_attr.port_num;
    attr.qp_access_flags = all_rights | IBV_ACCESS_REMOTE_ATOMIC;
    attr.dest_qp_num = peer;
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 1;
    attr.rnr_retry = retries.count;
    attr.min_rnr_timer = retries.timer;
    attr.timeout = 18;
    attr.retry_cnt = 7;
    move_to(qp, IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move_to(qp, IBV_QPS_RTR, attr,
            IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move_to(qp, IBV_QPS_RTS, attr,
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                IBV_QP_MAX_QP_RD_ATOMIC);
}

ibv_mr *register_past_shim(ibv_pd *pd, std::span<std::byte> bytes, unsigned access) {
    verbs::Calls calls{};
    calls.reg_mr = ibv_reg_mr_iova2;
    if (pindown_shim_real_calls != nullptr)
        pindown_shim_real_calls(reinterpret_cast<void *>(verbs_get_ctx(pd->context)->query_port),
                                calls);
    return calls.reg_mr(pd, bytes.data(), bytes.size(), iova_of(bytes.data()), access);
}

Device::Device(const std::string &name)
    : context_(open_device(name), ibv_close_device),
      pd_(made(ibv_alloc_pd(context_.get()), "ibv_alloc_pd"), ibv_dealloc_pd) {}

class Loopback::Connection {
public:
    explicit Connection(ibv_pd *pd)
        : cq_(made(ibv_create_cq(pd->context, 16, nullptr, nullptr, 0), "ibv_create_cq"),
              ibv_destroy_cq),
          sender_(new_qp(pd)), receiver_(new_qp(pd)) {
        if (!is_reliable()) {
            ibv_mtu unused{};
            ibv_ah_attr address = own_address(pd->context, unused);
            address_.reset(made(ibv_create_ah(pd, &address), "ibv_create_ah"));
            open_for_datagrams(sender_.get(), address.port_num);
            open_for_datagrams(receiver_.get(), address.port_num);
        } else if (pd->context->device->transport_type == IBV_TRANSPORT_IWARP) {
            link_ = std::make_shared<ManagedLink>(sender_.get(), receiver_.get());
        } else {
            connect_directly(sender_.get(), receiver_->qp_num);
            connect_directly(receiver_.get(), sender_->qp_num);
        }
    }

    [[nodiscard]] bool is_reliable() const { return sender_->qp_type == IBV_QPT_RC; }

    bool send(ibv_wr_opcode opcode, ibv_sge local, ibv_sge far) {
        ibv_send_wr request{}, *bad = nullptr;
        request.sg_list = &local;
        request.num_sge = local.length != 0 ? 1 : 0;
        request.opcode = opcode;
        request.send_flags = IBV_SEND_SIGNALED;
        request.invalidate_rkey = opcode == IBV_WR_SEND_WITH_INV ? far.lkey : 0;
        if (is_reliable())
            request.wr.rdma = {far.addr, far.lkey};
        else
            request.wr.ud = {address_.get(), receiver_->qp_num, datagram_key};
        outstanding_++;
        return ibv_post_send(sender_.get(), &request, &bad) == 0;
    }

    bool receive(ibv_sge header, ibv_sge into) {
        ibv_sge parts[] = {header, into};
        ibv_recv_wr request{0, nullptr, parts, 2}, *bad = nullptr;
        if (is_reliable())
            request = {0, nullptr, &into, 1};
        outstanding_++;
        return ibv_post_recv(receiver_.get(), &request, &bad) == 0;
    }

    bool complete() {
        auto deadline = std::chrono::steady_clock::now() + patience;
        for (unsigned poll = 1; outstanding_ > 0 && std::chrono::steady_clock::now() < deadline;
             poll++) {
            ibv_wc completion{};
            int count = ibv_poll_cq(cq_.get(), 1, &completion);
            if (count < 0 || completion.status != IBV_WC_SUCCESS ||
                (poll % 1024 == 0 && receiver_failed()))
                return false;
            outstanding_ -= count;
            if (count == 0)
                sched_yield();
        }
        return outstanding_ == 0;
    }

private:
    using Qp = std::unique_ptr<ibv_qp, int (*)(ibv_qp *)>;

    // Linux 5.10's rxe refuses an access without telling the sender.
    bool receiver_failed() {
        ibv_qp_attr attr{};
        ibv_qp_init_attr unused{};
        return ibv_query_qp(receiver_.get(), &attr, IBV_QP_STATE, &unused) == 0 &&
               attr.qp_state == IBV_QPS_ERR;
    }

    Qp new_qp(ibv_pd *pd) {
        ibv_qp_init_attr attr{};
        attr.send_cq = attr.recv_cq = cq_.get();
        attr.cap = {4, 4, 1, 2, 0};
        attr.qp_type = IBV_QPT_RC;
        ibv_qp *qp = ibv_create_qp(pd, &attr);
        if (qp == nullptr && errno == EOPNOTSUPP) {
            attr.qp_type = IBV_QPT_UD;
            qp = ibv_create_qp(pd, &attr);
        }
        return {made(qp, "ibv_create_qp"), ibv_destroy_qp};
    }

    std::unique_ptr<ibv_cq, int (*)(ibv_cq *)> cq_;
    std::unique_ptr<ibv_ah, int (*)(ibv_ah *)> address_{nullptr, ibv_destroy_ah};
    Qp sender_, receiver_;
    std::shared_ptr<void> link_;
    int outstanding_ = 0;
};

Loopback::Loopback(ibv_pd *pd)
    : pd_(pd), buffer_(map_buffer(), [](std::byte *buffer) { munmap(buffer, piece); }),
      mr_(made(register_past_shim(pd, {buffer_.get(), piece}, all_rights), "ibv_reg_mr"),
          ibv_dereg_mr),
      connection_(std::make_unique<Connection>(pd)), reliable_(connection_->is_reliable()),
      step_(reliable_ ? piece : datagram_size) {}

Loopback::~Loopback() = default;

bool Loopback::transfer(ibv_wr_opcode opcode, ibv_sge local, ibv_sge far) {
    if (!reliable_ && opcode != IBV_WR_SEND)
        raise(EOPNOTSUPP, "the device has no reliable connections, so no peer can use an rkey");
    if (!connection_)
        connection_ = std::make_unique<Connection>(pd_);
    Connection &link = *connection_;
    // siw refuses a receive without a buffer, even for an empty send.
    ibv_sge unused{iova_of(buffer_.get()), 1, mr_->lkey};
    const ibv_sge header{unused.addr + datagram_size, route_header_size, mr_->lkey};
    bool posted =
        opcode == IBV_WR_RDMA_READ || link.receive(header, opcode == IBV_WR_SEND ? far : unused);
    posted = posted && link.send(opcode, local, far);
    // On iWARP a write completes before it lands; an empty send behind it shows that it has.
    if (opcode == IBV_WR_RDMA_WRITE)
        posted = posted && link.send(IBV_WR_SEND, {}, {});
    if (posted && link.complete())
        return true;
    connection_.reset();
    return false;
}

std::vector<std::byte> Loopback::read(bool remote, uint64_t iova, size_t length, uint32_t key) {
    std::vector<std::byte> bytes(length);
    for (size_t done = 0; done < length; done += step_) {
        auto size = static_cast<uint32_t>(std::min(step_, length - done));
        ibv_sge own{iova_of(buffer_.get()), size, mr_->lkey}, theirs{iova + done, size, key};
        memset(buffer_.get(), 0xa5, size);
        if (!(remote ? transfer(IBV_WR_RDMA_READ, own, theirs)
                     : transfer(IBV_WR_SEND, theirs, own)))
            return {};
        memcpy(&bytes[done], buffer_.get(), size);
    }
    // A driver may keep the MR of its last read pinned, even once that is deregistered:
    // Linux 5.10's rxe until the next read, and siw until the thread that answered it runs again.
    ibv_sge own{iova_of(buffer_.get()), 1, mr_->lkey};
    if (remote)
        transfer(IBV_WR_RDMA_READ, own, {own.addr + 1, 1, mr_->rkey});
    return bytes;
}

bool Loopback::write(bool remote, uint64_t iova, std::span<const std::byte> bytes, uint32_t key) {
    for (size_t done = 0; done < bytes.size(); done += step_) {
        auto size = static_cast<uint32_t>(std::min(step_, bytes.size() - done));
        memcpy(buffer_.get(), &bytes[done], size);
        if (!transfer(remote ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
                      {iova_of(buffer_.get()), size, mr_->lkey}, {iova + done, size, key}))
            return false;
    }
    return true;
}

std::vector<std::byte> Loopback::remote_read(uint64_t iova, size_t length, uint32_t rkey) {
    return read(true, iova, length, rkey);
}

bool Loopback::remote_write(uint64_t iova, std::span<const std::byte> bytes, uint32_t rkey) {
    return write(true, iova, bytes, rkey);
}

std::vector<std::byte> Loopback::local_read(uint64_t iova, size_t length, uint32_t lkey) {
    return read(false, iova, length, lkey);
}

bool Loopback::local_write(uint64_t iova, std::span<const std::byte> bytes, uint32_t lkey) {
    return write(false, iova, bytes, lkey);
}

bool Loopback::remote_invalidate(uint32_t rkey) {
    return transfer(IBV_WR_SEND_WITH_INV, {}, {0, 0, rkey});
}

} // namespace pindown::common
