# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
tests: $(call kselftest,uapi,selftests/uapi/uapi.cpp)
