// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// libfabric keeps its cache, and imports the guard as its memory monitor. Where a provider would
// not ask that monitor, its cache goes off.
#include "base/base.hpp"
#include "fabric_monitor.hpp"
#include "guard.hpp"
#include "loader/loader.hpp"
#include "stacks.hpp"
#include "verdict.hpp"

#include <dlfcn.h>
#include <glob.h>
#include <strings.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

namespace pindown::guard {
namespace {

constexpr const char *name = "libfabric";

constexpr uint32_t version_of(uint32_t major, uint32_t minor) { return major << 16 | minor; }

using Open = int(uint32_t version, const char *name, void *attr, size_t attr_length, uint64_t flags,
                 fabric::Fid **fid, void *context);

struct Libfabric {
    Library library;
    uint32_t version;
    bool cache_is_off;
    int (*fabric)(fabric::FabricAttr *attr, fabric::Fabric **fabric, void *context);
    Open *open;
    void *(*reg_mr)(void *pd, void *addr, size_t length, int access);
    void *(*reg_mr_iova2)(void *pd, void *addr, size_t length, uint64_t iova, unsigned access);
    int (*dereg_mr)(void *mr);

    // These are set by its first fabric.
    pthread_once_t decided;
    bool is_kept_loaded;
    FabricMonitor *monitor; // null if it keeps its own
    int module_error;
};

constinit loader::Copies<Libfabric, 4> copies;

bool is_set_to(const char *variable, const char *value) {
    return setting(variable) != nullptr && strcmp(setting(variable), value) == 0;
}

// A libfabric that lacks the kdreg2 monitor ignores a setting that asks for it.
bool has_kdreg2(const Libfabric &libfabric) {
    return is_set_to("FI_MR_CACHE_MONITOR", "kdreg2") && libfabric.library.has_text("kdreg2");
}

bool has_device(const char *pattern) {
    glob_t found{};
    const bool any = glob(pattern, GLOB_NOSORT, nullptr, &found) == 0;
    globfree(&found);
    return any;
}

// The monitor must be watching before the pages are pinned.
void *watch_and_register(const Libfabric &libfabric, void *addr, size_t length, auto real) {
    FabricMonitor *monitor = libfabric.monitor;
    if (monitor == nullptr || !monitor->is_started())
        return real();
    if (is_nowhere(addr, length)) {
        errno = EINVAL;
        return nullptr;
    }
    auto *range = monitor->before_registering(Range::of(addr, length));
    const char *outer = std::exchange(pindown_guard_caching, name);
    void *mr = real();
    const int error = errno;
    pindown_guard_caching = outer;
    monitor->after_registering(range, mr);
    errno = error;
    return mr;
}

void *reg_mr(Libfabric &libfabric, void *pd, void *addr, size_t length, int access) {
    return watch_and_register(libfabric, addr, length,
                              [&] { return libfabric.reg_mr(pd, addr, length, access); });
}

void *reg_mr_iova2(Libfabric &libfabric, void *pd, void *addr, size_t length, uint64_t iova,
                   unsigned access) {
    return watch_and_register(libfabric, addr, length, [&] {
        return libfabric.reg_mr_iova2(pd, addr, length, iova, access);
    });
}

int dereg_mr(Libfabric &libfabric, void *mr) {
    return libfabric.monitor == nullptr || libfabric.monitor->must_deregister(mr)
               ? libfabric.dereg_mr(mr)
               : 0;
}

template <auto function, typename Real>
bool see_calls(Libfabric &libfabric, const char *verb, Real *real) {
    return real == nullptr ||
           libfabric.library.rebind(
               verb, reinterpret_cast<void *>(loader::wrapper<copies, function>(libfabric)));
}

// A debug build of libfabric asserts in its destructor that imported monitors have been closed.
[[gnu::destructor]] void close_imports() {
    for (const Libfabric &libfabric : copies.states)
        if (libfabric.is_kept_loaded && !libfabric.monitor->is_started())
            libfabric.monitor->imported().fid.ops->close(&libfabric.monitor->imported().fid);
}

FabricMonitor *import_monitor(const Libfabric &libfabric) {
    void *memory = aligned_alloc(alignof(FabricMonitor), sizeof(FabricMonitor));
    fabric::Fid *cache = nullptr;
    if (memory == nullptr || libfabric.open(fabric::version_with_import, "mr_cache", nullptr, 0, 0,
                                            &cache, nullptr) != 0) {
        free(memory);
        return nullptr;
    }
    auto *monitor =
        new (memory) FabricMonitor(libfabric.cache_is_off, libfabric.version >= version_of(2, 6));
    const int status = cache->ops->bind(cache, &monitor->imported().fid, 0);
    cache->ops->close(cache);
    if (status != 0)
        free(monitor);
    return status == 0 ? monitor : nullptr;
}

// The opx provider trusts a hit unless it heard of the change before munmap() returned. Only hooks
// can tell it that early.
bool may_use_opx() {
    const char *chosen = setting("FI_PROVIDER");
    return (chosen == nullptr || (*chosen == '^') != (strcasestr(chosen, "opx") != nullptr)) &&
           has_device("/dev/hfi1_*");
}

void decide(Libfabric &libfabric) {
    if (libfabric.open == nullptr || libfabric.version < version_of(1, 14) ||
        is_set_to("FI_MR_CACHE_MONITOR", "disabled") || has_kdreg2(libfabric))
        return;
    // EFA ignores FI_MR_CACHE_MAX_COUNT, so even a cache that is off needs a monitor that refuses.
    if (!libfabric.cache_is_off) {
        libfabric.module_error = check_module();
        if (libfabric.module_error != 0 || may_use_opx())
            return;
        // Deregistration comes first, so that no MR is recorded whose end would be missed. If these
        // fail, a buffer is only cached from its second registration on.
        std::ignore =
            see_calls<dereg_mr>(libfabric, "ibv_dereg_mr", libfabric.dereg_mr) &&
            see_calls<reg_mr>(libfabric, "ibv_reg_mr", libfabric.reg_mr) &&
            see_calls<reg_mr_iova2>(libfabric, "ibv_reg_mr_iova2", libfabric.reg_mr_iova2);
    }
    libfabric.monitor = import_monitor(libfabric);
}

// Gives whether the monitor is the guard's. No thread may open a domain before the import is done,
// and a fork may come meanwhile.
bool meet(Libfabric &libfabric) {
    [[gnu::tls_model("initial-exec")]] static thread_local constinit Libfabric *met = nullptr;
    met = &libfabric;
    pthread_once(&libfabric.decided, [] { decide(*met); });
    if (libfabric.monitor != nullptr && !libfabric.cache_is_off)
        hooks::prepare();
    return libfabric.monitor != nullptr;
}

// Only for the providers that keep registrations, and that are part of libfabric itself.
void give_verdict(const Libfabric &libfabric, const char *provider) {
    const unsigned major = libfabric.version >> 16, minor = libfabric.version & 0xffff;
    // opx keeps a cache whatever the settings say.
    const bool is_off = libfabric.cache_is_off || is_set_to("FI_MR_CACHE_MONITOR", "disabled");
    if (is_off && (libfabric.monitor != nullptr || strcmp(provider, "opx") != 0)) {
        guarded(PINDOWN_GUARD_CACHE_OFF);
        explain("libfabric %u.%u: the cache of %s is off", major, minor, provider);
    } else if (libfabric.monitor != nullptr) {
        explain("libfabric %u.%u: %s keeps its cache, if it is on, and each hit reads a watch",
                major, minor, provider);
    } else if (has_kdreg2(libfabric)) {
        guarded(PINDOWN_GUARD_WATCHED);
        explain("libfabric %u.%u: %s has kdreg2, which the kernel tells of changes too", major,
                minor, provider);
    } else if (libfabric.module_error != 0) {
        unguarded_without_module(name, libfabric.module_error);
    } else if (may_use_opx()) {
        unguarded(PINDOWN_UNGUARDED_HOOKS, name,
                  "the node has Omni-Path, whose provider needs hooks");
    } else {
        unguarded(PINDOWN_UNGUARDED_FAILED, name, "it did not take the guard as its monitor");
    }
}

// A domain takes the monitor that is the default when it opens, and needs a fabric first.
int open_fabric(Libfabric &libfabric, fabric::FabricAttr *attr, fabric::Fabric **fabric,
                void *context) {
    const bool monitored = meet(libfabric);
    const int status = libfabric.fabric(attr, fabric, context);
    if (status != 0)
        return status;
    // A layered provider, such as "verbs;ofi_rxm", opens the fabric beneath it by a call of its
    // own.
    const std::string_view layers = attr->prov_name;
    for (const char *provider : {"verbs", "efa", "cxi", "opx"}) {
        if (strncasecmp(layers.data(), provider, strlen(provider)) != 0 ||
            !libfabric.library.contains((*fabric)->ops))
            continue;
        give_verdict(libfabric, provider);
        // The guard's thread calls into it, even if the program leaves a domain open and unloads
        // it.
        if (monitored && !__atomic_exchange_n(&libfabric.is_kept_loaded, true, __ATOMIC_RELAXED))
            dlopen(libfabric.library.path(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
        if (monitored && strcasecmp(layers.data(), "verbs") == 0)
            track_domains(**fabric, *libfabric.monitor);
        else if (monitored && !layers.starts_with("verbs"))
            libfabric.monitor->lose_sight_of_insertions();
    }
    return status;
}

// Open MPI, or the program, offers hooks of its own as the monitor. They get a cache that seems to
// take them, and only serve to tell which changes they saw.
fabric::Fid *cache_for_other_monitors() {
    using namespace fabric;
    static constexpr auto close = [](Fid * /*unused*/) { return 0; };
    static constinit FidOps closing{sizeof closing, close, nullptr, {}};
    static constinit NotifyOps notifying{sizeof notifying,
                                         [](Monitor * /*unused*/, const void *addr, size_t length) {
                                             hooks::heard(Range::of(addr, length));
                                         }};
    static constinit FidOps importing{sizeof importing,
                                      close,
                                      [](Fid * /*unused*/, Fid *other, uint64_t /*unused*/) {
                                          other->ops = &closing;
                                          reinterpret_cast<Monitor *>(other)->import_ops =
                                              &notifying;
                                          return 0;
                                      },
                                      {}};
    static constinit Fid cache{0, nullptr, &importing};
    return &cache;
}

int open_object(Libfabric &libfabric, uint32_t version, const char *object, void *attr,
                size_t attr_length, uint64_t flags, fabric::Fid **fid, void *context) {
    if (strcasecmp(object, "mr_cache") != 0 || !meet(libfabric))
        return libfabric.open(version, object, attr, attr_length, flags, fid, context);
    *fid = cache_for_other_monitors();
    return 0;
}

// A provider that is a library of its own has its own monitors, and reads its settings by this
// call.
struct Provider {
    int (*get_setting)(void *provider, const char *name, void *value);
};

constinit loader::Copies<Provider, 8> providers;

int get_setting(Provider &provider, void *owner, const char *setting_name, void *value) {
    if (owner == nullptr && strcmp(setting_name, "mr_cache_max_count") == 0)
        return *static_cast<size_t *>(value) = 0;
    if (strcmp(setting_name, "mr_cache_enable") == 0) // EFA's
        return *static_cast<int *>(value) = 0;
    return provider.get_setting(owner, setting_name, value);
}

} // namespace

void guard_libfabric(const Library &library) {
    Libfabric *libfabric = copies.add(library);
    auto *version = library.find<uint32_t()>("fi_version");
    if (libfabric != nullptr && version != nullptr) {
        libfabric->library = library;
        libfabric->version = version();
    }
    // 1.13 can import a monitor, but may deadlock with it. Before 1.20, cxi's hit does not ask one.
    const bool off = caches_must_be_off() || libfabric == nullptr ||
                     libfabric->version < version_of(1, 14) ||
                     (libfabric->version < version_of(1, 20) && has_device("/dev/cxi[0-9]*"));
    if (libfabric != nullptr)
        libfabric->cache_is_off = off;
    // libfabric's own layers call fi_fabric() too, and that is how the guard sees verbs beneath
    // rxm.
    const bool interposed =
        libfabric != nullptr &&
        loader::interpose<copies, open_object>(library, *libfabric, "fi_open", libfabric->open) &&
        loader::interpose<copies, open_fabric>(library, *libfabric, "fi_fabric", libfabric->fabric);
    if (interposed)
        library.rebind("fi_fabric", library.find("fi_fabric"),
                       reinterpret_cast<void *>(libfabric->fabric));
    if (off || !interposed) {
        force("FI_MR_CACHE_MAX_COUNT", "0");
        force("FI_EFA_MR_CACHE_ENABLE", "0");
    }
    if ((off || !interposed ||
         (is_switched_on("PINDOWN_PRESET") && is_set_to("FI_MR_CACHE_MAX_COUNT", "0"))) &&
        serve(library))
        explain("pindown's cache serves libfabric, whose own is off");
    if (interposed) {
        // The verbs are looked up now: any shim has wrapped them, and this thread has the loader's
        // lock.
        auto find = [&]<typename Call>(Call *&call, const char *verb) {
            call = reinterpret_cast<Call *>(loader::verb_for(library, verb));
        };
        find(libfabric->reg_mr, "ibv_reg_mr");
        find(libfabric->reg_mr_iova2, "ibv_reg_mr_iova2");
        find(libfabric->dereg_mr, "ibv_dereg_mr");
    }
}

void turn_off_providers_cache(const Library &library) {
    constexpr const char *call = "fi_param_get";
    // PSM has no cache of libfabric's.
    if (strstr(basename(library.path()), "psm") != nullptr || !library.imports(call))
        return;
    remember_standard_error();
    void *real = library.bound(call) ?: loader::library_with(call).find(call);
    if (loader::library_at(real).contains(&providers))
        return; // the guard has been here already
    Provider *provider = providers.add(library);
    if (provider != nullptr)
        provider->get_setting = reinterpret_cast<decltype(provider->get_setting)>(real);
    if (provider == nullptr || real == nullptr ||
        !library.rebind(
            call, reinterpret_cast<void *>(loader::wrapper<providers, get_setting>(*provider))))
        return unguarded(PINDOWN_UNGUARDED_FAILED, name, "the guard cannot get in front of %s",
                         library.path());
    guarded(PINDOWN_GUARD_CACHE_OFF);
    explain("%s would keep a monitor of its own, so its cache is off%s", library.path(),
            serve(library) ? ", and pindown's serves it" : "");
}

} // namespace pindown::guard
