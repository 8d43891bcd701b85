// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Makes seeded verbs calls, and prints each result, errno and a hash of the bytes moved. The trace
// must be the same with the shim as without. It leaves out the values of keys and handles.
// usage: differential-calls SEED STEPS PROGRAMS [fork-init] [contract]
// With "contract" it also does what only the default allows: it deregisters with work posted, uses
// old keys, overruns buffers and compares keys.
#include "support/self_connected.hpp"
#include "support/support.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <iostream>
#include <random>
#include <string_view>
#include <system_error>

using namespace pindown::test;

namespace {

constexpr size_t pages_per_buffer = 8;
const size_t buffer_size = pages_per_buffer * page;
constexpr unsigned all_rights = remote_access | IBV_ACCESS_REMOTE_ATOMIC;

template <typename... Values>
void trace(const Values &...values) {
    ((std::cout << values << ' '), ...) << std::endl;
}

std::string outcome(bool ok, int error) {
    return ok ? "ok" : std::string("error ") + strerrorname_np(error);
}
std::string outcome(const void *object) { return outcome(object != nullptr, errno); }

size_t hash(std::span<const std::byte> bytes) {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
}

template <typename Object>
Object *must(Object *object, const char *what) {
    if (object == nullptr)
        throw std::system_error(errno, std::generic_category(), what);
    return object;
}

struct Domain {
    explicit Domain(ibv_context *context)
        : pd(must(ibv_alloc_pd(context), "ibv_alloc_pd"), ibv_dealloc_pd), loop(pd.get()) {}
    std::unique_ptr<ibv_pd, int (*)(ibv_pd *)> pd;
    Loopback loop;
};

struct Range {
    size_t buffer, offset, length;
};

std::ostream &operator<<(std::ostream &out, const Range &range) {
    return out << "buffer " << range.buffer << '+' << range.offset << ':' << range.length;
}

struct Region {
    ibv_mr *mr;
    size_t domain;
    uint64_t iova;
    unsigned access;
    bool may_have_lost_pages = false;
};

class Program {
public:
    explicit Program(bool whole_contract) : whole_contract_(whole_contract) {
        int count = 0;
        ibv_device **list = must(ibv_get_device_list(&count), "ibv_get_device_list");
        for (ibv_device *device : std::span(list, count))
            domains_.emplace_back(devices_.emplace_back(ibv_get_device_name(device)).context());
        ibv_free_device_list(list);
        domains_.emplace_back(devices_.at(0).context());
        trace("devices", devices_.size(), "domains", domains_.size());
    }
    Program(const Program &) = delete;

    ~Program() {
        while (!regions_.empty())
            deregister();
    }

    // Only the devices and PDs stay from one program to the next.
    void start(uint64_t seed) {
        while (!regions_.empty())
            deregister();
        history_.clear();
        random_.seed(seed);
        trace("program", seed);
        for (const Buffer &buffer : buffers_) {
            buffer.map();
            fill(buffer.bytes(), random_());
        }
    }

    void step() {
        using P = Program;
        static constexpr std::array of_the_contract{
            &P::use_old_key, &P::deregister_with_work_posted, &P::overrun, &P::compare_keys};
        if (whole_contract_ && !regions_.empty() && below(4) == 0)
            return (this->*any(of_the_contract))();
        static constexpr std::array always{&P::register_one,
                                           &P::register_one,
                                           &P::register_one,
                                           &P::register_again,
                                           &P::register_again,
                                           &P::register_again,
                                           &P::register_again,
                                           &P::register_badly,
                                           &P::change_memory,
                                           &P::change_memory,
                                           &P::register_while_protected,
                                           &P::other_kinds};
        static constexpr std::array with_a_region{
            &P::deregister, &P::deregister, &P::deregister, &P::deregister,  &P::deregister,
            &P::transfer,   &P::transfer,   &P::transfer,   &P::transfer,    &P::transfer,
            &P::transfer,   &P::overstep,   &P::reregister, &P::bind_window, &P::import};
        const bool use_region = !regions_.empty() && (regions_.size() > 8 || below(5) < 3);
        (this->*(use_region ? any(with_a_region) : any(always)))();
    }

