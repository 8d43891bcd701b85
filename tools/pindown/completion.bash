# shellcheck shell=bash
# Bash completion for pindown(1). Commands and options come from the tool's own help.
_pindown() {
	local cur=${COMP_WORDS[COMP_CWORD]} prev=${COMP_WORDS[COMP_CWORD - 1]} command='' words='' i
	COMPREPLY=()
	[[ $cur != = ]] || cur=
	[[ $prev != = ]] || prev=${COMP_WORDS[COMP_CWORD - 2]}
	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ $command = run && ${COMP_WORDS[i]} = -- ]]; then
			! declare -F _command_offset >/dev/null || _command_offset $((i + 1))
			return
		fi
		[[ -n $command || ${COMP_WORDS[i]} = -* ]] || command=${COMP_WORDS[i]}
	done

	case $prev in
	--user) mapfile -t COMPREPLY < <(compgen -u -- "$cur"); return ;;
	--cgroup | --output | -o | --report) compopt -o default 2>/dev/null; return ;;
	--pid) words=$("$1" ls 2>/dev/null | awk 'NR > 1 { print $1 }') ;;
	--device) words=$(ls /sys/class/infiniband 2>/dev/null) ;;
	--remote) words='off fenced exact covering' ;;
	remote) words='off fenced exact covering' ;;
	--sort | -s) words='pid user hits_per_s misses_per_s entries held_bytes idle_bytes hit_rate command' ;;
	--job | --max-bytes | --interval | -i | --count | -n | --rows | *_bytes | *_entries | *_ms) ;;
	*)
		case $command:$cur in
		*:-* | run:*) words=$("$1" ${command:+"$command"} --help 2>/dev/null | grep -oE -- '--[a-z-]*') ;;
		report:*) compopt -o default 2>/dev/null ;;
		:* | help:*) words=$("$1" --help | sed -n '/^Subcommands/,$s/^  \([a-z]*\) .*/\1/p') ;;
		ls:* | top:*) words='process user device cache entry' ;;
		which:*) [[ $prev != which ]] || words='key address' ;;
		limits:*) words=$("$1" limits 2>/dev/null | cut -d' ' -f1) ;;
		esac ;;
	esac
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$cur")
}
complete -F _pindown pindown
