// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A library that keeps its own keys, and trusts watches, as the subject of the matrix.
#include "coherence/matrix.hpp"

#include <pindown.hpp>
#include <poll.h>

#include <mutex>
#include <thread>

namespace pindown::test {
namespace {

// It keeps one key: the matrix asks for one range at a time.
class Watching : public Subject {
public:
    explicit Watching(ibv_pd *pd) : pd_(pd) {}

    int acquire(std::span<std::byte> bytes, unsigned access, Keys &keys) override {
        std::lock_guard lock(mutex_);
        bool same = mr_ && mr_->addr == bytes.data() && access_ == access;
        if (!same || !(watch_.unchanged() || watch_.recheck()))
            register_anew(bytes, access);
        if (!mr_)
            return errno;
        held_ = true;
        keys = {mr_->lkey, mr_->rkey};
        return 0;
    }
    void release() override {
        std::lock_guard lock(mutex_);
        held_ = false;
        if (!watch_)
            mr_.reset();
    }
    uint64_t registrations() override { return registrations_; }

private:
    // Some changes go on trying for as long as the old pages are pinned.
    void drop_changed_keys(const std::stop_token &stop) {
        for (pollfd changes{monitor_.fd(), POLLIN, 0}; !stop.stop_requested();) {
            if (poll(&changes, 1, 100) <= 0)
                continue;
            std::lock_guard lock(mutex_);
            if (monitor_.next_change() && !held_ && !watch_.unchanged())
                mr_.reset();
        }
    }

    void register_anew(std::span<std::byte> bytes, unsigned access) {
        access_ = access;
        for (int attempt = 0; attempt < 3; attempt++) {
            mr_.reset();
            try {
                watch_ = monitor_.watch(bytes.data(), bytes.size(), access);
            } catch (const std::system_error &) {
                watch_.end();
            }
            registrations_++;
            mr_.reset(ibv_reg_mr(pd_, bytes.data(), bytes.size(), access));
            if (!mr_ || !watch_ || watch_.unchanged())
                return;
        }
    }

    ibv_pd *pd_;
    Monitor monitor_;
    Watch watch_;
    std::unique_ptr<ibv_mr, int (*)(ibv_mr *)> mr_{nullptr, ibv_dereg_mr};
    unsigned access_ = 0;
    uint64_t registrations_ = 0;
    bool held_ = false;
    std::mutex mutex_;
    std::jthread listener_{[this](const std::stop_token &stop) { drop_changed_keys(stop); }};
};

} // namespace

const bool subject_is_pindown = true;
std::unique_ptr<Subject> open_subject(ibv_pd *pd, bool) { return std::make_unique<Watching>(pd); }

} // namespace pindown::test
