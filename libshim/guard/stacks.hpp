// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The stacks. Each of these is called when its library has been loaded, before that runs any code.
#pragma once

#include "loader/loader.hpp"

namespace pindown::guard {

using loader::Library;

void guard_ucx(const Library &ucs);
void serve_ucx_if_uncached(const Library &verbs_transport);
void guard_open_mpi(const Library &grdma);
void guard_libfabric(const Library &libfabric);
void turn_off_providers_cache(const Library &provider);

// serve.cpp: lets pindown's cache serve a stack whose own is off. False if it cannot.
bool serve(const Library &stack);

} // namespace pindown::guard
