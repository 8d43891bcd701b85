// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the adapter's objects have in common: numbers, and pages in the guest's memory.
#pragma once

#include "faults.hpp"
#include "layout.hpp"

#include <map>
#include <set>

namespace pindown::mlx5 {

// The objects of one kind. A number that was freed is given out again before any new one, which is
// the hardest case for whoever still uses it.
template <typename Object>
class Table {
public:
    Table(u32 first, u32 limit) : unused_(first), limit_(limit) {}

    u32 add(Object object) {
        if (freed_.empty() && unused_ == limit_)
            throw Status::exceeds_limit;
        const u32 number = freed_.empty() ? unused_++ : freed_.extract(freed_.begin()).value();
        objects_.emplace(number, std::move(object));
        return number;
    }

    void remove(u32 number) {
        if (objects_.erase(number) == 0)
            throw Status::bad_resource;
        freed_.insert(number);
    }

    Object *find(u32 number) {
        const auto found = objects_.find(number);
        return found == objects_.end() ? nullptr : &found->second;
    }

    Object &at(u32 number) {
        Object *object = find(number);
        if (object == nullptr)
            throw Status::bad_resource;
        return *object;
    }

    auto begin() { return objects_.begin(); }
    auto end() { return objects_.end(); }

private:
    std::map<u32, Object> objects_;
    std::set<u32> freed_;
    u32 unused_, limit_;
};

constexpr u64 adapter_page = 4096;
constexpr u64 page_flags = 7; // in the low bits of a page's address

// The memory of a queue, or of a DEVX umem.
class Pages {
public:
    Pages() = default;

    // The list runs to the end of its command. The offset counts 64ths of a page.
    Pages(const u8 *list, const u8 *end, u64 log_page_size, u64 offset = 0)
        : page_size_(adapter_page << log_page_size), first_byte_(offset * page_size_ / 64) {
        for (; list + sizeof(u64) <= end; list += sizeof(u64))
            pages_.push_back(load(list, sizeof(u64)) & ~page_flags);
    }

    [[nodiscard]] Pages from(u64 offset) const {
        Pages rest = *this;
        rest.first_byte_ += offset;
        return rest;
    }

    [[nodiscard]] u64 address(u64 offset) const {
        offset += first_byte_;
        return pages_.at(offset / page_size_) + offset % page_size_;
    }

private:
    std::vector<u64> pages_;
    u64 page_size_ = adapter_page, first_byte_ = 0;
};

} // namespace pindown::mlx5
