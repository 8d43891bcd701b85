# shellcheck shell=bash disable=SC2034 # for the suites
# Two-rank MPI jobs, and what they register as the device sees it.
. selftests/stacks/settings.sh
require_guest
tracing=/sys/kernel/tracing

# conda MPI: sets prefix, or ends the suite with a skip.
conda() {
	prefix=$(readlink -e "build/conda/$1") && return
	skip "today's $1" 'needs micromamba, to install it from conda-forge'
	finish
	exit
}

# with_file PATH COMMAND...
with_file() { touch "$1" && "${@:2}"; local status=$?; rm "$1"; return $status; }

can_trace() { [ -e $tracing/kprobe_events ]; }

# Once in a guest, and with no tracepoints in the scheduler: QEMU can crash a kernel that patches code
# which its other CPU is running.
start_tracing() {
	local -A entry=([rxe0]=rdma_rxe:rxe_reg_user_mr [mlx5_0]=mlx5_ib:mlx5_ib_reg_user_mr)
	echo 0 >$tracing/options/record-cmd
	# shellcheck disable=SC2016 # the kernel's own variables
	echo "p:stacks/reg ${entry[$device]}" 'start=$arg2:u64 length=$arg3:u64' >$tracing/kprobe_events &&
		echo 1 >$tracing/events/stacks/enable
}

# traced COMMAND...: logs to $work/log, and leaves each registration's address and length in $work/device.
traced() {
	local status=0
	can_trace || { timeout -k 10 400 "$@" 2>&1 | tee "$work/log"; return "${PIPESTATUS[0]}"; }
	[ -e $tracing/events/stacks ] || start_tracing || return
	: >$tracing/trace
	timeout -k 10 400 "$@" >"$work/log" 2>&1 || status=$?
	sed -n 's/.* start=\([0-9]*\) length=/\1 /p' $tracing/trace >"$work/device"
	cat "$work/log"
	return "$status"
}
registrations() { wc -l <"$work/device"; }

# job system|openmpi|mpich ucx|ofi|uct own|bare|preset [VARIABLE=VALUE]... COMMAND...
# uct is Open MPI's transport for one-sided calls, which work over rxe on no other.
job() {
	local mpi=$1 transport=$2 cache=$3 launcher settings wrapper=()
	shift 3
	case $mpi in
	system) launcher=(mpirun --allow-run-as-root "${launch[@]}") ;;
	openmpi) launcher=("$prefix/bin/mpirun" --allow-run-as-root "${launch[@]}") ;;
	mpich) launcher=("$prefix/bin/mpiexec" -launcher fork) ;;
	esac
	# libfabric 2.6 crashes if a flow-control credit is unread when an endpoint closes, and MPICH does not
	# wait for them. A shared receive queue has no credits.
	case $mpi-$transport in
	mpich-ucx) settings=("${ucx[@]}" MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx) ;;
	mpich-ofi) settings=("${ofi[@]}" MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_OFI_RXM_USE_SRX=1) ;;
	*-ucx) settings=("${mpi_ucx[@]}" OMPI_MCA_btl=self 'OMPI_MCA_osc=^ucx') ;;
	*-ofi) settings=("${mpi_ofi[@]}" OMPI_MCA_btl=self 'OMPI_MCA_osc=^ucx') ;;
	*-uct) settings=("${mpi_uct[@]}") ;;
	esac
	[ "$cache" != bare ] || wrapper=("$PWD/build/bin/pindown" run --)
	[ "$cache" != preset ] || wrapper=("$PWD/build/bin/pindown" run --preset --)
	while [[ $1 = *=* ]]; do settings+=("$1"); shift; done
	traced "${launcher[@]}" -n 2 env "${settings[@]}" "${wrapper[@]}" "$@"
}
