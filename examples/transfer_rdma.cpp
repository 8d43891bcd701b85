// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Copies the server's standard input to the client's standard output, by RDMA reads between
// ordinary vectors. transfer_sockets.cpp is the same program over TCP.
#include <pindown_verbs.hpp>
#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <iterator>
#include <string_view>
#include <vector>

namespace {

constexpr uint64_t chunk_size = 256 << 10;

void check(bool ok, const char *what) {
    if (!ok)
        throw std::system_error(errno, std::generic_category(), what);
}

void serve(rdma_cm_id *listener) {
    const std::vector<char> file(std::istreambuf_iterator<char>(std::cin), {});
    rdma_cm_id *peer = nullptr;
    check(rdma_listen(listener, 1) == 0, "rdma_listen");
    check(rdma_get_request(listener, &peer) == 0, "rdma_get_request");
    pindown::Cache cache(peer->pd);
    const auto exposed = pindown::expose(cache, file, IBV_ACCESS_REMOTE_READ);
    rdma_conn_param reply{};
    reply.private_data = &exposed.remote;
    reply.private_data_len = sizeof exposed.remote;
    reply.responder_resources = 1;
    check(rdma_accept(peer, &reply) == 0, "rdma_accept");
    rdma_cm_event *hang_up = nullptr;
    check(rdma_get_cm_event(peer->channel, &hang_up) == 0, "rdma_get_cm_event");
    rdma_ack_cm_event(hang_up);
    rdma_destroy_ep(peer);
}

void fetch(rdma_cm_id *peer) {
    check(rdma_connect(peer, nullptr) == 0, "rdma_connect");
    pindown::Remote file;
    if (peer->event->param.conn.private_data_len < sizeof file)
        throw std::runtime_error("the server offered no file");
    std::memcpy(&file, peer->event->param.conn.private_data, sizeof file);
    pindown::Cache cache(peer->pd);
    pindown::InFlight requests(peer->qp);
    std::vector<char> chunk;
    for (uint64_t done = 0; done < file.length; done += chunk.size()) {
        chunk.resize(std::min(chunk_size, file.length - done));
        requests.read(pindown::sink(cache, chunk), file.subrange(done, chunk.size()));
        ibv_wc completion{};
        check(rdma_get_send_comp(peer, &completion) == 1, "rdma_get_send_comp");
        requests.complete(completion);
        if (completion.status != IBV_WC_SUCCESS)
            throw std::runtime_error(ibv_wc_status_str(completion.status));
        check(std::cout.write(chunk.data(), std::ssize(chunk)).flush().good(), "standard output");
    }
    rdma_disconnect(peer);
}

} // namespace

int main(int argc, char **argv) try {
    const std::string_view role = argc == 4 ? argv[1] : "";
    if (role != "serve" && role != "fetch")
        throw std::runtime_error("usage: transfer-rdma serve|fetch ADDRESS PORT");
    std::ios::sync_with_stdio(false);
    rdma_addrinfo hints{}, *address = nullptr;
    hints.ai_flags = role == "serve" ? RAI_PASSIVE : 0;
    hints.ai_port_space = RDMA_PS_TCP;
    if (rdma_getaddrinfo(argv[2], argv[3], &hints, &address) != 0)
        throw std::runtime_error("no such address or port");
    ibv_qp_init_attr queues{};
    queues.qp_type = IBV_QPT_RC;
    queues.cap.max_send_wr = queues.cap.max_recv_wr = 1;
    queues.cap.max_send_sge = queues.cap.max_recv_sge = 1;
    rdma_cm_id *endpoint = nullptr;
    check(rdma_create_ep(&endpoint, address, nullptr, &queues) == 0, "rdma_create_ep");
    (role == "serve" ? serve : fetch)(endpoint);
    rdma_destroy_ep(endpoint);
    rdma_freeaddrinfo(address);
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
