// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// An owner registers a buffer and deregisters it, again and again. Its peer writes, reads or adds
// through each rkey afterwards, and keeps at it meanwhile. Not over iWARP.
// usage: late-peer RELEASES
//
// An access that was under way at the release is a straggler if it ends afterwards. They are
// counted apart.
#include "support/support.hpp"

#include <semaphore.h>

#include <array>
#include <atomic>
#include <iostream>
#include <random>

using namespace pindown::test;

namespace {

constexpr unsigned rights = remote_access | IBV_ACCESS_REMOTE_ATOMIC;
constexpr std::array operations{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
// What the owner keeps in the buffer once it has taken it back.
constexpr uint64_t secret = 0x5ec2e7'0000'0000;

void require(bool good, const char *what) {
    if (!good)
        throw std::system_error(errno, std::generic_category(), what);
}

struct Shared {
    sem_t offered, tried, released, done;
    uint32_t owner_qp, peer_qp, rkey;
    std::atomic<bool> is_released;
    uint64_t accepted; // sent after the release had returned
    uint64_t saw_secret, refused_early;
};

// A refusal ends the connection, so each round makes it anew.
class End {
public:
    End() {
        ibv_qp_init_attr init{};
        init.send_cq = init.recv_cq = cq_ =
            ibv_create_cq(device_.context(), 2, nullptr, nullptr, 0);
        init.cap = {1, 1, 1, 1, 0};
        init.qp_type = IBV_QPT_RC;
        qp_ = cq_ == nullptr ? nullptr : ibv_create_qp(pd(), &init);
        require(qp_ != nullptr, "a queue pair");
    }

    [[nodiscard]] ibv_pd *pd() const { return device_.pd(); }
    [[nodiscard]] uint32_t number() const { return qp_->qp_num; }

    void connect(uint32_t peer) {
        ibv_qp_attr reset{};
        // On rxe the first may wait for a refusal that is still setting the error state.
        for (int turn = 0; turn < (device_.is_mlx5() ? 1 : 2); turn++)
            require(ibv_modify_qp(qp_, &reset, IBV_QP_STATE) == 0, "ibv_modify_qp");
        pindown::common::connect_directly(qp_, peer, path_);
    }

    bool send(ibv_wr_opcode operation, ibv_sge local, uint64_t iova, uint32_t rkey) {
        ibv_send_wr request{}, *bad = nullptr;
        request.sg_list = &local;
        request.num_sge = 1;
        request.opcode = operation;
        request.send_flags = IBV_SEND_SIGNALED;
        if (operation == IBV_WR_ATOMIC_FETCH_AND_ADD)
            request.wr.atomic = {iova, 1, 0, rkey};
        else
            request.wr.rdma = {iova, rkey};
        require(ibv_post_send(qp_, &request, &bad) == 0, "ibv_post_send");
        ibv_wc completion{};
        while (ibv_poll_cq(cq_, 1, &completion) == 0)
            sched_yield();
        return completion.status == IBV_WC_SUCCESS;
    }

private:
    Device device_;
    ibv_cq *cq_;
    ibv_qp *qp_;
    ibv_qp_attr path_{};
};

int be_peer(Shared &shared, uint64_t iova, uint64_t rounds) {
    End end;
    alignas(8) static uint64_t word;
    ibv_mr *mr = ibv_reg_mr(end.pd(), &word, sizeof word, local_access);
    require(mr != nullptr, "ibv_reg_mr");
    shared.peer_qp = end.number();
    sem_post(&shared.done);
    for (uint64_t round = 0; round < rounds; round++) {
        sem_wait(&shared.offered);
        end.connect(shared.owner_qp);
        auto attempt = [&] {
            word = 1;
            const bool accepted =
                end.send(operations[round % operations.size()],
                         {iova_of(&word), sizeof word, mr->lkey}, iova, shared.rkey);
            shared.saw_secret += word >= secret ? 1 : 0;
            return accepted;
        };
        bool accepted = attempt();
        shared.refused_early += accepted ? 0 : 1;
        sem_post(&shared.tried);
        while (accepted && !shared.is_released)
            accepted = attempt();
        sem_wait(&shared.released);
        shared.accepted += accepted && attempt() ? 1 : 0;
        sem_post(&shared.done);
    }
    return 0;
}

// Gives how often the secret was overwritten.
uint64_t be_owner(Shared &shared, const Buffer &buffer, uint64_t rounds) {
    End end;
    std::atomic_ref word(*reinterpret_cast<uint64_t *>(buffer.data()));
    std::mt19937 random(1);
    uint64_t overwritten = 0;
    shared.owner_qp = end.number();
    sem_wait(&shared.done);
    for (uint64_t round = 0; round < rounds; round++) {
        end.connect(shared.peer_qp);
        word = 0;
        ibv_mr *mr = ibv_reg_mr(end.pd(), buffer.data(), buffer.size(), rights);
        require(mr != nullptr, "ibv_reg_mr");
        shared.rkey = mr->rkey;
        shared.is_released = false;
        sem_post(&shared.offered);
        sem_wait(&shared.tried);
        for (auto pause = random() % 64; pause > 0; pause--)
            getppid();
        require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr");
        word = secret;
        shared.is_released = true;
        sem_post(&shared.released);
        sem_wait(&shared.done);
        overwritten += word != secret ? 1 : 0;
    }
    return overwritten;
}

} // namespace

int main(int argc, char **argv) try {
    const uint64_t rounds = std::stoull(argc == 2 ? argv[1] : "");
    auto &shared = *new (mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Shared{};
    for (sem_t *semaphore : {&shared.offered, &shared.tried, &shared.released, &shared.done})
        sem_init(semaphore, 1, 0);
    const Buffer buffer(64 * KiB);
    const pid_t peer = spawn([&] { return be_peer(shared, iova_of(buffer.data()), rounds); });
    const uint64_t overwritten = be_owner(shared, buffer, rounds);
    std::cout << "releases=" << rounds << " accepted=" << shared.accepted
              << " straggling_writes=" << overwritten << " straggling_reads=" << shared.saw_secret
              << " refused_early=" << shared.refused_early << '\n';
    return wait_for(peer) == 0 &&
                   shared.accepted + shared.refused_early + overwritten + shared.saw_secret == 0
               ? 0
               : 1;
} catch (const std::exception &error) {
    std::cerr << "late-peer: " << error.what() << '\n';
    return 2;
}
