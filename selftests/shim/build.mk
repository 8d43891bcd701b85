# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call boost_suite,shim,selftests/shim/shim.cpp selftests/shim/rdma_cgroup.cpp)
core-tests: $(call program,selftests/pairs,selftests/shim/pairs.cpp $(SUPPORT))

$(call objects,selftests/shim/rereg_stand_in.cpp): override CXXFLAGS += -fPIC
REREG_LINK := -shared -Xlinker --version-script=libshim/preload/exports.map -libverbs
core-tests: $(call program,selftests/rereg-stand-in.so,selftests/shim/rereg_stand_in.cpp,$(REREG_LINK))
