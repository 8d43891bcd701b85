# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
# Builds the kselftests with lib.mk, and lays them out as the kernel's `make install` would.
KSELFTEST_DIR ?= $$(tools/guest/kernel source)/tools/testing/selftests
KSELFTEST_OUTPUT := $(abspath $(BUILD))/obj/selftests/kernel
KSELFTEST_INSTALL := $(BUILD)/kselftest-install
# lib.mk prints its msg even under -s.
KSELFTEST_MAKE = $(MAKE) -s -C selftests/kernel KSELFTEST_DIR="$(KSELFTEST_DIR)" \
	OUTPUT=$(KSELFTEST_OUTPUT) msg= $(if $(filter-out default,$(origin CC)),CC="$(CC)")

.PHONY: kselftests
core-tests: kselftests
kselftests: $(KSELFTEST_INSTALL)/kselftest-list.txt

$(KSELFTEST_INSTALL)/kselftest-list.txt: $(wildcard selftests/kernel/*) uapi/linux/pindown.h
	@mkdir -p $(KSELFTEST_OUTPUT) $(@D)/kselftest
	+$(KSELFTEST_MAKE) install INSTALL_PATH=$(abspath $(@D))/pindown
	install "$(KSELFTEST_DIR)"/run_kselftest.sh $(@D)
	install "$(KSELFTEST_DIR)"/kselftest/* $(@D)/kselftest
	MAKEFLAGS= $(KSELFTEST_MAKE) --no-print-directory emit_tests COLLECTION=pindown >$@
