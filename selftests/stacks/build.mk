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
