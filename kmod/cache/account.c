// SPDX-License-Identifier: GPL-2.0
/*
 * Who is charged for what.
 *
 * A process that registers one buffer on eight adapters pins its pages once. So
 * a cache and a process are each charged for the union of their ranges, and a
 * user and the node for the sum of their processes.
 */
#include <linux/hashtable.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "account.h"

/* Guards the table and each account's users. No miss takes it. */
static DEFINE_MUTEX(table_lock);
static DEFINE_HASHTABLE(table, 10);

/* Never freed, and never in the table. */
static struct pindown_account node_account = {
	.members = XARRAY_INIT(node_account.members, XA_FLAGS_ACCOUNT),
	.users = 1,
};

static struct pindown_account *find_or_create(enum pindown_scope scope,
					      const void *object, kuid_t uid)
{
	unsigned long key = (unsigned long)object + __kuid_val(uid);
	struct pindown_account *account;

	hash_for_each_possible(table, account, link, key)
		if (account->scope == scope && account->object == object &&
		    uid_eq(account->uid, uid))
			return account;

	account = kzalloc(sizeof(*account), GFP_KERNEL_ACCOUNT);
	if (!account)
		return NULL;
	xa_init_flags(&account->members, XA_FLAGS_ACCOUNT);
	mutex_init(&account->ranges_lock);
	account->scope = scope;
	account->object = object;
	account->uid = uid;
	hash_add(table, &account->link, key);
	return account;
}

/**
 * pindown_accounts_get() - find or make a cache's account of each scope
 * @accounts: zeroed, and part of the cache
 * @mm: names the process. One that changes its user counts as two.
 * @uid: the user
 * @device: names the adapter
 *
 * Context: May sleep. Call pindown_accounts_put() even after a failure.
 * Return: 0 or -ENOMEM.
 */
int pindown_accounts_get(struct pindown_accounts *accounts, const void *mm,
			 kuid_t uid, const void *device)
{
	struct pindown_account **of = accounts->of;
	int scope, err = 0;

	mutex_lock(&table_lock);
	of[PINDOWN_CACHE] = find_or_create(PINDOWN_CACHE, accounts, uid);
	of[PINDOWN_PROCESS] = find_or_create(PINDOWN_PROCESS, mm, uid);
	of[PINDOWN_USER] = find_or_create(PINDOWN_USER, NULL, uid);
	of[PINDOWN_DEVICE] = find_or_create(PINDOWN_DEVICE, device, INVALID_UID);
	of[PINDOWN_NODE] = &node_account;
	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++) {
		if (of[scope])
			of[scope]->users++;
		else
			err = -ENOMEM;
	}
	mutex_unlock(&table_lock);
	return err;
}

/**
 * pindown_accounts_put() - undo pindown_accounts_get()
 * @accounts: of a cache that is charged for nothing, and not enlisted
 *
 * Context: May sleep.
 */
void pindown_accounts_put(struct pindown_accounts *accounts)
{
	struct pindown_account *account;
	int scope;

	mutex_lock(&table_lock);
	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++) {
		account = accounts->of[scope];
		if (!account || --account->users)
			continue;
		WARN_ON_ONCE(atomic_long_read(&account->used[PINDOWN_BYTES]) ||
			     atomic_long_read(&account->used[PINDOWN_ENTRIES]));
		hash_del(&account->link);
		xa_destroy(&account->members);
		kfree_rcu(account, rcu);
	}
	mutex_unlock(&table_lock);
}

/**
 * pindown_accounts_enlist() - let those who share a limit with a cache find it
 * @accounts: of the cache
 * @id: its id
 * @member: the cache, which must be freed through RCU
 *
 * Context: May sleep. Call pindown_accounts_delist() even after a failure.
 * Return: 0 or -ENOMEM.
 */
int pindown_accounts_enlist(struct pindown_accounts *accounts, u32 id, void *member)
{
	int scope, err = 0;

	for (scope = PINDOWN_PROCESS; !err && scope < PINDOWN_NR_SCOPES; scope++)
		err = xa_insert(&accounts->of[scope]->members, id, member, GFP_KERNEL);
	return err;
}

/**
 * pindown_accounts_delist() - undo pindown_accounts_enlist()
 * @accounts: of the cache
 * @id: its id
 */
void pindown_accounts_delist(struct pindown_accounts *accounts, u32 id)
{
	int scope;

	for (scope = PINDOWN_PROCESS; scope < PINDOWN_NR_SCOPES; scope++)
		xa_erase(&accounts->of[scope]->members, id);
}

