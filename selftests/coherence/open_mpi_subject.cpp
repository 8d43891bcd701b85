// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Open MPI's own cache as the subject of the matrix, with its hooks. Its headers are not installed,
// so what is needed of them is declared here.
#include "coherence/matrix.hpp"

#include <dlfcn.h>

#include <stdexcept>

namespace pindown::test {
namespace {

struct Registration {
    std::byte open_mpis[1024];
    ibv_mr *mr;
};

struct Resources {
    const char *cache_name;
    void *context;
    size_t registration_size;
    int (*register_memory)(void *context, void *base, size_t size, Registration *registration);
    int (*deregister_memory)(void *context, Registration *registration);
};

struct Module {
    void *component;
    int (*get)(Module *, void *addr, size_t size, uint32_t flags, int32_t access, Registration **);
    int (*put)(Module *, Registration *registration);
};

template <typename Type>
Type *symbol(const char *name) {
    static void *const library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
    void *found = library == nullptr ? nullptr : dlsym(library, name);
    if (found == nullptr)
        throw std::runtime_error(dlerror());
    return reinterpret_cast<Type *>(found);
}

class OpenMpi : public Subject {
public:
    explicit OpenMpi(ibv_pd *pd) : pd_(pd) {
        setenv("OMPI_MCA_mpi_leave_pinned", "1", 1);
        Resources resources{"matrix", this, sizeof(Registration), register_memory,
                            [](void *, Registration *old) { return ibv_dereg_mr(old->mr); }};
        if (symbol<int(int *, char ***)>("opal_init")(nullptr, nullptr) == 0 &&
            symbol<int(void *, int)>("mca_base_framework_open")(
                symbol<void>("opal_rcache_base_framework"), 0) == 0)
            module_ = symbol<Module *(const char *, void *, Resources *)>(
                "mca_rcache_base_module_create")("grdma", nullptr, &resources);
        if (module_ == nullptr)
            throw std::runtime_error("Open MPI makes no cache");
    }

    int acquire(std::span<std::byte> bytes, unsigned /*access*/, Keys &keys) override {
        if (module_->get(module_, bytes.data(), bytes.size(), 0, 0, &held_) != 0)
            return error_;
        keys = {held_->mr->lkey, held_->mr->rkey};
        return 0;
    }
    void release() override { module_->put(module_, held_); }
    uint64_t registrations() override { return registrations_; }
    unsigned rights_for(unsigned /*access*/) override { return remote_access; }

private:
    static int register_memory(void *context, void *base, size_t size, Registration *made) {
        auto &self = *static_cast<OpenMpi *>(context);
        made->mr = ibv_reg_mr(self.pd_, base, size, remote_access);
        self.error_ = errno;
        self.registrations_++;
        return made->mr != nullptr ? 0 : -1;
    }

    ibv_pd *pd_;
    Module *module_ = nullptr;
    Registration *held_ = nullptr;
    uint64_t registrations_ = 0;
    int error_ = 0;
};

} // namespace

const bool subject_is_pindown = false;
std::unique_ptr<Subject> open_subject(ibv_pd *pd, bool) { return std::make_unique<OpenMpi>(pd); }

} // namespace pindown::test
