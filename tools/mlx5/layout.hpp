// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Reading and writing the adapter's structures, which are big-endian.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

// The kernel's own description of them, in which one byte stands for one bit.
#include <mlx5_ifc.h>

namespace pindown::mlx5 {

using Bytes = std::vector<u8>;

inline u64 load(const u8 *from, size_t size) {
    u64 value = 0;
    for (const u8 byte : std::span(from, size))
        value = value << 8 | byte;
    return value;
}

inline void store(u8 *to, size_t size, u64 value) {
    for (; size > 0; value >>= 8)
        to[--size] = static_cast<u8>(value);
}

// It lies within one word of 32 bits, or is one of 64.
struct Field {
    size_t first_bit, bits;

    [[nodiscard]] u64 get(const u8 *from) const {
        return load(from + word(), word_size()) >> shift() & mask();
    }

    void set(u8 *to, u64 value) const {
        const u64 others = load(to + word(), word_size()) & ~(mask() << shift());
        store(to + word(), word_size(), others | (value & mask()) << shift());
    }

    void copy(u8 *to, const u8 *from) const { set(to, get(from)); }

private:
    [[nodiscard]] size_t word() const { return first_bit / 32 * 4; }
    [[nodiscard]] size_t word_size() const { return bits == 64 ? 8 : 4; }
    [[nodiscard]] size_t shift() const { return bits == 64 ? 0 : 32 - first_bit % 32 - bits; }
    [[nodiscard]] u64 mask() const { return UINT64_MAX >> (64 - bits); }
};

} // namespace pindown::mlx5

#define FIELD(type, name)                                                                          \
    (pindown::mlx5::Field{offsetof(mlx5_ifc_##type##_bits, name),                                  \
                          sizeof(static_cast<mlx5_ifc_##type##_bits *>(nullptr)->name)})
#define GET(type, from, name) FIELD(type, name).get(from)
#define SET(type, to, name, value) FIELD(type, name).set(to, value)
#define ADDRESS_OF(type, in, name) ((in) + offsetof(mlx5_ifc_##type##_bits, name) / 8)
#define SIZE_OF(type) (sizeof(mlx5_ifc_##type##_bits) / 8)
