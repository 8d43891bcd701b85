# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
LOOPBACK := tools/common/loopback.cpp
SUPPORT := $(LOOPBACK) selftests/support/support.cpp selftests/support/raw.cpp

# $(call boost_suite,NAME,SOURCES,MORE LIBRARIES) defines $(BUILD)/selftests/NAME.
boost_suite = $(call program,selftests/$(1),$(2) $(SUPPORT) selftests/support/boost_main.cpp,$(USE_LIBRARY) -libverbs -lboost_unit_test_framework $(3))

# $(call plugin,NAME,SOURCES,LIBRARIES) defines $(BUILD)/selftests/plugins/NAME.so.
plugin = $(call program,selftests/plugins/$(1).so,$(2),-shared $(3))

# Tests spend their time in the kernel, so they are built for a short compile.
$(BUILD)/obj/selftests/%.o: override CXXFLAGS += -O0 -g1 -DBOOST_TEST_DYN_LINK
$(BUILD)/obj/selftests/support/support.o: override CXXFLAGS += -O2
