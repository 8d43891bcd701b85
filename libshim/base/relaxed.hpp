// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Loads and stores of what the kernel or another thread may be using just now.
#pragma once

namespace pindown {

template <typename T>
inline T peek(const T &shared) {
    return __atomic_load_n(&shared, __ATOMIC_RELAXED);
}

template <typename T>
inline void poke(T &shared, T value) {
    __atomic_store_n(&shared, value, __ATOMIC_RELAXED);
}

} // namespace pindown
