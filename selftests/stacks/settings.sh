# shellcheck shell=bash disable=SC2034 # for the suites
# The stacks' settings in a guest, and those that turn their caches off by hand.
# Open MPI reads OMPI_MCA_name as --mca name.
. selftests/stacks/shim.sh

# Without its cache, and without the preset, UCX would copy.
ucx_cache_off=(UCX_IB_REG_METHODS=direct UCX_MEM_EVENTS=n UCX_RNDV_THRESH=16k)
ofi_cache_off=(FI_MR_CACHE_MAX_COUNT=0 FI_MR_CACHE_MONITOR=disabled)
# Open MPI 5 loads UCX, which sets its hooks, whichever transport it then takes.
mpi_hooks_off=('OMPI_MCA_memory=^patcher' UCX_MEM_EVENTS=n)

# What each stack needs to run over Soft-RoCE at all, or over the model of mlx5, which has no DC.
ucx=('UCX_TLS=rc_verbs,ud_verbs,self' "UCX_NET_DEVICES=$device:1" UCX_IB_GID_INDEX=1 UCX_UD_VERBS_ETH_DGID_CHECK=n)
[ "$device" != mlx5_0 ] || ucx=('UCX_TLS=rc_mlx5,ud_mlx5,self')
ofi=('FI_PROVIDER=verbs,ofi_rxm' "FI_VERBS_IFACE=$(cat "/sys/class/infiniband/$device/parent" 2>/dev/null)"
	FI_UNIVERSE_SIZE=2 FI_OFI_RXM_MSG_RX_SIZE=32 FI_OFI_RXM_MSG_TX_SIZE=32)
mpi_ucx=("${ucx[@]}" OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any)
mpi_ofi=("${ofi[@]}" OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_mtl_ofi_provider_include=verbs
	OMPI_MCA_opal_common_ofi_provider_include=verbs)
mpi_uct=("${ucx[@]}" OMPI_MCA_pml=ob1 'OMPI_MCA_btl=self,uct' OMPI_MCA_osc=rdma
	"OMPI_MCA_btl_uct_memory_domains=$device" 'OMPI_MCA_btl_uct_transports=rc_verbs,ud_verbs')

# mpirun wants an agent even where all ranks are local, and ssh may not be installed.
launch=(--oversubscribe --bind-to none --mca plm_rsh_agent false)
kib=256 rounds=24

# exchange ucx|ofi none|own|pindown: runs mpi-exchange with that cache, and logs to $work/log.
exchange() {
	local -n transport=mpi_$1 cache_off=$1_cache_off
	local settings=("${transport[@]}") setting exports=() status=0
	[ "$2" = own ] || settings+=("${cache_off[@]}" "${mpi_hooks_off[@]}")
	[ "$2" != pindown ] || settings+=("${shim[@]}")
	for setting in "${settings[@]}"; do exports+=(-x "$setting"); done
	timeout 150 mpirun --allow-run-as-root -n 2 "${launch[@]}" --mca btl self --mca osc ^ucx \
		"${exports[@]}" "$PWD/build/selftests/mpi-exchange" "$kib" "$rounds" >"$work/log" 2>&1 || status=1
	cat "$work/log"
	[ "$status$(grep -c '^exchange: .* wrong=0 ' "$work/log")" = 02 ]
}

# On each rank: no hooks, no hit on a fresh buffer, and hits on 95% of the reused ones.
hits_without_hooks() {
	local rank counts hits reused fresh
	exchange "$1" pindown || return
	while read -r rank; do
		counts=$(grep "^pindown: pid=$(field pid <<<"$rank") " "$work/log") || return
		hits=$(field hits <<<"$counts") reused=$(field reused <<<"$rank") fresh=$(field fresh <<<"$rank")
		[ "$(field hooks <<<"$rank")" = 0 ] && [ "$(field misses <<<"$counts")" -ge "$fresh" ] &&
			[ $((100 * hits)) -ge $((95 * reused)) ] || return
	done < <(grep '^exchange:' "$work/log")
}

show_counts() { grep -E '^(exchange|pindown):' "$work/log" | sed 's/^/# /'; }
