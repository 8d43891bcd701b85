// SPDX-License-Identifier: GPL-2.0
/*
 * Who may look at a cache. Addresses give a layout away, so this follows the test of
 * ptrace_may_access(), which is not exported.
 */
#include <linux/sched/signal.h>

#include "internal.h"

/* The caller holds the task's lock. */
static struct pindown_readers readers_of_task(struct task_struct *task, struct mm_struct *mm,
					      struct user_namespace *user_ns)
{
	const struct cred *its = __task_cred(task);
	struct pindown_readers readers = { its->uid, its->gid, its->cap_permitted };

	/* Pairs with commit_creds(), which ends dumpability first. */
	smp_rmb();
	readers.any = uid_eq(its->uid, its->euid) && uid_eq(its->uid, its->suid) &&
		      gid_eq(its->gid, its->egid) && gid_eq(its->gid, its->sgid) &&
		      its->user_ns == user_ns && pindown_dumpable(task, mm);
	return readers;
}

/**
 * pindown_readers_of() - who, without CAP_SYS_ADMIN, may trace a cache's process just now
 * @cache: the cache
 *
 * Any thread will do that still has the address space: the first may have left. When
 * none has, it is the task which closes the cache as it exits, or nobody.
 */
struct pindown_readers pindown_readers_of(const struct pindown_cache *cache)
{
	struct pindown_readers readers = {};
	struct task_struct *leader, *thread;
	bool found;

	rcu_read_lock();
	leader = pid_task(cache->identity.pid, PIDTYPE_TGID);
	if (leader) {
		for_each_thread(leader, thread) {
			task_lock(thread);
			found = thread->mm == cache->watcher->notifier.mm ||
				(thread == current && !thread->mm);
			if (found)
				readers = readers_of_task(thread, cache->watcher->notifier.mm,
							  cache->identity.user_ns);
			task_unlock(thread);
			if (found)
				break;
		}
	}
	rcu_read_unlock();
	return readers;
}

/**
 * pindown_readers_of_current() - the same for the current process
 */
struct pindown_readers pindown_readers_of_current(void)
{
	struct pindown_readers readers;

	rcu_read_lock();
	task_lock(current);
	readers = readers_of_task(current, current->mm, current_user_ns());
	task_unlock(current);
	rcu_read_unlock();
	return readers;
}

/**
 * pindown_may_read() - whether the caller may see a cache, or its last counts
 * @readers: from pindown_readers_of()
 * @pid: the cache's process
 * @user_ns: the one in which it was attached
 */
bool pindown_may_read(const struct pindown_readers *readers, struct pid *pid,
		      struct user_namespace *user_ns)
{
	const struct cred *own = current_cred();

	if (!pid_vnr(pid))
		return false;
	return (readers->any && own->user_ns == user_ns && uid_eq(own->fsuid, readers->uid) &&
		gid_eq(own->fsgid, readers->gid) &&
		cap_issubset(readers->capabilities, own->cap_effective)) ||
	       ns_capable_noaudit(user_ns, CAP_SYS_ADMIN);
}
