/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PINDOWN_ACCOUNT_H
#define PINDOWN_ACCOUNT_H

#include <linux/interval_tree.h>
#include <linux/mutex.h>
#include <linux/uidgid.h>
#include <linux/xarray.h>

#include "base/base.h"

struct pindown_account {
	atomic_long_t used[PINDOWN_NR_UNITS];
	atomic_long_t slack;		/* of a process or a user: see slack.c */
	struct xarray members;		/* caches, by id; read under RCU */
	unsigned long next_member;	/* where a search for a victim goes on */

	/* Of a cache or a process: the ranges that it is charged for. */
	struct rb_root_cached ranges;
	struct mutex ranges_lock;	/* a process's covers its caches' too */

	/* How pindown_accounts_get() finds it. */
	struct hlist_node link;
	enum pindown_scope scope;
	const void *object;
	kuid_t uid;
	unsigned int users;
	struct rcu_head rcu;
};

struct pindown_accounts {
	struct pindown_account *of[PINDOWN_NR_SCOPES];
};

/* A range of addresses whose pages count against the byte limits. */
struct pindown_charge {
	struct interval_tree_node in_cache;
	struct interval_tree_node in_process;
};

static inline unsigned long pindown_used(const struct pindown_accounts *accounts,
					 enum pindown_scope scope,
					 enum pindown_unit unit)
{
	return atomic_long_read(&accounts->of[scope]->used[unit]);
}

static inline struct mutex *pindown_charge_lock(struct pindown_accounts *accounts)
{
	return &accounts->of[PINDOWN_PROCESS]->ranges_lock;
}

static inline unsigned long pindown_charge_size(const struct pindown_charge *charge)
{
	return charge->in_cache.last - charge->in_cache.start + 1;
}

int pindown_accounts_get(struct pindown_accounts *accounts, const void *mm,
			 kuid_t uid, const void *device);
void pindown_accounts_put(struct pindown_accounts *accounts);
int pindown_accounts_enlist(struct pindown_accounts *accounts, u32 id, void *member);
void pindown_accounts_delist(struct pindown_accounts *accounts, u32 id);
void pindown_count_entries(struct pindown_accounts *accounts, long change);
void pindown_charge_range(struct pindown_accounts *accounts,
			  struct pindown_charge *charge, unsigned long start,
			  unsigned long end);
unsigned long pindown_uncharge_range(struct pindown_accounts *accounts,
				     struct pindown_charge *charge);
u64 pindown_node_used(enum pindown_unit unit);

#endif
