// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The calls in which a provider would take a region for an MR of its own. Binding a window is the
// only other that takes one, and reads no more than Region has.
#include "real.hpp"
#include "region.hpp"

using namespace pindown::preload;

extern "C" {

// It sends the handle to the kernel. What it asks depends on the memory, so a twin can answer.
int efadv_query_mr(ibv_mr *mr, void *attributes, uint32_t size) {
    auto *real = reinterpret_cast<decltype(&efadv_query_mr)>(
        find_real("efadv_query_mr", "EFA_1.3", "libefa.so.1"));
    const Region *region = as_region(mr);
    if (real == nullptr)
        return EOPNOTSUPP;
    if (region == nullptr || region->real != nullptr)
        return real(region == nullptr ? mr : region->real, attributes, size);

    ibv_mr *twin = real_twin(*region);
    if (twin == nullptr)
        return errno;
    int error = real(twin, attributes, size);
    REAL(ibv_dereg_mr, "1.1")(twin);
    return error;
}

// mlx5 frees the struct, and the key lives on. Other providers do nothing.
void ibv_unimport_mr(ibv_mr *mr) {
    if (as_region(mr) == nullptr)
        REAL(ibv_unimport_mr, "1.10")(mr);
}

} // extern "C"
