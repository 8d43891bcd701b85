// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A page-based distributed shared memory between two processes. mprotect notices the first write to
// a page, a barrier tells the peer that its copy is stale, and its next touch faults the page in
// with an RDMA read. Between two barriers, a page that one side writes is that side's alone.
#include <pindown_verbs.hpp>
#include <rdma/rdma_verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bitset>
#include <csignal>
#include <iostream>
#include <string_view>

namespace {

constexpr size_t page_count = 32;
constexpr uint64_t rounds = 20;
const size_t page_size = getpagesize(), page_words = page_size / sizeof(uint64_t);
using Words = std::span<uint64_t>;

void check(bool ok, const char *what) {
    if (!ok)
        throw std::system_error(errno, std::generic_category(), what);
}

Words map_heap() {
    const size_t size = page_count * page_size;
    void *heap = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(heap != MAP_FAILED, "mmap");
    return {static_cast<uint64_t *>(heap), page_count * page_words};
}

class SharedMemory {
public:
    SharedMemory(rdma_cm_id *peer, bool is_client) : peer_(peer), is_client_(is_client) {
        requests_.receive(pindown::sink(cache_, inbox_));
        check((is_client ? rdma_connect : rdma_accept)(peer, nullptr) == 0, "connecting");
        for (size_t page = 0; page < page_count; page++)
            protect(page, PROT_READ);
        barrier();
    }

    void barrier() {
        // The client speaks first, as iWARP demands, and each side has a receive posted in time.
        if (is_client_)
            notify();
        await(rdma_get_recv_comp);
        theirs_ = inbox_[0];
        requests_.receive(pindown::sink(cache_, inbox_));
        if (!is_client_)
            notify();

        stale_ |= theirs_.written;
        for (size_t page = 0; page < page_count; page++)
            if (written_[page] || theirs_.written[page])
                protect(page, stale_[page] ? PROT_NONE : PROT_READ);
        written_.reset();
    }

    // False if the address is not ours. A write to a stale page faults twice.
    bool fault(const void *address) {
        const size_t page =
            (reinterpret_cast<uintptr_t>(address) - exposed_.remote.addr) / page_size;
        if (page >= page_count)
            return false;
        protect(page, PROT_READ | PROT_WRITE);
        if (!stale_[page]) {
            written_.set(page);
            return true;
        }
        requests_.read(pindown::sink(cache_, words(page)),
                       theirs_.heap.subrange(page * page_size, page_size));
        await(rdma_get_send_comp);
        stale_.reset(page);
        protect(page, PROT_READ);
        fetches_++;
        return true;
    }

    [[nodiscard]] Words words(size_t page) const {
        return heap_.subspan(page * page_words, page_words);
    }

    void report(const char *when) const {
        std::cout << when << ": fetches=" << fetches_ << " mprotects=" << mprotects_
                  << " registrations=" << cache_.stats().registrations << '\n';
    }

private:
    struct Notice {
        pindown::Remote heap;
        std::bitset<page_count> written;
    };

    void protect(size_t page, int protection) {
        check(mprotect(words(page).data(), page_size, protection) == 0, "mprotect");
        mprotects_++;
    }

    void notify() {
        outbox_[0] = {exposed_.remote, written_};
        requests_.send(pindown::source(cache_, outbox_));
        await(rdma_get_send_comp);
    }

    void await(int (*next_completion)(rdma_cm_id *, ibv_wc *)) {
        ibv_wc completion{};
        check(next_completion(peer_, &completion) == 1, "waiting for a completion");
        requests_.complete(completion);
        if (completion.status != IBV_WC_SUCCESS)
            throw std::runtime_error(ibv_wc_status_str(completion.status));
    }

    rdma_cm_id *peer_;
    bool is_client_;
    Words heap_ = map_heap();
    pindown::Cache cache_{peer_->pd};
    // Held throughout, so the peer can read a page whatever its protection is here. (Before Linux
    // 5.19 no MR keeps a private page across mprotect.)
    pindown::Exposed exposed_ = pindown::expose(cache_, heap_, IBV_ACCESS_REMOTE_READ);
    pindown::InFlight requests_{peer_->qp};
    std::array<Notice, 1> inbox_{}, outbox_{};
    Notice theirs_;
    std::bitset<page_count> written_, stale_;
    uint64_t fetches_ = 0, mprotects_ = 0;
};

SharedMemory *faulting_memory;

// Only plain loads and stores fault, never a library that holds a lock, so any call is safe here.
void on_fault(int number, siginfo_t *info, void * /*context*/) try {
    if (!faulting_memory->fault(info->si_addr))
        std::signal(number, SIG_DFL);
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    std::_Exit(1);
}

// The two sides take turns at each page, so every round moves every page.
void count_together(SharedMemory &memory, size_t side) {
    faulting_memory = &memory;
    struct sigaction action {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    check(sigaction(SIGSEGV, &action, nullptr) == 0, "sigaction");

    for (uint64_t round = 0; round < rounds; round++) {
        for (size_t page = (round + side) % 2; page < page_count; page += 2)
            for (uint64_t &word : memory.words(page)) {
                if (word != round * (page + 1))
                    throw std::runtime_error("a page has the wrong bytes");
                word += page + 1;
            }
        memory.barrier();
        if (round == 2)
            memory.report("every page fetched once");
    }
    memory.report("at the end");
}

rdma_cm_id *find_peer(const char *host, const char *port, bool is_client) {
    rdma_addrinfo hints{}, *address = nullptr;
    hints.ai_flags = is_client ? 0 : RAI_PASSIVE;
    hints.ai_port_space = RDMA_PS_TCP;
    if (rdma_getaddrinfo(host, port, &hints, &address) != 0)
        throw std::runtime_error("no such address or port");
    ibv_qp_init_attr queues{};
    queues.qp_type = IBV_QPT_RC;
    queues.cap.max_send_wr = queues.cap.max_recv_wr = 1;
    queues.cap.max_send_sge = queues.cap.max_recv_sge = 1;
    rdma_cm_id *endpoint = nullptr, *peer = nullptr;
    check(rdma_create_ep(&endpoint, address, nullptr, &queues) == 0, "rdma_create_ep");
    rdma_freeaddrinfo(address);
    if (is_client)
        return endpoint;
    check(rdma_listen(endpoint, 1) == 0, "rdma_listen");
    check(rdma_get_request(endpoint, &peer) == 0, "rdma_get_request");
    return peer;
}

} // namespace

int main(int argc, char **argv) try {
    const std::string_view role = argc == 4 ? argv[1] : "";
    if (role != "serve" && role != "join")
        throw std::runtime_error("usage: shared-memory serve|join ADDRESS PORT");
    const bool is_client = role == "join";
    rdma_cm_id *peer = find_peer(argv[2], argv[3], is_client);
    SharedMemory memory(peer, is_client);
    count_together(memory, is_client ? 1 : 0);
    rdma_destroy_ep(peer); // before the lease of the last receive goes
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
