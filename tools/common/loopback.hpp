// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A device, a PD, and two connected queue pairs on it, to show what bytes a key really reaches.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace pindown::common {

// An open device and a PD on it. Failures throw std::system_error.
class Device {
public:
    // The named device, else that of PINDOWN_TEST_DEVICE, else the first.
    explicit Device(const std::string &name = {});

    [[nodiscard]] ibv_context *context() const { return context_.get(); }
    [[nodiscard]] ibv_pd *pd() const { return pd_.get(); }
    [[nodiscard]] std::string name() const { return ibv_get_device_name(context_->device); }
    [[nodiscard]] bool is_mlx5() const { return name().starts_with("mlx5"); }
    [[nodiscard]] bool is_siw() const { return name().starts_with("siw"); }
    [[nodiscard]] bool is_iwarp() const {
        return context_->device->transport_type == IBV_TRANSPORT_IWARP;
    }

private:
    std::unique_ptr<ibv_context, int (*)(ibv_context *)> context_;
    std::unique_ptr<ibv_pd, int (*)(ibv_pd *)> pd_;
};

// How a send waits for a receive, in verbs' codes: by default without end, and briefly.
struct RnrRetries {
    uint8_t count = 7, timer = 1;
};

// Connects a reliable queue pair that is in reset to one on the same port, which may be itself.
// InfiniBand and RoCE only.
void connect_directly(ibv_qp *qp, uint32_t peer, RnrRetries retries = {});
// The same, again and again: the first call finds the path, and leaves it in zeroed attributes.
void connect_directly(ibv_qp *qp, uint32_t peer, ibv_qp_attr &attr, RnrRetries retries = {});

// Moves bytes between a key's memory and a buffer of its own, over InfiniBand, RoCE or iWARP,
// or by datagrams on a device that has no reliable connections, such as EFA.
// A refused key gives false or an empty vector, and the next call connects afresh. Set-up failures
// throw std::system_error. One thread at a time. Its own MR is outside any cache, shim or not.
class Loopback {
public:
    // Longer transfers go in pieces of this size, which is what it keeps pinned.
    static constexpr size_t piece = size_t{256} << 10;

    explicit Loopback(ibv_pd *pd);
    Loopback(const Loopback &) = delete;
    Loopback &operator=(const Loopback &) = delete;
    ~Loopback();

    // As a peer would: RDMA read and write. They need REMOTE_READ and REMOTE_WRITE, and
    // reliable connections.
    [[nodiscard]] bool is_reliable() const { return reliable_; }
    std::vector<std::byte> remote_read(uint64_t iova, size_t length, uint32_t rkey);
    bool remote_write(uint64_t iova, std::span<const std::byte> bytes, uint32_t rkey);

    // As the owner would: send from the memory, and receive into it (needs LOCAL_WRITE).
    std::vector<std::byte> local_read(uint64_t iova, size_t length, uint32_t lkey);
    bool local_write(uint64_t iova, std::span<const std::byte> bytes, uint32_t lkey);

    // A peer's send-with-invalidate.
    bool remote_invalidate(uint32_t rkey);

private:
    class Connection;
    bool transfer(ibv_wr_opcode opcode, ibv_sge local, ibv_sge far);
    std::vector<std::byte> read(bool remote, uint64_t iova, size_t length, uint32_t key);
    bool write(bool remote, uint64_t iova, std::span<const std::byte> bytes, uint32_t key);

    ibv_pd *pd_;
    std::unique_ptr<std::byte, void (*)(std::byte *)> buffer_;
    std::unique_ptr<ibv_mr, int (*)(ibv_mr *)> mr_;
    std::unique_ptr<Connection> connection_;
    bool reliable_;
    size_t step_; // the bytes of one transfer
};

// A real MR, shim or not.
ibv_mr *register_past_shim(ibv_pd *pd, std::span<std::byte> bytes, unsigned access);

inline uint64_t iova_of(const void *addr) { return reinterpret_cast<uintptr_t>(addr); }

} // namespace pindown::common
