// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the guard and the shim know of each other. They come from one release, so this is no ABI.
#pragma once

#include "loader/loader.hpp"

extern "C" {

// The name of the stack for whose own cache this thread is registering, or null.
[[gnu::tls_model("initial-exec")]] extern thread_local constinit const char *pindown_guard_caching;

// The shim defines these. The first is told of each libibverbs and provider that is loaded. The
// second serves one stack whose own cache is off, as that cache would have.
[[gnu::weak]] void pindown_shim_adopt(const pindown::loader::Library &library);
[[gnu::weak]] bool pindown_shim_serve(const pindown::loader::Library &stack);
}
