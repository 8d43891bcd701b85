# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call program,selftests/differential-calls,selftests/differential/calls.cpp $(SUPPORT),-libverbs $(USE_LIBRARY))
core-tests: $(call program,selftests/differential-resources,$(addprefix selftests/differential/,resources.cpp job.cpp program.cpp housemates.cpp) $(SUPPORT))
$(BUILD)/selftests/differential-resources: | $(BUILD)/selftests/plugins/joining.so

.PHONY: soak-contract
soak: soak-contract
soak-contract:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) $(PRELOAD) $(BUILD)/selftests/differential-calls
	@$(SOAK_GUEST) selftests/differential/compare 25 $(SOAK_SEED) $(SOAK_PROGRAMS)
