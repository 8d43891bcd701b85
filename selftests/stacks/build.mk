# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
# Expanded late, so that only a build of the tests needs Open MPI.
MPI_FLAGS = -DOMPI_SKIP_MPICXX $(patsubst -I%,-isystem %,$(shell pkg-config --cflags ompi-c))
$(call objects,selftests/stacks/mpi_exchange.cpp): override CXXFLAGS += -O2 $(MPI_FLAGS)
tests: $(call program,selftests/mpi-exchange,selftests/stacks/mpi_exchange.cpp,-lmpi)

PLUGIN_PATH := -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/plugins'
tests: $(call program,selftests/plugin-host,selftests/stacks/plugin_host.cpp,$(PLUGIN_PATH))

# dlclose keeps a library that has unique symbols. Only gcc makes them, and only gcc knows the flag.
NO_UNIQUE = $(shell $(CXX) -fno-gnu-unique -fsyntax-only -xc++ /dev/null 2>/dev/null && echo -fno-gnu-unique)
tests: $(BUILD)/selftests/plugins/transport.so
$(BUILD)/selftests/plugins/transport.so: selftests/stacks/plugin.cpp $(LOOPBACK) tools/common/loopback.hpp
	@mkdir -p $(@D)
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS) -O0 -fPIC $(NO_UNIQUE) -shared -o $@ $(filter %.cpp,$^) -libverbs -lrdmacm

tests: $(BUILD)/selftests/plugins/joining.so
$(BUILD)/selftests/plugins/joining.so: selftests/stacks/joining_plugin.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -O0 -fPIC $(NO_UNIQUE) -shared -o $@ $< -libverbs

tests: $(call program,selftests/lookups,selftests/stacks/lookups.cpp)
tests: $(BUILD)/selftests/plugins/wrapper.so
$(BUILD)/selftests/plugins/wrapper.so: selftests/stacks/wrapper.cpp selftests/stacks/wrapper.map
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -fPIC -shared -Wl,--version-script=$(filter %.map,$^) -o $@ $<

# Built against the system's stacks, they run on today's too.
$(call objects,selftests/stacks/fabric_client.cpp selftests/stacks/ucp_client.cpp): override CXXFLAGS += -O2
tests: $(call program,selftests/ucp-client,selftests/stacks/ucp_client.cpp $(SUPPORT),-lucp -lucs)
tests: $(call program,selftests/fabric-client,selftests/stacks/fabric_client.cpp $(SUPPORT),-lfabric -rdynamic)
$(call objects,selftests/stacks/mpi_patterns.cpp): override CXXFLAGS += -O2 $(MPI_FLAGS)
tests: $(call program,selftests/mpi-patterns-system,selftests/stacks/mpi_patterns.cpp,-lmpi)

.PHONY: conda-tests
conda-tests: $(addprefix $(BUILD)/selftests/,mpi-patterns-openmpi mpi-patterns-mpich new-verbs)
.PRECIOUS: $(BUILD)/conda/%/complete
$(BUILD)/conda/%/complete:
	@mkdir -p $(BUILD)/conda
	@prefix=$$(tools/conda $*) && ln -sfn "$$prefix" $(@D)

# $(call with_conda,MPI)
with_conda = -isystem $(BUILD)/conda/$(1)/include -L$(BUILD)/conda/$(1)/lib \
	-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,$(realpath $(BUILD)/conda/$(1))/lib
$(BUILD)/selftests/mpi-patterns-%: selftests/stacks/mpi_patterns.cpp $(BUILD)/conda/%/complete
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -DMPICH_SKIP_MPICXX -o $@ $< $(call with_conda,$*) -lmpi
$(BUILD)/selftests/new-verbs: selftests/stacks/new_verbs.cpp $(call objects,$(SUPPORT)) $(BUILD)/conda/openmpi/complete
	@mkdir -p $(@D)
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -o $@ $(filter-out %/complete,$^) $(call with_conda,openmpi) -lrdmacm -libverbs
