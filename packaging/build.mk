# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
EXAMPLES = $(DATADIR)/doc/pindown/examples
UDEVDIR ?= $(PREFIX)/lib/udev/rules.d
# Where the installed tool finds the library. Empty if the loader looks there anyway.
RUNPATH ?= $$ORIGIN/$(call relative,$(BINDIR),$(LIBDIR))

.PHONY: installables install dist deb rpm check-packages

relative = $(shell realpath -ms --relative-to="$(1)" "$(2)")

# $(call put,FILES,DIRECTORY[,MODE]) and $(call fill_in,NAME OF A TEMPLATE,DIRECTORY)
put = install -D -m $(or $(3),644) -t "$(DESTDIR)$(2)" $(1)
fill_in = install -D -m 644 packaging/$(1).in "$(DESTDIR)$(2)/$(1)" && \
	sed -i 's|@VERSION@|$(VERSION)|; s|@SONAME@|$(SONAME)|; s|@LIBDIR@|$(LIBDIR)|; \
		s|@GUARD@|$(LIBDIR)/$(if $(BY_WORD_SIZE),pindown/$$LIB/)$(notdir $(GUARD))|; \
		s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@LIB_TO_INCLUDE@|$(call relative,$(LIBDIR),$(INCLUDEDIR))|' \
		"$(DESTDIR)$(2)/$(1)"

installables: $(LIBRARY) $(GUARD) $(PRELOAD) $(BY_WORD_SIZE) $(call objects,$(TOOL_SOURCES))

# The tool is linked again, since its run path depends on where it goes.
install: installables
	@case "$(PREFIX)" in /* | '') ;; *) echo "PREFIX must be an absolute path" >&2; exit 1 ;; esac
	install -d "$(DESTDIR)$(BINDIR)"
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o "$(DESTDIR)$(BINDIR)/pindown" $(call objects,$(TOOL_SOURCES)) \
		-L$(BUILD)/lib -lpindown $(TOOL_LIBRARIES) $(if $(RUNPATH),-Wl$(comma)-rpath$(comma)'$(RUNPATH)')
	chmod 755 "$(DESTDIR)$(BINDIR)/pindown"
	@# On a node that is enabled, no program may find half a library.
	for file in $(SONAME) $(notdir $(GUARD) $(PRELOAD)); do \
		install -D -m 755 $(BUILD)/lib/$$file "$(DESTDIR)$(LIBDIR)/.$$file" && \
		mv -f "$(DESTDIR)$(LIBDIR)/.$$file" "$(DESTDIR)$(LIBDIR)/$$file" || exit; \
	done
	$(if $(BY_WORD_SIZE),[ -e "$(DESTDIR)$(LIBDIR)/pindown" ] || cp -R $(BY_WORD_SIZE) "$(DESTDIR)$(LIBDIR)")
	$(if $(BY_WORD_SIZE),chmod -R go=rX "$(DESTDIR)$(LIBDIR)/pindown")
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libpindown.so"
	$(call put,libshim/include/*,$(INCLUDEDIR))
	$(call put,uapi/linux/pindown.h,$(INCLUDEDIR)/linux)
	$(call fill_in,pindown.pc,$(LIBDIR)/pkgconfig)
	$(call fill_in,pindown-config.cmake,$(LIBDIR)/cmake/pindown)
	$(call fill_in,pindown-config-version.cmake,$(LIBDIR)/cmake/pindown)
	$(call put,packaging/90-pindown.rules,$(UDEVDIR))
	install -D -m 644 packaging/modules-load.conf "$(DESTDIR)$(PREFIX)/lib/modules-load.d/pindown.conf"
	install -D -m 644 tools/pindown/completion.bash "$(DESTDIR)$(DATADIR)/bash-completion/completions/pindown"
	$(call put,packaging/slurm-epilog,$(EXAMPLES),755)
	$(call put,packaging/prometheus-alerts.yml,$(EXAMPLES))
	$(call fill_in,modulefile,$(EXAMPLES))
	$(call fill_in,slurm-task-prolog,$(EXAMPLES))
	chmod 755 "$(DESTDIR)$(EXAMPLES)/slurm-task-prolog"
	$(call put,$(wildcard *.md docs/*.md),$(DATADIR)/doc/pindown)
	sed -i 's|](docs/|](|g; s|](\.\./C|](C|g' "$(DESTDIR)$(DATADIR)/doc/pindown"/*.md
	$(call put,docs/plots/*,$(DATADIR)/doc/pindown/plots)
	packaging/install-man "$(DESTDIR)$(DATADIR)/man" docs/man/*
	for file in kmod/Kbuild kmod/probe.sh kmod/*.[ch] kmod/*/*.[ch]; do \
		install -D -m 644 $$file "$(DESTDIR)$(PREFIX)/src/pindown-$(VERSION)/$$file" || exit; done
	$(call put,uapi/linux/pindown.h,$(PREFIX)/src/pindown-$(VERSION)/uapi/linux)
	$(call fill_in,dkms.conf,$(PREFIX)/src/pindown-$(VERSION))
	@# Debian 12's DKMS runs `make clean` here, and complains if it finds no Kbuild.
	echo 'obj-m := kmod/' | install -m 644 /dev/stdin "$(DESTDIR)$(PREFIX)/src/pindown-$(VERSION)/Kbuild"
comma := ,

PACKAGES := $(abspath $(BUILD))/packages
TARBALL := $(PACKAGES)/pindown-$(VERSION).tar.gz
# A package's build is a make of its own, which must not inherit this one's variables.
AFRESH := env -u MAKEFLAGS -u MAKELEVEL -u BUILD

dist:
	@mkdir -p $(PACKAGES)
	tar -czf $(TARBALL) --owner=0 --group=0 --transform='s|^|pindown-$(VERSION)/|S' \
		$(filter-out build $(BUILD),$(wildcard *))

# No dbgsym packages: `apt install ./*.deb` would take them too, and they would block removal.
deb: dist
	@tools/setup build deb
	rm -rf $(PACKAGES)/pindown-$(VERSION) $(PACKAGES)/*.deb
	tar -xf $(TARBALL) -C $(PACKAGES)
	cd $(PACKAGES)/pindown-$(VERSION) && cp -r packaging/debian . && \
		sed -i '1s/(.*)/($(VERSION))/' debian/changelog && \
		$(AFRESH) DEB_BUILD_OPTIONS="noautodbgsym $$DEB_BUILD_OPTIONS" dpkg-buildpackage -b -uc
	rm -rf $(PACKAGES)/pindown-$(VERSION)

# Debian's rpm has no database of what is installed, so there it cannot check BuildRequires.
rpm: dist
	@[ ! -e /etc/debian_version ] || tools/setup build rpm
	rm -f $(PACKAGES)/*.rpm
	$(AFRESH) rpmbuild -bb $(if $(wildcard /etc/debian_version),--nodeps) -D 'version $(VERSION)' \
		-D '_topdir $(PACKAGES)/rpmbuild' -D '_sourcedir $(PACKAGES)' -D '_rpmdir $(PACKAGES)' \
		-D '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' packaging/pindown.spec
	rm -rf $(PACKAGES)/rpmbuild

check-packages:
	@tools/setup build guest check debug packages
	@$(MAKE) -s $(JOBS) all tests
	@$(MAKE) -s deb
	@$(MAKE) -s rpm
	selftests/packaging/deb
	selftests/packaging/rpm
	selftests/packaging/kernels
