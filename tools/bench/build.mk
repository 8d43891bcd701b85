# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
BENCH := $(BUILD)/bench
BENCH_LIBRARIES := $(USE_LIBRARY) -libverbs -lfmt
all: $(call program,bin/pindown-bench,$(wildcard tools/bench/*.cpp),$(BENCH_LIBRARIES))

# Every subject is called as directly as a shared library can be.
$(call objects,tools/bench/subjects.cpp): override CXXFLAGS += -fno-plt
# Nothing here is timed, and CLI11 and nlohmann-json are slow to optimise.
$(call objects,tools/bench/main.cpp tools/bench/report.cpp): override CXXFLAGS += -O0 -g1

.PHONY: bench bench-programs
# PARTS=native, for one, runs only that part of tools/bench/run.
bench:
	@tools/setup build guest bench
	@$(MAKE) -s $(JOBS) bench-programs
	@BUILD=$(BUILD) tools/bench/run $(PARTS)

bench-programs: all $(addprefix $(BENCH)/,ucx.so ofi-memhooks.so ofi-uffd.so native/libibverbs.so.1)

bench-programs: $(call program,bench/node-scenes,tools/bench/node/scenes.cpp $(SUPPORT),-lfmt)

$(BUILD)/obj/tools/bench/peers/%.o $(BUILD)/obj/tools/bench/native/%.o: override CXXFLAGS += -fPIC -fno-plt

$(BENCH)/ucx.so: $(call objects,tools/bench/peers/ucx.cpp)
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^ -lucs -libverbs

$(BENCH)/ofi-memhooks.so $(BENCH)/ofi-uffd.so: $(call objects,tools/bench/peers/libfabric.cpp)
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^ -lfabric

$(BENCH)/native/libibverbs.so.1: $(call objects,$(wildcard tools/bench/native/*.cpp)) tools/bench/native/exports.map
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F),--version-script=$(filter %.map,$^) -o $@ $(filter %.o,$^)
