# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call program,selftests/stress,selftests/stress/stress.cpp $(SUPPORT),$(USE_LIBRARY) -libverbs)

SOAK_OPERATIONS ?= 1000000
SOAK_SEED ?= 1
SOAK_KERNEL ?= 6.12
SOAK_OWNER ?= kernel

.PHONY: soak
soak:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) $(BUILD)/selftests/stress
	@tools/vm --kernel $(SOAK_KERNEL) --numa --timeout 86400 -- \
		env PINDOWN_OWNER=$(SOAK_OWNER) $(BUILD)/selftests/stress $(SOAK_OPERATIONS) $(SOAK_SEED)
