// SPDX-License-Identifier: GPL-2.0
/*
 * The last counts of caches that have ended, and what guards have said, for whoever
 * logs a job after its processes are gone. No cgroup pays for a record, since it would
 * then outlive its job. So their number is bounded, and one user's cannot push out
 * all the others.
 */
#include <linux/nospec.h>
#include <linux/user_namespace.h>

#include "internal.h"

#define KEPT_FOR (600 * HZ)
#define MAX_FOR_A_USER 4096
#define MAX_RECORDS (4 * MAX_FOR_A_USER)
/* A process's caches end close together, so only this many records are searched for them. */
#define MAX_NEARBY 512
/* The most that one call may add, so that no user can wrap the node's sum. */
#define MAX_NEW_STALE_KEYS 65536ULL

struct user_history {
	struct list_head records;	/* oldest first */
	unsigned int nr_records;
	kuid_t uid;
};

struct record {
	struct list_head link;
	struct list_head user_link;
	struct user_history *user;
	struct xarray *by_id;
	unsigned long renewed;		/* jiffies */
	struct pid *pid;
	struct user_namespace *user_ns;
	struct pindown_readers readers;
	struct pindown_ioc_query counts;
};

static DEFINE_MUTEX(history_lock);
static DEFINE_XARRAY(caches);
static DEFINE_XARRAY_ALLOC1(guards);
static DEFINE_XARRAY(users);
static LIST_HEAD(records);		/* oldest first */
static unsigned int nr_records;
static u64 stale_keys;			/* since the module was loaded */

static void forget_user_if_empty(struct user_history *user)
{
	if (user->nr_records)
		return;
	xa_erase(&users, __kuid_val(user->uid));
	kfree(user);
}

static void drop(struct record *record)
{
	xa_erase(record->by_id, record->counts.id);
	list_del(&record->link);
	list_del(&record->user_link);
	nr_records--;
	record->user->nr_records--;
	forget_user_if_empty(record->user);
	put_pid(record->pid);
	put_user_ns(record->user_ns);
	kfree(record);
}

static bool is_running(const struct record *record)
{
	return record->by_id == &guards && pid_has_task(record->pid, PIDTYPE_TGID);
}

static void renew(struct record *record)
{
	record->renewed = jiffies;
	record->counts.running = is_running(record);
	list_move_tail(&record->link, &records);
	list_move_tail(&record->user_link, &record->user->records);
}

/* Nothing tells when a guard's process ends, so its time starts when that is first seen. */
static void expire_work(struct work_struct *work)
{
	struct record *record;
	long left;

	mutex_lock(&history_lock);
	while ((record = list_first_entry_or_null(&records, struct record, link))) {
		left = record->renewed + KEPT_FOR - jiffies;
		if (left > 0) {
			queue_delayed_work(system_dfl_wq, to_delayed_work(work), left);
			break;
		}
		if (record->counts.running)
			renew(record);
		else
			drop(record);
		cond_resched();
	}
	mutex_unlock(&history_lock);
}

static DECLARE_DELAYED_WORK(expiry, expire_work);

static struct user_history *find_or_add_user(kuid_t uid)
{
	struct user_history *user = xa_load(&users, __kuid_val(uid));

	if (user)
		return user;
	user = kzalloc(sizeof(*user), GFP_KERNEL);
	if (!user || xa_insert(&users, __kuid_val(uid), user, GFP_KERNEL)) {
		kfree(user);
		return NULL;
	}
	INIT_LIST_HEAD(&user->records);
	user->uid = uid;
	return user;
}

/* Drop the oldest record, but pass over a few of running processes. */
static void make_room(struct user_history *user)
{
	struct record *oldest;
	int tries;

	for (tries = 0;; tries++) {
		oldest = user ? list_first_entry(&user->records, struct record, user_link) :
				list_first_entry(&records, struct record, link);
		if (tries == PINDOWN_BATCH || !is_running(oldest))
			break;
		renew(oldest);
	}
	drop(oldest);
}

/* A cache brings its id, and gets no second record. A guard is given one. */
static int add(struct record *record, kuid_t uid, struct pid *pid, struct user_namespace *user_ns)
{
	struct user_history *user = xa_load(&users, __kuid_val(uid));
	static u32 next_id;
	int err;

	if (user && user->nr_records == MAX_FOR_A_USER)
		make_room(user);
	if (nr_records == MAX_RECORDS)
		make_room(NULL);
	user = find_or_add_user(uid);
	if (!user)
		return -ENOMEM;
	if (record->by_id == &guards)
		err = xa_alloc_cyclic(&guards, &record->counts.id, record, xa_limit_31b, &next_id,
				      GFP_KERNEL);
	else
		err = xa_insert(&caches, record->counts.id, record, GFP_KERNEL);
	if (err < 0) {
		forget_user_if_empty(user);
		return err;
	}
	record->user = user;
	record->renewed = jiffies;
	record->pid = get_pid(pid);
	record->user_ns = get_user_ns(user_ns);
	list_add_tail(&record->link, &records);
	list_add_tail(&record->user_link, &user->records);
	nr_records++;
	user->nr_records++;
	queue_delayed_work(system_dfl_wq, &expiry, KEPT_FOR);
	return 0;
}

