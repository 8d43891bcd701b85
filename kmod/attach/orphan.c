// SPDX-License-Identifier: GPL-2.0
/*
 * Caches that outlive their process.
 *
 * A plain MR lasts until the last close of its uverbs file, so a server can register,
 * call daemon(3), and go on in the child. Its held entries must last as long. But a
 * cache keeps that file open itself, and nothing tells when the others have closed
 * it. So a worker looks, for as long as there is an orphan.
 */
#include <linux/file.h>
#include <linux/module.h>

#include "internal.h"
#include "owner/owner.h"
#include "report/report.h"
#include "request/request.h"

#define REVIEW_PERIOD (HZ / 4)
#define MAX_FOR_A_USER 4096

static DEFINE_MUTEX(orphans_lock);
static LIST_HEAD(orphans);	/* those of one file lie together */

#define for_each_orphan(cache) list_for_each_entry(cache, &orphans, orphan.link)

/* Whether a file has references besides those of its orphans, of which @cache is the first. */
static bool others_have_it(struct pindown_cache *cache)
{
	struct file *uverbs = cache->orphan.uverbs;
	long others = file_count(uverbs);

	/* Pairs with detach(): a reference that is gone is not subtracted. */
	smp_rmb();
	list_for_each_entry_from(cache, &orphans, orphan.link) {
		if (cache->orphan.uverbs != uverbs)
			break;
		others -= 1 + READ_ONCE(cache->attached);
	}
	return others > 0;
}

static void review_work(struct work_struct *work)
{
	pindown_review_orphans(INVALID_UID);
}

static DECLARE_DELAYED_WORK(review, review_work);

/**
 * pindown_review_orphans() - close the orphans that nobody can use any more
 * @uid: only this user's, so that no process works for another user; INVALID_UID for all
 *
 * Context: Any task. May sleep.
 */
void pindown_review_orphans(kuid_t uid)
{
	struct pindown_cache *cache, *next;
	struct file *uverbs = NULL;
	LIST_HEAD(unused);
	bool open = false;

	mutex_lock(&orphans_lock);
	list_for_each_entry_safe(cache, next, &orphans, orphan.link) {
		if (cache->orphan.uverbs != uverbs)
			open = others_have_it(cache);
		uverbs = cache->orphan.uverbs;
		if ((!uid_valid(uid) || uid_eq(uid, cache->identity.uid)) &&
		    (!open || xa_empty(&cache->entries) || !READ_ONCE(cache->attached)))
			list_move(&cache->orphan.link, &unused);
		cond_resched();
	}
	if (!list_empty(&orphans))
		queue_delayed_work(system_dfl_wq, &review, REVIEW_PERIOD);
	mutex_unlock(&orphans_lock);

	list_for_each_entry_safe(cache, next, &unused, orphan.link) {
		uverbs = cache->orphan.uverbs;
		pindown_close(cache);
		fput(uverbs);
		module_put(THIS_MODULE);
	}
}

/* An orphan needs no process, so nothing else would bound their number. */
static bool add_orphan(struct pindown_cache *orphan, struct file *uverbs)
{
	struct list_head *place = &orphans;
	struct pindown_cache *cache;
	unsigned int of_user = 0;

	mutex_lock(&orphans_lock);
	for_each_orphan(cache) {
		if (cache->orphan.uverbs == uverbs)
			place = &cache->orphan.link;
		of_user += uid_eq(cache->identity.uid, orphan->identity.uid);
		cond_resched();
	}
	if (of_user < MAX_FOR_A_USER) {
		__module_get(THIS_MODULE);
		orphan->orphan.uverbs = uverbs;
		list_add(&orphan->orphan.link, place);
	}
	mutex_unlock(&orphans_lock);
	return of_user < MAX_FOR_A_USER;
}

/**
 * pindown_close_or_orphan() - pindown_close(), as soon as no held key can be missed
 * @cache: whose file is gone
 *
 * Context: As pindown_detach().
 */
