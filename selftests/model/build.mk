# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
tests: $(call program,selftests/orderings,selftests/model/orderings.cpp)
tests: $(call program,selftests/hints,selftests/model/hints.cpp libshim/lib/hints.cpp libshim/lib/mapping.cpp)
