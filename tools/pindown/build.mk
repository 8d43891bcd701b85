# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
TOOL_SOURCES := $(wildcard tools/pindown/*.cpp) $(LOOPBACK)
TOOL_LIBRARIES := -libverbs -lrdmacm -lfmt
all: $(call program,bin/pindown,$(TOOL_SOURCES),$(USE_LIBRARY) $(TOOL_LIBRARIES))

# These run once, and optimising CLI11 and the JSON parser would double the tool's build time.
$(call objects,tools/pindown/main.cpp tools/pindown/report_files.cpp): override CXXFLAGS += -Og -g1
