// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// libpindown as the subject of the matrix.
#include "coherence/matrix.hpp"

#include <pindown.hpp>

namespace pindown::test {
namespace {

// A cache that takes hugetlb memory is flushed at each fork, so the other kinds go without.
pindown_options options(bool hugetlb) {
    pindown_options options = default_options();
    options.flags |= PINDOWN_REQUIRED | (hugetlb ? PINDOWN_HUGETLB : 0);
    return options;
}

class Pindown : public Subject {
public:
    Pindown(ibv_pd *pd, bool hugetlb) : cache_(pd, options(hugetlb)) {}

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
std::unique_ptr<Subject> open_subject(ibv_pd *pd, bool hugetlb) {
    return std::make_unique<Pindown>(pd, hugetlb);
}

} // namespace pindown::test
