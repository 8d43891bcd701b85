// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Runs every change against every kind of memory, and asks the data whether the key is right.
// usage: matrix [PART OF A CHANGE'S NAME]
#include "coherence/matrix.hpp"

#include <alloca.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <iostream>

namespace pindown::test {
namespace {

// From the best to the worst, so that a cell keeps the worst of its checks.
enum Verdict : uint8_t {
    hit,
    miss,
    refused,
    inapplicable,
    uncached,
    denied,
    granted,
    stale,
    hung,
    died
};
constexpr std::string_view letters = "hmr-UDGSH!";
constexpr std::string_view legend =
    "h hit, m new registration, r refused like ibv_reg_mr, - does not apply; failures: "
    "U not cached as it should be, D denied unlike ibv_reg_mr, G granted unlike ibv_reg_mr, "
    "S stale, H hung, ! crashed";

// A read-only pin and a writable one take different paths through the kernel.
constexpr std::array<unsigned, 2> all_rights{0, remote_access};

class Oracle {
public:
    explicit Oracle(bool hugetlb)
        : subject_(open_subject(device_.pd(), hugetlb)),
          pd_(subject_->own_pd() != nullptr ? subject_->own_pd() : device_.pd()) {}
    Oracle(const Oracle &) = delete;
    ~Oracle() { close(bounce_); }

    void cache(std::span<std::byte> window, unsigned access) {
        Subject::Keys keys;
        if (subject_->acquire(window, access, keys) == 0)
            subject_->release();
    }

    void end_of_cell() { subject_->end_of_cell(); }

    Verdict check(std::span<std::byte> window, unsigned access) {
        Subject::Keys keys;
        uint64_t before = subject_->registrations();
        int error = subject_->acquire(window, access, keys);
        Verdict good = subject_->registrations() == before ? hit : miss;

        ibv_mr *plain = common::register_past_shim(pd_, window, subject_->rights_for(access));
        int plain_error = plain ? 0 : errno;
        Verdict verdict = error == plain_error ? refused : denied;
        if (error == 0) {
            // One packet's worth, from both pages.
            auto probe = window.subspan(page - 64, 128);
            verdict = !plain ? granted : moves(probe, access, keys, *plain) ? good : stale;
            subject_->release();
        }
        if (plain)
            ibv_dereg_mr(plain);
        return verdict;
    }

private:
    using Bytes = std::vector<std::byte>;

    // Through system calls, so that memory which the process cannot touch raises no signal.
    [[nodiscard]] bool copy(void *to, const void *from, size_t size) const {
        return pwrite(bounce_, from, size, 0) == static_cast<ssize_t>(size) &&
               pread(bounce_, to, size, 0) == static_cast<ssize_t>(size);
    }

    bool moves(std::span<std::byte> probe, unsigned access, Subject::Keys keys, ibv_mr &plain) {
        uint64_t iova = iova_of(probe.data());
        size_t size = probe.size();
        auto seen = [&] {
            Bytes bytes(size);
            return copy(bytes.data(), probe.data(), size)
                       ? bytes
                       : loop_.local_read(iova, size, plain.lkey);
        };

        std::ignore = copy(probe.data(), pattern(size, ++seed_).data(), size);
        if (access == 0)
            return loop_.local_read(iova, size, keys.lkey) == seen();
        Bytes written = pattern(size, ++seed_);
        if (!loop_.is_reliable())
            return loop_.local_read(iova, size, keys.lkey) == seen() &&
                   loop_.local_write(iova, written, keys.lkey) && written == seen();
        return loop_.remote_read(iova, size, keys.rkey) == seen() &&
               loop_.remote_write(iova, written, keys.rkey) && written == seen();
    }

