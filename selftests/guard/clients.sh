# shellcheck shell=bash
# One process of UCX or libfabric, and what becomes of it.
. selftests/stacks/jobs.sh
libraries=()
# Left to itself, UCX 1.18 takes a key for a message and then copies it all the same.
by_key=(UCX_RNDV_THRESH=16k UCX_RNDV_SCHEME=get_zcopy)

# client ucp|fabric SCENE [VARIABLE=VALUE]...
client() { traced env PINDOWN_REMOTE= "${libraries[@]}" "${ucx[@]}" "${ofi[@]}" "${ucx[0]%,self}" "${by_key[@]}" "${@:3}" "build/selftests/$1-client" "$2"; }
# says REGEX CLIENT...: it succeeds, with such a line and no warning of the stack's.
says() { client "${@:2}" && grep -qE "$1" "$work/log" && ! grep -E 'WARN|ERROR' "$work/log"; }
# made COUNT REGEX CLIENT...: the same, and its buffer was registered that often.
made() { says "${@:2}" && [ "$(grep -cE ' (1048576|524288)$' "$work/device")" = "$1" ]; }

# stops CLIENT SCENE [VARIABLE=VALUE]...: guarded, all bytes are right and nothing is said. The module
# counts as many stale keys as the stack alone has wrong transfers, which is left in $wrong.
stops() {
	local label=$RANDOM$RANDOM
	client "$@" && wrong=$(field wrong <"$work/log") &&
		says 'wrong=0$' "$@" "${guard[@]}" "PINDOWN_JOB=$label" && ! grep pindown: "$work/log" &&
		recorded "$label" "guarded=1 unguarded=0 stale_keys=$wrong"
}
stops_some() { stops "$@" && [ "$wrong" -gt 0 ]; }
stops_none() { stops "$@" && [ "$wrong" = 0 ]; }

# shows FILE STATUS: how a client ended that has run already.
shows() { cat "$1" && [ "$2" = 0 ]; }

check_forced_close() {
	local status=0
	client ucp forced-close "${guard[@]}" &>"$work/closed" || status=$?
	# In some runs UCX trips over a repeated event of the device's, in a thread of its own.
	if [ "$status" != 0 ] && { grep -q 'Assertion .wait_ctx->cb_id' "$work/closed" || ! client ucp forced-close &>/dev/null; }; then
		skip "$1" 'that fails without the guard too'
	else
		check "$1" shows "$work/closed" "$status"
	fi
}

check_ucx() {
	if can_trace; then
		check "$1: it keeps its cache" made 1 'guard: UCX 1\.[0-9.]+ keeps its cache' ucp repeat "${guard[@]}" PINDOWN_EXPLAIN=1
	else
		skip "$1: it keeps its cache" 'needs kprobes, to count registrations'
	fi
	check "$1: beside a GPU, each stale key is stopped and counted" with_file /dev/nvidiactl stops_some ucp remap
	check "$1: what its hooks see is not counted, nor a neighbour's change" stops_none ucp harmless
	check "$1: memory that was unmapped unseen is unpinned" client ucp unmap "${guard[@]}"
	check "$1: a buffer that has become read-only is sent again" client ucp read-only "${guard[@]}"
	check_forced_close "$1: an endpoint is closed by force"
}
