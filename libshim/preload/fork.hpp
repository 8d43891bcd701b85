// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#pragma once

namespace pindown::preload {

// All under the domains' mutex. The first comes before any region is used.
void prepare_for_forks();
void hide_held_memory();
void show_held_memory();
void forget_hidden_memory(); // in the child

} // namespace pindown::preload
