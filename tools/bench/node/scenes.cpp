// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: node-scenes SUBJECT
//
// What a registration costs on a busy node. These are plain verbs calls, and SUBJECT only labels
// the JSON: run it with the shim and without. It sets a module parameter, so it needs a guest.
#include "support/support.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <numeric>
#include <thread>

using namespace pindown::test;

namespace {

using Times = std::vector<double>;
constexpr size_t nr_misses = 64;

double time_of(auto action) {
    const auto start = std::chrono::steady_clock::now();
    action();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
        .count();
}

double median(Times times) {
    std::ranges::sort(times);
    return times.at(times.size() / 2);
}

ibv_mr *reg(ibv_pd *pd, std::byte *addr, size_t length) {
    ibv_mr *mr = ibv_reg_mr(pd, addr, length, remote_access);
    if (mr == nullptr)
        throw std::system_error(errno, std::generic_category(), "ibv_reg_mr");
    return mr;
}

// Processes that stay, with all that they have made, until it goes.
class Ranks {
public:
    Ranks() = default;
    Ranks(const Ranks &) = delete;
    ~Ranks() {
        for (pid_t rank : all_) {
            kill(rank, SIGKILL);
            wait_for(rank);
        }
    }

    // Gives the time that body took in the new rank.
    double add(const std::function<void(const Device &)> &body) {
        int ends[2];
        double time = 0;
        if (pipe(ends) != 0)
            throw std::system_error(errno, std::generic_category(), "pipe");
        all_.push_back(spawn([&] {
            const Device device;
            time = time_of([&] { body(device); });
            return write(ends[1], &time, sizeof time) > 0 ? pause() : 1;
        }));
        close(ends[1]);
        const bool started = read(ends[0], &time, sizeof time) > 0;
        close(ends[0]);
        return started ? time : throw std::runtime_error("a rank did not start");
    }

private:
    std::vector<pid_t> all_;
};

std::byte some_bytes[64];

double first_registration() {
    Ranks ranks;
    Times times(5);
    std::ranges::generate(times, [&] {
        return ranks.add([](const Device &own) { reg(own.pd(), some_bytes, sizeof some_bytes); });
    });
    return median(times);
}

std::string first_registrations() {
    const double alone = first_registration();
    Ranks others;
    others.add([](const Device &own) {
        for (int more = 1; more < 1000; more++)
            ibv_alloc_pd(own.context());
    });
    return fmt::format(R"("first_alone_ns": {}, "first_beside_pds_ns": {})", alone,
                       first_registration());
}

std::string start_of_ranks() {
    Ranks ranks;
    Times times(128);
    std::ranges::generate(times, [&] {
        return ranks.add([](const Device &own) {
            for (int pd = 0; pd < 8; pd++)
                reg(ibv_alloc_pd(own.context()), some_bytes, sizeof some_bytes);
        });
    });
    return fmt::format(R"("start_16_ranks_ns": {}, "start_128_ranks_ns": {})",
                       std::reduce(times.begin(), times.begin() + 16),
                       std::reduce(times.begin(), times.end()));
}

// Each asks for bytes of one page that none asked for before. The pause lets other threads run.
std::string misses(const char *name, const Device &device, std::byte *base, size_t stride) {
    Times times;
    for (size_t index = 0; index < nr_misses; index++) {
        usleep(500);
        times.push_back(
            time_of([&] { ibv_dereg_mr(reg(device.pd(), base + index * stride, 8 + index)); }));
    }
    return fmt::format(R"("{0}_ns": {1}, "{0}_worst_ns": {2})", name, median(times),
                       std::ranges::max(times));
}

struct Scene {
    Device device;
    Buffer buffer{nr_misses * page};

    Scene() {
        fill(buffer.bytes(), 1);
        ibv_dereg_mr(reg(device.pd(), buffer.data(), 1));
    }
};

std::string miss_alone() {
    const Scene scene;
    return misses("miss_alone", scene.device, scene.buffer.data(), page);
}

std::string miss_during_discard() {
    const Scene scene;
    const Buffer large(1024 * MiB);
    for (size_t offset = 0; offset < large.size(); offset += page)
        large.data()[offset] = std::byte{1};
    std::atomic<bool> discarded = false;
    const std::jthread other([&] {
        madvise(large.data(), large.size(), MADV_DONTNEED);
        discarded = true;
    });
    std::string result = misses("miss_during_discard", scene.device, scene.buffer.data(), page);
    return result + fmt::format(R"(, "discard_outlasted_them": {})", !discarded);
}

// They are held, since idle ones that overlap are bounded.
std::string miss_among_overlapping() {
    const Scene scene;
    for (size_t length = page; length < page + 16'000; length++)
        reg(scene.device.pd(), scene.buffer.data(), length);
    return misses("miss_among_overlapping", scene.device, scene.buffer.data(), 0);
}

std::string miss_beside_full_caches() {
    constexpr size_t nr_ranks = 96, held_by_each = 256;
    const Setting limit =
        module_parameter("user_bytes", std::to_string(nr_ranks * held_by_each * page));
    Ranks ranks;
    for (size_t rank = 0; rank < nr_ranks; rank++)
        ranks.add([](const Device &own) {
            static const Buffer buffer(held_by_each * page);
            for (size_t offset = 0; offset < buffer.size(); offset += page)
                reg(own.pd(), buffer.data() + offset, page);
        });
    const Scene scene;
    return misses("miss_beside_full_caches", scene.device, scene.buffer.data(), page);
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 2 || !in_guest())
        throw std::runtime_error("usage, under tools/vm: node-scenes SUBJECT");
    std::string fields;
    for (auto scene : {first_registrations, start_of_ranks, miss_alone, miss_during_discard,
                       miss_among_overlapping, miss_beside_full_caches})
        fields += ", " + scene();
    fmt::print("{{\"results\": [{{\"work\": \"node\", \"subject\": \"{}\"{}}}]}}\n", argv[1],
               fields);
    return 0;
} catch (const std::exception &error) {
    fprintf(stderr, "node-scenes: %s\n", error.what());
    return 1;
}