/**
 * pindown_count_entries() - count entries that came or went
 * @accounts: of their cache
 * @change: how many more there are
 *
 * Context: Any.
 */
void pindown_count_entries(struct pindown_accounts *accounts, long change)
{
	int scope;

	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++)
		atomic_long_add(change, &accounts->of[scope]->used[PINDOWN_ENTRIES]);
}

#define to_range(link) rb_entry(link, struct interval_tree_node, rb)

/*
 * One descent finds how far the ranges that start at or before @address reach,
 * however many they are, and where the first later one starts.
 */
static unsigned long reach(struct rb_root_cached *ranges, unsigned long address,
			   unsigned long *next_start)
{
	struct rb_node *link = ranges->rb_root.rb_node;
	unsigned long end = address;

	*next_start = ULONG_MAX;
	while (link) {
		if (to_range(link)->start > address) {
			*next_start = to_range(link)->start;
			link = link->rb_left;
			continue;
		}
		end = max(end, to_range(link)->last + 1);
		if (link->rb_left)
			end = max(end, to_range(link->rb_left)->__subtree_last + 1);
		link = link->rb_right;
	}
	return end;
}

/* The bytes of @range, which is not in @ranges, that none of those covers. */
static unsigned long uncovered(struct rb_root_cached *ranges,
			       const struct interval_tree_node *range)
{
	unsigned long address = range->start, end = range->last + 1;
	unsigned long covered_to, next_start, bytes = 0;

	for (;;) {
		covered_to = min(reach(ranges, address, &next_start), end);
		address = clamp(next_start, covered_to, end);
		bytes += address - covered_to;
		if (address == end)
			return bytes;
		cond_resched();
	}
}

/* Returns the process's share, which is also the user's and the node's. */
static unsigned long count_bytes(struct pindown_accounts *accounts,
				 struct pindown_charge *charge, long sign)
{
	struct pindown_account **of = accounts->of;
	long own = uncovered(&of[PINDOWN_CACHE]->ranges, &charge->in_cache);
	/* Bytes that the cache is charged for already are charged to its process too. */
	long shared = own ? uncovered(&of[PINDOWN_PROCESS]->ranges, &charge->in_process) : 0;

	lockdep_assert_held(pindown_charge_lock(accounts));

	atomic_long_add(sign * own, &of[PINDOWN_CACHE]->used[PINDOWN_BYTES]);
	atomic_long_add(sign * shared, &of[PINDOWN_PROCESS]->used[PINDOWN_BYTES]);
	atomic_long_add(sign * shared, &of[PINDOWN_USER]->used[PINDOWN_BYTES]);
	atomic_long_add(sign * shared, &of[PINDOWN_NODE]->used[PINDOWN_BYTES]);
	return shared;
}

/**
 * pindown_charge_range() - charge for the pages that are not charged for yet
 * @accounts: of the cache
 * @charge: keeps the range until pindown_uncharge_range()
 * @start: the first page
 * @end: the byte after the last page
 *
 * Context: The caller holds pindown_charge_lock().
 */
void pindown_charge_range(struct pindown_accounts *accounts,
			  struct pindown_charge *charge, unsigned long start,
			  unsigned long end)
{
	charge->in_cache.start = start;
	charge->in_cache.last = end - 1;
	charge->in_process = charge->in_cache;
	count_bytes(accounts, charge, 1);
	interval_tree_insert(&charge->in_cache, &accounts->of[PINDOWN_CACHE]->ranges);
	interval_tree_insert(&charge->in_process, &accounts->of[PINDOWN_PROCESS]->ranges);
}

/**
 * pindown_uncharge_range() - undo pindown_charge_range()
 * @accounts: of the cache
 * @charge: the range
 *
 * Context: The caller holds pindown_charge_lock().
 * Return: the bytes that no other range of the process covers.
 */
unsigned long pindown_uncharge_range(struct pindown_accounts *accounts,
				     struct pindown_charge *charge)
{
	interval_tree_remove(&charge->in_cache, &accounts->of[PINDOWN_CACHE]->ranges);
	interval_tree_remove(&charge->in_process, &accounts->of[PINDOWN_PROCESS]->ranges);
	return count_bytes(accounts, charge, -1);
}

/**
 * pindown_node_used() - what all caches together are charged for
 * @unit: bytes or entries
 */
u64 pindown_node_used(enum pindown_unit unit)
{
	return atomic_long_read(&node_account.used[unit]);
}
