# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
# Each directory's build.mk adds its programs to `all`, to `core-tests` or, if they need the
# host's architecture or another stack, to `tests`.
VERSION := 0.3.0
# CROSS=arm64 builds user space for a guest of that architecture.
BUILD ?= build$(CROSS:%=/%)
KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL ?= host
JOBS := $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

ifdef CROSS
TRIPLET := $(subst arm64,aarch64,$(subst amd64,x86_64,$(CROSS)))-linux-gnu
SYSROOT := $(shell tools/setup build $(CROSS) && tools/guest/root $(CROSS))
override CC := $(TRIPLET)-gcc --sysroot=$(SYSROOT)
override CXX := $(TRIPLET)-g++ --sysroot=$(SYSROOT)
endif

CXXFLAGS ?= -O2 -g
# SANITIZE=address,undefined or thread; give it a BUILD of its own.
override CXXFLAGS += -std=c++20 -Wall -Wextra -pthread $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
override CPPFLAGS += -Iuapi -Ilibshim/include -Ilibshim -Itools -Iselftests -DPINDOWN_VERSION='"$(VERSION)"'

.DEFAULT_GOAL := all
.PHONY: all core-tests tests module demo check check-stacks check-debug check-platforms lint clean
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

tests: core-tests

# Kbuild writes beside its sources, so each kernel gets a tree of links to them.
NO_BTF := CONFIG_DEBUG_INFO_BTF_MODULES= CONFIG_PAHOLE_VERSION= PAHOLE_VERSION=
MODULE_DIR = $(abspath $(BUILD))/kmod/$(KERNEL)
module:
	@mkdir -p $(MODULE_DIR)
	@ln -sfr uapi $(MODULE_DIR)/ && cp -rsf "$(CURDIR)/kmod" $(MODULE_DIR)/
	$(MAKE) -C $(KDIR) M=$(MODULE_DIR)/kmod modules $(NO_BTF)

demo:
	@tools/setup build guest demo
	@$(MAKE) -s $(JOBS) all $(BUILD)/selftests/mpi-patterns-system
	@tools/vm --driver mlx5 -- sh -c 'tools/demo/stale-key && echo && tools/demo/run'

KERNELS = $(if $(shell grep -x ID=debian /etc/os-release),mlx5 + 6.1-keys 6.12-keys today-quick,system)
check:
	@tools/setup build guest check $(shell uname -m)
	@$(MAKE) -s $(JOBS) all tests $(if $(shell command -v micromamba),conda-tests)
	@selftests/run host $(KERNELS)

check-stacks:
	@tools/setup build guest check applications $(shell uname -m)
	@$(MAKE) -s $(JOBS) conda-tests more-conda-tests all tests
	@selftests/run host-stacks + today

check-debug:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) all tests
	@selftests/run host-debug debug + mlx5-debug siw

check-platforms:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) all tests
	@$(MAKE) -s $(JOBS) CROSS=arm64 all core-tests
	@selftests/run host-platforms as-a-node mlx5-6.1 mlx5-6.12 newest 5.10 6.1 arm64 arm64-16k

lint:
	@tools/setup build guest check bench lint
	@tools/lint

clean:
	rm -rf $(BUILD)
