// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What ibv_reg_mr() and ibv_dereg_mr() cost together, past the shim and through it. Both get the
// same pages, since a registration's cost depends on how those lie. Under tools/vm --icount a
// nanosecond is an instruction. With an argument, it prints only the cost of the process's first.
#include "lib/lib.hpp"
#include "support/support.hpp"

#include <algorithm>
#include <chrono>
#include <iostream>

using namespace pindown;
using namespace pindown::test;

namespace {

int64_t cost_of_use(const verbs::Calls &calls, ibv_pd *pd, std::span<std::byte> bytes) {
    const auto start = std::chrono::steady_clock::now();
    ibv_mr *mr = calls.reg_mr(pd, bytes.data(), bytes.size(), iova_of(bytes.data()), remote_access);
    if (mr == nullptr || calls.dereg_mr(mr) != 0)
        throw std::system_error(errno, std::generic_category(), "a registration");
    return (std::chrono::steady_clock::now() - start).count();
}

verbs::Calls plain, through_shim;

// The median leaves out the timer's interrupts.
void print(const std::string &name, int samples,
           const std::function<int64_t(const verbs::Calls &)> &measure) {
    std::cout << name;
    for (const verbs::Calls *calls : {&plain, &through_shim}) {
        std::vector<int64_t> costs(samples);
        std::ranges::generate(costs, [&] { return measure(*calls); });
        std::ranges::sort(costs);
        std::cout << '\t' << costs[costs.size() / 2];
    }
    std::cout << std::endl;
}

} // namespace

int main(int argc, char ** /*argv*/) try {
    const Device device, other;
    const Buffer buffer(page);
    fill(buffer.bytes(), 1);
    through_shim.reg_mr = ibv_reg_mr_iova2;
    through_shim.dereg_mr = ibv_dereg_mr;
    if (argc > 1)
        return std::cout << cost_of_use(through_shim, device.pd(), buffer.bytes()) << '\n', 0;
    if (pindown_shim_real_calls == nullptr ||
        !pindown_shim_real_calls(
            reinterpret_cast<void *>(verbs_get_ctx(device.context())->query_port), plain))
        throw std::runtime_error("it runs under the shim");

    const Buffer pool(65 * MiB);
    std::ranges::fill(pool.bytes(), std::byte{1});
    for (const auto &[label, size] :
         {std::pair{"4 KiB", 4 * KiB}, {"1 MiB", MiB}, {"64 MiB", 64 * MiB}}) {
        const int samples = size > MiB ? 7 : 41;
        const auto bytes = pool.bytes().first(size);
        size_t shorter = 0;
        print(std::string("used once, ") + label, samples, [&](auto &calls) {
            return cost_of_use(calls, device.pd(), bytes.subspan(++shorter));
        });
        print(std::string("used again, ") + label, samples,
              [&](auto &calls) { return cost_of_use(calls, device.pd(), bytes); });
    }

    // Now and then one of these is cached in vain, so this is the mean.
    print("new pages at one address, 4 KiB", 1, [&](auto &calls) {
        constexpr int uses = 1000;
        int64_t sum = 0;
        for (int use = 0; use < uses; use++) {
            buffer.map();
            *buffer.data() = std::byte{1};
            sum += cost_of_use(calls, device.pd(), buffer.bytes());
        }
        return sum / uses;
    });
    cost_of_use(through_shim, other.pd(), buffer.bytes());
    print("a PD's first buffer to come back", 1,
          [&](auto &calls) { return cost_of_use(calls, other.pd(), buffer.bytes()); });
} catch (const std::exception &error) {
    std::cerr << "fenced-costs: " << error.what() << '\n';
    return 1;
}
