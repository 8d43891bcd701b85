// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "library.hpp"

#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

namespace pindown::loader {
namespace {

// The top bit of a version says that it is not the default.
constexpr ElfW(Versym) is_old_version = 0x8000;

int protection_of(const ElfW(Phdr) & segment) {
    return PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
           ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

uint32_t gnu_hash(std::string_view name) {
    uint32_t hash = 5381;
    for (const unsigned char letter : name)
        hash = hash * 33 + letter;
    return hash;
}

} // namespace

Library::Library(const dl_phdr_info &info)
    : base_(info.dlpi_addr), path_(info.dlpi_name), segments_(info.dlpi_phdr, info.dlpi_phnum) {
    for (const ElfW(Phdr) & segment : segments_)
        if (segment.p_type == PT_DYNAMIC)
            dynamic_ = reinterpret_cast<const ElfW(Dyn) *>(base_ + segment.p_vaddr);
}

const char *Library::path() const { return *path_ != '\0' ? path_ : program_invocation_name; }

uintptr_t Library::number(int tag) const {
    for (const ElfW(Dyn) *entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// The loader cannot relocate a dynamic section that is read-only.
template <typename Type>
Type *Library::table(int tag) const {
    const uintptr_t at = number(tag);
    return reinterpret_cast<Type *>(at != 0 && at < base_ ? base_ + at : at);
}

const ElfW(Phdr) * Library::segment_at(const void *address) const {
    for (const ElfW(Phdr) & segment : segments_)
        if (segment.p_type == PT_LOAD &&
            reinterpret_cast<uintptr_t>(address) - base_ - segment.p_vaddr < segment.p_memsz)
            return &segment;
    return nullptr;
}

std::string_view Library::soname() const {
    return number(DT_SONAME) == 0 ? "" : table<char>(DT_STRTAB) + number(DT_SONAME);
}

bool Library::needs(std::string_view start_of_file_name) const {
    const char *strings = table<char>(DT_STRTAB);
    for (const ElfW(Dyn) *entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED &&
            std::string_view(basename(strings + entry->d_un.d_val)).starts_with(start_of_file_name))
            return true;
    return false;
}

// Code has no text in it, unless the linker has put all that is read-only into one segment.
bool Library::has_text(std::string_view text) const {
    bool has_data_apart = false;
    for (const ElfW(Word) flags : {PF_R, PF_R | PF_X}) {
        for (const ElfW(Phdr) & segment : segments_) {
            if (segment.p_type != PT_LOAD || segment.p_flags != flags)
                continue;
            if (memmem(reinterpret_cast<void *>(base_ + segment.p_vaddr), segment.p_filesz,
                       text.data(), text.size()) != nullptr)
                return true;
            has_data_apart |= flags == PF_R;
        }
        if (has_data_apart)
            break;
    }
    return false;
}

bool Library::is_default_version(size_t symbol) const {
    const auto *versions = table<ElfW(Versym)>(DT_VERSYM);
    return versions == nullptr || (versions[symbol] & is_old_version) == 0;
}

ElfW(Sym) * Library::definition(const char *name) const {
    struct GnuHash {
        uint32_t nr_buckets, first_symbol, nr_filter_words, filter_shift;
    };
    auto matches = [&](uint32_t index) {
        const ElfW(Sym) &symbol = table<ElfW(Sym)>(DT_SYMTAB)[index];
        return symbol.st_shndx != SHN_UNDEF &&
               strcmp(table<char>(DT_STRTAB) + symbol.st_name, name) == 0 &&
               is_default_version(index);
    };
    const auto *header = table<GnuHash>(DT_GNU_HASH);
    if (header == nullptr) {
        // The older kind of table starts with its number of buckets, and then that of symbols.
        const auto *older = table<uint32_t>(DT_HASH);
        for (uint32_t index = 0; older != nullptr && index < older[1]; index++)
            if (matches(index))
                return table<ElfW(Sym)>(DT_SYMTAB) + index;
        return nullptr;
    }
    if (header->nr_buckets == 0)
        return nullptr;
    const auto *buckets = reinterpret_cast<const uint32_t *>(
        reinterpret_cast<const ElfW(Addr) *>(header + 1) + header->nr_filter_words);
    const uint32_t *chains = buckets + header->nr_buckets, hash = gnu_hash(name);
    // A chain holds each symbol's hash, whose low bit marks the last.
    for (uint32_t index = buckets[hash % header->nr_buckets]; index != 0; index++) {
        const uint32_t link = chains[index - header->first_symbol];
        if ((link | 1) == (hash | 1) && matches(index))
            return table<ElfW(Sym)>(DT_SYMTAB) + index;
        if ((link & 1) != 0)
            break;
    }
    return nullptr;
}

size_t Library::size_of(const char *name) const {
    const ElfW(Sym) *symbol = definition(name);
    return symbol == nullptr ? 0 : symbol->st_size;
}

// A slot is a word that the loader fills with a symbol's address.
template <typename Visit>
void Library::for_each_slot(const char *name, Visit visit) const {
    const auto *symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const char *strings = table<char>(DT_STRTAB);
    auto relocations = [&](int start, int bytes) {
        return std::span(table<ElfW(Rela)>(start), number(bytes) / sizeof(ElfW(Rela)));
    };
    // The relative relocations come first and are skipped: they name no symbol, and can be
    // millions.
    for (const auto list : {relocations(DT_RELA, DT_RELASZ).subspan(number(DT_RELACOUNT)),
                            relocations(DT_JMPREL, DT_PLTRELSZ)})
        for (const ElfW(Rela) & relocation : list)
            if (const size_t index = ELF64_R_SYM(relocation.r_info);
                index != 0 && strcmp(strings + symbols[index].st_name, name) == 0 &&
                is_default_version(index))
                visit(*reinterpret_cast<uintptr_t *>(base_ + relocation.r_offset));
}

bool Library::imports(const char *name) const {
    bool found = false;
    for_each_slot(name, [&](uintptr_t /*unused*/) { found = true; });
    return found && definition(name) == nullptr;
}

// A lazy slot leads to a stub of the library's own, until the first call.
void *Library::bound(const char *name) const {
    void *target = nullptr;
    for_each_slot(name, [&](uintptr_t slot) {
        if (!contains(reinterpret_cast<void *>(slot)))
            target = reinterpret_cast<void *>(slot);
    });
    return target;
}

bool Library::write(uintptr_t &word, uintptr_t value) const {
    const uintptr_t page_size = getauxval(AT_PAGESZ);
    const uintptr_t page = reinterpret_cast<uintptr_t>(&word) & -page_size;
    int protection = protection_of(*segment_at(&word));
    // The loader makes the whole pages of this part read-only once it has filled them.
    for (const ElfW(Phdr) & segment : segments_)
        if (const uintptr_t start = base_ + segment.p_vaddr;
            segment.p_type == PT_GNU_RELRO && page >= (start & -page_size) &&
            page + page_size <= start + segment.p_memsz)
            protection = PROT_READ;

    const bool writable = (protection & PROT_WRITE) != 0;
    if (!writable &&
        mprotect(reinterpret_cast<void *>(page), page_size, protection | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(&word, value, __ATOMIC_RELEASE);
    return writable || mprotect(reinterpret_cast<void *>(page), page_size, protection) == 0;
}

bool Library::rebind(const char *name, const void *wrapper, const void *only) const {
    bool done = true;
    for_each_slot(name, [&](uintptr_t &slot) {
        if (slot != reinterpret_cast<uintptr_t>(wrapper) &&
            (only == nullptr || slot == reinterpret_cast<uintptr_t>(only)))
            done &= write(slot, reinterpret_cast<uintptr_t>(wrapper));
    });
    return done;
}

bool Library::redirect(const char *name, const void *wrapper) const {
    ElfW(Sym) *symbol = definition(name);
    if (symbol == nullptr)
        return true;
    const void *real = find(name);
    bool done = (bound(name) != nullptr || rebind(name, real)) &&
                write(symbol->st_value, reinterpret_cast<uintptr_t>(wrapper) - base_);
    // Libraries that were loaded together with this one may be bound to the symbol already.
    for_each_library([&](const Library &other) {
        done = done && (other == *this || other.rebind(name, wrapper, real));
        return !done;
    });
    return done;
}

// A lazy caller is not bound yet, so this asks the loader as the caller would: the global scope
// comes first, and then what it needs.
Library verbs_of(const Library &caller) {
    constexpr const char *name = "ibv_get_device_name";
    if (!caller.needs("libibverbs"))
        return {};
    for (const char *never_wrapped : {"ibv_query_port", "ibv_query_device", name})
        if (const void *call = caller.bound(never_wrapped))
            if (const Library verbs = library_at(call); verbs.find("ibv_cmd_alloc_pd") != nullptr)
                return verbs;
    const void *call = dlsym(RTLD_DEFAULT, name);
    dlerror(); // a failure is not the program's
    return call != nullptr ? library_at(call) : first_library([&](const Library &library) {
        return library.find(name) != nullptr && caller.needs(library.soname());
    });
}

void *verb_for(const Library &caller, const char *name) {
    if (void *call = caller.bound(name); call != nullptr || !caller.imports(name))
        return call;
    const Library verbs = verbs_of(caller);
    void *call = verbs.contains(dlsym(RTLD_DEFAULT, "ibv_get_device_name"))
                     ? dlsym(RTLD_DEFAULT, name)
                     : verbs.find(name);
    dlerror();
    return call;
}

} // namespace pindown::loader
