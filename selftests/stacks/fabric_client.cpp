// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// usage: fabric-client SCENE, of those in client.hpp or below
#include "guard/fabric_abi.hpp"
#include "stacks/client.hpp"
#include "stacks/fabric.hpp"

#include <dlfcn.h>
#include <rdma/fi_ext.h>

#include <filesystem>
#include <map>
#include <optional>
#include <utility>

using namespace pindown::test;

namespace {

namespace ours = pindown::guard::fabric;
static_assert(ours::class_mem_monitor == FI_CLASS_MEM_MONITOR && sizeof(ours::Fid) == sizeof(fid) &&
              sizeof(ours::Monitor) == sizeof(fid_mem_monitor) &&
              offsetof(ours::FidOps, bind) == offsetof(fi_ops, bind) &&
              offsetof(ours::MrOps, reg) == offsetof(fi_ops_mr, reg) &&
              offsetof(ours::Domain, mr) == offsetof(fid_domain, mr) &&
              offsetof(ours::FabricOps, domain) == offsetof(fi_ops_fabric, domain) &&
              offsetof(ours::Info, fabric_attr) == offsetof(fi_info, fabric_attr) &&
              offsetof(ours::FabricAttr, prov_name) == offsetof(fi_fabric_attr, prov_name) &&
              offsetof(ours::MonitorOps, valid) == offsetof(fi_ops_mem_monitor, valid));

void require(bool condition, const char *what) {
    if (!condition)
        throw std::runtime_error(what);
}

// A domain, and a way to see what its keys reach.
struct Checked : FabricDomain {
    Buffer first{page};
    FabricMr held = reg(first.bytes());
    Loopback loop{verbs_mr_of(held).pd};

    uint32_t right_key(std::span<std::byte> bytes) {
        const FabricMr mr = reg(bytes);
        require(mr && rkey_moves(loop, bytes.first(64), verbs_mr_of(mr).rkey), "a stale key");
        return verbs_mr_of(mr).rkey;
    }
};

// The monitor hears only the range of an entry, and not its domain.
void two_domains() {
    Checked one, other;
    const Buffer buffer(4 * page);
    for (int round = 0; round < 20; round++) {
        const uint32_t key = one.right_key(buffer.bytes());
        other.right_key(buffer.bytes());
        require(one.right_key(buffer.bytes()) == key, "one domain's miss cost the other its entry");
        buffer.map();
        other.right_key(buffer.bytes());
    }
}

void held_key() {
    Checked domain;
    const Buffer buffer(4 * page), idle(MiB);
    const FabricMr mr = domain.reg(buffer.bytes());
    const size_t before = pinned_bytes();
    domain.right_key(idle.bytes());
    munmap(buffer.data() + 3 * page, page);
    idle.map();
    require(eventually([&] { return pinned_bytes() == before; }), "the idle entry stays pinned");
    require(rkey_moves(domain.loop, buffer.bytes().first(64), verbs_mr_of(mr).rkey),
            "it was revoked");
}

// Called by libibverbs in mid-registration, when the pages are pinned and libfabric has not yet
// subscribed.
const Buffer *to_replace;

void change_before_subscribing() {
    Checked domain;
    const Buffer buffer(4 * page);
    to_replace = &buffer;
    require(domain.reg(buffer.bytes()) && to_replace == nullptr, "the change was not made");
    const uint32_t key = domain.right_key(buffer.bytes());
    require(domain.right_key(buffer.bytes()) == key, "it is not cached afterwards");
}

void child_of_a_user() {
    Checked domain;
    const Buffer buffer(4 * page);
    const uint32_t key = domain.right_key(buffer.bytes());
    require(in_child([&] {
                // It gets its parent's device from librdmacm, and on that rxe lets no child send.
                const FabricDomain own;
                auto own_key = [&] { return verbs_mr_of(own.reg(buffer.bytes())).rkey; };
                buffer.map();
                const uint32_t first = own_key();
                require(own_key() == first, "a child does not cache");
                buffer.map();
                require(eventually([] { return pinned_bytes() == 0; }), "it has no listener");
                return own_key() == first ? 1 : 0;
            }) == 0,
            "the child failed");
    require(domain.right_key(buffer.bytes()) == key, "the fork cost the parent its entry");
}

// The listener is at work throughout.
void churn() {
    Checked domain;
    std::vector<Buffer> buffers;
    buffers.reserve(8);
    while (buffers.size() < 8)
        buffers.emplace_back(2 * page);
    const size_t before = pinned_bytes();
    for (size_t round = 0; round < 600; round++) {
        domain.right_key(buffers[round % 8].bytes());
        buffers[round * 5 % 8].map();
    }
    for (const Buffer &buffer : buffers)
        buffer.map();
    require(eventually([&] { return pinned_bytes() == before; }), "dead entries stay pinned");
}

// A child shares the device, and could deregister what the parent has cached.
void inherited_domain() {
    Checked domain;
    const Buffer buffer(4 * page);
    const uint32_t key = domain.right_key(buffer.bytes());
    require(in_child([&] {
                std::ignore = domain.reg(buffer.bytes());
                return domain.reg(Buffer(page).bytes()) && domain.reg(Buffer(page).bytes()) ? 0 : 1;
            }) == 0,
            "the child failed");
    require(domain.right_key(buffer.bytes()) == key, "the child cost the parent its entry");
}

// CRIU cannot checkpoint a process that has the device open.
void nothing_stays_open() {
    namespace fs = std::filesystem;
    for (int round = 0; round < 2; round++) {
        require(FabricDomain().reg(Buffer(page).bytes()) != nullptr, "fi_mr_reg");
        require(eventually([] {
                    return std::distance(fs::directory_iterator("/proc/self/task"), {}) == 1;
                }),
                "a thread outlives the last fabric");
        for (std::error_code closed; const auto &fd : fs::directory_iterator("/proc/self/fd"))
            require(fs::read_symlink(fd, closed) != "/dev/pindown", "so does a descriptor");
        require(read_file("/proc/self/maps").find("/dev/pindown") == std::string::npos,
                "so does a mapping");
    }
}

// It succeeds by ending at all.
void last_thread_exits() {
    static const auto *left_open = new FabricDomain;
    require(left_open->reg(Buffer(page).bytes()) != nullptr, "fi_mr_reg");
    pthread_exit(nullptr);
}

} // namespace

