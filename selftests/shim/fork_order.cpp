// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// An allocator such as jemalloc registers its fork handlers at its first call, and the latest
// handler runs first. Ours waits for deregistrations, which call free(), so it must be the later.
// This program has no library whose start would call malloc() before the shim does.
#include <cstdio>
#include <cstdlib>

namespace {

bool allocator_has_started;
int before_allocator, after_allocator;

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
extern "C" {
void *__libc_malloc(size_t size);

void *malloc(size_t size) {
    allocator_has_started = true;
    return __libc_malloc(size);
}

// What pthread_atfork() calls.
int __register_atfork(void (*prepare)(), void (* /*parent*/)(), void (* /*child*/)(),
                      void * /*owner*/) {
    if (prepare != nullptr)
        (allocator_has_started ? after_allocator : before_allocator)++;
    return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

int main() {
    const bool right = before_allocator == 0 && after_allocator > 0;
    printf("%s 1 the shim's fork handler runs before an allocator's\n1..1\n",
           right ? "ok" : "not ok");
    return right ? 0 : 1;
}
