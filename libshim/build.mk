# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
SONAME := libpindown.so.1
PRELOAD := $(BUILD)/lib/libpindown-preload.so
GUARD := $(BUILD)/lib/libpindown-guard.so
COMMON_OBJECTS := $(call objects,$(wildcard libshim/base/*.cpp libshim/loader/*.cpp))
LIBRARY_OBJECTS := $(call objects,$(wildcard libshim/lib/*.cpp))
GUARD_OBJECTS := $(call objects,$(wildcard libshim/guard/*.cpp))
PRELOAD_OBJECTS := $(call objects,$(wildcard libshim/preload/*.cpp))

# They load into programs that never register, so they need libc alone: they find libibverbs in the
# process, and use nothing of the C++ runtime unless a hardened build's checks do.
$(COMMON_OBJECTS) $(LIBRARY_OBJECTS) $(GUARD_OBJECTS) $(PRELOAD_OBJECTS): override CXXFLAGS += \
	-fPIC -fno-exceptions -fno-rtti -fno-plt -fno-semantic-interposition -ffunction-sections
# The library defines the calls that <pindown.h> would inline.
$(LIBRARY_OBJECTS): override CPPFLAGS += -DPINDOWN_NO_INLINE
# Joining a hit's few stores into vector ones only delays the loads that follow.
$(call objects,libshim/lib/acquire.cpp libshim/preload/regions.cpp): override CXXFLAGS += -fno-tree-vectorize
# These run before a sanitizer has started.
$(COMMON_OBJECTS) $(call objects,libshim/guard/arrivals.cpp): override CXXFLAGS += -fno-sanitize=all
SHARED = $(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -static-libstdc++ -static-libgcc \
	-Wl,--exclude-libs,ALL,--gc-sections,--as-needed,-z,nodelete,-z,now,-soname,$(@F),--version-script=$(filter %.map,$^) \
	-o $@ $(filter %.o,$^)

$(BUILD)/lib/$(SONAME): $(LIBRARY_OBJECTS) $(COMMON_OBJECTS) libshim/lib/exports.map
	@mkdir -p $(@D)
	$(SHARED)

$(LIBRARY): $(BUILD)/lib/$(SONAME)
	ln -sf $(SONAME) $@

$(GUARD): $(GUARD_OBJECTS) $(COMMON_OBJECTS) libshim/guard/exports.map
	@mkdir -p $(@D)
	$(SHARED)

$(PRELOAD): $(PRELOAD_OBJECTS) $(COMMON_OBJECTS) libshim/preload/exports.map $(LIBRARY) $(GUARD)
	$(SHARED) -L$(BUILD)/lib -lpindown -lpindown-guard -Wl,-rpath,'$$ORIGIN'

# What `pindown enable` names is pindown/$LIB/libpindown-guard.so. For each value that a loader
# gives to $LIB there is the guard or, for 32-bit programs, an empty library.
ifneq ($(filter x86_64-%,$(shell $(CXX) -dumpmachine)),)
BY_WORD_SIZE := $(BUILD)/lib/pindown
$(BY_WORD_SIZE):
	rm -rf $@.new && mkdir -p $@.new/lib32 $@.new/lib64 $@.new/lib/i386-linux-gnu $@.new/lib/x86_64-linux-gnu
	$(CXX) -m32 -shared -nostdlib -s -Wl,--build-id,-z,noexecstack -o $@.new/lib/$(notdir $(GUARD)) -x c /dev/null
	ln -s ../lib/$(notdir $(GUARD)) $@.new/lib32
	ln -s ../$(notdir $(GUARD)) $@.new/lib/i386-linux-gnu
	ln -s ../../$(notdir $(GUARD)) $@.new/lib64
	ln -s ../../../$(notdir $(GUARD)) $@.new/lib/x86_64-linux-gnu
	mv $@.new $@
endif

all: $(LIBRARY) $(GUARD) $(PRELOAD) $(BY_WORD_SIZE)