extern "C" int ibv_cmd_reg_mr(void *pd, void *addr, size_t length, uint64_t iova, int access,
                              void *mr, void *command, size_t command_size, void *reply,
                              size_t reply_size) {
    static auto *next =
        reinterpret_cast<decltype(&ibv_cmd_reg_mr)>(dlsym(RTLD_NEXT, "ibv_cmd_reg_mr"));
    const int error =
        next(pd, addr, length, iova, access, mr, command, command_size, reply, reply_size);
    if (to_replace != nullptr)
        std::exchange(to_replace, nullptr)->map();
    return error;
}

int main(int argc, char **argv) try {
    const std::string scene = argc == 2 ? argv[1] : "";
    const std::map<std::string, void (*)()> scenes{{"two-domains", two_domains},
                                                   {"held", held_key},
                                                   {"race", change_before_subscribing},
                                                   {"child", child_of_a_user},
                                                   {"churn", churn},
                                                   {"closed", nothing_stays_open},
                                                   {"inherited", inherited_domain},
                                                   {"exit", last_thread_exits}};
    if (scenes.contains(scene))
        return scenes.at(scene)(), 0;
    if (const char *count = getenv("SET_CACHE_COUNT"))
        setenv("FI_MR_CACHE_MAX_COUNT", count, 1);
    const FabricDomain domain;
    std::optional<Loopback> loop;
    return run_scene(
        scene, [&](auto bytes) { require(domain.reg(bytes) != nullptr, "fi_mr_reg"); },
        [&](auto bytes) {
            const FabricMr mr = domain.reg(bytes);
            return rkey_moves(loop ? *loop : loop.emplace(verbs_mr_of(mr).pd), bytes.first(64),
                              verbs_mr_of(mr).rkey);
        });
} catch (const std::exception &error) {
    std::cerr << "fabric-client: " << error.what() << '\n';
    return 1;
}
