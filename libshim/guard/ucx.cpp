// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// UCX keeps its registration caches and its hooks, and each hit reads a watch. The layouts here are
// private to UCX, so a version that is not known gets its caches turned off instead.
#include "base/base.hpp"
#include "loader/loader.hpp"
#include "regions.hpp"
#include "stacks.hpp"
#include "verdict.hpp"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

namespace pindown::guard {
namespace {

constexpr unsigned oldest_minor = 13, newest_minor = 22;

using Status = int8_t;
constexpr Status ok = 0, no_memory = -4, unsupported = -22;

// The start of a ucs_rcache_region_t.
struct Region {
    uintptr_t start, end;
};

// The later fields of a region. Three lists lie between, and from 1.17 on an alignment.
struct RegionState {
    static constexpr uint8_t in_table = 2;

    uint32_t references;
    Status status;
    uint8_t protection, flags;
};

// A ucs_rcache_ops_t. The guard replaces the first two calls; one more follows, or two from 1.18
// on.
struct Operations {
    Status (*mem_reg)(void *context, void *rcache, void *argument, Region *region, uint16_t flags);
    void (*mem_dereg)(void *context, void *rcache, Region *region);
    void *later[2];
};

// A ucs_rcache_params_t, without its start: the size of a region and, before 1.17, two alignments.
struct Parameters {
    static constexpr int vm_unmapped = 1 << 17;

    int events, priority;
    const Operations *operations;
    void *context;
    int flags;
    size_t max_regions, max_size, max_unreleased;
};

struct Layout {
    size_t parameters_at, state_at, region_size;
    bool operator==(const Layout &) const = default;
};

constexpr Layout before_1_17{24, 64, 80}, from_1_17{8, 72, 88};

struct Ucx {
    Library library;
    Layout layout;
    Status (*create)(const void *parameters, const char *name, void *stats, void **rcache);
    void (*destroy)(void *rcache);
    Region *(*lookup)(const void *table, uintptr_t address);
    void (*get)(); // its arguments depend on the layout
    void (*put)(void *rcache, void *region);
    void (*invalidate)(void *rcache, void *region, void (*done)(void *), void *argument);
    Status (*memory_type)(const void *address, size_t length, void *info);
    std::array<char, 16> version;
};

constinit loader::Copies<Ucx, 4> copies;
bool any_cache_is_off;

class UcxCache : public RegionCache {
public:
    UcxCache() : RegionCache("UCX") {}

    void sweep() override { unpin_changed(SIZE_MAX, false); }

    std::atomic<void *> rcache = nullptr;
    const Ucx *ucx = nullptr;
    Operations real{}, ours{};
    void *context = nullptr;

private:
    // UCX's page table holds one reference, and drops it only after clearing the region's flag.
    bool is_idle(void *region) override {
        auto &state =
            *reinterpret_cast<RegionState *>(static_cast<char *>(region) + ucx->layout.state_at);
        const uint32_t references = __atomic_load_n(&state.references, __ATOMIC_ACQUIRE);
        const uint8_t flags = __atomic_load_n(&state.flags, __ATOMIC_RELAXED);
        return references == ((flags & RegionState::in_table) != 0 ? 1 : 0);
    }

    void deregister(void *region) override {
        real.mem_dereg(context, rcache, static_cast<Region *>(region));
    }