    // With ibv_fork_init(), a child lacks registered pages and has all others.
    void fork_and_read() {
        while (!regions_.empty())
            deregister();
        std::cout.flush();
        for (const Buffer &buffer : buffers_) {
            const size_t expected = hash(buffer.bytes());
            trace("child", in_child([&] { return hash(buffer.bytes()) == expected ? 0 : 1; }));
        }
    }

private:
    struct Request {
        size_t domain;
        Range range;
        unsigned access;
        uint64_t iova; // 0: the address
    };

    size_t below(size_t bound) { return random_() % bound; }

    template <typename Container>
    typename Container::value_type any(const Container &choices) {
        return choices[below(choices.size())];
    }

    std::byte *address(const Range &range) {
        return buffers_.at(range.buffer).data() + range.offset;
    }

    Range any_range() {
        const size_t unit = below(2) == 0 ? page : 1, units = buffer_size / unit;
        const size_t first = below(units);
        return {below(buffers_.size()), first * unit, (1 + below(units - first)) * unit};
    }

    unsigned any_access() {
        static constexpr std::array<unsigned, 7> rights{0,
                                                        local_access,
                                                        local_access,
                                                        IBV_ACCESS_REMOTE_READ,
                                                        remote_access,
                                                        remote_access,
                                                        all_rights};
        static constexpr std::array<unsigned, 8> extras{
            IBV_ACCESS_RELAXED_ORDERING, IBV_ACCESS_RELAXED_ORDERING,
            IBV_ACCESS_MW_BIND,          IBV_ACCESS_MW_BIND,
            IBV_ACCESS_ON_DEMAND,        IBV_ACCESS_HUGETLB,
            IBV_ACCESS_ZERO_BASED,       1U << 25};
        const unsigned access = any(rights);
        return access | (below(4) == 0 ? any(extras) : 0);
    }

    // Through each of the three entry points. The parentheses keep verbs.h's macros out.
    ibv_mr *reg(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
        const size_t entry_point = below(3);
        errno = 0;
        if (entry_point == 0 && iova == iova_of(addr))
            return (ibv_reg_mr)(pd, addr, length, static_cast<int>(access));
        if (entry_point == 1)
            return (ibv_reg_mr_iova)(pd, addr, length, iova, static_cast<int>(access));
        return ibv_reg_mr_iova2(pd, addr, length, iova, access);
    }

    void submit(const Request &request) {
        ibv_pd *pd = domains_[request.domain].pd.get();
        void *addr = address(request.range);
        const uint64_t iova = request.iova != 0 ? request.iova : iova_of(addr);
        for (size_t uses = whole_contract_ ? below(3) : 0; uses > 0; uses--)
            try_once("earlier use", pd, addr, request.range.length, iova, request.access);
        ibv_mr *mr = reg(pd, addr, request.range.length, iova, request.access);
        trace("reg", outcome(mr), "pd", request.domain, request.range, "access", request.access,
              "iova", request.iova);
        if (mr == nullptr)
            return;
        trace("fields", mr->addr == addr, mr->length, mr->pd == pd, mr->context == pd->context);
        regions_.push_back({mr, request.domain, iova, request.access});
    }

    void register_one() {
        Request request{below(domains_.size()), any_range(), any_access(), 0};
        if (below(4) == 0)
            request.iova = (1 + below(2)) * MiB + request.range.offset;
        submit(request);
        history_.push_back(request);
        if (history_.size() > 6)
            history_.pop_front();
    }

    // An earlier request, or one that differs in one thing that a cache might overlook.
    void register_again() {
        if (history_.empty())
            return register_one();
        Request request = any(history_);
        switch (below(10)) {
        case 0:
            request.domain = below(domains_.size());
            break;
        case 1:
            request.access = any_access();
            break;
        case 2:
            request.iova = 4 * MiB + request.range.offset;
            break;
        case 3:
            request.range.length = 1 + below(request.range.length);
            break;
        default:
            break;
        }
        submit(request);
    }

    void try_once(const char *name, ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                  unsigned access) {
        ibv_mr *mr = reg(pd, addr, length, iova, access);
        trace(name, outcome(mr), "access", access);
        if (mr != nullptr)
            trace("dereg", ibv_dereg_mr(mr));
    }

