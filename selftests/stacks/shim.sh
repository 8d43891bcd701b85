# shellcheck shell=bash
# For suites that run whole programs under the shim.
. selftests/support/tap.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
by_default=("LD_PRELOAD=$PWD/build/lib/libpindown-preload.so" PINDOWN_STATS=1)
# shellcheck disable=SC2034 # for the suites: this policy caches on every device, and from the first use
shim=("${by_default[@]}" PINDOWN_REMOTE=exact)
# shellcheck disable=SC2034
guard=("LD_PRELOAD=$PWD/build/lib/libpindown-guard.so")
# shellcheck disable=SC2034
address=10.77.0.1

# field NAME: the value of NAME=VALUE on each line of standard input.
field() { sed -n "s/.* $1=\([^ ]*\).*/\1/p"; }

# counted COUNTER LOG [LEAST]: some process in LOG counted at least LEAST (1).
counted() {
	local most
	most=$(grep -o 'pindown: pid=.*' "$2" | field "$1" | sort -n | tail -n 1)
	[ "${most:-0}" -ge "${3:-1}" ] || { echo "too few $1:"; cat "$2"; return 1; }
}

# recorded JOB COUNTS: what the module has kept of that job's guards.
recorded() { build/selftests/guard-records "$1" >"$work/records"; cat "$work/records"; grep -qx "records: $2" "$work/records"; }

tcp_listener() { ss -Hltn | grep -q .; }
cm_listener() { rdma resource show cm_id | grep -q 'state LISTEN'; }

# pair READY SERVER... -- CLIENT...: starts the client once READY succeeds. Both must succeed. Their
# output is left in $work/server and $work/client. The time limit only ends a failing test.
pair() {
	local ready=$1 server=() pid status=0
	shift
	while [ "$1" != -- ]; do server+=("$1"); shift; done
	shift
	timeout 100 "${server[@]}" >"$work/server" 2>&1 &
	pid=$!
	until "$ready" || ! kill -0 "$pid" 2>/dev/null; do sleep 0.1; done
	timeout 100 "$@" >"$work/client" 2>&1 || { status=1; kill "$pid"; }
	wait "$pid" || status=1
	tail -n 30 "$work/server" "$work/client"
	return "$status"
}
