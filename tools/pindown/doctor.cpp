// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// doctor: whether this user is guarded and can cache on this node, and what to do if not.
#include "commands.hpp"
#include "common/loopback.hpp"
#include "lib/lib.hpp"
#include "stack_proof.hpp"
#include "text.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <pindown.hpp>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

namespace pindown::tool {
namespace {

// Each result but "ok" comes with a remedy.
struct Finding {
    std::string check, result, detail, fix;
};

class Doctor {
public:
    std::vector<Finding> examine(const std::optional<std::string> &device) {
        const bool module_works = check_module() && check_permissions() && check_versions();
        check_library("guard", guard_path());
        check_library("shim", shim_path());
        check_enabled();
        check_memlock();
        check_variables();
        bool any_active = false;
        for (const std::string &name : find_devices(device))
            any_active |= check_device(name, module_works);
        if (!any_active)
            fail("devices", "no RDMA device with an active port could be opened",
                 "load the adapter's driver and ib_uverbs, install ibverbs-providers, and see "
                 "'rdma link'; for Soft-RoCE: rdma link add rxe0 type rxe netdev eth0");
        if (module_works && any_active && !device)
            check_stacks();
        return findings_;
    }

private:
    bool ok(const char *check, const std::string &detail) {
        findings_.push_back({check, "ok", detail, ""});
        return true;
    }

    bool warn(const char *check, const std::string &detail, const std::string &fix) {
        findings_.push_back({check, "warn", detail, fix});
        return true;
    }

    bool fail(const char *check, const std::string &detail, const std::string &fix) {
        findings_.push_back({check, "fail", detail, fix});
        return false;
    }

    bool check_module() {
        utsname system{};
        uname(&system);
        if (access(module_path, F_OK) == 0 || access(device_path, F_OK) == 0)
            return ok("module", fmt::format("loaded in Linux {}", system.release));
        return fail(
            "module", "not loaded",
            fmt::format("as root: modprobe pindown. If it is not found, install the headers "
                        "of Linux {} and run 'dkms autoinstall'; if its key is rejected, "
                        "enrol the DKMS key with mokutil",
                        system.release));
    }

    bool check_permissions() {
        try {
            const Node node;
            return ok("permissions", "/dev/pindown opens");
        } catch (const std::system_error &error) {
            const bool is_mode = error.code() == std::errc::permission_denied;
            return fail("permissions", "/dev/pindown: " + error.code().message(),
                        is_mode ? "as root: chmod 666 /dev/pindown, or join its group; the udev "
                                  "rule 90-pindown.rules sets both"
                                : "give the container or job the device: --device /dev/pindown");
        }
    }

    bool check_versions() {
        constexpr auto reload = "install the same release of every package, then as root: "
                                "modprobe -r pindown && modprobe pindown";
        const uint32_t abi = Node().info().version;
        if (abi != PINDOWN_ABI_VERSION)
            return fail("versions",
                        fmt::format("the module has ABI {}, the tool {}", abi, PINDOWN_ABI_VERSION),
                        reload);
        std::string release;
        std::ifstream(std::string(module_path) + "/version") >> release;
        if (!release.empty() && release != PINDOWN_VERSION)
            return warn("versions", "the module is " + release + ", the tool " PINDOWN_VERSION,
                        reload);
        return ok("versions", fmt::format(PINDOWN_VERSION ", ABI {}", abi));
    }

    bool check_library(const char *name, const std::string &path) {
        if (access(path.c_str(), R_OK) == 0)
            return ok(name, path);
        return fail(name, path + ": " + strerror(errno), "install it beside libpindown.so.1");
    }

