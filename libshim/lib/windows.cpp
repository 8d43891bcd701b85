// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// When a window is used again. A key must not come back soon, but only its low 8 bits change, at
// each bind and each unbind.
//
// On mlx5 a new window costs firmware commands, so none is freed. They take turns: each is shelved
// at every release, and waits until seven others wait behind it. A key then takes 1,024 leases to
// come back.
//
// Elsewhere a window must be younger than its MR. When a process is killed, uverbs destroys its
// objects from the youngest on, and a driver logs an error for an MR that still has a window. So a
// window is shelved for good, once it is too old or before its key wraps. Its number could go to
// the very next window or MR, so it stays allocated for as many leases as a plain MR's key takes to
// come back at the earliest, unless drop_idle() comes first.
#include "windows.hpp"

#include "error.hpp"
#include "verbs.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace pindown {
namespace {

constexpr unsigned keys_per_window = 256, taking_turns = 8;
constexpr std::chrono::seconds retry_after{1}, unused_after{5};
constexpr const char *no_window = "the device has no memory windows, or none is left";

void push(Window *&list, Window &window) { window.next = std::exchange(list, &window); }
Window *pop(Window *&list) { return list == nullptr ? nullptr : std::exchange(list, list->next); }

// Holds the windows' lock for one call, and tells the shim not to retry what libibverbs fails
// meanwhile.
class Locked {
public:
    explicit Locked(ImpatientMutex &mutex) : lock_(mutex, std::try_to_lock) {}

    // Whether the lock could not be had. If so, pindown_last_error() says that.
    [[nodiscard]] bool failed() const {
        return !lock_ &&
               (fail(EAGAIN, "a thread has stopped within a call on memory windows"), true);
    }

private:
    NoCancel no_cancel_;
    std::unique_lock<ImpatientMutex> lock_;
    verbs::InCall inside_;
};

} // namespace

bool Windows::refuse(const char *why) {
    refusal_ = why;
    retry_at_ = now() + retry_after;
    fail(EOPNOTSUPP, why);
    return false;
}

// After a refusal the device is left alone for a while, and not asked at each registration.
bool Windows::is_resting() {
    if (refusal_ != nullptr && now() >= retry_at_)
        refusal_ = nullptr;
    if (refusal_ != nullptr)
        fail(EOPNOTSUPP, refusal_);
    return refusal_ != nullptr;
}

bool Windows::try_a_window() {
    if (is_resting())
        return false;
    ibv_mw *trial = ibv_alloc_mw(device_.pd, IBV_MW_TYPE_1);
    return (trial != nullptr && ibv_dealloc_mw(trial) == 0) || refuse(no_window);
}

bool Windows::open_queue() {
    used_ = true;
    if (queue_.is_open())
        return true;
    if (bind_over_any_mr() ? is_resting() : !try_a_window())
        return false;
    has_idle_ = were_used_ = true;
    const char *why = queue_.open(*device_.calls, device_.pd);
    return why == nullptr || refuse(why);
}

Window *Windows::make() {
    if (is_resting())
        return nullptr;
    if (nr_windows_ >= device_.most_windows)
        return fail(EOPNOTSUPP, "the cache has as many memory windows as it may"), nullptr;
    Window *window = pop(spare_);
    if (window == nullptr) {
        window = static_cast<Window *>(calloc(1, sizeof *window));
        if (window == nullptr)
            return refuse("no memory for a window"), nullptr;
        window->older = std::exchange(all_, window);
    }
    window->keys_used = 1;
    window->made_at = tick();
    window->mw = ibv_alloc_mw(device_.pd, IBV_MW_TYPE_1);
    if (window->mw != nullptr) {
        nr_windows_++;
        return window;
    }
    push(spare_, *window);
    refuse(no_window);
    return nullptr;
}

// EIO means that the device has been removed, and the window with it.
int Windows::deallocate(Window &window) {
    const int error = ibv_dealloc_mw(window.mw);
    if (error != 0 && error != EIO)
        return error;
    window.mw = nullptr;
    nr_windows_--;
    return 0;
}

int Windows::destroy(Window &window) {
    const int error = deallocate(window);
    if (error == 0)
        push(spare_, window);
    return error;
}

void Windows::shelve(Window &window) {
    window.shelved_at = leases_;
    window.next = nullptr;
    (first_shelved_ == nullptr ? first_shelved_ : last_shelved_->next) = &window;
    last_shelved_ = &window;
    nr_shelved_++;
}

Window *Windows::take_shelved() {
    nr_shelved_--;
    return pop(first_shelved_);
}

void Windows::destroy_shelved(uint64_t leases_ago) {
    while (first_shelved_ != nullptr && leases_ - first_shelved_->shelved_at >= leases_ago)
        destroy(*take_shelved());
}

Window *Windows::take(uint64_t mr_made_at) {
    if (bind_over_any_mr())
        return nr_shelved_ >= taking_turns ? take_shelved() : make();
    destroy_shelved(keys_per_window);
    if (idle_ != nullptr && idle_->made_at < mr_made_at)
        shelve(*pop(idle_));
    return idle_ != nullptr && idle_->made_at > mr_made_at ? pop(idle_) : make();
}

