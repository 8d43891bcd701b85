// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Memory keys. An MR's key lists pages, and a memory window's lists parts of other keys. Firmware
// commands make and destroy both, and a work request, the UMR, changes them.
#pragma once

#include "objects.hpp"
#include "vfio_user.hpp"

namespace pindown::mlx5 {

enum class Right { local_read, local_write, remote_read, remote_write, atomic };

// Parts of the guest's memory, in order.
using Spans = std::vector<std::span<u8>>;

// The queue pair on which a key is used.
struct User {
    u64 pd, qp;
};

// What a UMR asks for: struct mlx5_wqe_umr_ctrl_seg, and what follows it.
struct KeyUpdate {
    enum Flag : u8 { check_qp = 8, has_offset = 0x10, must_be_free = 0x20, must_be_used = 0x40 };

    u32 key;
    u8 flags;
    u64 fields;        // which to take from the context
    const u8 *context; // an mkc
    u64 table_offset;
    Bytes table;
};

class Keys {
public:
    explicit Keys(const Bus &bus) : bus_(bus) {}

    // These go by a key's index, which is all but its low 8 bits.
    u32 create(const u8 *context, std::span<const u8> table);
    void destroy(u32 index) { keys_.remove(index); }
    std::span<const u8> context_of(u32 index) { return keys_.at(index).context; }

    // Adds the memory that a key reaches to spans. False if the key does not allow it.
    bool translate(u32 key, User user, Right right, u64 address, u64 size, Spans &spans);

    // Only the kernel's own queue pair is privileged. These give false if they are refused.
    bool update(const KeyUpdate &update, User user, bool privileged);
    bool invalidate_for_peer(u32 key, User user);

    u32 count_live();
    bool any_live_on(u64 pd);

    bool windows_work_locally = true;

private:
    struct Key {
        std::array<u8, SIZE_OF(mkc)> context;
        Bytes table;
    };

    Key *find_live(u32 key);
    bool translate_pages(const Key &key, u64 offset, u64 size, Spans &spans);
    bool translate_parts(const Key &key, User user, Right right, u64 offset, u64 size,
                         Spans &spans);

    const Bus &bus_;
    Table<Key> keys_{0x10, 1 << 24};
    int depth_ = 0; // of keys within keys
};

} // namespace pindown::mlx5
