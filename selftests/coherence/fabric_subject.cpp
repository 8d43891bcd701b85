// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// libfabric's MR cache as the subject of the matrix, with whichever monitor it is given.
#include "coherence/matrix.hpp"
#include "stacks/fabric.hpp"

#include <utility>

namespace pindown::test {
namespace {

class Libfabric : public Subject {
public:
    int acquire(std::span<std::byte> bytes, unsigned /*access*/, Keys &keys) override {
        held_ = domain_.reg(bytes);
        if (!held_)
            return errno;
        keys = {verbs_mr_of(held_).lkey, verbs_mr_of(held_).rkey};
        // A new MR may get the key of the last one, but not its mark.
        registrations_ += std::exchange(held_->fid.context, this) == this ? 0 : 1;
        return 0;
    }
    void release() override { held_.reset(); }
    uint64_t registrations() override { return registrations_; }
    ibv_pd *own_pd() override { return verbs_mr_of(first_mr_).pd; }
    unsigned rights_for(unsigned /*access*/) override { return remote_access; }

private:
    FabricDomain domain_;
    Buffer first_{page};
    FabricMr first_mr_ = domain_.reg(first_.bytes()), held_;
    uint64_t registrations_ = 0;
};

} // namespace

const bool subject_is_pindown = false;
std::unique_ptr<Subject> open_subject(ibv_pd *, bool) { return std::make_unique<Libfabric>(); }

} // namespace pindown::test
