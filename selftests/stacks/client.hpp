// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the clients of UCX and libfabric do, through whichever calls register and transfer there.
#pragma once

#include "support/support.hpp"
#include "support/unseen.hpp"

#include <chrono>
#include <iostream>
#include <stdexcept>

namespace pindown::test {

// Under tools/vm --icount a nanosecond is an instruction. The first round is unlike the others: it
// has no old entry to end.
void print_cost(int times, auto before, auto action) {
    auto least = std::chrono::nanoseconds::max();
    before();
    action();
    for (int round = 0; round < 20; round++) {
        before();
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < times; i++)
            action();
        least = std::min(least, (std::chrono::steady_clock::now() - start) / times);
    }
    std::cout << "client: instructions=" << least.count() << '\n';
}

// use(bytes) registers them and lets them go, and moves(bytes) gives whether a transfer of them is
// right. The scenes print their figure.
int run_scene(const std::string &scene, auto use, auto moves) {
    const Buffer buffer(2 * MiB);
    const auto part = buffer.bytes().first(64 * KiB),
               neighbour = buffer.bytes().subspan(64 * KiB, page);
    fill(buffer.bytes(), 1);
    const size_t before = pinned_bytes();
    if (scene == "repeat") {
        for (int i = 0; i < 20; i++)
            use(buffer.bytes().first(i % 2 == 0 ? MiB : MiB / 2));
    } else if (scene == "grow") {
        for (size_t size = 64 * KiB; size <= buffer.size(); size += 64 * KiB)
            use(buffer.bytes().first(size));
        std::cout << "client: pinned_kib=" << (pinned_bytes() - before) / KiB << '\n';
    } else if (scene == "unmap") {
        use(buffer.bytes());
        const bool kept = pinned_bytes() >= before + buffer.size();
        replace_unseen(buffer.bytes());
        return kept && eventually([&] { return pinned_bytes() <= before; }) ? 0 : 1;
    } else if (scene == "remap" || scene == "harmless") {
        int wrong = moves(part) ? 0 : 1;
        for (int round = 0; round < 6; round++) {
            if (scene == "harmless" && round % 2 == 0) {
                buffer.unmap();
                buffer.map();
                use(buffer.bytes().first(128 * KiB));
            } else {
                replace_unseen(scene == "remap" ? part : neighbour);
            }
            wrong += moves(part) ? 0 : 1;
        }
        std::cout << "client: wrong=" << wrong << '\n';
    } else if (scene == "hit") {
        print_cost(
            200, [] {}, [&] { use(buffer.bytes()); });
    } else if (scene == "new-pages") { // the miss also ends the entry of the old ones
        // Aligned, since UCX pays by the shape of a range.
        const auto bytes = buffer.bytes().subspan(-iova_of(buffer.data()) % (64 * KiB), 64 * KiB);
        print_cost(
            1, [&] { buffer.unmap(), buffer.map(), fill(bytes, 1); }, [&] { use(bytes); });
    } else if (scene == "miss" || scene == "small-miss") {
        const size_t size = scene == "miss" ? 64 * KiB : page;
        const Buffer fresh(2 * huge_page); // for an aligned block, likewise
        fill(fresh.bytes(), 1);
        size_t next = 0;
        print_cost(
            1, [] {}, [&] { use(fresh.block().subspan(next++ * (size + page), size)); });
    } else {
        throw std::runtime_error("no scene '" + scene + "'");
    }
    return 0;
}

} // namespace pindown::test
