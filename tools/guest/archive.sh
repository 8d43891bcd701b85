# shellcheck shell=bash
# Packages from the distribution's archive, unpacked into a cache and never installed. apt runs with
# lists and state of its own, so this needs no privilege and changes nothing else on the host.
cache=${PINDOWN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pindown}

die() { echo "${0##*/}: $*" >&2; exit 2; }
on_debian() { grep -qx ID=debian /etc/os-release; }

# once NAME COMMAND...: print the cache's directory NAME, which COMMAND fills the first time.
once() (
	dir=$cache/$1
	mkdir -p "$cache"
	exec 9>"$dir.lock"
	flock 9
	if [ ! -e "$dir/complete" ]; then
		echo "${0##*/}: preparing $dir (once)" >&2
		trap '[ -e "$dir/complete" ] || rm -rf "$dir"' EXIT
		rm -rf "$dir"
		mkdir "$dir"
		cd "$dir" || exit
		unset MAKEFLAGS MAKELEVEL
		"${@:2}" >&2
		touch complete
	fi
	echo "$dir"
)

# The sources of a Debian suite, on the mirror that the host uses.
sources() {
	local mirror suite
	# shellcheck disable=SC2016 # apt's own variable
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	[ -n "$mirror" ] || die "apt knows no Debian mirror; run apt-get update, or take the kernel 'system'"
	for suite in "${1%-backports}" "$1"; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done | uniq
}

# use_suite SUITE ARCHITECTURE: where the functions below look. The suite "host" is the host's own.
use_suite() {
	local state=$cache/apt-$1-$2
	mkdir -p "$state"/{lists/partial,empty}
	apt=(-qq -c "$state/apt.conf")
	{
		flock 8
		[ -z "$(find "$state" -name fresh -mmin -60)" ] || return 0
		[ "$1" = host ] || sources "$1" >"$state/sources.list"
		: >"$state/status"
		cat >"$state/apt.conf" <<-END
			#clear APT::Update;
			#clear APT::Architectures;
			#clear APT::Default-Release;
			APT { Architecture "$2"; Architectures { "$2"; }; Install-Recommends false; Sandbox::User root; };
			Acquire { Languages none; Retries 3; };
			Dir { State "$state"; State::status "$state/status"; Cache "$state"; Cache::pkgcache "pkgcache.bin"; };
			Dir::Etc { Preferences "$state/empty/none"; PreferencesParts "$state/empty"; };
		END
		[ "$1" = host ] || echo "Dir::Etc { SourceList \"$state/sources.list\"; SourceParts \"$state/empty\"; };" >>"$state/apt.conf"
		apt-get "${apt[@]}" update >&2
		touch "$state/fresh"
	} 8>"$state/lock"
}

names() { apt-cache "${apt[@]}" pkgnames "$1"; }

# needs PATTERN PACKAGE...: the packages, and all that they need by way of names that match.
needs() {
	local package more
	for package in "${@:2}"; do
		echo "$package"
		mapfile -t more < <(apt-cache "${apt[@]}" -q=0 depends "$package" |
			awk -v want="$1" '$1 ~ /^\|?Depends:/ && $2 ~ want && $2 !~ /unsigned/ { print $2 }')
		needs "$1" "${more[@]}"
	done | sort -u
}

# Into the current directory, as a root with a merged /usr.
extract() {
	local name
	for name in bin sbin lib lib64; do mkdir -p usr/$name && ln -sfn usr/$name $name; done
	for name in ./*.deb; do
		dpkg-deb --fsys-tarfile "$name" | tar -x --keep-directory-symlink --no-same-owner
		rm "$name"
	done
}

unpack() { apt-get "${apt[@]}" download "$@" && extract; }

unpack_with_needs() {
	apt-get "${apt[@]}" -o "Dir::Cache::Archives=$PWD" install --download-only "$@" >/dev/null
	rm -r lock partial
	extract
}

# Make the unpacked programs under these paths load the libraries that came with them.
run_on_own_libc() {
	local libraries program
	libraries=$PWD/usr/lib/$(uname -m)-linux-gnu
	find "$@" -type f -executable | while read -r program; do
		! patchelf --print-interpreter "$program" &>/dev/null || {
			patchelf --force-rpath --set-rpath "$libraries" "$program"
			patchelf --set-interpreter "$(echo "$libraries"/ld-linux*.so.?)" "$program"
		}
	done
}
