# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
tests: $(call program,selftests/guard-records,selftests/guard/records.cpp)
tests: $(call program,selftests/interpreter,selftests/guard/interpreter.cpp)
tests: $(call program,selftests/device-memory,selftests/guard/device_memory.cpp $(SUPPORT),-lucs -lucm)
tests: $(call program,selftests/static-stack,selftests/guard/static_stack.cpp,-Xlinker --no-as-needed -libverbs)
tests: $(call program,selftests/exported-stack,selftests/guard/static_stack.cpp,-rdynamic)
tests: $(call program,selftests/static-program,selftests/guard/static_stack.cpp,-static)
tests: $(call plugin,newer-ucx,selftests/guard/newer_ucx.cpp,-Xlinker --no-as-needed -lucs)
tests: $(call plugin,small-queues,selftests/guard/small_queues.cpp)
tests: $(call plugin,ucp-client,selftests/stacks/ucp_client.cpp $(SUPPORT),-lucp -lucs)
tests: $(call plugin,fabric-client,selftests/stacks/fabric_client.cpp $(SUPPORT),-lfabric)
$(call objects,$(SUPPORT) selftests/guard/small_queues.cpp selftests/stacks/ucp_client.cpp selftests/stacks/fabric_client.cpp): \
	override CXXFLAGS += -fPIC

tests: $(call program,selftests/reload,selftests/guard/reload.cpp) $(BUILD)/selftests/plugins/reloaded.so
$(BUILD)/selftests/plugins/reloaded.so: selftests/guard/reload.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -O0 -DAS_PLUGIN -fPIC $(NO_UNIQUE) -shared -o $@ $< -lfabric

# Like the guard, it has zeroed pages for the loader to map.
tests: $(BUILD)/selftests/plugins/empty.so
$(BUILD)/selftests/plugins/empty.so:
	@mkdir -p $(@D)
	echo 'char zeroed[8192];' | $(CXX) -shared -x c++ -o $@ -

conda-tests: $(BUILD)/selftests/matrix-ucx-today
$(BUILD)/selftests/matrix-ucx-today: selftests/coherence/ucx_subject.cpp $(call objects,$(MATRIX)) $(BUILD)/conda/openmpi/complete
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -O0 -o $@ $(filter-out %/complete,$^) $(call with_conda,openmpi) -lucs -lucm -lrdmacm -libverbs

# What only `make check-stacks` installs.
UCX_SERIES := 13 14 15 16 17 18 19 20
.PHONY: more-conda-tests
more-conda-tests: $(UCX_SERIES:%=$(BUILD)/conda/ucx-1.%/complete) $(addprefix $(BUILD)/selftests/,slices mpi-patterns-intel)
$(BUILD)/selftests/slices: selftests/guard/slices.go $(BUILD)/conda/go/complete $(BUILD)/conda/openmpi/complete
	mpi=$(realpath $(BUILD)/conda/openmpi) && CGO_ENABLED=1 CC=$(CC) CGO_CFLAGS=-I$$mpi/include \
		CGO_LDFLAGS="-L$$mpi/lib -lmpi -Wl,-rpath,$$mpi/lib" $(BUILD)/conda/go/bin/go build -buildvcs=false -o $@ $<
# Intel's runtime has no headers, and MPICH's ABI.
$(BUILD)/selftests/mpi-patterns-intel: selftests/stacks/mpi_patterns.cpp $(BUILD)/conda/intel/complete $(BUILD)/conda/mpich/complete
	$(CXX) $(CXXFLAGS) -DMPICH_SKIP_MPICXX -o $@ $< -isystem $(BUILD)/conda/mpich/include $(call with_conda,intel) -lmpi
