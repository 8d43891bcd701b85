// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// [[OUT_OF_LINE]] keeps a function a real call, with the arguments that it declares. With noinline
// alone gcc still tailors it to its callers; clang has nothing stronger.
#pragma once

#if __has_cpp_attribute(gnu::noipa)
#define OUT_OF_LINE gnu::noipa
#else
#define OUT_OF_LINE gnu::noinline
#endif
