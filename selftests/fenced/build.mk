# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
core-tests: $(call boost_suite,fenced,$(addprefix selftests/fenced/,contract.cpp keys.cpp endings.cpp))
core-tests: $(call program,selftests/late-peer,selftests/fenced/late_peer.cpp $(SUPPORT))
tests: $(call program,selftests/fenced-costs,selftests/fenced/costs.cpp $(SUPPORT))

SOAK_RELEASES ?= 100000

.PHONY: soak-fence
soak: soak-fence
soak-fence:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) $(PRELOAD) $(BUILD)/selftests/late-peer
	@$(SOAK_GUEST) selftests/fenced/late $(SOAK_RELEASES)
