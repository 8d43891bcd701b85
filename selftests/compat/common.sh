# shellcheck shell=bash
# Earlier releases, built from the repository's history.
. selftests/tool/common.sh
unset MAKEFLAGS

# build_release VERSION COMMIT: its library, shim and tool, and the client against its headers.
build_release() {
	local tree=build/released/$1
	[ -e "$tree/Makefile" ] || { mkdir -p "$tree" && git archive "$2" | tar -xC "$tree"; } || return
	# 0.1.0 leaves out a header that gcc 13 needs.
	make -sC "$tree" -j"$(nproc)" CXXFLAGS='-O1 -g -include cstdint' build/{bin/pindown,lib/libpindown-preload.so} || return
	[ "$tree/build/bin/client" -nt selftests/compat/client.cpp ] ||
		"${CXX:-g++}" -std=c++20 -O1 -I"$tree"/{uapi,libshim/include,tools} -o "$tree/build/bin/client" \
			selftests/compat/client.cpp "$tree/build/obj/tools/common/loopback.o" \
			-L"$tree/build/lib" -lpindown -libverbs -lrdmacm
}

# each_release FUNCTION: calls it with the version and the tree of each.
each_release() {
	local version commit
	while read -r version commit <&4; do
		if in_guest; then
			[ ! -e "build/released/$version" ] || "$1" "$version" "$PWD/build/released/$version"
		elif git cat-file -e "$commit" 2>/dev/null; then
			check "$version builds" build_release "$version" "$commit"
			"$1" "$version" "$PWD/build/released/$version"
		else
			skip "$version" "this checkout lacks its commit: git fetch --unshallow"
		fi
	done 4< <(grep -v '^#' selftests/compat/releases)
}
