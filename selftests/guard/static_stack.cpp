// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Stands for a program with libfabric inside: it has that library's text, and two of its symbols.
#include <sys/mman.h>

#include <cstdio>

extern "C" void fi_fabric() { mprotect(nullptr, 0, PROT_READ); } // as its hooks do
extern "C" void fi_param_define() {}

int main() { return std::puts("it has the setting mr_cache_max_count, and has run") < 0 ? 1 : 0; }
