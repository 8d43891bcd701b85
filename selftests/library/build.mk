# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call boost_suite,library,$(wildcard selftests/library/*.cpp))
