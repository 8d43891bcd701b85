// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A stack that was linked into something else may export nothing, so its text gives it away.
#pragma once

#include <unistd.h>

#include <array>
#include <string_view>

namespace pindown::guard {

struct KnownStack {
    const char *name, *text;
    const char *remedy; // settings that turn its cache off, with a space between them

    [[nodiscard]] bool has_remedy() const {
        for (std::string_view rest = remedy; !rest.empty();) {
            const std::string_view setting(rest.data(), std::min(rest.find(' '), rest.size()));
            char **entry = environ;
            while (entry != nullptr && *entry != nullptr && setting != *entry)
                entry++;
            if (entry == nullptr || *entry == nullptr)
                return false;
            rest.remove_prefix(std::min(setting.size() + 1, rest.size()));
        }
        return true;
    }
};

constexpr std::array known_stacks{
    KnownStack{"libfabric", "mr_cache_max_count",
               "FI_MR_CACHE_MAX_COUNT=0 FI_EFA_MR_CACHE_ENABLE=0"},
    KnownStack{"UCX", "failed to allocate rcache region", "UCX_MEM_EVENTS=n"},
    KnownStack{"Open MPI", "grdma: stats", "OMPI_MCA_mpi_leave_pinned=0"}};

} // namespace pindown::guard
