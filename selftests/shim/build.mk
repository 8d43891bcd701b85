# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
tests: $(call boost_suite,shim,selftests/shim/shim.cpp)
tests: $(call program,selftests/pairs,selftests/shim/pairs.cpp $(SUPPORT))
