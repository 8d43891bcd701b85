// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// libpindown as the subject of the matrix.
#include "coherence/matrix.hpp"

#include <pindown.hpp>

namespace pindown::test {
namespace {

pindown_options options() {
    pindown_options options = default_options();
    options.flags |= PINDOWN_REQUIRED | PINDOWN_HUGETLB;
    return options;
}

class Pindown : public Subject {
public:
    explicit Pindown(ibv_pd *pd) : cache_(pd, options()) {}

    int acquire(std::span<std::byte> bytes, unsigned access, Keys &keys) override {
        int error = pindown_acquire(cache_.get(), bytes.data(), bytes.size(), access, &lease_);
        keys = {lease_.lkey, lease_.rkey};
        return error;
    }
    void release() override { detail::check(pindown_release(cache_.get(), &lease_)); }
    uint64_t registrations() override { return cache_.stats().registrations; }

private:
    Cache cache_;
    pindown_lease lease_{};
};

} // namespace

const bool subject_is_pindown = true;
std::unique_ptr<Subject> open_subject(ibv_pd *pd) { return std::make_unique<Pindown>(pd); }

} // namespace pindown::test
