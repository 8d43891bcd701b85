# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
SHIM_TESTS := shim rdma_cgroup held_pins yielding processes library_mode providers manners headroom pools
FIND_STAND_IN := -Wl,-rpath,'$$ORIGIN:$$ORIGIN/../lib'
core-tests: $(call boost_suite,shim,$(SHIM_TESTS:%=selftests/shim/%.cpp),$(FIND_STAND_IN))
$(BUILD)/selftests/shim: | $(call program,selftests/shim-lives,selftests/shim/lives.cpp $(SUPPORT),$(FIND_STAND_IN))
core-tests: $(call program,selftests/pairs,selftests/shim/pairs.cpp $(SUPPORT))
AS_NEEDED := -Wl,--export-dynamic,--as-needed
tests: $(call program,selftests/fork-order,selftests/shim/fork_order.cpp,$(AS_NEEDED))

# As a prerequisite it is linked ahead of libibverbs and libc.
$(call objects,selftests/shim/driver_stand_in.cpp): override CXXFLAGS += -fPIC
DRIVER_LINK := -shared -Wl,-soname,driver-stand-in.so,--version-script=selftests/shim/driver_stand_in.map
$(BUILD)/selftests/shim $(BUILD)/selftests/shim-lives: \
	$(call program,selftests/driver-stand-in.so,selftests/shim/driver_stand_in.cpp,$(DRIVER_LINK))

.PHONY: soak-headroom
soak: soak-headroom
# The model of mlx5 takes far longer over a million registrations.
soak-headroom: SOAK_DRIVER = rxe
soak-headroom:
	@tools/setup build guest check
	@$(MAKE) -s $(JOBS) $(PRELOAD) $(BUILD)/selftests/shim
	@$(SOAK_GUEST) env PINDOWN_TEST_LARGE=1 PINDOWN_REMOTE=$(or $(SOAK_POLICY),exact) \
		LD_PRELOAD=$(abspath $(PRELOAD)) $(BUILD)/selftests/shim -t headroom
