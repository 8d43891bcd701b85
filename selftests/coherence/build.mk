# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
MATRIX := $(addprefix selftests/coherence/,matrix.cpp kinds.cpp changes.cpp userfaultfd.cpp) $(SUPPORT)
HEAP_CLIENT := selftests/coherence/heap_client.cpp $(SUPPORT)
PLUGIN_PATH := -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/plugins'

core-tests: $(call program,selftests/matrix,$(MATRIX) selftests/coherence/pindown_subject.cpp,$(USE_LIBRARY) -libverbs)
core-tests: $(call program,selftests/matrix-watches,$(MATRIX) selftests/coherence/watch_subject.cpp,$(USE_LIBRARY) -libverbs)
tests: $(call program,selftests/matrix-unguarded,$(MATRIX) selftests/coherence/unguarded_subject.cpp,-libverbs)
tests: $(call program,selftests/matrix-ucx,$(MATRIX) selftests/coherence/ucx_subject.cpp,-libverbs -lucs -lucm)
tests: $(call program,selftests/matrix-fabric,$(MATRIX) selftests/coherence/fabric_subject.cpp,-lfabric)
tests: $(call program,selftests/matrix-open-mpi,$(MATRIX) selftests/coherence/open_mpi_subject.cpp,-libverbs)
core-tests: $(call boost_suite,coherence,selftests/coherence/cases.cpp)
tests: $(call program,selftests/heap-client,$(HEAP_CLIENT),-libverbs $(PLUGIN_PATH))
tests: $(call program,selftests/heap-client-asan,$(HEAP_CLIENT),-libverbs -fsanitize=address)
core-tests: $(BUILD)/selftests/static-client
tests: $(BUILD)/selftests/plugins/libplugin.so

# No sanitizer links statically, so these two leave CXXFLAGS out.
$(BUILD)/selftests/static-client: selftests/coherence/static_client.cpp uapi/linux/pindown.h
	@mkdir -p $(@D)
	$(CXX) $(CPPFLAGS) -std=c++20 -Wall -Wextra -static -o $@ $<

$(BUILD)/selftests/plugins/libplugin.so:
	@mkdir -p $(@D)
	$(CXX) -shared -x c++ -o $@ /dev/null