    Device device_;
    std::unique_ptr<Subject> subject_;
    ibv_pd *pd_;
    Loopback loop_{pd_};
    int bounce_ = memfd_create("bounce", MFD_CLOEXEC);
    uint64_t seed_ = 100;
};

// The kernel's own work (NUMA balancing, compaction) can cost an entry at any time.
Verdict best_of_three(const std::function<Verdict()> &attempt) {
    Verdict verdict = attempt();
    for (int again = 0; again < 2 && verdict == miss; again++)
        verdict = attempt();
    return verdict;
}

Verdict run_cell(Oracle &oracle, const Kind &kind, const Change &change, unsigned access,
                 std::span<std::byte> &stack) {
    Cell cell{kind.make(stack), {}, {}, {}};
    Verdict worst = hit;
    cell.cache = [&] { oracle.cache(cell.window(), access); };
    cell.check = [&] { worst = std::max(worst, oracle.check(cell.window(), access)); };

    cell.fill_window(1);
    cell.cache();
    bool pinnable = true;
    if (subject_is_pindown) {
        Verdict warm = best_of_three([&] { return oracle.check(cell.window(), access); });
        // Some kernels pin only for writing.
        pinnable = warm != refused || !cell.read_only;
        if (pinnable && (warm > refused || (warm == hit) != kind.cached))
            worst = std::max(warm, uncached);
    }
    if (pinnable && change.apply(cell))
        cell.check();
    else
        worst = std::max(worst, inapplicable);

    oracle.end_of_cell();
    for (auto &undo : cell.cleanup)
        undo();
    // The heap and the stack must stay whole.
    if (cell.base != arena)
        std::ignore = mmap(cell.base, cell.size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    munmap(arena, 2 * cell.size);
    munmap(spare, 2 * huge_page);
    if (cell.fd >= 0)
        close(cell.fd);
    return worst;
}

// Splitting the mapping of a file's huge page unmaps it.
bool must_hit(const Kind &kind, const Change &change) {
    return subject_is_pindown && change.trait == Change::harmless && kind.cached &&
           std::string_view(kind.name) != "memfd THP";
}

bool left_out(const Change &change) { return change.trait == Change::node_wide && !in_guest(); }

bool can_make(const Kind &kind) {
    return kind.needs == nullptr || in_child([&] {
                                        std::span<std::byte> no_stack;
                                        close(STDERR_FILENO);
                                        return kind.make(no_stack).base == nullptr;
                                    }) == 0;
}

// Prints one result. PINDOWN_TEST_ALL is for a machine that should lack nothing, where a skip
// would hide a broken test.
class Tap {
public:
    void result(bool good, const std::string &name, const std::string &skip = {}) {
        good &= skip.empty() || getenv("PINDOWN_TEST_ALL") == nullptr;
        failed |= !good;
        std::cout << (good ? "ok " : "not ok ") << ++count << ' ' << name
                  << (good && !skip.empty() ? " # SKIP " + skip : "") << std::endl;
    }

    int count = 0;
    bool failed = false;
};

std::vector<Change> chosen_rows(const std::string &filter) {
    std::vector<Change> rows = changes();
    std::ranges::move(userfaultfd_changes(), std::back_inserter(rows));
    std::erase_if(rows, [&](auto &row) { return !strstr(row.name, filter.c_str()); });
    if (rows.empty())
        throw std::runtime_error("no change has '" + filter + "' in its name");

    bool survive = in_child([] { return pins_survive_write_protection(Device().pd()); }) == 1;
    for (Change &row : rows)
        if (row.trait == Change::write_protect && survive)
            row.trait = Change::harmless;
    return rows;
}

void run_column(const Kind &kind, const std::vector<Change> &rows, std::span<Verdict> results) {
    // malloc gets room of its own, so that it does not move the break under the heap kind.
    mallopt(M_TOP_PAD, 8 * MiB);
    mallopt(M_TRIM_THRESHOLD, 64 * MiB);
    // Each cell takes fresh pages, and a few are tried again.
    size_t reserve = (3 * rows.size() + 8) * small_size;
    rlimit room{2 * reserve + 8 * MiB, 2 * reserve + 8 * MiB};
    setrlimit(RLIMIT_STACK, &room);
    auto *bottom = static_cast<std::byte *>(alloca(reserve + page));
    std::span stack(bottom + -iova_of(bottom) % page, reserve);

    Oracle oracle(std::string_view(kind.name).ends_with("hugetlb"));
    for (size_t row = 0; row < rows.size(); row++) {
        if (left_out(rows[row]) || results[row] != died)
            continue;
        results[row] = hung; // if the alarm ends this process, the next one goes on from here
        alarm(subject_is_pindown ? 300 : 15);
        Verdict worst = hit;
        for (unsigned access : std::span(all_rights).first(kind.read_only() ? 1 : 2)) {
            auto attempt = [&] { return run_cell(oracle, kind, rows[row], access, stack); };
            worst = std::max(worst, must_hit(kind, rows[row]) ? best_of_three(attempt) : attempt());
        }
        results[row] = worst;
        // The next cell has the same addresses, and must not be blamed for this one's entry.
        if (worst == stale && !subject_is_pindown)
            raise(SIGALRM);
    }
}

int run(const std::string &filter) {
    std::vector<Change> rows = chosen_rows(filter);
    size_t cells = rows.size() * kinds().size();
    std::span table(static_cast<Verdict *>(mmap(nullptr, cells, PROT_READ | PROT_WRITE,
                                                MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
                    cells);
    std::fill(table.begin(), table.end(), died);
    auto column = [&](size_t kind) { return table.subspan(kind * rows.size(), rows.size()); };

    Tap tap;
    std::cout << "# " << legend << "\n# columns:";
    for (const Kind &kind : kinds())
        std::cout << " | " << kind.name;
    std::cout << std::endl;
    for (size_t index = 0; index < kinds().size(); index++) {
        const Kind &kind = kinds()[index];
        if (!can_make(kind)) {
            std::ranges::fill(column(index), inapplicable);
            tap.result(true, kind.name, "needs " + std::string(kind.needs));
            continue;
        }
        int status = 128 + SIGALRM;
        while (status == 128 + SIGALRM)
            status = in_child([&] { return run_column(kind, rows, column(index)), 0; });
        if (status != 0)
            tap.result(false, kind.name + (" ended with status " + std::to_string(status)));
    }

    for (size_t row = 0; row < rows.size(); row++) {
        const Change &change = rows[row];
        if (left_out(change)) {
            tap.result(true, change.name, "it would disturb the node");
            continue;
        }
        std::string line;
        bool good = true, applied = false;
        for (size_t kind = 0; kind < kinds().size(); kind++) {
            Verdict verdict = column(kind)[row];
            line += letters[verdict];
            applied |= verdict != inapplicable;
            good &= subject_is_pindown ? verdict <= inapplicable : verdict != died;
            good &= verdict != stale || getenv("PINDOWN_TEST_GUARDED") == nullptr;
            good &= verdict != miss || !must_hit(kinds()[kind], change);
        }
        const char *needs = subject_is_pindown ? change.needs : "a cache that lets it be done";
        tap.result(good && (applied || needs), "[" + line + "] " + change.name,
                   !applied && needs ? "needs " + std::string(needs) : "");
    }
    std::cout << "1.." << tap.count << '\n';
    return tap.failed ? 1 : 0;
}

} // namespace
} // namespace pindown::test

int main(int argc, char **argv) try {
    return pindown::test::run(argc > 1 ? argv[1] : "");
} catch (const std::exception &error) {
    std::cerr << "matrix: " << error.what() << '\n';
    return 2;
}