    void register_badly() {
        ibv_pd *pd = domains_[below(domains_.size())].pd.get();
        const Range range = any_range();
        std::byte *addr = address(range);
        const uint64_t iova = iova_of(addr);
        const unsigned access = any_access();
        switch (below(7)) {
        case 0:
            return try_once("null", pd, nullptr, range.length, 0, access);
        case 1:
            // Within a page, mlx5 would warn of this in the kernel's log.
            return try_once("empty", pd, addr - iova % page, 0, iova - iova % page, access);
        case 2:
            return try_once("overflow", pd, addr, SIZE_MAX - 1, iova, access);
        case 3:
            return try_once("guard page", pd, addr, buffer_size - range.offset + 1, iova, access);
        case 4:
            return try_once("iova offset", pd, addr, range.length, iova + 1, access);
        case 5:
            return try_once("no local write", pd, addr, range.length, iova,
                            IBV_ACCESS_REMOTE_WRITE);
        default:
            return try_once("unknown flag", pd, addr, range.length, iova, access | 1U << 15);
        }
    }

    void deregister() { trace("dereg", ibv_dereg_mr(take_region().mr)); }

    // Live MRs keep the old pages, and later ones must get the new.
    void change_memory() {
        const Buffer &buffer = buffers_.at(below(buffers_.size()));
        const size_t first = below(pages_per_buffer);
        const auto bytes =
            buffer.bytes().subspan(first * page, (1 + below(pages_per_buffer - first)) * page);
        const size_t how = below(4);
        if (how == 0) {
            buffer.unmap();
            buffer.map();
        } else if (how == 1) {
            madvise(bytes.data(), bytes.size(), MADV_DONTNEED);
        }
        for (Region &region : regions_)
            region.may_have_lost_pages |=
                how <= 1 && iova_of(region.mr->addr) - iova_of(buffer.data()) < buffer_size;
        fill(buffer.bytes(), random_());
        trace("change", how);
    }

    void register_while_protected() {
        if (history_.empty())
            return;
        const Request request = any(history_);
        const Buffer &buffer = buffers_.at(request.range.buffer);
        const int protection = below(2) == 0 ? PROT_READ : PROT_NONE;
        std::byte *guarded = buffer.data() + below(pages_per_buffer) * page;
        trace("mprotect", protection, mprotect(guarded, page, protection));
        submit(request);
        mprotect(guarded, page, PROT_READ | PROT_WRITE);
    }

    void trace_memory() {
        size_t sum = 0;
        for (const Buffer &buffer : buffers_)
            sum = sum * 31 + hash(buffer.bytes());
        trace("memory", sum);
    }

    void transfer() {
        const Region region = any(regions_);
        Loopback &loop = domains_[region.domain].loop;
        const size_t offset = below(region.mr->length),
                     length = 1 + below(region.mr->length - offset);
        const uint64_t iova = region.iova + offset;
        const auto bytes = pattern(length, random_());
        // A refusal costs a new connection, so most transfers keep to the rights.
        const unsigned rights = below(8) == 0 ? all_rights : region.access;
        const auto read = [](const char *name, const std::vector<std::byte> &got) {
            trace(name, got.empty() ? "refused" : "moved", hash(got));
        };
        read("send", loop.local_read(iova, length, region.mr->lkey));
        if ((rights & IBV_ACCESS_REMOTE_READ) != 0)
            read("read", loop.remote_read(iova, length, region.mr->rkey));
        if ((rights & IBV_ACCESS_REMOTE_WRITE) != 0 && below(2) == 0)
            trace("write", loop.remote_write(iova, bytes, region.mr->rkey) ? "moved" : "refused");
        else if ((rights & IBV_ACCESS_LOCAL_WRITE) != 0)
            trace("receive", loop.local_write(iova, bytes, region.mr->lkey) ? "moved" : "refused");
        trace_memory();
    }

    // A peer reaches for one byte beside the MR, or through another PD.
    void overstep() {
        const Region region = any(regions_);
        const size_t how = below(3);
        const uint64_t iova =
            std::array{region.iova - 1, region.iova + region.mr->length, region.iova}.at(how);
        // Another device may have a key with the same number, so stay on the first.
        if (how == 2 && region.domain != 0)
            return;
        Loopback &loop = (how == 2 ? domains_.back() : domains_[region.domain]).loop;
        trace("overstep", how,
              loop.remote_read(iova, 1, region.mr->rkey).empty() ? "refused" : "moved");
    }

