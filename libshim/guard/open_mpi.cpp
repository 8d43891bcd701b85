// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Open MPI's own cache, grdma, serves its one-sided calls and some transports. It keeps its hooks,
// and each hit reads a watch. It is reached through its component's table, and not by a name, since
// Open MPI 5 calls it from within one library.
#include "loader/loader.hpp"
#include "regions.hpp"
#include "stacks.hpp"
#include "verdict.hpp"

#include <atomic>
#include <cstring>
#include <utility>

namespace pindown::guard {
namespace {

constexpr const char *name = "Open MPI";
constexpr uint32_t bypass_cache = 1, accelerator_memory = 8;

struct Resources {
    char *cache_name;
    void *context;
    size_t region_size;
    int (*register_memory)(void *context, void *base, size_t size, void *region);
    int (*deregister_memory)(void *context, void *region);
};

// The start of an mca_rcache_base_module_t.
struct Module {
    void *component;
    int (*get)(Module *, void *addr, size_t size, uint32_t flags, int32_t access, void **region);
    int (*put)(Module *, void *region);
    int (*find)(Module *, void *addr, size_t size, void **region);
    int (*invalidate)(Module *, void *addr, size_t size);
    void (*finalize)(Module *);
};

// The start of an mca_rcache_base_component_t. It says which version of that it is.
struct Component {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char type[32];
    int type_version[3];
    char name[64];
    int version[3];
    void *calls[4];
    char flags_and_data[68];
    Module *(*init)(Resources *resources);

    [[nodiscard]] bool is_known() const {
        return mca_version[0] == 2 && mca_version[1] == 1 && type_version[0] == 3 &&
               type_version[1] <= 3 && strcmp(type, "rcache") == 0 && strcmp(name, "grdma") == 0;
    }
};

struct Grdma {
    decltype(Component::init) init;
};

constinit loader::Copies<Grdma, 4> copies;

// Open MPI's calls may be made only on its own threads, so pins go at its next registration, as
// they do after its hooks.
class MpiCache : public RegionCache {
public:
    MpiCache() : RegionCache(name) {}

    void hold(void *region, int more) const {
        __atomic_fetch_add(&tail_of(region).holders, more, __ATOMIC_SEQ_CST);
    }

    std::atomic<Module *> module = nullptr;
    Module real{};
    Resources resources{};

private:
    bool is_idle(void *region) override {
        return __atomic_load_n(&tail_of(region).holders, __ATOMIC_SEQ_CST) == 0;
    }
    void deregister(void *region) override {
        resources.deregister_memory(resources.context, region);
    }
};

constinit CacheList<MpiCache> caches;

MpiCache &cache_of(const Module *module) {
    return caches.get([module](const MpiCache &cache) { return cache.module == module; });
}

int register_memory(void *context, void *base, size_t size, void *region) {
    auto &cache = *static_cast<MpiCache *>(context);
    return cache.register_region(region, Range::of(base, size), [&] {
        return cache.resources.register_memory(cache.resources.context, base, size, region);
    });
}

int deregister_memory(void *context, void *region) {
    auto &cache = *static_cast<MpiCache *>(context);
    return cache.must_deregister(region)
               ? cache.resources.deregister_memory(cache.resources.context, region)
               : 0;
}

int put(Module *module, void *region) {
    const MpiCache &cache = cache_of(module);
    cache.hold(region, -1);
    return cache.real.put(module, region);
}

// Open MPI refuses to invalidate a region that is in use, if the range starts at its first byte.
void drop(MpiCache &cache, Module *module, void *region) {
    module->invalidate(module,
                       reinterpret_cast<void *>(cache.tail_of(region).watch.range().start + 1), 1);
    put(module, region);
}

int get(Module *module, void *addr, size_t size, uint32_t flags, int32_t access, void **region) {
    MpiCache &cache = cache_of(module);
    auto real = [&] {
        const int status = cache.real.get(module, addr, size, flags, access, region);
        if (status == 0)
            cache.hold(*region, 1);
        return status;
    };
    // Open MPI itself checks at each hit that an accelerator's buffer is still the same.
    return (flags & accelerator_memory) != 0 ? real()
                                             : cache.get(Range::of(addr, size), *region, real,
                                                         [&] { drop(cache, module, *region); });
}

// The cache's find() would be an unguarded hit. No transport needs it, and finding nothing is
// always right.
int find_nothing(Module * /*unused*/, void * /*unused*/, size_t /*unused*/, void **region) {
    *region = nullptr;
    return 0;
}

void finalize(Module *module) {
    MpiCache &cache = cache_of(module);
    cache.close();
    cache.module = nullptr;
    cache.real.finalize(module);
    caches.give_back(cache);
}

std::atomic<decltype(Module::get)> uncached_get;

Module *init_without_caching(const Grdma &grdma, Resources *resources) {
    Module *module = grdma.init(resources);
    if (module == nullptr)
        return nullptr;
    uncached_get = module->get;
    module->get = [](Module *self, void *addr, size_t size, uint32_t flags, int32_t access,
                     void **region) {
        return uncached_get.load()(self, addr, size, flags | bypass_cache, access, region);
    };
    guarded(PINDOWN_GUARD_CACHE_OFF);
    explain("Open MPI's cache is off");
    return module;
}

Module *init(Grdma &grdma, Resources *theirs) {
    if (caches_must_be_off())
        return init_without_caching(grdma, theirs);
    MpiCache *cache = caches.take();
    if (cache == nullptr)
        return nullptr;
    cache->resources = *theirs;
    Resources ours{theirs->cache_name, cache, cache->add_tail(theirs->region_size), register_memory,
                   deregister_memory};
    const int error = cache->open();
    Module *module = grdma.init(error == 0 ? &ours : theirs);
    if (module == nullptr || error != 0) {
        cache->close();
        caches.give_back(*cache);
        if (module != nullptr)
            unguarded_without_module(name, error);
        return module;
    }
    cache->real = *module;
    cache->module = module;
    *module = {module->component, get, put, find_nothing, module->invalidate, finalize};
    guarded(PINDOWN_GUARD_WATCHED);
    explain("Open MPI keeps its cache %s, and each hit reads a watch", theirs->cache_name);
    return module;
}

} // namespace

void guard_open_mpi(const Library &library) {
    auto &component = *library.find<Component>("mca_rcache_grdma_component");
    const bool known =
        library.size_of("mca_rcache_grdma_component") >= sizeof component && component.is_known();
    if (known && !library.contains(reinterpret_cast<void *>(component.init)))
        return; // the guard has been here already
    Grdma *grdma = known ? copies.add(library) : nullptr;
    if (grdma == nullptr)
        return unguarded(PINDOWN_UNGUARDED_FAILED, name, "the guard does not know %s",
                         library.path());
    grdma->init = std::exchange(component.init, loader::wrapper<copies, init>(*grdma));
}

} // namespace pindown::guard
