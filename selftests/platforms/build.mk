# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
$(call objects,selftests/platforms/datagrams_only.cpp): override CXXFLAGS += -fPIC
tests: $(call program,selftests/datagrams-only.so,selftests/platforms/datagrams_only.cpp,-shared)
