# `make rpm` gives the version, and makes the tarball.
Name:           pindown
Version:        %{version}
Release:        1%{?dist}
Summary:        Run programs under the RDMA registration cache, and inspect it
License:        GPL-2.0-only OR BSD-2-Clause
Source0:        pindown-%{version}.tar.gz
BuildRequires:  gcc-c++ make rdma-core-devel fmt-devel json-devel cli11-devel
Requires:       libpindown%{?_isa} = %{version}-%{release}
Recommends:     pindown-dkms = %{version}-%{release}

%description
pindown keeps a cache of RDMA memory registrations in the kernel. This tool
starts unmodified programs under it, shows who has pinned a node's memory,
flushes caches, sets limits and exports metrics.

%package -n libpindown
Summary:        Library and preload shim of the RDMA registration cache
Requires:       libibverbs%{?_isa}
Requires(postun): sed /sbin/ldconfig

%description -n libpindown
libpindown hands the keys of cached registrations to verbs programs. The preload
shim does so for programs that were not written for it.

%package -n libpindown-devel
Summary:        Development files of the RDMA registration cache
Requires:       libpindown%{?_isa} = %{version}-%{release}
Requires:       rdma-core-devel

%description -n libpindown-devel
Headers, manual pages, and the pkg-config and CMake files of libpindown.

%package dkms
Summary:        Kernel module of the RDMA registration cache
License:        GPL-2.0-only
BuildArch:      noarch
Requires:       dkms
Requires(post): dkms
Requires(preun): dkms

%description dkms
The source of pindown.ko, which DKMS builds for each installed kernel.

%prep
%setup -q

%build
%{?set_build_flags}
%make_build installables

%install
%make_install PREFIX=%{_prefix} LIBDIR=%{_libdir} RUNPATH=

%preun
[ "$1" != 0 ] || ! grep -qs '%{_libdir}/.*libpindown-guard' /etc/ld.so.preload || %{_bindir}/pindown disable

%post -n libpindown -p /sbin/ldconfig

%postun -n libpindown
/sbin/ldconfig
# After a downgrade to a release without the guard, every program would complain of it.
[ -e %{_libdir}/libpindown-guard.so ] || [ ! -f /etc/ld.so.preload ] ||
	sed -Ei --follow-symlinks 's,(^|[[:space:]:])%{_libdir}/[^[:space:]:]*libpindown-guard[.]so,\1,' /etc/ld.so.preload

%post dkms
dkms add -m pindown -v %{version} --rpm_safe_upgrade
dkms install -m pindown -v %{version} || :

%preun dkms
dkms remove -m pindown -v %{version} --all --rpm_safe_upgrade || :

%files
%{_bindir}/pindown
%{_datadir}/bash-completion/completions/pindown
%doc %{_datadir}/doc/pindown
%{_mandir}/man[17]/*

%files -n libpindown
%{_libdir}/libpindown.so.*
%{_libdir}/libpindown-guard.so
%{_libdir}/libpindown-preload.so
%ifarch x86_64
%{_libdir}/pindown
%endif

%files -n libpindown-devel
%{_includedir}/pindown*
%{_includedir}/linux/pindown.h
%{_libdir}/libpindown.so
%{_libdir}/pkgconfig/pindown.pc
%{_libdir}/cmake/pindown
%{_mandir}/man3/*

%files dkms
%{_prefix}/src/pindown-%{version}
%{_prefix}/lib/udev/rules.d/90-pindown.rules
%{_prefix}/lib/modules-load.d/pindown.conf
