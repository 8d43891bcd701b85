# shellcheck shell=bash
# A cluster of one guest, from Debian's Slurm. Its packages are only unpacked on the host.

slurm_packages() {
	local wanted=(slurmd slurmctld slurm-client slurm-wlm-basic-plugins munge environment-modules)
	apt-get -s install --no-install-recommends "${wanted[@]}" | awk '$1 == "Inst" { print $2 }' |
		xargs -rn1 selftests/packaging/unpack
}

# start_slurm EPILOG TASK_PROLOG PACKAGE...: syslog goes to /run/syslog.
start_slurm() {
	local package part
	for package in "${@:3}"; do
		for part in usr/{bin,sbin,lib} lib etc; do [ ! -d "$package/$part" ] || cp -asn "$package/$part/." "/$part/"; done
	done
	# Debian's alternatives would give the programs their plain names.
	for part in /usr/{bin,sbin}/*-wlm; do ln -sf "$part" "${part%-wlm}"; done
	perl -MIO::Socket::UNIX -e '$log = IO::Socket::UNIX->new(Type => SOCK_DGRAM, Local => "/dev/log"); $| = 1;
		print "$line\n" while defined $log->recv($line, 8192)' >/run/syslog &
	mkdir -p /etc/slurm /run/{munge,slurm} /sys/fs/cgroup/system.slice
	printf 'CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n' >/etc/slurm/cgroup.conf
	cat >/etc/slurm/slurm.conf <<-END
		ClusterName=guest
		SlurmctldHost=guest1
		StateSaveLocation=/run/slurm
		SlurmdSpoolDir=/run/slurm
		SlurmdLogFile=/run/slurm/log
		SlurmctldLogFile=/run/slurm/log
		ProctrackType=proctrack/cgroup
		TaskPlugin=task/none
		SelectType=select/cons_tres
		SelectTypeParameters=CR_CPU
		SlurmdParameters=config_overrides
		SchedulerParameters=batch_sched_delay=0
		MessageTimeout=90
		KillWait=3
		Epilog=$1
		TaskProlog=$2
		NodeName=guest1 CPUs=8
		PartitionName=all Nodes=guest1 Default=yes
	END
	(umask 077 && head -c 128 /dev/urandom >/run/munge/key)
	munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed &&
		slurmctld && slurmd && await sh -c 'sinfo -ho %t | grep -x idle'
}

# The bound is only there to end a failing test.
await() {
	for _ in {1..300}; do
		! "$@" 2>/dev/null || return 0
		sleep 1
	done
	tail /run/slurm/log /run/syslog
	return 1
}

# submit NAME [OPTION]... SCRIPT: its output goes to NAME.out.
declare -A id
submit() { id[$1]=$(sbatch --parsable -o "$1.out" "${@:2:$#-2}" --wrap "${!#}"); }

# logged NAME REGEX: once the job has ended, the epilog's line matches.
logged() { await grep "pindown: job ${id[$1]}[: ]" /run/syslog && cat "$1.out" && grep -qE "job ${id[$1]}[: ].*$2" /run/syslog; }
