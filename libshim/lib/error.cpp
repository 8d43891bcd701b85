// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "error.hpp"

#include <pindown.h>

#include <cstdarg>
#include <cstdio>

namespace {
thread_local const char *last_error = "no error";
thread_local char formatted[256];
} // namespace

int pindown::fail(int error, const char *literal) {
    last_error = literal;
    return error;
}

int pindown::failf(int error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    return fail(error, formatted);
}

const char *pindown_last_error() { return last_error; }
