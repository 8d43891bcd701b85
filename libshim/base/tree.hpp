// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A set of objects, by their keys, on the C library's tree. std::map would need the C++ runtime.
#pragma once

#include <search.h>

#include <cstdlib>
#include <new>

namespace pindown {

// It owns its objects, which never move. The key is their first member.
template <typename Object>
class Tree {
public:
    using Key = decltype(Object::key);

    Object *find(const Key &key) const {
        void *node = tfind(&key, &root_, compare);
        return node == nullptr ? nullptr : *static_cast<Object **>(node);
    }

    // A new one is zero but for its key. Null if there is no memory.
    Object *find_or_add(const Key &key) {
        void *memory = malloc(sizeof(Object));
        if (memory == nullptr)
            return find(key);
        auto *object = new (memory) Object{};
        object->key = key;
        void *node = tsearch(object, &root_, compare);
        Object *found = node == nullptr ? nullptr : *static_cast<Object **>(node);
        if (found != object)
            free(object);
        return found;
    }

    void erase(Object *object) {
        tdelete(object, &root_, compare);
        free(object);
    }

    void clear() {
        tdestroy(root_, free);
        abandon();
    }

    // For a child, in which it may be torn.
    void abandon() { root_ = nullptr; }

private:
    static int compare(const void *one, const void *other) {
        const Key &left = *static_cast<const Key *>(one), &right = *static_cast<const Key *>(other);
        return left < right ? -1 : right < left ? 1 : 0;
    }

    void *root_ = nullptr;
};

} // namespace pindown
