// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "keys.hpp"

#include <algorithm>

#define KEY(key, field) GET(mkc, (key).context.data(), field)

namespace pindown::mlx5 {
namespace {

constexpr u64 any_qp = 0xffffff;
constexpr int max_depth = 4;

Field field_for(Right right) {
    const Field fields[] = {FIELD(mkc, lr), FIELD(mkc, lw), FIELD(mkc, rr), FIELD(mkc, rw),
                            FIELD(mkc, a)};
    return fields[static_cast<int>(right)];
}

// By the bits of MLX5_MKEY_MASK_*.
const std::pair<int, Field> updatable[] = {
    {0, FIELD(mkc, len)},        {0, FIELD(mkc, length64)}, {1, FIELD(mkc, log_page_size)},
    {6, FIELD(mkc, start_addr)}, {7, FIELD(mkc, pd)},       {8, FIELD(mkc, en_rinval)},
    {13, FIELD(mkc, mkey_7_0)},  {14, FIELD(mkc, qpn)},     {17, FIELD(mkc, lr)},
    {18, FIELD(mkc, lw)},        {19, FIELD(mkc, rr)},      {20, FIELD(mkc, rw)},
    {21, FIELD(mkc, a)},         {29, FIELD(mkc, free)},
};

} // namespace

u32 Keys::create(const u8 *context, std::span<const u8> table) {
    Key key{{}, {table.begin(), table.end()}};
    std::copy_n(context, key.context.size(), key.context.begin());
    return keys_.add(std::move(key));
}

Keys::Key *Keys::find_live(u32 key) {
    Key *found = keys_.find(key >> 8);
    return found != nullptr && KEY(*found, free) == 0 && KEY(*found, mkey_7_0) == (key & 0xff)
               ? found
               : nullptr;
}

u32 Keys::count_live() {
    return std::ranges::count_if(keys_, [](auto &key) { return KEY(key.second, free) == 0; });
}

bool Keys::any_live_on(u64 pd) {
    return std::ranges::any_of(
        keys_, [&](auto &key) { return KEY(key.second, free) == 0 && KEY(key.second, pd) == pd; });
}

bool Keys::translate(u32 key, User user, Right right, u64 address, u64 size, Spans &spans) {
    if (size == 0)
        return true;
    const Key *found = find_live(key);
    if (found == nullptr || KEY(*found, pd) != user.pd ||
        field_for(right).get(found->context.data()) == 0 ||
        (KEY(*found, qpn) != any_qp && KEY(*found, qpn) != user.qp))
        return false;
    const u64 start = KEY(*found, start_addr), length = KEY(*found, len);
    if (KEY(*found, length64) == 0 &&
        (address < start || size > length || address - start > length - size))
        return false;

    switch (KEY(*found, access_mode_1_0)) {
    case MLX5_MKC_ACCESS_MODE_PA:
        spans.emplace_back(bus_.dma(address, size), size);
        return true;
    case MLX5_MKC_ACCESS_MODE_MTT:
        return translate_pages(*found, address - start, size, spans);
    default:
        return (windows_work_locally || right >= Right::remote_read) &&
               translate_parts(*found, user, right, address - start, size, spans);
    }
}

bool Keys::translate_pages(const Key &key, u64 offset, u64 size, Spans &spans) {
    const u64 page_size = u64{1} << KEY(key, log_page_size);
    for (offset += KEY(key, start_addr) % page_size; size > 0;) {
        const u64 entry = offset / page_size * sizeof(u64);
        if (entry >= key.table.size()) {
            fault("a key is longer than its list of pages");
            return false;
        }
        // A large page may lie across two of the guest's memory regions.
        const u64 part = std::min(size, adapter_page - offset % adapter_page);
        const u64 page = load(&key.table[entry], sizeof(u64)) & ~page_flags;
        spans.emplace_back(bus_.dma(page + offset % page_size, part), part);
        offset += part;
        size -= part;
    }
    return true;
}

// Each part is a length, a key and an address. The key beneath needs only local rights.
bool Keys::translate_parts(const Key &key, User user, Right right, u64 offset, u64 size,
                           Spans &spans) {
    constexpr size_t part_size = 16;
    const bool reads = right == Right::local_read || right == Right::remote_read;
    const bool equal_parts = KEY(key, access_mode_1_0) == MLX5_MKC_ACCESS_MODE_KSM;
    bool allowed = ++depth_ <= max_depth;
    for (size_t at = 0; allowed && size > 0 && at + part_size <= key.table.size();
         at += part_size) {
        const u8 *part = &key.table[at];
        const u64 length = equal_parts ? u64{1} << KEY(key, log_page_size) : load(part, 4);
        const u64 skipped = std::min(offset, length), taken = std::min(size, length - skipped);
        allowed = translate(load(part + 4, 4), user, reads ? Right::local_read : Right::local_write,
                            load(part + 8, 8) + skipped, taken, spans);
        offset -= skipped;
        size -= taken;
    }
    depth_--;
    return allowed && size == 0;
}

bool Keys::update(const KeyUpdate &update, User user, bool privileged) {
    Key *key = keys_.find(update.key >> 8);
    if (key == nullptr || KEY(*key, umr_en) == 0 || (!privileged && KEY(*key, pd) != user.pd))
        return false;
    const bool is_free = KEY(*key, free) != 0;
    if ((update.flags & (is_free ? KeyUpdate::must_be_used : KeyUpdate::must_be_free)) != 0 ||
        ((update.flags & KeyUpdate::check_qp) != 0 && !is_free && KEY(*key, qpn) != user.qp))
        return false;

    // A table has room for a whole number of 64-byte blocks.
    const u64 end = update.table_offset + update.table.size();
    if (end > (KEY(*key, translations_octword_size) + 3) / 4 * 64)
        return false;
    key->table.resize(std::max(key->table.size(), end));
    std::ranges::copy(update.table, key->table.data() + update.table_offset);
    for (const auto &[bit, field] : updatable)
        if ((update.fields >> bit & 1) != 0)
            field.copy(key->context.data(), update.context);
    return true;
}

bool Keys::invalidate_for_peer(u32 key, User user) {
    Key *found = find_live(key);
    if (found == nullptr || KEY(*found, en_rinval) == 0 || KEY(*found, pd) != user.pd)
        return false;
    SET(mkc, found->context.data(), free, 1);
    return true;
}

} // namespace pindown::mlx5
