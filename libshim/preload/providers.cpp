// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The one call in which a provider's library would take a region for an MR of its own. Binding a
// window takes one too, but reads no more than Region has.
#include "region.hpp"

namespace pindown::preload {
namespace {

struct Efa {
    int (*query_mr)(ibv_mr *mr, void *attributes, uint32_t size);
};

constinit loader::Copies<Efa, copies.size> efa_copies;

// efadv_query_mr() needs a real MR's handle. Its answer depends only on the memory, so a real MR of
// the same range gives it.
int query_mr(Efa &efa, ibv_mr *mr, void *attributes, uint32_t size) {
    const Region *region = as_region(mr);
    if (region == nullptr || region->real != nullptr)
        return efa.query_mr(region == nullptr ? mr : region->real, attributes, size);

    const Verbs &verbs = *find_domain(mr->pd)->verbs;
    ibv_mr *twin = real_twin(verbs, *region);
    if (twin == nullptr)
        return errno;
    const int error = efa.query_mr(twin, attributes, size);
    verbs.dereg_mr(twin);
    return error;
}

} // namespace

void redirect_efa(const Library &library) {
    constexpr const char *name = "efadv_query_mr";
    if (Efa *efa = library.contains(library.find(name)) ? efa_copies.add(library) : nullptr)
        loader::interpose<efa_copies, query_mr>(library, *efa, name, efa->query_mr);
}

} // namespace pindown::preload
