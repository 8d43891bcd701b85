// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

namespace pindown {
namespace {

size_t whole_pages(size_t bytes) {
    const size_t page = getpagesize();
    return (bytes + page - 1) / page * page;
}

} // namespace

// The address is only a hint, because a sanitizer would abort over a fixed one that it has no
// shadow for.
int GrowingMapping::map(char *at, size_t bytes, int protection, int fd, off_t offset) {
    bytes = whole_pages(bytes);
    void *got =
        mmap(at, bytes, protection, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, offset);
    if (got == MAP_FAILED)
        return errno;
    if (got != at) {
        munmap(got, bytes);
        return EEXIST;
    }
    madvise(at, bytes, MADV_DONTFORK);
    munlock(at, bytes); // or after mlockall() it would grow at the expense of RLIMIT_MEMLOCK
    data_ = at;
    size_ = bytes;
    return 0;
}

void GrowingMapping::unmap() {
    if (data_ != nullptr)
        munmap(data_, size_);
    *this = {};
}

bool GrowingMapping::grow_to(size_t bytes) {
    bytes = whole_pages(bytes);
    if (bytes > size_ && mremap(data_, size_, bytes, 0) != MAP_FAILED)
        size_ = bytes;
    return size_ >= bytes;
}

} // namespace pindown