bool Windows::exist() {
    const Locked locked(mutex_);
    return !locked.failed() && try_a_window();
}

bool Windows::prepare() {
    const Locked locked(mutex_);
    return !locked.failed() && open_queue() &&
           (idle_ != nullptr || nr_shelved_ >= taking_turns || !is_resting());
}

Window *Windows::bind(const Binding &binding) {
    const Locked locked(mutex_);
    if (locked.failed() || !open_queue())
        return nullptr;
    leases_++;
    Window *window = take(binding.mr_made_at);
    if (window == nullptr)
        return nullptr;
    // libmlx5 reads the key, and takes what follows for an ordinary MR's if it is zero.
    struct {
        ibv_mr mr;
        uint64_t provider_private[2];
    } beneath{};
    beneath.mr.pd = device_.pd;
    beneath.mr.lkey = binding.entry.lkey;
    ibv_mw_bind_info range = binding.range;
    range.mr = range.mr ?: &beneath.mr;
    if (!queue_.bind(window->mw, range)) {
        destroy(*window);
        refuse("the device refused to bind a memory window");
        return nullptr;
    }
    window->keys_used += 2;
    window->binding = binding;
    window->rkey = window->mw->rkey;
    return window;
}

int Windows::unbind(Window &window, uint32_t rkey, pindown_lease &entry) {
    const Locked locked(mutex_);
    if (window.binding.entry.token == 0 || window.rkey != rkey)
        return fail(EINVAL, "the lease is not held: was it released already?");
    // rxe's provider reads the MR even for a bind to nothing.
    const ibv_mw_bind_info nothing{window.binding.range.mr, 0, 0, 0};
    if (locked.failed() || !open_queue() ||
        !(queue_.bind(window.mw, nothing) ||
          refuse("the device refused to unbind a memory window"))) {
        // Freeing the window ends its key too. A leased window is in no list, so that needs no
        // lock.
        if (int error = locked.failed() ? deallocate(window) : destroy(window))
            return failf(error, "cannot end a memory window: %s", strerror(error));
    } else if (bind_over_any_mr() || window.keys_used + 2 > keys_per_window) {
        shelve(window);
    } else {
        push(idle_, window);
    }
    entry = std::exchange(window.binding, {}).entry;
    return 0;
}

// No manual promises that a window's key works as an lkey. A message this long is not delivered in
// its completion, where no key would be checked.
int Windows::send_through_window(char *page, size_t size) {
    constexpr uint32_t length = 512;
    const auto start = reinterpret_cast<uintptr_t>(page);
    ibv_mr *mr = device_.calls->reg_mr(device_.pd, page, size, start, IBV_ACCESS_LOCAL_WRITE);
    if (mr == nullptr)
        return failf(EAGAIN, "cannot register a page: %s", strerror(errno));
    Window *window = open_queue() ? make() : nullptr;
    memset(page, 'p', length);
    const bool works = window != nullptr &&
                       queue_.bind(window->mw, {mr, start, size, IBV_ACCESS_LOCAL_WRITE}) &&
                       queue_.send_to_self({start, length, window->mw->rkey},
                                           {start + length, length, window->mw->rkey}) &&
                       memcmp(page, page + length, length) == 0;
    if (window != nullptr)
        destroy(*window);
    device_.calls->dereg_mr(mr);
    return window == nullptr ? EAGAIN
           : works           ? 0
                   : fail(EOPNOTSUPP, "a transfer with a memory window's key as its lkey failed");
}

int Windows::prove_local_use() {
    const Locked locked(mutex_);
    if (locked.failed())
        return EAGAIN;
    const size_t size = getpagesize();
    void *page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return fail(EAGAIN, "no memory for a trial");
    const int error = send_through_window(static_cast<char *>(page), size);
    munmap(page, size);
    return error;
}

Binding Windows::find(uint32_t rkey) {
    const Locked locked(mutex_);
    for (const Window *window = locked.failed() ? nullptr : all_; window != nullptr;
         window = window->older)
        if (window->binding.entry.token != 0 && window->rkey == rkey)
            return window->binding;
    return {};
}

bool Windows::is_long_unused() {
    const Locked locked(mutex_);
    if (locked.failed())
        return false;
    if (std::exchange(used_, false))
        seen_in_use_ = now();
    return now() - seen_in_use_ > unused_after;
}

void Windows::drop_idle() {
    const Locked locked(mutex_);
    if (locked.failed())
        return;
    queue_.close();
    destroy_shelved(0);
    while (idle_ != nullptr)
        destroy(*pop(idle_));
    has_idle_ = false;
}

void Windows::close(bool device_open) {
    const Locked locked(mutex_);
    if (locked.failed())
        return;
    if (device_open)
        queue_.close();
    while (all_ != nullptr) {
        if (device_open && all_->mw != nullptr)
            ibv_dealloc_mw(all_->mw);
        free(std::exchange(all_, all_->older));
    }
    idle_ = spare_ = first_shelved_ = nullptr;
    nr_windows_ = nr_shelved_ = 0;
    has_idle_ = false;
}

} // namespace pindown
