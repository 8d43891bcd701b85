// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The shim exports no verbs call. The guard tells it of each libibverbs as that is loaded, and the
// shim gets in front of it then. So it never calls the loader from a verbs call.
#include "copies.hpp"

#include "base/base.hpp"
#include "guard/guard.hpp"
#include "report.hpp"

using namespace pindown;
using namespace pindown::preload;

constinit loader::Copies<Verbs, 4> pindown::preload::copies;

namespace {

// Null unless the shim is in front of it. Another may since have been loaded in its place.
const Verbs *verbs_in(const Library &library) {
    for (size_t index = 0; index < copies.size; index++)
        if (library && copies.libraries[index] == library &&
            !library.contains(library.find("ibv_alloc_pd")))
            return &copies.states[index];
    return nullptr;
}

// The PDs come last, since nothing is cached until they do.
const Verbs *adopt(const Library &library) {
    if (const Verbs *known = verbs_in(library); known != nullptr || !library)
        return known;
    remember_standard_error();
    Verbs *verbs = copies.add(library);
    if (verbs != nullptr && verbs->find_in(library) && redirect_ioctl(library) &&
        redirect_queues(library, *verbs) && redirect_regions(library, *verbs) &&
        redirect_regions_ex(library, *verbs) && redirect_domains(library, *verbs))
        return verbs;
    say_once(Topic::uncached, "running uncached",
             "the shim cannot get in front of this libibverbs");
    return nullptr;
}

} // namespace

void pindown_shim_adopt(const Library &library) {
    is_preloaded = true;
    if (library.find("efadv_query_mr") != nullptr)
        redirect_efa(library);
    else
        adopt(library);
}

// Another of the stack's libraries may deregister what this one registered, so all callers get the
// wrappers. But other PDs are passed on.
bool pindown_shim_serve(const Library &stack) {
    const Verbs *verbs = settings().enabled ? adopt(loader::verbs_of(stack)) : nullptr;
    if (verbs != nullptr)
        redirect_efa(loader::library_with("efadv_query_mr"));
    return verbs != nullptr && claim_domains(stack, *verbs);
}

bool pindown_shim_real_calls(const void *in_library, verbs::Calls &calls) {
    const Verbs *verbs = verbs_in(loader::library_at(in_library));
    if (verbs != nullptr)
        calls = *verbs;
    return verbs != nullptr;
}

// The guard's comes too late in the search, if only the shim needs it.
extern "C" const char *__asan_default_options() { return "verify_asan_link_order=0"; }
