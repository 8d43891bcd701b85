// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Two MPI ranks run the named patterns, and count the messages whose bytes are wrong. It knows
// nothing of pindown. usage: mpi-patterns [sizes] [collective] [one-sided] [remap]
// [remap-one-sided]
#include "../support/unseen.hpp"

#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <map>
#include <numeric>
#include <span>
#include <string_view>

namespace {

using Words = std::span<uint64_t>;
constexpr int large = (256 << 10) / sizeof(uint64_t), rounds = 5;
int rank, peer;

// The nth buffer lies at 64 GiB + n * 16 MiB, so a trace of registrations tells which were used.
Words new_buffer(size_t words) {
    static uintptr_t next = uintptr_t{64} << 30;
    void *at =
        mmap(reinterpret_cast<void *>(next), words * sizeof(uint64_t), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (at == MAP_FAILED)
        MPI_Abort(MPI_COMM_WORLD, 2);
    next += 16 << 20;
    return {static_cast<uint64_t *>(at), words};
}

// No two words of the whole job are equal, so a stale page cannot pass for the right one.
uint64_t message = 0;
uint64_t first_word(int sender) { return (2 * message + sender) << 32; }

void compose(Words out) {
    message++;
    std::iota(out.begin(), out.end(), first_word(rank));
}

int differs(Words in, uint64_t first, uint64_t step = 1) {
    uint64_t difference = 0;
    for (size_t i = 0; i < in.size(); i++)
        difference |= in[i] ^ (first + i * step);
    return difference == 0 ? 0 : 1;
}

int swap(Words out, Words in) {
    const int count = static_cast<int>(out.size());
    compose(out);
    MPI_Sendrecv(out.data(), count, MPI_UINT64_T, peer, 0, in.data(), count, MPI_UINT64_T, peer, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return differs(in, first_word(peer));
}

int sizes() {
    int wrong = 0;
    for (size_t words = 16; words <= 4 * large; words *= 2) {
        const Words out = new_buffer(words), in = new_buffer(words);
        wrong += swap(out, in);
        wrong += swap(out, in);
    }
    return wrong;
}

int collective() {
    const Words out = new_buffer(large), in = new_buffer(large);
    int wrong = 0;
    for (int round = 0; round < 2; round++) {
        compose(out);
        MPI_Allreduce(out.data(), in.data(), large, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        wrong += differs(in, first_word(0) + first_word(1), 2);
        compose(out);
        MPI_Alltoall(out.data(), large / 2, MPI_UINT64_T, in.data(), large / 2, MPI_UINT64_T,
                     MPI_COMM_WORLD);
        wrong +=
            differs(in.subspan(peer * large / 2, large / 2), first_word(peer) + rank * large / 2);
        compose(out);
        MPI_Bcast(out.data(), large, MPI_UINT64_T, round, MPI_COMM_WORLD);
        wrong += differs(out, first_word(round));
    }
    return wrong;
}

template <bool remap>
int one_sided() {
    const Words window = new_buffer(large), out = new_buffer(large), in = new_buffer(large);
    MPI_Win win{};
    MPI_Win_create(window.data(), static_cast<MPI_Aint>(window.size_bytes()), 1, MPI_INFO_NULL,
                   MPI_COMM_WORLD, &win);
    int wrong = 0;
    for (int round = 0; round <= rounds; round++) {
        if (remap && round > 0)
            pindown::test::replace_unseen(out);
        compose(out);
        MPI_Win_fence(0, win);
        MPI_Put(out.data(), large, MPI_UINT64_T, peer, 0, large, MPI_UINT64_T, win);
        MPI_Win_fence(0, win);
        MPI_Get(in.data(), large, MPI_UINT64_T, peer, 0, large, MPI_UINT64_T, win);
        MPI_Win_fence(0, win);
        wrong += differs(window, first_word(peer)) | differs(in, first_word(rank));
    }
    MPI_Win_free(&win);
    return wrong;
}

int remap() {
    const Words out = new_buffer(large), in = new_buffer(large);
    int wrong = swap(out, in);
    for (int round = 0; round < rounds; round++) {
        pindown::test::replace_unseen(out);
        wrong += swap(out, in);
    }
    return wrong;
}

} // namespace

int main(int argc, char **argv) {
    const std::map<std::string_view, int (*)()> patterns{{"sizes", sizes},
                                                         {"collective", collective},
                                                         {"one-sided", one_sided<false>},
                                                         {"remap", remap},
                                                         {"remap-one-sided", one_sided<true>}};
    const std::span names(argv + 1, argv + argc);
    if (!std::ranges::all_of(names, [&](const char *name) { return patterns.contains(name); })) {
        std::fputs("mpi-patterns: no such pattern\n", stderr);
        return 2;
    }
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = 1 - rank;
    MPI_Barrier(MPI_COMM_WORLD);
    for (const char *name : names) {
        int wrong = patterns.at(name)(), most = 0;
        MPI_Reduce(&wrong, &most, 1, MPI_INT, MPI_MAX, 0, MPI_COMM_WORLD);
        if (rank == 0)
            std::printf("pattern: %s wrong=%d\n", name, most);
        std::fflush(stdout);
    }
    alarm(30);
    MPI_Finalize();
}
