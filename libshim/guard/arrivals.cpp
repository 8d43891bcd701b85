// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// How the guard hears of libraries. It is in every process of a node, so until a stack arrives this
// is all that runs, and it makes no system call and no allocation.
//
// Each library begins its start by calling __gmon_start__, if anything defines that. By then the
// loader has relocated all that came with it, and still holds its lock.
#include "base/base.hpp"
#include "guard.hpp"
#include "known_stacks.hpp"
#include "stacks.hpp"
#include "verdict.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

using namespace pindown;
using namespace pindown::guard;

namespace {

unsigned long long loads_seen;
void (*profilers_start)();

struct Census {
    unsigned long long loads = 0;
    size_t libraries = 0;
};

// Stops at once if no library has been loaded since the last census.
Census take_census() {
    Census census;
    dl_iterate_phdr(
        [](dl_phdr_info *info, size_t /*unused*/, void *argument) {
            auto &found = *static_cast<Census *>(argument);
            found = {info->dlpi_adds, found.libraries + 1};
            return found.loads == loads_seen ? 1 : 0;
        },
        &census);
    return census;
}

// False for a symbol that the guard has already pointed at its own wrapper.
bool defines(const Library &library, const char *name) {
    return library.contains(library.find(name));
}

// Only the start must match, since a Python wheel adds a suffix. A stack that is linked into a file
// of another name calls its own functions directly, and so cannot be wrapped.
bool is_named(const Library &library, std::string_view start) {
    return library.soname().starts_with(start);
}

void check_for_static_stack(const Library &library) {
    for (const KnownStack &stack : known_stacks)
        if (library.has_text(stack.text))
            unguarded(PINDOWN_UNGUARDED_STATIC, stack.name, "it is linked statically into %s",
                      library.path());
}

using Meet = void (*)(const Library &);

// Null for a library that is of no interest.
Meet way_to_meet(const Library &library) {
    if (library.find("ucs_rcache_create") != nullptr)
        return !is_named(library, "libucs")            ? check_for_static_stack
               : defines(library, "ucs_rcache_create") ? guard_ucx
                                                       : nullptr;
    if (library.find("mca_rcache_grdma_component") != nullptr)
        return guard_open_mpi;
    if (library.find("fi_fabric") != nullptr && library.find("fi_param_define") != nullptr)
        return !is_named(library, "libfabric") ? check_for_static_stack
               : defines(library, "fi_fabric") ? guard_libfabric
                                               : nullptr;
    if (pindown_shim_adopt != nullptr &&
        (library.find("ibv_cmd_alloc_pd") != nullptr || library.find("efadv_query_mr") != nullptr))
        return pindown_shim_adopt;
    if (!library.needs("libibverbs") && !library.needs("libcxi"))
        return nullptr;
    if (library.find("fi_prov_ini") != nullptr)
        return turn_off_providers_cache;
    if (library.find("uct_ib_md_open_common") != nullptr)
        return serve_ucx_if_uncached;
    // Looking for a static stack reads the whole library. A stack needs mprotect() to set its
    // hooks, so other libraries are spared that.
    return library.imports("mprotect") ? check_for_static_stack : nullptr;
}

// A job that has opted out is left alone, but the verdict must not take it for one without a stack.
void meet_unless_disabled(const Library &library) {
    const Meet meet = way_to_meet(library);
    if (!is_switched_on("PINDOWN_DISABLE"))
        meet(library);
    else if (meet == guard_ucx || meet == guard_libfabric || meet == guard_open_mpi ||
             (meet == check_for_static_stack && std::ranges::any_of(known_stacks, [&](auto &stack) {
                  return library.has_text(stack.text);
              })))
        guarded(PINDOWN_UNGUARDED_DISABLED);
}

// The new libraries are the last in the list. A caller that is not among them is of an earlier
// batch, and another thread may be loading this one just now.
void meet_arrivals(const void *caller) {
    const Census census = take_census();
    // A library that needs no libc may start before it, when there is no environment yet.
    if (census.loads == loads_seen || (environ == nullptr && *program_invocation_name == '\0'))
        return;
    const size_t first =
        census.libraries - std::min<size_t>(census.loads - loads_seen, census.libraries);
    auto next_from = [](size_t &index, auto matches) {
        size_t at = 0;
        const Library found =
            loader::first_library([&](auto &library) { return at++ >= index && matches(library); });
        index = at;
        return found;
    };
    if (size_t index = first; loads_seen != 0 && !next_from(index, [&](auto &library) {
                                  return library.contains(caller);
                              }))
        return;
    loads_seen = census.loads;

    const int error = errno;
    // One at a time, since meeting one may load another. The shim goes first, as a stack's
    // registrations must reach it.
    for (const bool for_shim : {true, false}) {
        auto is_due = [&](const Library &library) {
            const Meet meet = way_to_meet(library);
            return meet != nullptr && (meet == pindown_shim_adopt) == for_shim;
        };
        size_t index = for_shim && pindown_shim_adopt == nullptr ? census.libraries : first;
        while (const Library library = next_from(index, is_due)) {
            if (index > census.libraries)
                break;
            meet_unless_disabled(library);
        }
    }
    errno = error;
}

void start_profiler_and_meet_arrivals() {
    profilers_start();
    meet_arrivals(__builtin_return_address(0));
}

// A program that was built for gprof defines __gmon_start__ itself, and hides the guard's.
[[gnu::constructor]] void start() {
    const Library first = loader::library_with("__gmon_start__");
    if (first.contains(&loads_seen))
        return;
    profilers_start = first.find<void()>("__gmon_start__");
    first.redirect("__gmon_start__", reinterpret_cast<void *>(start_profiler_and_meet_arrivals));
    meet_arrivals(nullptr);
}

} // namespace

extern "C" void __gmon_start__() { meet_arrivals(__builtin_return_address(0)); }

// gcc's AddressSanitizer refuses to start behind any preloaded library, in case that one replaces
// malloc. Ours do not. A program's own definition still wins.
extern "C" const char *__asan_default_options() { return "verify_asan_link_order=0"; }