    void reregister() {
        std::swap(regions_[below(regions_.size())], regions_.back());
        Region &region = regions_.back();
        // 8 is unknown. The shim refuses to change an MR in place once its pages are replaced.
        const int flags = static_cast<int>(below(9)) |
                          (region.may_have_lost_pages ? IBV_REREG_MR_CHANGE_TRANSLATION : 0);
        const Range range = any_range();
        const unsigned access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? any_access() : 0;
        const size_t domain = region.domain == 0 ? domains_.size() - 1 : region.domain;
        errno = 0;
        const int result = ibv_rereg_mr(region.mr, flags, domains_[domain].pd.get(), address(range),
                                        range.length, static_cast<int>(access));
        trace("rereg", flags, result, outcome(result == 0, errno));
        if (result == 0) {
            region.domain = (flags & IBV_REREG_MR_CHANGE_PD) != 0 ? domain : region.domain;
            region.access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? access : region.access;
            region.iova = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 ? iova_of(address(range))
                                                                         : region.iova;
        } else if (result != IBV_REREG_MR_ERR_INPUT) {
            trace("dereg", ibv_dereg_mr(region.mr)); // all that verbs still allows
            regions_.pop_back();
        }
    }

    // At once, since verbs itself may give the key to the next MR.
    void use_old_key() {
        const Region region = take_region();
        const ibv_mr was = *region.mr;
        Loopback &loop = domains_[region.domain].loop;
        const auto bytes = pattern(was.length, random_());
        trace("dereg", ibv_dereg_mr(region.mr));
        const size_t how = below(4);
        const bool moved = how == 0   ? !loop.local_read(region.iova, was.length, was.lkey).empty()
                           : how == 1 ? !loop.remote_read(region.iova, was.length, was.rkey).empty()
                           : how == 2 ? loop.local_write(region.iova, bytes, was.lkey)
                                      : loop.remote_write(region.iova, bytes, was.rkey);
        trace("old key", how, moved ? "moved" : "refused");
        trace_memory();
    }

    void overrun() {
        const Region region = any(regions_);
        Loopback &loop = domains_[region.domain].loop;
        const uint64_t iova = region.iova - below(2);
        trace("overrun", loop.local_read(iova, region.mr->length + 1, region.mr->lkey).empty()
                             ? "refused"
                             : "moved");
    }

    void compare_keys() {
        const ibv_mr &mr = *any(regions_).mr;
        trace("keys", mr.lkey == mr.rkey, std::ranges::count_if(regions_, [&](const Region &other) {
                  return other.mr->context == mr.context &&
                         (other.mr->lkey == mr.lkey || other.mr->rkey == mr.rkey);
              }));
    }

    Region take_region() {
        std::swap(regions_[below(regions_.size())], regions_.back());
        const Region region = regions_.back();
        regions_.pop_back();
        return region;
    }

    void deregister_with_work_posted();
    void bind_window();
    void other_kinds();

    void import() {
        const Region region = any(regions_);
        errno = 0;
        ibv_pd *pd = ibv_import_pd(region.mr->context, region.mr->pd->handle);
        trace("import pd", outcome(pd));
        if (pd == nullptr)
            return;
        // A cached MR has no handle to import, so this one is made on the imported PD.
        ibv_mr *mr = must(ibv_reg_mr(pd, buffers_[0].data(), page, local_access), "ibv_reg_mr");
        ibv_mr *imported = ibv_import_mr(pd, mr->handle);
        trace("import mr", outcome(imported));
        if (imported != nullptr)
            ibv_unimport_mr(imported);
        trace("dereg", ibv_dereg_mr(mr));
        ibv_unimport_pd(pd);
    }

