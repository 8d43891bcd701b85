# shellcheck shell=bash
# TAP for suites written in shell. End with `finish`.
count=0 failures=0
# shellcheck disable=SC2034 # for the suites
device=${PINDOWN_TEST_DEVICE-} # which tools/vm sets

# check NAME COMMAND...: the command's output is shown only if it fails.
check() {
	local name=$1 log
	shift
	log=$(mktemp)
	if "$@" >"$log" 2>&1; then
		echo "ok $((++count)) $name"
	else
		sed 's/^/# /' "$log"
		echo "not ok $((++count)) $name"
		failures=$((failures + 1))
	fi
	rm -f "$log"
}

skip() { echo "ok $((++count)) $1 # SKIP $2"; }

finish() {
	echo "1..$count"
	[ "$failures" = 0 ]
}

in_guest() { grep -qw pindown_guest /proc/cmdline; }

require_guest() {
	in_guest || { echo "$0: runs only under tools/vm" >&2; exit 1; }
}