    bool is_known_as_device_memory(Range request) override {
        constexpr int host = 0;
        std::array<int, 32> info{}; // it starts with the type
        const Status status = ucx->memory_type(reinterpret_cast<void *>(request.start),
                                               request.end - request.start, &info);
        return status == ok && info[0] != host;
    }
};

constinit CacheList<UcxCache> caches;

// The address is that of an rcache, or of the page table that lies just after its parameters.
[[gnu::always_inline]] inline UcxCache *cache_at(const void *address) {
    constexpr uintptr_t table_within = 192;
    return caches.find([address](const UcxCache &cache) {
        return reinterpret_cast<uintptr_t>(address) -
                   reinterpret_cast<uintptr_t>(cache.rcache.load(std::memory_order_relaxed)) <
               table_within;
    });
}

// Finds the cache of an rcache that may be half destroyed, by its parameters, which point at ours.
UcxCache &owner_of(void *rcache) {
    auto operations = [rcache](Layout layout) {
        return reinterpret_cast<Parameters *>(static_cast<char *>(rcache) + layout.parameters_at)
            ->operations;
    };
    return caches.get([&](const UcxCache &cache) {
        return operations(from_1_17) == &cache.ours || operations(before_1_17) == &cache.ours;
    });
}

Status register_region(void *context, void *rcache, void *argument, Region *region,
                       uint16_t flags) {
    UcxCache &cache = owner_of(rcache);
    return cache.register_region(region, {region->start, region->end}, [&] {
        return cache.real.mem_reg(context, rcache, argument, region, flags);
    });
}

void deregister_region(void *context, void *rcache, Region *region) {
    if (UcxCache &cache = owner_of(rcache); cache.must_deregister(region))
        cache.real.mem_dereg(context, rcache, region);
}

// libucs has no version of its own, but the libucp that came with it does. Without one there is
// only the layout to go by.
bool has_known_version(Ucx &ucx) {
    const std::string_view path = ucx.library.path(), directory(path.data(), path.rfind('/') + 1);
    const Library ucp = loader::first_library([&](const Library &library) {
        return library.find("ucp_get_version") != nullptr &&
               std::string_view(library.path()).starts_with(directory) &&
               library.needs(ucx.library.soname());
    });
    unsigned major = 1, minor = oldest_minor, release = 0;
    if (auto *version = ucp.find<void(unsigned *, unsigned *, unsigned *)>("ucp_get_version")) {
        version(&major, &minor, &release);
        snprintf(ucx.version.data(), ucx.version.size(), " %u.%u.%u", major, minor, release);
    }
    return major == 1 && minor >= oldest_minor && minor <= newest_minor;
}

Status create(Ucx &ucx, const void *theirs, const char *name, void *stats, void **rcache) {
    std::array<size_t, 10> words{}; // the size of a region comes first
    memcpy(words.data(), theirs, ucx.layout.parameters_at + sizeof(Parameters));
    Parameters parameters{};
    void *place = &words[ucx.layout.parameters_at / sizeof(size_t)];
    memcpy(&parameters, place, sizeof parameters);
    // A cache that does not ask to hear of unmaps holds a peer's addresses, as xpmem's does, or a
    // GPU's.
    if ((parameters.events & Parameters::vm_unmapped) == 0)
        return ucx.create(theirs, name, stats, rcache);

    // libucp may have been loaded since. UCX goes on without a cache that it cannot create.
    if (!has_known_version(ucx)) {
        guarded(PINDOWN_GUARD_CACHE_OFF);
        explain("UCX%s cannot be guarded, so it gets no cache", ucx.version.data());
        return unsupported;
    }
    UcxCache *cache = caches.take();
    if (cache == nullptr)
        return no_memory;
    cache->ucx = &ucx;
    cache->context = parameters.context;
    cache->ours = cache->real = *parameters.operations;
    cache->ours.mem_reg = register_region;
    cache->ours.mem_dereg = deregister_region;
    parameters.operations = &cache->ours;
    memcpy(place, &parameters, sizeof parameters);
    words[0] = cache->add_tail(words[0]);

    const int error = cache->open();
    const Status status = ucx.create(error == 0 ? words.data() : theirs, name, stats, rcache);
    if (status == ok && error == 0) {
        cache->rcache = *rcache;
        guarded(PINDOWN_GUARD_WATCHED);
        explain("UCX%s keeps its cache %s, and each hit reads a watch", ucx.version.data(), name);
        return ok;
    }
    cache->close();
    caches.give_back(*cache);
    if (status == ok)
        unguarded_without_module("UCX", error);
    return status;
}

// Another thread may get the rcache's memory as soon as it is freed, so it is forgotten before.
void destroy(Ucx &ucx, void *rcache) {
    UcxCache *cache = cache_at(rcache);
    if (cache == nullptr)
        return ucx.destroy(rcache);
    cache->close();
    cache->rcache = nullptr;
    ucx.destroy(rcache);
    caches.give_back(*cache);
}

// UCP's own hit is inlined, and calls nothing else. After a miss here it comes to get().
[[gnu::always_inline]] inline Region *lookup(Ucx &ucx, const void *table, uintptr_t address) {
    const UcxCache *cache = cache_at(table);
    if (cache == nullptr)
        return ucx.lookup(table, address);
    Region *region = ucx.lookup(table, address);
    return region != nullptr && cache->tail_of(region).lets_hit() ? region : nullptr;
}

// From 1.17 on an alignment comes before the protection.
template <typename... Alignment>
Status get(Ucx &ucx, void *rcache, void *address, size_t length, Alignment... alignment,
           int protection, void *argument, void **region) {
    auto real = [&] {
        return reinterpret_cast<Status (*)(void *, void *, size_t, Alignment..., int, void *,
                                           void **)>(ucx.get)(rcache, address, length, alignment...,
                                                              protection, argument, region);
    };
    UcxCache *cache = cache_at(rcache);
    return cache == nullptr ? real() : cache->get(Range::of(address, length), *region, real, [&] {
        ucx.invalidate(
            rcache, *region, [](void * /*unused*/) {}, nullptr);
        ucx.put(rcache, *region);
    });
}

// From 1.16 on, UCX's own defaults show how its parameters lie, and how large a region is.
bool has_layout(const Library &ucs, Layout layout) {
    auto *set_defaults = ucs.find<void(void *)>("ucs_rcache_set_default_params");
    if (set_defaults == nullptr)
        return layout == before_1_17 && ucs.find("ucs_rcache_distribution_get_num_bins") != nullptr;
    constexpr size_t untouched = 0x5a5a5a5a;
    std::array<size_t, 64> words{};
    words.fill(untouched);
    set_defaults(words.data());
    Parameters found{};
    memcpy(&found, &words[layout.parameters_at / sizeof(size_t)], sizeof found);
    const auto after =
        std::span(words).subspan((layout.parameters_at + sizeof found) / sizeof(size_t));
    return words[0] == layout.region_size && found.priority == 1000 &&
           found.operations == nullptr && found.max_unreleased == SIZE_MAX &&
           std::ranges::count(after, untouched) == std::ssize(after);
}

bool recognize(const Library &ucs, Ucx &ucx) {
    ucx.library = ucs;
    ucx.layout = has_layout(ucs, from_1_17) ? from_1_17 : before_1_17;
    ucx.put = ucs.find<void(void *, void *)>("ucs_rcache_region_put");
    ucx.invalidate =
        ucs.find<std::remove_pointer_t<decltype(ucx.invalidate)>>("ucs_rcache_region_invalidate");
    ucx.memory_type = ucs.find<Status(const void *, size_t, void *)>("ucs_memtype_cache_lookup");
    return has_known_version(ucx) && has_layout(ucs, ucx.layout) && ucx.put != nullptr &&
           ucx.invalidate != nullptr && ucx.memory_type != nullptr;
}

// ucs_rcache_create is wrapped last. Until then no cache is guarded, and the other wrappers pass
// on.
bool interpose(const Library &ucs, Ucx &ucx) {
    using loader::interpose;
    return interpose<copies, lookup>(ucs, ucx, "ucs_pgtable_lookup", ucx.lookup) &&
           (ucx.layout == from_1_17
                ? interpose<copies, get<size_t>>(ucs, ucx, "ucs_rcache_get", ucx.get)
                : interpose<copies, get<>>(ucs, ucx, "ucs_rcache_get", ucx.get)) &&
           interpose<copies, destroy>(ucs, ucx, "ucs_rcache_destroy", ucx.destroy) &&
           interpose<copies, create>(ucs, ucx, "ucs_rcache_create", ucx.create);
}

// UCX starts no cache without its hooks. It would stop the job if a setting still demanded a cache.
void turn_caches_off() {
    force("UCX_MEM_EVENTS", "n");
    if (setting("UCX_RCACHE_ENABLE") != nullptr)
        force("UCX_RCACHE_ENABLE", "n");
    any_cache_is_off = true;
    guarded(PINDOWN_GUARD_CACHE_OFF);
}

} // namespace

void guard_ucx(const Library &ucs) {
    if (caches_must_be_off())
        return turn_caches_off();
    Ucx *ucx = copies.add(ucs);
    if (ucx != nullptr && recognize(ucs, *ucx) && interpose(ucs, *ucx))
        return;
    explain("UCX%s cannot be guarded, so its cache is off (UCX_MEM_EVENTS=n)",
            ucx == nullptr ? "" : ucx->version.data());
    turn_caches_off();
}

// Without its cache UCX reckons 16 us for a registration, and copies messages instead. With these
// prices, which are those of its own hit, it chooses its protocols as it did.
void serve_ucx_if_uncached(const Library &verbs_transport) {
    auto is_no = [](const char *name) { return setting(name) != nullptr && *setting(name) == 'n'; };
    if ((any_cache_is_off || (is_switched_on("PINDOWN_PRESET") &&
                              (is_no("UCX_MEM_EVENTS") || is_no("UCX_RCACHE_ENABLE")))) &&
        serve(verbs_transport)) {
        suggest("UCX_IB_MEM_REG_OVERHEAD", "50ns");
        suggest("UCX_IB_MEM_REG_GROWTH", "0");
        explain("pindown's cache serves UCX, which prices a registration as it did its own hit");
    }
}

} // namespace pindown::guard
