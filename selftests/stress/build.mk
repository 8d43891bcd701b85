# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call program,selftests/stress,selftests/stress/stress.cpp $(SUPPORT),$(USE_LIBRARY) -libverbs)

SOAK_OPERATIONS ?= 1000000
SOAK_PROGRAMS ?= 2000
SOAK_SEED ?= 1
SOAK_KERNEL ?= 6.12
SOAK_OWNER ?= kernel
SOAK_DRIVER ?= mlx5

SOAK_GUEST = tools/vm --kernel $(SOAK_KERNEL) --driver $(SOAK_DRIVER) --numa --timeout 86400 --

.PHONY: soak soak-keys soak-resources
soak: soak-keys soak-resources

soak-keys:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) $(BUILD)/selftests/stress
	@$(SOAK_GUEST) env PINDOWN_OWNER=$(SOAK_OWNER) $(BUILD)/selftests/stress $(SOAK_OPERATIONS) $(SOAK_SEED)

soak-resources:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) $(BUILD)/selftests/differential-resources
	@$(SOAK_GUEST) $(BUILD)/selftests/differential-resources \
		$(abspath $(BUILD))/lib/libpindown-preload.so $(SOAK_PROGRAMS) $(SOAK_SEED) $(SOAK_POLICY)
