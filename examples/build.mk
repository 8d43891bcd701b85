# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
.PHONY: examples
core-tests: examples
examples: $(call program,examples/transfer-sockets,examples/transfer_sockets.cpp,)
examples: $(call program,examples/transfer-rdma,examples/transfer_rdma.cpp,$(USE_LIBRARY) -lrdmacm -libverbs)
examples: $(call program,examples/shared-memory,examples/shared_memory.cpp,$(USE_LIBRARY) -lrdmacm -libverbs)
