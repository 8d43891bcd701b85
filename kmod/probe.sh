#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# usage: probe.sh PROBES COMPILER [FLAG...]
#
# Prints a #define for each feature in PROBES that the kernel has. It assumes them all, and drops
# those whose first half has an error, until the file compiles. That takes two compiles as a rule,
# however many probes there are.
probes=$1
shift
export LC_ALL=C

# Reads the compiler's messages, and prints each feature with an error in its first half.
failed_features() {
	awk -v probes="$probes" '
		FILENAME != probes { if (split($0, at, ":") && at[1] == probes) failed[at[2]]; next }
		/^#if/ && !depth++ { feature = $2 }
		/^#el/ && depth == 1 || /^#endif/ && !--depth { feature = "" }
		FNR in failed && feature { print feature }' - "$probes"
}

stop() {
	printf '%s\n' "$@" >&2
	exit 1
}
unknown='pindown cannot tell what this kernel offers: see the errors above'

features=$(sed -n 's/^#ifdef \(KERNEL_HAS_\)/\1/p' "$probes")
# shellcheck disable=SC2046 # a word for each feature
until messages=$("$@" $(echo "$features" | sed 's/^./-D&/') -fsyntax-only -w \
	-fdiagnostics-color=never "$probes" 2>&1); do
	errors=$(printf '%s\n' "$messages" | grep ' error: ')
	# An error in a header says nothing about any feature.
	in_headers=$(printf %s "$errors" | grep -vF "$probes:") && stop "$in_headers" "$unknown"
	refusal=$(printf %s "$errors" | grep -m1 -o 'pindown needs [^"]*') && stop "$refusal"

	failed=$(printf '%s\n' "$messages" | failed_features)
	remaining=$(echo "$features" | grep -vxF "$failed")
	[ "$remaining" != "$features" ] || stop "$messages" "$unknown"
	features=$remaining
done
echo "$features" | sed 's/^./#define &/'