    bool check_enabled() {
        if ((getenv("PINDOWN_DISABLE") ?: "") == std::string_view("1"))
            return warn("enabled", "this job has opted out", "unset PINDOWN_DISABLE");
        const bool is_loaded = dlopen("libpindown-guard.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
        if (!is_enabled())
            return warn("enabled",
                        is_loaded ? "no: only jobs that preload the guard have it, as this one does"
                                  : "no: only jobs under 'pindown run' are guarded",
                        "as root: pindown enable");
        if (is_loaded)
            return ok("enabled", "every process loads the guard");
        return fail("enabled", "/etc/ld.so.preload names a guard that does not load",
                    "as root: pindown enable");
    }

    void check_stacks() {
        const auto proofs = prove_stacks();
        for (const auto &[stack, outcome, detail] : proofs) {
            const std::string line = std::string(stack).append(": ").append(detail);
            if (outcome == Outcome::guarded)
                ok("stack", line);
            else if (outcome == Outcome::untried)
                warn("stack", line, "run a job with 'pindown run --preset --explain' instead");
            else
                fail("stack", line, "turn its cache off, and report it as a bug");
        }
        if (proofs.empty())
            ok("stack",
               "no UCX or libfabric is on the library path; load your MPI's module to try its own");
    }

    bool check_memlock() {
        rlimit limit{};
        getrlimit(RLIMIT_MEMLOCK, &limit);
        if (limit.rlim_cur == RLIM_INFINITY)
            return ok("memlock", "unlimited");
        return warn("memlock", "ulimit -l lets a process pin only " + size_text(limit.rlim_cur),
                    "add '* - memlock unlimited' to /etc/security/limits.conf, and "
                    "LimitMEMLOCK=infinity to the unit that starts jobs");
    }

    void check_variables() {
        pindown_review_variables(
            [](void *doctor, const char *line, int is_unknown) {
                if (auto &self = *static_cast<Doctor *>(doctor); is_unknown)
                    self.fail("variables", line, "correct or unset it");
                else
                    self.warn("variables", line, "change it, or see 'pindown limits'");
            },
            this);
        if (pindown_options_init(&options_, sizeof options_) != 0) {
            fail("variables", pindown_last_error(), "correct or unset it");
            options_ = {
                sizeof options_,  0, PINDOWN_REMOTE_FENCED, 0, PINDOWN_NO_LIMIT, PINDOWN_NO_LIMIT,
                PINDOWN_NO_LIMIT, 0};
        }
    }

    static std::vector<std::string> find_devices(const std::optional<std::string> &wanted) {
        if (wanted)
            return {*wanted};
        std::vector<std::string> names;
        if (ibv_device **list = ibv_get_device_list(nullptr)) {
            for (ibv_device **device = list; *device; device++)
                names.emplace_back(ibv_get_device_name(*device));
            ibv_free_device_list(list);
        }
        return names;
    }

    static bool has_active_port(ibv_context *context) {
        ibv_port_attr port{};
        for (uint8_t number = 1; number && ibv_query_port(context, number, &port) == 0; number++)
            if (port.state == IBV_PORT_ACTIVE)
                return true;
        return false;
    }

    // Gives whether the device is there to be used.
    bool check_device(const std::string &name, bool module_works) {
        std::optional<common::Device> device;
        try {
            device.emplace(name);
        } catch (const std::exception &error) {
            return fail("device", name + ": " + error.what(),
                        "see that 'ibv_devices' lists it and that you may write to "
                        "/dev/infiniband/uverbs*");
        }
        if (!has_active_port(device->context())) {
            warn("device", name + ": no port is active", "if it should be, see 'rdma link'");
            return false;
        }
        try {
            Cache cache(device->pd(), options_);
            if (module_works)
                check_driver(*device, cache);
            check_transfer(*device, cache);
            if (cache.mode() != PINDOWN_MODE_UNCACHED)
                check_fence(*device, cache);
        } catch (const std::exception &error) {
            fail("transfer", name + ": " + error.what(),
                 "mend the findings above, then see whether ibv_rc_pingpong works without pindown");
        }
        return true;
    }

    bool check_driver(const common::Device &device, const Cache &cache) {
        if (cache.mode() == PINDOWN_MODE_KERNEL)
            return ok("driver", device.name() + ": the kernel registers and unpins");
        if (cache.mode() == PINDOWN_MODE_LIBRARY)
            return warn("driver",
                        device.name() + ": cached, with a thread in each process to unpin",
                        "unset PINDOWN_OWNER and set 'pindown limits kernel_mrs 1'; if it stays, "
                        "this driver cannot register for the kernel, and nothing is amiss");
        return warn("driver",
                    device.name() + ": not cached: " + pindown_uncached_reason(cache.get()),
                    options_.flags & PINDOWN_DISABLED
                        ? "unset PINDOWN_DISABLE"
                        : "if a peer could invalidate keys, set PINDOWN_TRUST_PEERS=1 once you "
                          "know that none does; otherwise see that 'rdma resource show pd' works");
    }

    // Sends a buffer twice, then once more after new pages have taken its place.
    bool check_transfer(const common::Device &device, Cache &cache) {
        constexpr size_t size = size_t{64} << 10;
        const auto map = [](void *where) {
            void *pages = mmap(where, size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0), -1, 0);
            if (pages == MAP_FAILED)
                throw std::system_error(errno, std::generic_category(), "mmap");
            return static_cast<std::byte *>(pages);
        };
        const auto unmap = [](std::byte *pages) { munmap(pages, size); };
        const std::unique_ptr<std::byte, decltype(unmap)> pages(map(nullptr));
        const std::span buffer(pages.get(), size);
        common::Loopback loop(device.pd());

        for (const int round : {1, 2, 3}) {
            if (round == 3)
                map(buffer.data());
            std::fill(buffer.begin(), buffer.end(), static_cast<std::byte>(round));
            const Lease lease = cache.acquire(buffer.data(), size, IBV_ACCESS_LOCAL_WRITE);
            const auto sent = loop.local_read(common::iova_of(buffer.data()), size, lease.lkey());
            if (sent.empty())
                throw std::runtime_error(fmt::format("send {} of 3 failed", round));
            if (!std::equal(sent.begin(), sent.end(), buffer.begin(), buffer.end()))
                return fail("transfer", device.name() + ": a key moved the wrong bytes",
                            "set PINDOWN_DISABLE=1 on this node, and report it as a bug");
        }
        if (cache.mode() == PINDOWN_MODE_UNCACHED)
            return ok("transfer", device.name() + ": right data, uncached");
        if (cache.stats().hits == 0)
            return warn("transfer", device.name() + ": right data, but the cache kept nothing",
                        "see 'pindown limits', 'pindown status' and PINDOWN_MAX_*");
        return ok("transfer", device.name() + ": right data on a miss, a hit and after a remap" +
                                  (loop.is_reliable() ? "" : ", by datagrams"));
    }

