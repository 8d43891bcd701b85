// SPDX-License-Identifier: GPL-2.0
/*
 * Who is charged for what. Only entries that are live, or about to be, are
 * charged: a dead one is pinned for its holders, as a plain MR would be.
 */
#include "pindown.h"

#include <linux/hashtable.h>

/* Guards the attached caches, the accounts' table and the list of devices. */
DEFINE_MUTEX(pindown_caches_lock);
DEFINE_XARRAY_ALLOC1(pindown_caches);

static DEFINE_HASHTABLE(accounts, 8);
/* Never freed, and never in the table. */
static struct pindown_account node_account = { .users = 1 };

static struct pindown_account *get_account(enum pindown_scope scope,
					   unsigned long key)
{
	struct pindown_account *account;

	if (scope == PINDOWN_NODE)
		return &node_account;
	hash_for_each_possible(accounts, account, link, key)
		if (account->scope == scope && account->key == key)
			return account;

	account = kzalloc(sizeof(*account), GFP_KERNEL_ACCOUNT);
	if (account) {
		account->scope = scope;
		account->key = key;
		hash_add(accounts, &account->link, key);
	}
	return account;
}

int pindown_accounts_join(struct pindown_cache *cache)
{
	const unsigned long keys[PINDOWN_NR_SCOPES] = {
		[PINDOWN_CACHE] = (unsigned long)cache,
		[PINDOWN_PROCESS] = (unsigned long)cache->mm,
		[PINDOWN_USER] = __kuid_val(cache->uid),
		[PINDOWN_DEVICE] = (unsigned long)cache->device,
	};
	int scope;

	lockdep_assert_held(&pindown_caches_lock);

	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++) {
		cache->accounts[scope] = get_account(scope, keys[scope]);
		if (!cache->accounts[scope])
			return -ENOMEM;
		cache->accounts[scope]->users++;
	}
	return 0;
}

void pindown_accounts_leave(struct pindown_cache *cache)
{
	struct pindown_account *account;
	int scope;

	mutex_lock(&pindown_caches_lock);
	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++) {
		account = cache->accounts[scope];
		if (account && !--account->users) {
			hash_del(&account->link);
			kfree(account);
		}
	}
	mutex_unlock(&pindown_caches_lock);
}

u64 pindown_node_used(enum pindown_unit unit)
{
	return atomic_long_read(&node_account.used[unit]);
}

u64 pindown_limit(const struct pindown_cache *cache, enum pindown_scope scope,
		  enum pindown_unit unit)
{
	if (scope == PINDOWN_CACHE)
		return READ_ONCE(cache->own_limit[unit]);
	if (scope == PINDOWN_DEVICE)
		return unit == PINDOWN_ENTRIES ? cache->device_entries : U64_MAX;
	return pindown_admin_limit(scope, unit);
}

u64 pindown_tightest_byte_limit(const struct pindown_cache *cache)
{
	u64 limit = U64_MAX;
	int scope;

	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++)
		limit = min(limit, pindown_limit(cache, scope, PINDOWN_BYTES));
	return limit;
}

static void add(struct pindown_cache *cache, enum pindown_unit unit, long amount)
{
	int scope;

	for (scope = 0; scope < PINDOWN_NR_SCOPES; scope++)
		atomic_long_add(amount, &cache->accounts[scope]->used[unit]);
}

/* Before registering: the pages that the entry spans. */
void pindown_charge(struct pindown_entry *entry)
{
	entry->charged = true;
	entry->charge = pindown_span(&entry->range);
	add(entry->cache, PINDOWN_BYTES, entry->charge);
	add(entry->cache, PINDOWN_ENTRIES, 1);
}

/*
 * After registering: @covered bytes at one @end of the entry turned out to lie
 * in a huge page, all of which stays in memory. Takes over @huge.
 */
void pindown_charge_huge_page(struct pindown_entry *entry, int end,
			      struct pindown_huge_page *huge,
			      unsigned long covered)
{
	struct pindown_cache *cache = entry->cache;
	struct interval_tree_node *known;

	spin_lock(&cache->lock);
	entry->charge -= covered;
	add(cache, PINDOWN_BYTES, -covered);

	known = interval_tree_iter_first(&cache->huge_pages, huge->node.start,
					 huge->node.last);
	if (known) {
		kfree(huge);
		huge = container_of(known, struct pindown_huge_page, node);
	} else {
		interval_tree_insert(&huge->node, &cache->huge_pages);
		add(cache, PINDOWN_BYTES, huge->bytes);
		atomic_long_add(huge->bytes, &huge->loan->bytes);
	}
	huge->users++;
	entry->huge[end] = huge;
	spin_unlock(&cache->lock);
}

/* Last of all: let the shrinker count the entry. */
void pindown_lend(struct pindown_entry *entry, struct pindown_loan *loan)
{
	entry->loan = loan;
	atomic_long_add(entry->charge, &loan->bytes);
}

void pindown_uncharge(struct pindown_entry *entry)
{
	struct pindown_cache *cache = entry->cache;
	struct pindown_huge_page *huge;
	unsigned long bytes = entry->charge;
	int end;

	lockdep_assert_held(&cache->lock);

	if (!entry->charged)
		return;
	entry->charged = false;
	if (entry->loan)
		atomic_long_sub(bytes, &entry->loan->bytes);
	for (end = 0; end < ARRAY_SIZE(entry->huge); end++) {
		huge = entry->huge[end];
		if (!huge || --huge->users)
			continue;
		bytes += huge->bytes;
		atomic_long_sub(huge->bytes, &huge->loan->bytes);
		interval_tree_remove(&huge->node, &cache->huge_pages);
		kfree(huge);
	}
	add(cache, PINDOWN_BYTES, -bytes);
	add(cache, PINDOWN_ENTRIES, -1);
}
