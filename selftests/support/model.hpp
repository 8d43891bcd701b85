// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The counts and faults of the model beneath `tools/vm --driver mlx5`.
#pragma once

#include "mlx5/controls.h"
#include "support/support.hpp"

#include <fcntl.h>

#include <filesystem>

namespace pindown::test {

// It stays usable while the driver is unbound.
class Model {
public:
    Model() = default;
    Model(const Model &) = delete;
    ~Model() { close(config_); }

    // An adapter's own configuration space is left alone.
    [[nodiscard]] bool is_present() const { return get(MODEL_MAGIC) == MODEL_MAGIC_VALUE; }

    [[nodiscard]] uint32_t get(model_control control) const {
        uint32_t value = 0;
        return pread(config_, &value, sizeof value, offset_of(control)) == sizeof value ? value : 0;
    }

    void set(model_control control, uint32_t value) const {
        if (!is_present() || pwrite(config_, &value, sizeof value, offset_of(control)) < 0)
            throw std::runtime_error("the model of mlx5 is not there");
    }

    // By how much a count grows while the action runs.
    uint32_t count(model_control control, const std::function<void()> &action) const {
        const uint32_t before = get(control);
        action();
        return get(control) - before;
    }

    static constexpr const char *function = "/sys/class/infiniband/mlx5_0/device";

private:
    static off_t offset_of(model_control control) {
        return MODEL_CONTROLS_OFFSET + control * sizeof(uint32_t);
    }

    int config_ =
        in_guest() ? open((std::string(function) + "/config").c_str(), O_RDWR | O_CLOEXEC) : -1;
};

} // namespace pindown::test