/* A process counts once for its job, and so does its peak, however many caches it had. */
static void count_cache_for_job(const struct record *record)
{
	const struct pindown_ioc_query *counts = &record->counts;
	struct pindown_job_sums more = {
		.processes = 1,
		.counters = counts->counters,
		.misses = counts->misses,
		.passed_on = counts->passed_on,
		.passed_on_by_policy = counts->passed_on_by_policy,
	};
	const struct record *other = record;
	int left = MAX_NEARBY;
	u64 counted = 0;

	list_for_each_entry_continue_reverse(other, &record->user->records, user_link) {
		if (!left--)
			break;
		if (other->by_id != &caches || other->pid != record->pid)
			continue;
		more.processes = 0;
		counted = max(counted, other->counts.misses.peak_pinned_bytes);
	}
	more.misses.peak_pinned_bytes -= min(counted, more.misses.peak_pinned_bytes);
	pindown_job_count(record->user->uid, counts->job, &more);
}

/**
 * pindown_history_add() - keep the counts of a cache, if there is memory for that
 * @cache: which will serve no more requests
 *
 * Context: Any task. May sleep.
 */
void pindown_history_add(struct pindown_cache *cache)
{
	struct record *record = kzalloc(sizeof(*record), GFP_KERNEL | __GFP_NOWARN);

	if (!record)
		return;
	record->by_id = &caches;
	record->readers = pindown_readers_of(cache);
	pindown_query(cache, &record->counts);

	mutex_lock(&history_lock);
	if (add(record, cache->identity.uid, cache->identity.pid, cache->identity.user_ns))
		kfree(record);
	else if (!cache->counted_for_job)
		count_cache_for_job(record);
	cache->counted_for_job = true;
	mutex_unlock(&history_lock);
}

static struct record *add_guard(const char *job)
{
	struct record *record = kzalloc(sizeof(*record), GFP_KERNEL);
	int err;

	if (!record)
		return ERR_PTR(-ENOMEM);
	record->by_id = &guards;
	record->counts.running = 1;
	get_task_comm(record->counts.comm, current->group_leader);
	strscpy(record->counts.job, job, sizeof(record->counts.job));
	err = add(record, current_euid(), task_tgid(current), current_user_ns());
	if (!err)
		return record;
	kfree(record);
	return ERR_PTR(err);
}

/* A process that was once unguarded stays so, and its count of stale keys only grows. */
static void update_guard(struct record *record, const struct pindown_ioc_guard *cmd)
{
	struct pindown_ioc_query *counts = &record->counts;
	struct pindown_job_sums more = {};

	if (counts->guard)
		more.guards[counts->guard]--;
	counts->guard = max(counts->guard, cmd->guard);
	more.guards[array_index_nospec(counts->guard, ARRAY_SIZE(more.guards))]++;
	if (cmd->stale_keys > counts->stale_keys)
		more.stale_keys = min(cmd->stale_keys - counts->stale_keys, MAX_NEW_STALE_KEYS);
	counts->stale_keys += more.stale_keys;
	stale_keys += more.stale_keys;
	record->readers = pindown_readers_of_current();
	pindown_job_count(record->user->uid, counts->job, &more);
}

/**
 * pindown_history_guard() - PINDOWN_IOC_GUARD
 * @cmd: the argument
 *
 * Context: May sleep.
 */
int pindown_history_guard(struct pindown_ioc_guard *cmd)
{
	struct record *record;

	if (cmd->reserved || cmd->guard < PINDOWN_GUARD_WATCHED ||
	    cmd->guard > PINDOWN_UNGUARDED_DISABLED || !memchr(cmd->job, 0, sizeof(cmd->job)))
		return -EINVAL;
	if (mutex_lock_killable(&history_lock))
		return -EINTR;
	record = xa_load(&guards, cmd->id);
	if (!record || record->pid != task_tgid(current))
		record = add_guard(cmd->job);
	if (!IS_ERR(record)) {
		update_guard(record, cmd);
		cmd->id = record->counts.id;
	}
	mutex_unlock(&history_lock);
	return PTR_ERR_OR_ZERO(record);
}

/**
 * pindown_history_query() - PINDOWN_IOC_QUERY with PINDOWN_QUERY_ENDED or PINDOWN_QUERY_GUARDS
 * @cmd: the argument
 *
 * Context: May sleep.
 */
int pindown_history_query(struct pindown_ioc_query *cmd)
{
	struct xarray *by_id = cmd->flags & PINDOWN_QUERY_GUARDS ? &guards : &caches;
	bool next = cmd->flags & PINDOWN_QUERY_NEXT;
	unsigned long first = (unsigned long)cmd->id + next, id;
	u32 size = cmd->size, flags = cmd->flags;
	struct record *record;
	int err = -ESRCH;

	if (mutex_lock_killable(&history_lock))
		return -EINTR;
	xa_for_each_range(by_id, id, record, first, next ? ULONG_MAX : first) {
		cond_resched();
		if (!pindown_may_read(&record->readers, record->pid, record->user_ns))
			continue;
		*cmd = record->counts;
		cmd->size = size;
		cmd->flags = flags;
		cmd->running = is_running(record);
		cmd->pid = pid_vnr(record->pid);
		cmd->uid = from_kuid_munged(current_user_ns(), record->user->uid);
		err = 0;
		break;
	}
	mutex_unlock(&history_lock);
	return err;
}

/**
 * pindown_history_stale_keys() - how many the node's guards have stopped
 */
u64 pindown_history_stale_keys(void)
{
	return READ_ONCE(stale_keys);
}

/**
 * pindown_history_exit() - drop every record
 *
 * Context: The module's exit, when no cache is left.
 */
void pindown_history_exit(void)
{
	struct record *record, *next;

	cancel_delayed_work_sync(&expiry);
	list_for_each_entry_safe(record, next, &records, link)
		drop(record);
}