    bool whole_contract_;
    std::mt19937_64 random_;
    std::array<Buffer, 3> buffers_{Buffer(buffer_size), Buffer(buffer_size), Buffer(buffer_size)};
    std::deque<Device> devices_;
    std::deque<Domain> domains_; // one on each device, then a second on the first
    std::deque<Request> history_;
    std::vector<Region> regions_;
};

// A receive is posted, its MR goes, and then the message comes.
void Program::deregister_with_work_posted() {
    const Region region = take_region();
    static std::array<std::byte, 100> message{std::byte{1}};
    ibv_pd *pd = region.mr->pd;
    ibv_mr *source = must(pindown::common::register_past_shim(pd, message, 0), "ibv_reg_mr");
    const SelfConnected self(pd);
    ibv_sge to{region.iova, static_cast<uint32_t>(region.mr->length), region.mr->lkey};
    ibv_sge from{iova_of(message.data()), message.size(), source->lkey};
    ibv_recv_wr receive{0, nullptr, &to, 1}, *bad_receive = nullptr;
    ibv_send_wr send{}, *bad_send = nullptr;
    send.sg_list = &from;
    send.num_sge = 1;
    send.opcode = IBV_WR_SEND;
    trace("post", ibv_post_recv(self.qp(), &receive, &bad_receive));
    trace("dereg", ibv_dereg_mr(region.mr));
    trace("post", ibv_post_send(self.qp(), &send, &bad_send));
    trace("late message", self.wait().status == IBV_WC_SUCCESS ? "moved" : "refused");
    trace_memory();
    ibv_dereg_mr(source);
}

// Binds a type 1 window over an MR, on a queue pair that is connected to itself.
void Program::bind_window() {
    const Region region = any(regions_);
    ibv_pd *pd = region.mr->pd;
    errno = 0;
    const std::unique_ptr<ibv_mw, int (*)(ibv_mw *)> window(ibv_alloc_mw(pd, IBV_MW_TYPE_1),
                                                            ibv_dealloc_mw);
    trace("alloc window", outcome(window.get()));
    if (!window)
        return;
    const SelfConnected self(pd);
    ibv_mw_bind bind{
        0, IBV_SEND_SIGNALED, {region.mr, region.iova, region.mr->length, IBV_ACCESS_REMOTE_READ}};
    const int posted = ibv_bind_mw(self.qp(), window.get(), &bind);
    const ibv_wc_status status = posted == 0 ? self.wait().status : IBV_WC_GENERAL_ERR;
    trace("bind", posted, ibv_wc_status_str(status));
    if (status == IBV_WC_SUCCESS)
        trace("window read", hash(domains_[region.domain].loop.remote_read(
                                 region.iova, region.mr->length, window->rkey)));
}

void Program::other_kinds() {
    ibv_context *context = domains_[below(domains_.size())].pd->context;
    ibv_pd *pd = must(ibv_alloc_pd(context), "ibv_alloc_pd");
    std::byte *addr = buffers_[0].data();

    errno = 0;
    ibv_mr *dmabuf = ibv_reg_dmabuf_mr(pd, 0, page, 0, STDIN_FILENO, local_access);
    trace("dma-buf", outcome(dmabuf));

    ibv_parent_domain_init_attr attributes{};
    attributes.pd = pd;
    errno = 0;
    ibv_pd *parent = ibv_alloc_parent_domain(context, &attributes);
    trace("parent domain", outcome(parent));
    if (parent != nullptr) {
        try_once("reg on parent domain", parent, addr, page, iova_of(addr), local_access);
        trace("dealloc parent domain", ibv_dealloc_pd(parent));
    }

    try_once("implicit odp", pd, nullptr, SIZE_MAX, 0, IBV_ACCESS_ON_DEMAND);

    // A live MR keeps its PD; an idle cache entry must not.
    ibv_mr *mr = must(reg(pd, addr, page, iova_of(addr), local_access), "ibv_reg_mr");
    trace("dealloc busy pd", ibv_dealloc_pd(pd));
    trace("dereg", ibv_dereg_mr(mr));
    trace("dealloc pd", ibv_dealloc_pd(pd));
}

} // namespace

int main(int argc, char **argv) try {
    if (argc < 4)
        throw std::runtime_error(
            "usage: differential-calls SEED STEPS PROGRAMS [fork-init] [contract]");
    auto has = [&](std::string_view word) { return std::count(argv + 4, argv + argc, word) != 0; };
    if (has("fork-init"))
        trace("fork init", ibv_fork_init());
    Program program(has("contract"));
    for (uint64_t index = 0; index < std::stoull(argv[3]); index++) {
        program.start(std::stoull(argv[1]) + index);
        for (auto steps = std::stoul(argv[2]); steps > 0; steps--)
            program.step();
    }
    program.fork_and_read();
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
