# shellcheck shell=bash
# shellcheck disable=SC2034 # the suites use the variables
# What the suites of the tool and the packages share.
. selftests/support/tap.sh
PATH=$PWD/build/bin:$PWD/build/selftests:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
odd_name=$'a"b\\\n\e[2J\xff\xc2\x9b\xc3\xa9'

# gives STATUS PATTERN COMMAND...: the pattern is matched against both outputs, as one string.
gives() {
	local status=$1 pattern=$2 output actual
	shift 2
	output=$("$@" 2>&1)
	actual=$?
	[[ $actual = "$status" && $output =~ $pattern ]] && return
	printf '%s\ngave %s:\n%s\nwanted %s: %s\n' "$*" "$actual" "$output" "$status" "$pattern"
	return 1
}

# expect NAME STATUS PATTERN COMMAND...
expect() { check "$1" gives "${@:2}"; }

# start NAME COMMAND...: runs a holder, and fills in pid[NAME], address[NAME] and key[NAME].
declare -A pid address key input output
start() {
	local name=$1 to from
	shift
	mkfifo "$scratch/$name."{in,out}
	(
		for to in "${input[@]}"; do exec {to}>&-; done
		exec "$@" <"$scratch/$name.in" >"$scratch/$name.out"
	) &
	exec {to}>"$scratch/$name.in" {from}<"$scratch/$name.out"
	input[$name]=$to output[$name]=$from
	read -r -u "$from" "pid[$name]" "address[$name]" "key[$name]"
}

# The bound is only there to end a failing test.
tell() { echo "$2" >&"${input[$1]}" && read -r -t 60 -u "${output[$1]}"; }

stop_holders() {
	local fd
	for fd in "${input[@]}"; do exec {fd}>&-; done
	input=()
	wait
}

# The slowest guest must not see an entry age out.
keep_idle_entries() {
	idle_ms=$(</sys/module/pindown/parameters/idle_ms)
	trap 'echo "$idle_ms" >/sys/module/pindown/parameters/idle_ms; rm -rf "$scratch"' EXIT
	echo 0 >/sys/module/pindown/parameters/idle_ms
}

# install_into DIRECTORY: the tool and its libraries, where any user can reach them.
install_into() {
	mkdir -p "$1/bin" && cp -R build/lib "$1" && cp build/bin/pindown "$1/bin" && chmod -R go=rX "${1%/*}"
}
