# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call boost_suite,spans,selftests/examples/spans.cpp,)
