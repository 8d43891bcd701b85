// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// Lines for the user, from inside somebody else's process.
#pragma once

namespace pindown {

// The value of a variable; null if it is unset or empty, or if the program is setuid.
const char *setting(const char *name);
bool is_switched_on(const char *name);

// Notes what standard error is just now, unless that has been done.
void remember_standard_error();

// "pindown: " and a line. It raises no signal and keeps errno. If another file has taken the place
// of standard error, as in a daemon, the line goes to syslog.
[[gnu::format(printf, 1, 2)]] void say(const char *format, ...);

} // namespace pindown
