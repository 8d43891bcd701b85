// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A buffer is registered, replaced by a raw system call, and registered again. Pinning brings pages
// in, so mincore() tells whether the stack pinned the new ones or hit on the old.
#include "stack_proof.hpp"
#include "child.hpp"
#include "commands.hpp"
#include "guard/fabric_abi.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace pindown::tool {
namespace {

namespace fabric = guard::fabric;

// It registers a range with the stack, and lets go of it.
using Use = std::function<void(void *addr, size_t length)>;

void require(bool success, const std::string &call) {
    if (!success)
        throw std::runtime_error(call + " failed");
}

// The tool is built without the stacks' headers. These are their public calls, which give 0 for
// success.
template <typename Status, typename... Arguments>
Status call(void *library, const char *name, Arguments... arguments) {
    void *function = dlsym(library, name);
    require(function != nullptr, fmt::format("finding {}", name));
    return reinterpret_cast<Status (*)(Arguments...)>(function)(arguments...);
}

// UCP's parameters start with a mask of the fields that are given.
Use start_ucx(void *ucp) {
    constexpr uint64_t features = 1, rma = 2, address_and_length = 3;
    std::array<uint64_t, 32> parameters{features, rma};
    void *context = nullptr;
    require(call<int8_t>(ucp, "ucp_init_version", 1U, 13U, &parameters, nullptr, &context) == 0,
            "ucp_init");
    return [=](void *addr, size_t length) {
        std::array<uint64_t, 32> range{address_and_length, reinterpret_cast<uintptr_t>(addr),
                                       length};
        void *handle = nullptr;
        require(call<int8_t>(ucp, "ucp_mem_map", context, &range, &handle) == 0, "ucp_mem_map");
        call<int8_t>(ucp, "ucp_mem_unmap", context, handle);
    };
}

Use start_libfabric(void *library) {
    fabric::Info *info = nullptr;
    constexpr uint64_t to_send = 1 << 11;
    setenv("FI_PROVIDER", "verbs,efa,cxi", 1);
    fabric::Fabric *opened = nullptr;
    fabric::Domain *domain = nullptr;
    require(call<int>(library, "fi_getinfo", fabric::version_with_import, nullptr, nullptr,
                      uint64_t{0}, nullptr, &info) == 0,
            "fi_getinfo for verbs, efa or cxi");
    require(call<int>(library, "fi_fabric", info->fabric_attr, &opened, nullptr) == 0, "fi_fabric");
    require(opened->ops->domain(opened, info, &domain, nullptr) == 0, "fi_domain");
    return [domain](void *addr, size_t length) {
        fabric::Fid *mr = nullptr;
        require(domain->mr->reg(&domain->fid, addr, length, to_send, 0, 0, 0, &mr, nullptr) == 0,
                "fi_mr_reg");
        mr->ops->close(mr);
    };
}

struct Stack {
    const char *name, *soname;
    Use (*start)(void *library);
};

constexpr std::array<Stack, 2> stacks{
    {{"UCX", "libucp.so.0", start_ucx}, {"libfabric", "libfabric.so.1", start_libfabric}}};

Proof prove(const Use &use) {
    const size_t size = 16 * static_cast<size_t>(getpagesize());
    void *buffer = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto pins_new_pages = [&] {
        std::array<unsigned char, 16> resident{};
        require(syscall(SYS_mmap, buffer, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != -1,
                "mmap");
        use(buffer, size);
        return mincore(buffer, size, resident.data()) == 0 && (resident[0] & 1) != 0;
    };
    if (!pins_new_pages())
        return {"", Outcome::untried, "it pins no memory here, so the guard was not tried"};
    if (!pins_new_pages())
        return {"", Outcome::stale, "it kept a stale key after a remap"};
    return {"", Outcome::guarded, "the right pages after a remap"};
}

// What the guard has said in that process completes it.
Proof proof_from(const Stack &stack, Outcome outcome, const std::string &output) {
    if (outcome == Outcome::guarded && output.find("is not guarded") != std::string::npos)
        return {stack.name, Outcome::untried, "it says that it is not guarded"};
    if (outcome == Outcome::guarded && output.find("has stopped a stale key") != std::string::npos)
        return {stack.name, outcome, "the guard stopped a stale key after a remap"};
    return {stack.name, outcome, output.substr(output.rfind('\n') + 1)};
}

} // namespace

int prove_in_this_process(const std::string &name) {
    const auto *stack = std::ranges::find(stacks, name, &Stack::name);
    void *library = stack == stacks.end() ? nullptr : dlopen(stack->soname, RTLD_NOW | RTLD_GLOBAL);
    Proof proof{"", Outcome::absent, ""};
    try {
        if (library != nullptr)
            proof = prove(stack->start(library));
    } catch (const std::exception &error) {
        proof = {"", Outcome::untried, fmt::format("{}, so the guard was not tried", error.what())};
    }
    fmt::print("\n{}", proof.detail);
    fflush(stdout);
    _exit(static_cast<int>(proof.outcome)); // the stack is still open
}

std::vector<Proof> prove_stacks() {
    std::vector<Proof> proofs;
    for (const Stack &stack : stacks) {
        const Ended ended = run_child({"/proc/self/exe", "prove", stack.name}, [] {
            preload(guard_path());
            unsetenv("PINDOWN_DISABLE");
            setenv("PINDOWN_EXPLAIN", "1", 1);
        });
        const auto outcome =
            static_cast<Outcome>(WIFEXITED(ended.status) ? WEXITSTATUS(ended.status) : -1);
        if (outcome == Outcome::guarded || outcome == Outcome::stale || outcome == Outcome::untried)
            proofs.push_back(proof_from(stack, outcome, ended.output));
        else if (outcome != Outcome::absent)
            proofs.push_back({stack.name, Outcome::untried, "it crashed or hung under the guard"});
    }
    return proofs;
}

} // namespace pindown::tool
