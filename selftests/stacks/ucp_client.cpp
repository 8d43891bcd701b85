// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: ucp-client SCENE, of those in client.hpp or below
#include "stacks/client.hpp"
#include "support/model.hpp"

#include <ucp/api/ucp.h>

#include <algorithm>
#include <optional>

using namespace pindown::test;

namespace {

void check(ucs_status_t status, const char *call) {
    if (status != UCS_OK)
        throw std::runtime_error(std::string(call) + ": " + ucs_status_string(status));
}

// One thread is both sides, so no time goes into waiting for a peer.
class ToSelf {
public:
    explicit ToSelf(ucp_context_h context,
                    ucp_err_handling_mode_t errors = UCP_ERR_HANDLING_MODE_NONE) {
        const ucp_worker_params_t for_worker{};
        check(ucp_worker_create(context, &for_worker, &worker_), "ucp_worker_create");
        ucp_address_t *address = nullptr;
        size_t length = 0;
        check(ucp_worker_get_address(worker_, &address, &length), "ucp_worker_get_address");
        ucp_ep_params_t for_endpoint{};
        for_endpoint.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                  UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                  UCP_EP_PARAM_FIELD_ERR_HANDLER;
        for_endpoint.address = address;
        for_endpoint.err_mode = errors;
        for_endpoint.err_handler.cb = [](void *, ucp_ep_h, ucs_status_t) {};
        check(ucp_ep_create(worker_, &for_endpoint, &endpoint_), "ucp_ep_create");
        ucp_worker_release_address(worker_, address);
    }
    ToSelf(const ToSelf &) = delete;
    ~ToSelf() { ucp_worker_destroy(worker_); }

    void send(std::span<const std::byte> out) {
        ucs_status_ptr_t received =
            ucp_tag_recv_nbx(worker_, in_.data(), out.size(), 1, ~0ULL, &defaults_);
        check(finish(ucp_tag_send_nbx(endpoint_, out.data(), out.size(), 1, &defaults_)), "a send");
        check(finish(received), "a receive");
    }

    bool moves(std::span<std::byte> out) {
        fill(out, ++messages_);
        send(out);
        return std::ranges::equal(out, in_.bytes().first(out.size()));
    }

    // Nobody receives the message. Gives how its send ends.
    ucs_status_t close_during(std::span<const std::byte> out) {
        ucs_status_ptr_t sent = ucp_tag_send_nbx(endpoint_, out.data(), out.size(), 2, &defaults_);
        for (int turn = 0; turn < 20; turn++, usleep(5000))
            ucp_worker_progress(worker_);
        ucp_request_param_t by_force{};
        by_force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        by_force.flags = UCP_EP_CLOSE_FLAG_FORCE;
        finish(ucp_ep_close_nbx(endpoint_, &by_force));
        return finish(sent);
    }

private:
    ucs_status_t finish(ucs_status_ptr_t request) {
        if (!UCS_PTR_IS_PTR(request))
            return UCS_PTR_STATUS(request);
        while (ucp_request_check_status(request) == UCS_INPROGRESS)
            if (ucp_worker_progress(worker_) == 0)
                usleep(10'000);
        const ucs_status_t status = ucp_request_check_status(request);
        ucp_request_free(request);
        return status;
    }

    ucp_worker_h worker_ = nullptr;
    ucp_ep_h endpoint_ = nullptr;
    const ucp_request_param_t defaults_{};
    const Buffer in_{64 * KiB};
    uint64_t messages_ = 0;
};

void print_message_cost(ToSelf &self, std::span<const std::byte> out) {
    auto least = std::chrono::nanoseconds::max();
    for (int round = 0; round < 40; round++) {
        timespec start{}, end{};
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
        self.send(out);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
        least = std::min(least, std::chrono::seconds(end.tv_sec - start.tv_sec) +
                                    std::chrono::nanoseconds(end.tv_nsec - start.tv_nsec));
    }
    std::cout << "client: instructions=" << least.count() << '\n';
}

int run(const std::string &scene, ucp_context_h context) {
    const Buffer out(64 * KiB);
    std::optional<ToSelf> self;
    if (scene == "rendezvous" || scene == "eager") {
        print_message_cost(self.emplace(context),
                           out.bytes().first(scene == "eager" ? 64 : out.size()));
        return 0;
    }
    if (scene == "commands") {
        auto send = [&] {
            std::ranges::for_each(std::array<int, 20>{}, [&](int) { self->send(out.bytes()); });
        };
        self.emplace(context);
        send();
        std::cout << "client: commands=" << Model().count(MODEL_COMMANDS, send) << '\n';
        return 0;
    }
    if (scene == "read-only") {
        self.emplace(context).send(out.bytes());
        mprotect(out.data(), out.size(), PROT_READ);
        self->send(out.bytes());
        return 0;
    }
    if (scene == "forced-close")
        return self.emplace(context, UCP_ERR_HANDLING_MODE_PEER).moves(out.bytes()) &&
                       self->close_during(out.bytes()) < 0
                   ? 0
                   : 1;

    auto use = [&](std::span<std::byte> bytes) {
        ucp_mem_map_params_t range{};
        range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        range.address = bytes.data();
        range.length = bytes.size();
        ucp_mem_h handle = nullptr;
        check(ucp_mem_map(context, &range, &handle), "ucp_mem_map");
        check(ucp_mem_unmap(context, handle), "ucp_mem_unmap");
    };
    return run_scene(scene, use, [&](auto bytes) {
        return (self ? *self : self.emplace(context)).moves(bytes);
    });
}

} // namespace

int main(int argc, char **argv) try {
    ucp_params_t parameters{};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
    parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA;
    ucp_context_h context = nullptr;
    check(ucp_init(&parameters, nullptr, &context), "ucp_init");
    const int status = run(argc == 2 ? argv[1] : "", context);
    ucp_cleanup(context);
    return status;
} catch (const std::exception &error) {
    std::cerr << "ucp-client: " << error.what() << '\n';
    return 1;
}
