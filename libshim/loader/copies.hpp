// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// A process can have several copies of one library, as when a Python wheel brings its own. Each
// copy gets a state, and wrappers of its own that pass that state on.
#pragma once

#include "library.hpp"

#include <array>
#include <utility>

namespace pindown::loader {

// Only one thread at a time adds a copy, since the loader runs one library's start at a time.
template <typename State, size_t most>
struct Copies {
    static constexpr size_t size = most;

    // A fresh state, or null if there are too many. That of a library which has been unloaded is
    // used again.
    State *add(const Library &library) {
        for (size_t index = 0; index < most; index++) {
            const Library &was = libraries[index];
            if (was && was != library && first_library([&](auto &other) { return other == was; }))
                continue;
            libraries[index] = library;
            return &(states[index] = {});
        }
        return nullptr;
    }

    std::array<State, most> states{};
    std::array<Library, most> libraries{};
};

namespace detail {

template <auto &copies, auto function>
struct Wrappers;

template <auto &copies, typename Result, typename State, typename... Arguments,
          Result (*function)(State &, Arguments...)>
struct Wrappers<copies, function> {
    template <size_t index>
    static Result call(Arguments... arguments) {
        return function(copies.states[index], arguments...);
    }

    template <size_t... index>
    static auto *choose(size_t wanted, std::index_sequence<index...> /*unused*/) {
        Result (*const all[])(Arguments...) = {&call<index>...};
        return all[wanted];
    }
};

} // namespace detail

// A plain function that calls function(state, ...) with its own arguments.
template <auto &copies, auto function>
auto *wrapper(const auto &state) {
    return detail::Wrappers<copies, function>::choose(&state - copies.states.data(),
                                                      std::make_index_sequence<copies.size>{});
}

// Puts that in front of a function which the library defines, if it does. Real gets the function.
template <auto &copies, auto function, typename Real>
bool interpose(const Library &library, const auto &state, const char *name, Real *&real) {
    real = library.find<Real>(name);
    return library.redirect(name, reinterpret_cast<void *>(wrapper<copies, function>(state)));
}

} // namespace pindown::loader
