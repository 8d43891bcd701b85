// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A mapping that grows where it is, so that readers need no lock. It reserves nothing: it takes
// only the address space that it uses, and stops growing if another mapping gets in its way.
#pragma once

#include <cstddef>
#include <sys/types.h>

namespace pindown {

// Zeroed memory is a valid GrowingMapping that is not mapped. A child inherits no mapping.
class GrowingMapping {
public:
    // Shared if fd is a descriptor, and else anonymous. Gives 0 or an errno; EEXIST if the address
    // is taken.
    int map(char *at, size_t bytes, int protection, int fd = -1, off_t offset = 0);
    void unmap();

    // One thread at a time.
    bool grow_to(size_t bytes);

    [[nodiscard]] char *data() const { return data_; }

private:
    char *data_;
    size_t size_;
};

} // namespace pindown
