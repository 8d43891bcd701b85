// SPDX-License-Identifier: GPL-2.0
/*
 * The sums of each job, for an epilog that runs days after the job's first step. They
 * do not expire. At a bound, the job that has been quiet the longest is forgotten.
 */
#include "internal.h"

#define MAX_JOBS_OF_A_USER 512
#define MAX_JOBS (4 * MAX_JOBS_OF_A_USER)

struct job {
	struct list_head link;
	kuid_t uid;
	char label[sizeof_field(struct pindown_ioc_job, job)];
	struct pindown_job_sums sums;
};

static DEFINE_MUTEX(jobs_lock);
static LIST_HEAD(jobs);		/* the latest to count something first */
static unsigned int nr_jobs;

static void add_sums(struct pindown_job_sums *sums, const struct pindown_job_sums *more)
{
	unsigned int i;

	for (i = 0; i < sizeof(*sums) / sizeof(u64); i++)
		((u64 *)sums)[i] += ((const u64 *)more)[i];
}

static struct job *find_or_add_job(kuid_t uid, const char *label)
{
	struct job *job, *users_quietest = NULL;
	unsigned int nr_of_user = 0;

	list_for_each_entry(job, &jobs, link) {
		if (!uid_eq(job->uid, uid))
			continue;
		if (!strcmp(job->label, label))
			return job;
		users_quietest = job;
		nr_of_user++;
	}
	if (nr_of_user == MAX_JOBS_OF_A_USER) {
		job = users_quietest;
	} else if (nr_jobs == MAX_JOBS) {
		job = list_last_entry(&jobs, struct job, link);
	} else {
		job = kmalloc(sizeof(*job), GFP_KERNEL | __GFP_NOWARN);
		if (!job)
			return NULL;
		list_add(&job->link, &jobs);
		nr_jobs++;
	}
	job->uid = uid;
	strscpy(job->label, label, sizeof(job->label));
	memset(&job->sums, 0, sizeof(job->sums));
	return job;
}

/**
 * pindown_job_count() - add to the sums of a job, if there is memory for that
 * @uid: its user
 * @label: of one of its processes. What follows a slash names a part of the job.
 * @more: what to add, modulo 2^64
 *
 * Context: Any task. May sleep.
 */
void pindown_job_count(kuid_t uid, const char *label, const struct pindown_job_sums *more)
{
	char whole[sizeof_field(struct job, label)];
	struct job *job;

	strscpy(whole, label, sizeof(whole));
	*strchrnul(whole, '/') = 0;
	if (!whole[0])
		return;

	mutex_lock(&jobs_lock);
	job = find_or_add_job(uid, whole);
	if (job) {
		list_move(&job->link, &jobs);
		add_sums(&job->sums, more);
	}
	mutex_unlock(&jobs_lock);
}

/**
 * pindown_job_query() - PINDOWN_IOC_JOB
 * @cmd: the argument
 *
 * Context: May sleep.
 */
int pindown_job_query(struct pindown_ioc_job *cmd)
{
	bool sees_all = ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN);
	kuid_t uid = make_kuid(current_user_ns(), cmd->uid);
	struct job *job;

	if (!memchr(cmd->job, 0, sizeof(cmd->job)))
		return -EINVAL;
	memset(&cmd->sums, 0, sizeof(cmd->sums));
	if (mutex_lock_killable(&jobs_lock))
		return -EINTR;
	list_for_each_entry(job, &jobs, link)
		if ((sees_all || uid_eq(job->uid, current_euid())) &&
		    (cmd->uid == PINDOWN_ANY_USER || uid_eq(job->uid, uid)) &&
		    !strcmp(job->label, cmd->job))
			add_sums(&cmd->sums, &job->sums);
	mutex_unlock(&jobs_lock);
	return 0;
}

/**
 * pindown_jobs_exit() - forget every job
 *
 * Context: The module's exit, when no cache is left.
 */
void pindown_jobs_exit(void)
{
	struct job *job, *next;

	list_for_each_entry_safe(job, next, &jobs, link)
		kfree(job);
}