    // What the shim's default does with a buffer that comes back: it uses one key locally and as a
    // peer, and again after its release.
    bool check_fence(const common::Device &device, Cache &cache) {
        constexpr unsigned rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
        constexpr size_t size = 512;
        std::vector<std::byte> buffer(size);
        const std::vector early(size, std::byte{1}), late(size, std::byte{2});
        const uint64_t iova = common::iova_of(buffer.data());
        common::Loopback loop(device.pd());
        if (!loop.is_reliable())
            return ok("fence", device.name() + ": left out, as the device has no reliable "
                                               "connections; each remote key is registered");

        pindown_options fenced = options_;
        fenced.min_fenced_bytes = 0;
        cache.configure(fenced);
        pindown_lease lease;
        if (pindown_private_prove_own_keys(cache.get()) != 0 ||
            pindown_private_acquire_own(cache.get(), buffer.data(), size, rights, true, &lease) !=
                0)
            return ok("fence", device.name() + ": by default the shim registers each time: " +
                                   pindown_last_error());
        const uint32_t key = lease.rkey;
        const bool worked =
            loop.remote_write(iova, early, key) && loop.local_read(iova, size, key) == early;
        detail::check(pindown_release(cache.get(), &lease));
        if (worked && !loop.remote_write(iova, late, key) && !loop.local_write(iova, late, key) &&
            buffer == early)
            return ok("fence", device.name() + ": a reused buffer stays pinned; its key moved "
                                               "data, and was refused after its release");
        return fail("fence",
                    device.name() + (worked ? ": a memory window outlived its release"
                                            : ": a transfer through a memory window failed"),
                    "set PINDOWN_MIN_FENCED_BYTES=unlimited on this node, and report it as a bug");
    }

    pindown_options options_{};
    std::vector<Finding> findings_;
};

} // namespace

int doctor(Format format, const std::optional<std::string> &device) {
    setenv("PINDOWN_JOB", no_job, 1);
    std::vector<Row> rows;
    bool failed = false;
    for (const auto &[check, result, detail, fix] : Doctor().examine(device)) {
        failed |= result == "fail";
        rows.push_back({{"check", check}, {"result", result}, {"detail", detail}, {"fix", fix}});
        if (format.json)
            continue;
        fmt::print("{:<4} {:<11} {}\n", result, check, printable(detail));
        if (!fix.empty())
            fmt::print("{:>16} {}\n", "fix:", fix);
    }
    if (format.json)
        print_rows(format, rows);
    return failed ? 1 : 0;
}

} // namespace pindown::tool
