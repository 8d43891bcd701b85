# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
# The model runs on the host, beside QEMU. Only tools/vm and the linters build it.
MODEL_SOURCES := $(wildcard tools/mlx5/*.cpp)
MODEL_LAYOUTS := $(BUILD)/mlx5/mlx5_ifc.h

.PHONY: model
model: $(call program,mlx5/mlx5-model,$(MODEL_SOURCES))

$(call objects,$(MODEL_SOURCES)): $(MODEL_LAYOUTS)
$(call objects,$(MODEL_SOURCES)): override CXXFLAGS += -O1 -g1 -isystem $(dir $(MODEL_LAYOUTS))

# The kernel's description of the adapter's structures. Only its flexible arrays are not C++.
$(MODEL_LAYOUTS):
	@mkdir -p $(@D)
	headers=$$(echo "$$(tools/guest/kernel 6.12)"/usr/src/*-common/include/linux/mlx5) && \
		sed -E '/#include/d; s/DECLARE_FLEX_ARRAY\((.*), (.*)\)/\1 \2[]/; s/\[\]/[0]/; s/BIT(_ULL)?\(/(1ULL << /' \
		"$$headers/mlx5_ifc_fpga.h" "$$headers/mlx5_ifc.h" >$@
