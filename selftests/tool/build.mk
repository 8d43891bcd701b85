# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call program,selftests/holder,selftests/tool/holder.cpp $(LOOPBACK),$(USE_LIBRARY) -libverbs)
core-tests: $(call program,selftests/signal-counter,selftests/tool/signal_counter.cpp)
