// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "differential/housemates.hpp"

#include <pthread.h>

#include <atomic>
#include <future>
#include <mutex>

namespace {

constinit std::mutex allocator, library;
std::atomic<bool> is_forking;
enum class Allocator { off, early, late };
std::atomic<Allocator> allocator_kind;

[[gnu::section(".preinit_array"), gnu::used]] void (*const start_library)() = [] {
    auto lock = [] {
        is_forking = true;
        is_forking.notify_all();
        library.lock();
    };
    pthread_atfork(
        lock, [] { library.unlock(); }, [] { library.unlock(); });
};

template <Allocator kind>
void lock_allocator_at_forks() {
    auto lock = [] { allocator_kind == kind ? allocator.lock() : void(); };
    auto unlock = [] { allocator_kind == kind ? allocator.unlock() : void(); };
    pthread_atfork(lock, unlock, unlock);
}

void pass_allocators_lock() {
    if (static constinit std::atomic_flag started; !started.test_and_set())
        lock_allocator_at_forks<Allocator::early>();
    if (allocator_kind != Allocator::off)
        const std::lock_guard lock(allocator);
}

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
extern "C" {
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *memory);

void *malloc(size_t size) { return pass_allocators_lock(), __libc_malloc(size); }
void *calloc(size_t count, size_t size) {
    return pass_allocators_lock(), __libc_calloc(count, size);
}
void free(void *memory) { pass_allocators_lock(), __libc_free(memory); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

void pindown::test::start_own_allocator(bool late) {
    if (has_own_allocator())
        return;
    allocator_kind = late ? Allocator::late : Allocator::early;
    if (late)
        lock_allocator_at_forks<Allocator::late>();
}

bool pindown::test::has_own_allocator() { return allocator_kind != Allocator::off; }

void pindown::test::fork_beside_library(const std::function<void()> &fork,
                                        const std::function<void()> &body) {
    std::atomic<bool> is_locked = is_forking = false;
    auto other = std::async(std::launch::async, [&] {
        const std::lock_guard lock(library);
        is_locked = true;
        is_locked.notify_all();
        is_forking.wait(false);
        body();
    });
    is_locked.wait(false);
    fork();
    other.get();
}