void pindown_close_or_orphan(struct pindown_cache *cache)
{
	kuid_t uid = cache->identity.uid;
	struct file *uverbs = NULL;
	u64 cookie;

	down_read(&cache->attached_sem);
	if (cache->attached && pindown_is_left(cache) && file_count(cache->pd.file) > 1)
		uverbs = get_file(cache->pd.file);
	up_read(&cache->attached_sem);

	if (uverbs) {
		pindown_flush(cache, 0);
		pindown_reap_to_the_end(cache);
		/* Now, while the process is there to tell who may read it. */
		pindown_history_add(cache);
		while (!pindown_collect(cache, 0, &cookie))
			cond_resched();
		if (add_orphan(cache, uverbs)) {
			pindown_review_orphans(uid);
			return;
		}
		fput(uverbs);
	}
	pindown_close(cache);
}

static void leave_entry(struct pindown_entry *entry, void *unused)
{
	pindown_process_gone(entry);
}

/**
 * pindown_bequeath() - PINDOWN_IOC_BEQUEATH
 * @cache: of the current process
 *
 * An ACQUIRE can hold attached_sem through a fault that never ends, and whoever closes
 * an orphan would wait for it. So none is under way after this, and none begins.
 *
 * Context: May sleep.
 */
int pindown_bequeath(struct pindown_cache *cache)
{
	bool attached;

	if (down_write_killable(&cache->attached_sem))
		return -EINTR;
	attached = cache->attached;
	WRITE_ONCE(cache->orphan.bequeathed, true);
	downgrade_write(&cache->attached_sem);
	pindown_visit_entries(cache, leave_entry, NULL);
	pindown_reap(cache);
	up_read(&cache->attached_sem);
	return attached ? 0 : -ENODEV;
}

/**
 * pindown_orphans_exit() - wait for the worker, which drops the module's last reference
 */
void pindown_orphans_exit(void)
{
	cancel_delayed_work_sync(&review);
}

/*
 * Holds have no names, and a release may be of one that was disowned. So the entry
 * gets no new holds, and only a DISOWN is sure to end one of the others.
 */
static void disown_a_hold(struct pindown_entry *entry)
{
	u32 holds;

	pindown_kill(entry, PINDOWN_CAUSE_REQUEST);
	holds = pindown_holders(atomic64_read(entry->word));
	if (entry->disowned)
		holds = min(holds, entry->other_holds);
	entry->other_holds = holds ? holds - 1 : 0;
	entry->disowned = true;
}

static int disown_slot(struct pindown_cache *cache, struct pindown_ioc_disown *cmd)
{
	struct pindown_entry *entry;
	int err = -ENOENT;

	pindown_lock(cache);
	entry = xa_load(&cache->entries, cmd->slot);
	if (entry && pindown_is_published(entry) && entry->slot->lkey == cmd->lkey) {
		disown_a_hold(entry);
		if (pindown_is_left(cache) && pindown_queue_if_released(entry) &&
		    pindown_owner_of(entry) == &pindown_library_owner)
			swap(cmd->cookie, entry->cookie);
		err = 0;
	}
	pindown_unlock(cache);
	pindown_reap(cache);
	return err;
}

/**
 * pindown_disown() - PINDOWN_IOC_DISOWN
 * @cmd: the argument
 *
 * Whoever has a uverbs file can destroy any plain MR on it.
 *
 * Context: May sleep.
 */
int pindown_disown(struct pindown_ioc_disown *cmd)
{
	unsigned long id = cmd->id;
	struct pindown_cache *cache;
	struct file *uverbs;
	int err = -ESRCH;

	if (cmd->reserved)
		return -EINVAL;
	uverbs = fget(cmd->uverbs_fd);
	if (!uverbs)
		return -EBADF;
	cmd->cookie = 0;
	cache = pindown_cache_get(&pindown_caches, &id, id);
	if (cache) {
		if (pindown_is_on_file(cache, uverbs))
			err = disown_slot(cache, cmd);
		pindown_cache_put(cache);
	}
	fput(uverbs);
	return err;
}
