// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The memory windows of one cache. Each fenced lease has one, bound over an entry that gives peers
// no rights of its own. Unbinding the window ends the rkey, and the pages stay pinned.
#pragma once

#include "base/base.hpp"
#include "bind_queue.hpp"

#include <pindown.h>

#include <atomic>

namespace pindown {

// What a window is bound to, from its lease's acquire to its release.
struct Binding {
    pindown_lease entry;
    ibv_mw_bind_info range; // with no MR if windows bind over any
    uint64_t mr_made_at;    // by Windows::tick()
};

// It is freed only with its cache, so that a lease which is released twice can be told.
struct Window {
    ibv_mw *mw;
    Binding binding; // zero unless it is leased
    uint32_t rkey;
    unsigned keys_used;
    uint64_t made_at;    // by Windows::tick()
    uint64_t shelved_at; // by the count of leases
    Window *next;        // among the idle, the shelved or the spare
    Window *older;       // among all
};

// Zeroed memory is an empty set. Its lock comes after that of the caches. Calls that give false or
// null have set pindown_last_error().
class Windows {
public:
    struct Device {
        const verbs::Calls *calls;
        ibv_pd *pd;
        bool is_mlx5;
        size_t most_windows;
    };

    void open(const Device &device) { device_ = device; }
    [[nodiscard]] bool were_used() const { return were_used_; }

    // mlx5 binds over a key, and keeps no count of an MR's windows.
    [[nodiscard]] bool bind_over_any_mr() const { return device_.is_mlx5; }

    // A clock that tells whether a window is younger than an MR. Read it before making a window,
    // and after making an MR.
    uint64_t tick() { return ++clock_; }

    // Whether the device has windows at all; and whether a bind is worth trying.
    bool exist();
    bool prepare();
    Window *bind(const Binding &binding);

    // Sends and receives with a window's key. As pindown_private_prove_own_keys().
    int prove_local_use();

    // Gives 0 once the key reaches nothing, and the entry for the caller to release.
    int unbind(Window &window, uint32_t rkey, pindown_lease &entry);

    // The binding of the lease with this rkey. Its entry has no token if there is none.
    Binding find(uint32_t rkey);

    // The queue, and the windows that no lease has.
    [[nodiscard]] bool has_idle() const { return has_idle_; }
    bool is_long_unused();
    void drop_idle();

    // With the device closed there is only memory to free.
    void close(bool device_open);

private:
    bool refuse(const char *why);
    bool is_resting();
    bool try_a_window();
    bool open_queue();
    Window *make();
    Window *take(uint64_t mr_made_at);
    Window *take_shelved();
    int send_through_window(char *page, size_t size);
    int deallocate(Window &window);
    int destroy(Window &window);
    void shelve(Window &window);
    void destroy_shelved(uint64_t leases_ago);

    Device device_{};
    ImpatientMutex mutex_;
    BindQueue queue_;
    Window *all_ = nullptr, *idle_ = nullptr, *spare_ = nullptr;
    Window *first_shelved_ = nullptr, *last_shelved_ = nullptr;
    std::atomic<size_t> nr_windows_{0};
    size_t nr_shelved_ = 0;
    uint64_t leases_ = 0;
    bool used_ = false; // since is_long_unused() last looked
    Time seen_in_use_, retry_at_;
    const char *refusal_ = nullptr;
    std::atomic<uint64_t> clock_{0};
    std::atomic<bool> has_idle_{false}, were_used_{false};
};

} // namespace pindown
