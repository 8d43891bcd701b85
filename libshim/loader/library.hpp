// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Getting in front of one library's calls, and no other's.
//
// A preloaded function would replace its name everywhere: for programs that only ask whether it
// exists, and for every copy of the library at once. It would also miss dlsym() on a handle, and
// RTLD_DEEPBIND. So the library's own symbol is made to name the wrapper instead, when it is
// loaded. The loader then binds each caller just as it would have, and no wrapper needs to ask it
// anything.
#pragma once

#include <link.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace pindown::loader {

// A shared library that is loaded, or the program.
class Library {
public:
    Library() = default;
    explicit Library(const dl_phdr_info &info);

    explicit operator bool() const { return dynamic_ != nullptr; }
    bool operator==(const Library &other) const { return dynamic_ == other.dynamic_; }

    [[nodiscard]] const char *path() const;
    [[nodiscard]] bool contains(const void *address) const {
        return segment_at(address) != nullptr;
    }
    [[nodiscard]] std::string_view soname() const;
    [[nodiscard]] bool needs(std::string_view start_of_file_name) const;
    [[nodiscard]] bool has_text(std::string_view text) const; // in a read-only segment

    // What it defines under this name, in its default version; or null.
    template <typename Type = void>
    [[nodiscard]] Type *find(const char *name) const {
        const ElfW(Sym) *symbol = definition(name);
        return symbol == nullptr ? nullptr : reinterpret_cast<Type *>(base_ + symbol->st_value);
    }
    [[nodiscard]] size_t size_of(const char *name) const;

    // What its calls of an imported function reach. Null if it makes none, or is not bound yet.
    [[nodiscard]] void *bound(const char *name) const;
    [[nodiscard]] bool imports(const char *name) const;

    // These give false if the process may not write to its libraries.

    // Its own calls of a function go to the wrapper. If only is given, just those that reach that.
    bool rebind(const char *name, const void *wrapper, const void *only = nullptr) const;
    // All others' calls of a function that it defines go to the wrapper. Its own stay as they are.
    bool redirect(const char *name, const void *wrapper) const;

private:
    template <typename Type>
    [[nodiscard]] Type *table(int tag) const;
    [[nodiscard]] uintptr_t number(int tag) const;
    [[nodiscard]] ElfW(Sym) * definition(const char *name) const;
    [[nodiscard]] const ElfW(Phdr) * segment_at(const void *address) const;
    [[nodiscard]] bool is_default_version(size_t symbol) const;
    template <typename Visit>
    void for_each_slot(const char *name, Visit visit) const;
    bool write(uintptr_t &word, uintptr_t value) const;

    uintptr_t base_ = 0;
    const char *path_ = "";
    std::span<const ElfW(Phdr)> segments_;
    const ElfW(Dyn) *dynamic_ = nullptr;
};

// Visits them in the order of their loading, until visit gives true. It must not load or unload
// one.
template <typename Visit>
void for_each_library(Visit visit) {
    dl_iterate_phdr(
        [](dl_phdr_info *info, size_t /*unused*/, void *argument) {
            return (*static_cast<Visit *>(argument))(Library(*info)) ? 1 : 0;
        },
        &visit);
}

template <typename Predicate>
Library first_library(Predicate matches) {
    Library found;
    for_each_library([&](const Library &library) {
        if (matches(library))
            found = library;
        return static_cast<bool>(found);
    });
    return found;
}

inline Library library_at(const void *address) {
    return first_library([&](const Library &library) { return library.contains(address); });
}

inline Library library_with(const char *name) {
    return first_library([&](const Library &library) { return library.find(name) != nullptr; });
}

// These two may ask the loader.
// The libibverbs that a library calls, or will; none if it needs none.
Library verbs_of(const Library &caller);

// What its calls of a verb reach, or will: that libibverbs, or a wrapper. Null if it makes none.
void *verb_for(const Library &caller, const char *name);

} // namespace pindown::loader
