// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Finding a loaded library, and wrapping the calls of each copy of it. It knows nothing of RDMA.
#pragma once

#include "copies.hpp"
#include "library.hpp"
