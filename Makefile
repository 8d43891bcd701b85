# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
# Each directory's build.mk adds its programs to `all` or `tests`.
VERSION := 0.1.0
BUILD ?= build
KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL ?= host
JOBS := $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

CXXFLAGS ?= -O2 -g
# SANITIZE=address,undefined or thread; give it a BUILD of its own.
override CXXFLAGS += -std=c++20 -Wall -Wextra -pthread $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
override CPPFLAGS += -Iuapi -Ilibshim/include -Itools -Iselftests -DPINDOWN_VERSION='"$(VERSION)"'

.DEFAULT_GOAL := all
.PHONY: all tests module demo check check-debug lint clean
.DELETE_ON_ERROR:

objects = $(patsubst %.cpp,$(BUILD)/obj/%.o,$(1))
LIBRARY := $(BUILD)/lib/libpindown.so
# For a program one directory below $(BUILD).
USE_LIBRARY := -L$(BUILD)/lib -lpindown -Wl,-rpath,'$$ORIGIN/../lib'

# $(call program,PATH UNDER BUILD,SOURCES,LIBRARIES), as a prerequisite: defines it and names it.
define program_rule
$(BUILD)/$(1): $(call objects,$(2)) | $(LIBRARY)
	@mkdir -p $$(@D)
	$$(CXX) $$(CXXFLAGS) $$(LDFLAGS) -o $$@ $$^ $(subst $$,$$$$,$(3)) $(if $(filter %/loopback.cpp,$(2)),-lrdmacm -libverbs)
endef
program = $(eval $(call program_rule,$(1),$(2),$(3)))$(BUILD)/$(1)

$(BUILD)/obj/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -MMD -MP -c -o $@ $<

include libshim/build.mk selftests/build.mk
include $(wildcard tools/*/build.mk examples/build.mk selftests/*/build.mk packaging/build.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# Kbuild writes beside its sources, so each kernel gets a tree of links to them.
MODULE_DIR = $(abspath $(BUILD))/kmod/$(KERNEL)
module:
	@mkdir -p $(MODULE_DIR)/kmod
	@ln -sfr uapi $(MODULE_DIR)/ && ln -sfr kmod/* $(MODULE_DIR)/kmod/
	$(MAKE) -C $(KDIR) M=$(MODULE_DIR)/kmod modules CONFIG_DEBUG_INFO_BTF_MODULES=

demo:
	@tools/vm -- tools/demo/run

check:
	@tools/setup guest check
	@$(MAKE) -s $(JOBS) all tests
	@selftests/run host 6.1 6.12

check-debug:
	@tools/setup guest check
	@$(MAKE) -s $(JOBS) all tests
	@selftests/run host-debug debug siw

lint:
	@tools/setup guest check bench lint
	@tools/lint

clean:
	rm -rf $(BUILD)
