// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Two MPI ranks swap large buffers, and free and reallocate some as they go. It knows nothing of
// pindown. usage: mpi-exchange KIB ROUNDS
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <numeric>
#include <optional>
#include <vector>

namespace {

// From malloc, whose mappings merge with their neighbours, so that each free cuts one.
struct Pair {
    explicit Pair(size_t size) : out(size / sizeof(uint64_t)), in(out.size()) {}
    std::vector<uint64_t> out, in;
};

// Memory hooks overwrite the first instructions of munmap, so those differ from libc's file.
bool munmap_is_patched() {
    const auto *code = static_cast<const char *>(dlsym(RTLD_NEXT, "munmap"));
    Dl_info library{};
    dladdr(code, &library);
    std::array<char, 16> original{};
    std::ifstream(library.dli_fname)
        .seekg(code - static_cast<const char *>(library.dli_fbase))
        .read(original.data(), original.size());
    return std::memcmp(code, original.data(), original.size()) != 0;
}

// No two words of the whole job are equal, so a stale page cannot pass for the right one.
uint64_t first_word(uint64_t message, int rank) { return (2 * message + rank + 1) << 32; }

bool swap_and_check(Pair &pair, uint64_t message, int rank, double &seconds) {
    auto &[out, in] = pair;
    const int peer = 1 - rank, words = static_cast<int>(out.size());
    std::iota(out.begin(), out.end(), first_word(message, rank));
    const double start = MPI_Wtime();
    MPI_Sendrecv(out.data(), words, MPI_UINT64_T, peer, 0, in.data(), words, MPI_UINT64_T, peer, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    seconds += MPI_Wtime() - start;
    uint64_t expected = first_word(message, peer), difference = 0;
    for (const uint64_t word : in)
        difference |= word ^ expected++;
    return difference == 0;
}

} // namespace

int main(int argc, char **argv) {
    const long kib = argc == 3 ? std::strtol(argv[1], nullptr, 10) : 0;
    const long rounds = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
    if (kib < 128 || kib > 1 << 20 || rounds < 1) {
        std::fputs("usage: mpi-exchange KIB ROUNDS, with KIB from 128 to 1048576\n", stderr);
        return 2;
    }
    // With a fixed threshold glibc unmaps a large buffer on every free, not just on the first.
    mallopt(M_MMAP_THRESHOLD, 64 << 10);

    int rank = 0, ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) {
        std::fputs("mpi-exchange: needs two ranks\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Barrier(MPI_COMM_WORLD); // connects, outside the timed part

    std::array<std::optional<Pair>, 4> pairs;
    unsigned fresh = 0, reused = 0, wrong = 0;
    uint64_t message = 0;
    double seconds = 0;
    for (long round = 0; round < rounds; round++) {
        for (auto &pair : pairs) {
            (pair ? reused : fresh) += 2;
            if (!pair)
                pair.emplace(kib * 1024);
            wrong += swap_and_check(*pair, message++, rank, seconds) ? 0 : 1;
        }
        pairs.at(round % pairs.size()).reset();
    }

    std::array<char, 64> host{};
    gethostname(host.data(), host.size() - 1);
    std::printf("exchange: pid=%d host=%s fresh=%u reused=%u wrong=%u hooks=%d seconds=%.3f\n",
                getpid(), host.data(), fresh, reused, wrong, munmap_is_patched() ? 1 : 0, seconds);
    std::fflush(stdout);
    MPI_Finalize();
    return wrong == 0 ? 0 : 1;
}
