// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// notify() only moves an entry to a list, which its domain empties when it next registers. So the
// guard holds an entry of no bytes in each domain of the verbs provider, and hits on that. The
// provider allows such an entry, and its cache takes locks whatever threading the program asked
// for.
#include "base/base.hpp"
#include "fabric_monitor.hpp"

#include <unistd.h>

#include <cstring>
#include <utility>

namespace pindown::guard {
namespace {

// An object gets a copy of its table of operations, with some calls replaced. The real table comes
// right after the copy, where those calls find it with one load.
template <typename Ops>
struct Wrapped {
    Ops copy;
    Ops *real;

    static const Ops &real_of(const Ops *ops) {
        return *reinterpret_cast<const Wrapped *>(ops)->real;
    }

    bool wrap(Ops *&ops) {
        if (ops->size > sizeof copy)
            return false;
        memcpy(&copy, ops, ops->size);
        real = std::exchange(ops, &copy);
        return true;
    }
};

struct OpenDomain {
    Wrapped<fabric::FidOps> fid_ops;
    Wrapped<fabric::MrOps> mr_ops;
    fabric::Domain *domain;
    fabric::Fid *empty_entry;
    bool has_inserted;
    OpenDomain *next;
    pid_t opener; // a child must leave its parent's MRs alone
};

// A provider has one table for all its fabrics.
struct Provider {
    Wrapped<fabric::FabricOps> ops;
    FabricMonitor *monitor;
};

// Held while a domain is used, so that it is not closed meanwhile. It comes before libfabric's
// lock.
constinit PlainMutex domains_mutex;
OpenDomain *domains;
std::array<Provider, 4> providers;

fabric::Fid *register_nothing(fabric::Domain &domain) {
    fabric::Fid *mr = nullptr;
    const auto *addr = reinterpret_cast<const void *>(nowhere);
    return domain.mr->reg(&domain.fid, addr, 0, 0, 0, 0, 0, &mr, nullptr) == 0 ? mr : nullptr;
}

void close_mr(fabric::Fid *mr) {
    if (mr != nullptr)
        mr->ops->close(mr);
}

// The guard's empty entry is added after the program's first entry. Otherwise it would be the root
// of libfabric's tree, and every hit would pay for it.
[[OUT_OF_LINE]] int end_insertion(fabric::Fid *domain, int status) {
    auto &open = *reinterpret_cast<OpenDomain *>(domain->ops);
    const bool subscribed = insertion::state == insertion::subscribed;
    insertion::end();
    if (subscribed && open.opener == this_process() &&
        !__atomic_exchange_n(&open.has_inserted, true, __ATOMIC_RELAXED))
        __atomic_store_n(&open.empty_entry, register_nothing(*open.domain), __ATOMIC_RELEASE);
    return status;
}

template <auto call, typename... Arguments>
int register_and_end_insertion(fabric::Fid *domain, Arguments... arguments) {
    const fabric::MrOps *ops = reinterpret_cast<fabric::Domain *>(domain)->mr;
    const int status = (Wrapped<fabric::MrOps>::real_of(ops).*call)(domain, arguments...);
    return insertion::state == insertion::none ? status : end_insertion(domain, status);
}

// A domain that fails to close has lost its cache all the same.
int close_domain(fabric::Fid *fid) {
    auto *open = reinterpret_cast<OpenDomain *>(fid->ops);
    {
        const std::lock_guard lock(domains_mutex);
        OpenDomain **link = &domains;
        while (*link != open)
            link = &(*link)->next;
        *link = open->next;
    }
    close_mr(open->empty_entry);
    fid->ops = open->fid_ops.real;
    open->domain->mr = open->mr_ops.real ?: open->domain->mr;
    free(open);
    return fid->ops->close(fid);
}

// False if the guard will not see this domain insert its entries.
bool remember(fabric::Domain &domain) {
    auto *open = static_cast<OpenDomain *>(calloc(1, sizeof(OpenDomain)));
    if (open == nullptr || !open->fid_ops.wrap(domain.fid.ops)) {
        free(open);
        return false;
    }
    open->fid_ops.copy.close = close_domain;
    const bool wrapped = open->mr_ops.wrap(domain.mr);
    using fabric::MrOps;
    open->mr_ops.copy.reg = register_and_end_insertion<&MrOps::reg>;
    open->mr_ops.copy.regv = register_and_end_insertion<&MrOps::regv>;
    open->mr_ops.copy.regattr = register_and_end_insertion<&MrOps::regattr>;
    open->domain = &domain;
    open->opener = getpid();
    const std::lock_guard lock(domains_mutex);
    open->next = std::exchange(domains, open);
    return wrapped;
}

int open_domain(fabric::Fabric *fabric, void *info, fabric::Domain **domain, void *context) {
    auto &provider = *reinterpret_cast<Provider *>(fabric->ops);
    const int status = provider.ops.real->domain(fabric, info, domain, context);
    if (status == 0 && provider.monitor->is_started() && !remember(**domain))
        provider.monitor->lose_sight_of_insertions();
    return status;
}

} // namespace

void track_domains(fabric::Fabric &verbs_fabric, FabricMonitor &monitor) {
    const std::lock_guard lock(domains_mutex);
    if (providers[0].monitor == nullptr)
        pthread_atfork(nullptr, nullptr, [] { new (&domains_mutex) PlainMutex; });
    for (Provider &provider : providers) {
        if (provider.ops.real == verbs_fabric.ops) {
            verbs_fabric.ops = &provider.ops.copy;
            return;
        }
        if (provider.monitor == nullptr && provider.ops.wrap(verbs_fabric.ops)) {
            provider.ops.copy.domain = open_domain;
            provider.monitor = &monitor;
            return;
        }
    }
    monitor.lose_sight_of_insertions();
}

void free_dead_entries() {
    const std::lock_guard lock(domains_mutex);
    for (const OpenDomain *open = domains; open != nullptr; open = open->next)
        if (__atomic_load_n(&open->empty_entry, __ATOMIC_ACQUIRE) != nullptr &&
            open->opener == getpid())
            close_mr(register_nothing(*open->domain));
}

} // namespace pindown::guard
