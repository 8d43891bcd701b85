// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// What the library, the guard and the shim all need, since they run in somebody else's process and
// without the C++ runtime.
#pragma once

#include "clock.hpp"
#include "mutex.hpp"
#include "out_of_line.hpp"
#include "relaxed.hpp"
#include "say.hpp"
#include "thread.hpp"
#include "tree.hpp"
#include "watch_states.hpp"
