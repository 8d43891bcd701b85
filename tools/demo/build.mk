# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
all: $(call program,bin/pindown-demo,tools/demo/demo.cpp $(LOOPBACK))
