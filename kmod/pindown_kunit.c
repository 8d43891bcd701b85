// SPDX-License-Identifier: GPL-2.0
/*
 * KUnit tests of the order of eviction, the accounts, and sizes and times.
 *
 * This module has its own copy of that code, so pindown exports nothing for it,
 * and the node's account here is not the one that real caches use.
 */
#include <kunit/test.h>
#include <linux/bitmap.h>
#include <linux/module.h>
#include <linux/prandom.h>
#include <linux/sizes.h>

#include "base/size.c"
#include "cache/account.c"
#include "cache/ghosts.c"
#include "cache/lru.c"

#define NR_ITEMS 64

/* A cache of at most @room of the items, which uses the order as evict.c does. */
struct toy_cache {
	struct pindown_lru lru;
	struct pindown_ghosts ghosts;
	struct pindown_lru_item items[NR_ITEMS];
	bool cached[NR_ITEMS];
	unsigned int room;
};

static int toy_init(struct kunit *test)
{
	struct toy_cache *toy = kunit_kzalloc(test, sizeof(*toy), GFP_KERNEL);

	if (!toy)
		return -ENOMEM;
	pindown_lru_init(&toy->lru);
	toy->room = 16;
	test->priv = toy;
	/* So large that no two of the items share a cell. */
	return pindown_ghosts_init(&toy->ghosts, SZ_16K);
}

static void toy_exit(struct kunit *test)
{
	struct toy_cache *toy = test->priv;

	if (toy)
		pindown_ghosts_free(&toy->ghosts);
}

static unsigned long address_of(int item)
{
	return (item + 1) * SZ_64K;
}

static void toy_miss(struct toy_cache *toy, int item)
{
	struct pindown_ghost ghost = pindown_ghosts_find(&toy->ghosts, address_of(item));
	bool passing = pindown_lru_should_pass(&toy->lru, ghost.last_use, ghost.reused, false);
	struct pindown_lru_item *victim;

	if (toy->room) {
		toy->room--;
	} else {
		victim = pindown_lru_victim(&toy->lru, 0, passing);
		ghost.reused = victim->reused;
		ghost.last_use = victim->last_use;
		pindown_ghosts_add(&toy->ghosts, address_of(victim - toy->items), ghost);
		pindown_lru_del(&toy->lru, victim);
		toy->cached[victim - toy->items] = false;
	}
	pindown_lru_add(&toy->lru, &toy->items[item], passing);
	toy->cached[item] = true;
}

/* Uses @count items from @first on, in each of @rounds. Returns the hits of the last. */
static int toy_loop(struct toy_cache *toy, int first, int count, int rounds)
{
	int item, hits = 0;

	while (rounds--) {
		hits = 0;
		for (item = first; item < first + count; item++) {
			if (!toy->cached[item]) {
				toy_miss(toy, item);
				continue;
			}
			pindown_lru_hit(&toy->lru, &toy->items[item]);
			hits++;
		}
	}
	return hits;
}

static int victim_of(struct toy_cache *toy, unsigned long attempt)
{
	return pindown_lru_victim(&toy->lru, attempt, false) - toy->items;
}

static void the_least_recently_used_goes_first(struct kunit *test)
{
	struct toy_cache *toy = test->priv;
	int i;

	toy_loop(toy, 0, 4, 1);
	toy_loop(toy, 0, 1, 1);
	for (i = 1; i <= 4; i++) {
		KUNIT_EXPECT_EQ(test, victim_of(toy, 0), i % 4);
		pindown_lru_del(&toy->lru, &toy->items[i % 4]);
	}
	KUNIT_EXPECT_FALSE(test, pindown_lru_victim(&toy->lru, 0, true));
}

static void a_passing_item_goes_first_unless_it_stays_in_use(struct kunit *test)
{
	struct toy_cache *toy = test->priv;

	pindown_lru_add(&toy->lru, &toy->items[0], false);
	pindown_lru_add(&toy->lru, &toy->items[1], true);
	KUNIT_EXPECT_EQ(test, victim_of(toy, 0), 1);
	pindown_lru_spare(&toy->lru, &toy->items[1]);
	KUNIT_EXPECT_EQ(test, victim_of(toy, 1), 0);
	KUNIT_EXPECT_EQ(test, victim_of(toy, 0), 1);
	pindown_lru_spare(&toy->lru, &toy->items[1]);
	KUNIT_EXPECT_EQ(test, victim_of(toy, 0), 0);
}

static void only_an_address_that_was_added_has_a_ghost(struct kunit *test)
{
	struct toy_cache *toy = test->priv;
	int i;

	KUNIT_EXPECT_FALSE(test, pindown_ghosts_too_few(&toy->ghosts, SZ_1M));
	pindown_ghosts_add(&toy->ghosts, address_of(5), (struct pindown_ghost){ .cause = 3 });
	for (i = -1; i < 5000; i++)
		KUNIT_EXPECT_EQ(test, pindown_ghosts_find(&toy->ghosts, address_of(i)).cause,
				i == 5 ? 3 : 0);
	KUNIT_EXPECT_FALSE(test, pindown_ghosts_too_few(&toy->ghosts, NR_ITEMS));
	KUNIT_EXPECT_TRUE(test, pindown_ghosts_too_few(&toy->ghosts, SZ_1M));
}

static void working_sets_that_take_turns_miss_once_each(struct kunit *test)
{
	struct toy_cache *toy = test->priv;
	int turn;

	for (turn = 0; turn < 4; turn++)
		KUNIT_EXPECT_EQ(test, toy_loop(toy, turn % 2 * 12, 12, 2), 12);
}

/* In plain LRU order it would never hit. Time wraps on the way. */
static void a_loop_beyond_the_limit_keeps_what_fits(struct kunit *test)
{
	struct toy_cache *toy = test->priv;

	toy->lru.now = U32_MAX - 30;
	KUNIT_EXPECT_EQ(test, toy_loop(toy, 0, 24, 2), 15);
	KUNIT_EXPECT_EQ(test, toy_loop(toy, 0, 24, 8), 15);
}

static void strangers_in_a_loop_cost_it_only_their_own_room(struct kunit *test)
{
	struct toy_cache *toy = test->priv;

	toy_loop(toy, 0, 24, 4);
	toy_loop(toy, 40, 2, 1);
	KUNIT_EXPECT_GE(test, toy_loop(toy, 0, 24, 1), 12);
}

static void a_shorter_loop_takes_over(struct kunit *test)
{
	struct toy_cache *toy = test->priv;

	toy_loop(toy, 0, 40, 4);
	KUNIT_EXPECT_EQ(test, toy_loop(toy, 0, 12, 3), 12);
}

static struct kunit_case lru_cases[] = {
	KUNIT_CASE(the_least_recently_used_goes_first),
	KUNIT_CASE(a_passing_item_goes_first_unless_it_stays_in_use),
	KUNIT_CASE(only_an_address_that_was_added_has_a_ghost),
	KUNIT_CASE(working_sets_that_take_turns_miss_once_each),
	KUNIT_CASE(a_loop_beyond_the_limit_keeps_what_fits),
	KUNIT_CASE(strangers_in_a_loop_cost_it_only_their_own_room),
	KUNIT_CASE(a_shorter_loop_takes_over),
	{}
};

static struct kunit_suite lru_suite = {
	.name = "pindown_lru",
	.init = toy_init,
	.exit = toy_exit,
	.test_cases = lru_cases,
};

#define NR_PAGES 256
#define NR_CHARGES 48

/* Caches, named by how they stand to the first. Only the sibling is on another device. */
enum { FIRST, SIBLING, SAME_USER, STRANGER, NR_CACHES };

struct toy_node {
	struct pindown_accounts caches[NR_CACHES];
	/* Charge i belongs to cache i % NR_CACHES. */
	struct pindown_charge charges[NR_CHARGES];
	bool charged[NR_CHARGES];
};

static int node_init(struct kunit *test)
{
	static const char processes[NR_CACHES], devices[2];
	struct toy_node *node = kunit_kzalloc(test, sizeof(*node), GFP_KERNEL);
	int i, err = 0;

	if (!node)
		return -ENOMEM;
	test->priv = node;
	for (i = 0; i < NR_CACHES && !err; i++)
		err = pindown_accounts_get(&node->caches[i], &processes[i == SIBLING ? FIRST : i],
					   KUIDT_INIT(i == STRANGER), &devices[i == SIBLING]);
	return err;
}

static void charge_pages(struct toy_node *node, int i, unsigned long first, unsigned long count)
{
	struct pindown_accounts *cache = &node->caches[i % NR_CACHES];

	mutex_lock(pindown_charge_lock(cache));
	pindown_charge_range(cache, &node->charges[i], PFN_PHYS(first), PFN_PHYS(first + count));
	mutex_unlock(pindown_charge_lock(cache));
	node->charged[i] = true;
}

static unsigned long uncharge_pages(struct toy_node *node, int i)
{
	struct pindown_accounts *cache = &node->caches[i % NR_CACHES];
	unsigned long bytes;

	mutex_lock(pindown_charge_lock(cache));
	bytes = pindown_uncharge_range(cache, &node->charges[i]);
	mutex_unlock(pindown_charge_lock(cache));
	node->charged[i] = false;
	return PHYS_PFN(bytes);
}

static unsigned long used_pages(struct toy_node *node, int cache, enum pindown_scope scope)
{
	return PHYS_PFN(pindown_used(&node->caches[cache], scope, PINDOWN_BYTES));
}

static void node_exit(struct kunit *test)
{
	struct toy_node *node = test->priv;
	int i;

	if (!node)
		return;
	for (i = 0; i < NR_CHARGES; i++)
		if (node->charged[i])
			uncharge_pages(node, i);
	for (i = 0; i < NR_CACHES; i++)
		pindown_accounts_put(&node->caches[i]);
	KUNIT_EXPECT_EQ(test, pindown_node_used(PINDOWN_BYTES), 0);
	KUNIT_EXPECT_TRUE(test, hash_empty(table));
}

static void entries_count_in_each_shared_account(struct kunit *test)
{
	static const unsigned long expected[PINDOWN_NR_SCOPES] = {
		[PINDOWN_CACHE] = BIT(FIRST),
		[PINDOWN_PROCESS] = BIT(FIRST) | BIT(SIBLING),
		[PINDOWN_USER] = BIT(FIRST) | BIT(SIBLING) | BIT(SAME_USER),
		[PINDOWN_DEVICE] = BIT(FIRST) | BIT(SAME_USER) | BIT(STRANGER),
		[PINDOWN_NODE] = BIT(NR_CACHES) - 1,
	};
	struct toy_node *node = test->priv;
	int i;

	for (i = 0; i < NR_CACHES; i++)
		pindown_count_entries(&node->caches[i], BIT(i));
	for (i = 0; i < PINDOWN_NR_SCOPES; i++)
		KUNIT_EXPECT_EQ(test, pindown_used(node->caches, i, PINDOWN_ENTRIES), expected[i]);
	for (i = 0; i < NR_CACHES; i++)
		pindown_count_entries(&node->caches[i], -BIT(i));
}

static void a_process_pays_once_and_a_user_per_process(struct kunit *test)
{
	struct toy_node *node = test->priv;
	int i;

	for (i = 0; i < NR_CACHES; i++)
		charge_pages(node, i, 10, 4);
	KUNIT_EXPECT_EQ(test, used_pages(node, SIBLING, PINDOWN_CACHE), 4);
	KUNIT_EXPECT_EQ(test, used_pages(node, FIRST, PINDOWN_PROCESS), 4);
	KUNIT_EXPECT_EQ(test, used_pages(node, FIRST, PINDOWN_USER), 8);
	KUNIT_EXPECT_EQ(test, used_pages(node, FIRST, PINDOWN_NODE), 12);
	KUNIT_EXPECT_EQ(test, uncharge_pages(node, FIRST), 0);
	KUNIT_EXPECT_EQ(test, uncharge_pages(node, SIBLING), 4);
}

static void a_member_is_found_until_it_is_delisted(struct kunit *test)
{
	struct toy_node *node = test->priv;
	struct pindown_account **stranger = node->caches[STRANGER].of;

	KUNIT_EXPECT_EQ(test, pindown_accounts_enlist(&node->caches[FIRST], 7, node), 0);
	KUNIT_EXPECT_TRUE(test, xa_load(&stranger[PINDOWN_NODE]->members, 7) == node);
	KUNIT_EXPECT_TRUE(test, xa_empty(&stranger[PINDOWN_USER]->members));
	pindown_accounts_delist(&node->caches[FIRST], 7);
	KUNIT_EXPECT_TRUE(test, xa_empty(&stranger[PINDOWN_NODE]->members));
}

/* The size of the union of the charges of a set of @caches, the slow way. */
static unsigned long pages_by_bitmap(struct toy_node *node, unsigned long caches)
{
	DECLARE_BITMAP(pages, NR_PAGES);
	int i;

	bitmap_zero(pages, NR_PAGES);
	for (i = 0; i < NR_CHARGES; i++)
		if (node->charged[i] && (caches & BIT(i % NR_CACHES)))
			bitmap_set(pages, PHYS_PFN(node->charges[i].in_cache.start),
				   PHYS_PFN(pindown_charge_size(&node->charges[i])));
	return bitmap_weight(pages, NR_PAGES);
}

static void the_union_agrees_with_a_bitmap(struct kunit *test)
{
	struct toy_node *node = test->priv;
	unsigned long count, process, user;
	struct rnd_state random;
	int step, i;

	prandom_seed_state(&random, 1);
	for (step = 0; step < 3000; step++) {
		i = prandom_u32_state(&random) % NR_CHARGES;
		/* Mostly short ranges, and now and then one that spans many gaps. */
		count = 1 + prandom_u32_state(&random) % (step % 8 ? 24 : NR_PAGES);
		if (node->charged[i])
			uncharge_pages(node, i);
		else
			charge_pages(node, i, prandom_u32_state(&random) % (NR_PAGES - count + 1),
				     count);

		process = pages_by_bitmap(node, BIT(FIRST) | BIT(SIBLING));
		user = process + pages_by_bitmap(node, BIT(SAME_USER));
		KUNIT_ASSERT_EQ(test, used_pages(node, i % NR_CACHES, PINDOWN_CACHE),
				pages_by_bitmap(node, BIT(i % NR_CACHES)));
		KUNIT_ASSERT_EQ(test, used_pages(node, FIRST, PINDOWN_PROCESS), process);
		KUNIT_ASSERT_EQ(test, used_pages(node, FIRST, PINDOWN_USER), user);
		KUNIT_ASSERT_EQ(test, used_pages(node, FIRST, PINDOWN_NODE),
				user + pages_by_bitmap(node, BIT(STRANGER)));
	}
}

static struct kunit_case account_cases[] = {
	KUNIT_CASE(entries_count_in_each_shared_account),
	KUNIT_CASE(a_process_pays_once_and_a_user_per_process),
	KUNIT_CASE(a_member_is_found_until_it_is_delisted),
	KUNIT_CASE(the_union_agrees_with_a_bitmap),
	{}
};

static struct kunit_suite account_suite = {
	.name = "pindown_account",
	.init = node_init,
	.exit = node_exit,
	.test_cases = account_cases,
};

#define TOTAL_PAGES 8000

static const struct {
	const char *text;
	u64 bytes;
} good_sizes[] = {
	{ "0", 0 },
	{ "4096\n", SZ_4K },
	{ "7 b", 7 },
	{ "1k", SZ_1K },
	{ "512M", SZ_512M },
	{ "512mb", SZ_512M },
	{ " 2 GiB ", SZ_2G },
	{ "1.5g", SZ_1G + SZ_512M },
	{ "3T", 3ULL << 40 },
	{ "18446744073709551615", U64_MAX },
	{ "Unlimited\n", U64_MAX },
	{ "100%", TOTAL_PAGES * PAGE_SIZE },
	{ "12.5 %", TOTAL_PAGES / 8 * PAGE_SIZE },
	{ "0.05%", 4 * PAGE_SIZE },
};

static void sizes_are_read_as_people_type_them(struct kunit *test)
{
	struct pindown_size size;
	int i;

	for (i = 0; i < ARRAY_SIZE(good_sizes); i++) {
		const char *text = good_sizes[i].text;

		KUNIT_ASSERT_EQ_MSG(test, pindown_parse_size(text, &size), 0, "%s", text);
		KUNIT_EXPECT_EQ_MSG(test, pindown_size_in_bytes(&size, TOTAL_PAGES),
				    good_sizes[i].bytes, "%s", text);
	}
}

static void a_printed_size_reads_back(struct kunit *test)
{
	struct pindown_size size, again;
	char text[32];
	int i;

	for (i = 0; i < ARRAY_SIZE(good_sizes); i++) {
		KUNIT_ASSERT_EQ(test, pindown_parse_size(good_sizes[i].text, &size), 0);
		KUNIT_ASSERT_LT(test, pindown_print_size(text, &size), (int)sizeof(text));
		KUNIT_ASSERT_EQ_MSG(test, pindown_parse_size(text, &again), 0, "%s", text);
		KUNIT_EXPECT_EQ(test, again.amount, size.amount);
		KUNIT_EXPECT_EQ(test, again.percent, size.percent);
	}
}

static void a_bad_size_changes_nothing(struct kunit *test)
{
	static const char * const bad[] = {
		"", "\n", "-1", "M", ".5G", "1.5", "1x", "1Mi", "1 M B", "0x10", "101%",
		"100.000001%", "1%%", "1.1234567G", "unlimitedly", "16777216T",
		"18446744073709551616",
	};
	struct pindown_size size = { .amount = 42 };
	int i;

	for (i = 0; i < ARRAY_SIZE(bad); i++) {
		KUNIT_EXPECT_EQ_MSG(test, pindown_parse_size(bad[i], &size), -EINVAL, "%s", bad[i]);
		KUNIT_EXPECT_EQ(test, pindown_size_in_bytes(&size, TOTAL_PAGES), 42);
	}
}

static unsigned int parsed_ms(const char *text)
{
	unsigned int ms = 42;

	pindown_parse_time(text, &ms);
	return ms;
}

static void times_are_read_as_people_type_them(struct kunit *test)
{
	static const char * const bad[] = { "", "s", "-1s", "1.5", "1 fortnight", "1200h" };
	int i;

	KUNIT_EXPECT_EQ(test, parsed_ms("250\n"), 250);
	KUNIT_EXPECT_EQ(test, parsed_ms("30s"), 30000);
	KUNIT_EXPECT_EQ(test, parsed_ms(" 2 MIN "), 120000);
	KUNIT_EXPECT_EQ(test, parsed_ms("0.5h"), 1800000);
	for (i = 0; i < ARRAY_SIZE(bad); i++)
		KUNIT_EXPECT_EQ_MSG(test, parsed_ms(bad[i]), 42, "%s", bad[i]);
}

static struct kunit_case size_cases[] = {
	KUNIT_CASE(times_are_read_as_people_type_them),
	KUNIT_CASE(sizes_are_read_as_people_type_them),
	KUNIT_CASE(a_printed_size_reads_back),
	KUNIT_CASE(a_bad_size_changes_nothing),
	{}
};

static struct kunit_suite size_suite = {
	.name = "pindown_size",
	.test_cases = size_cases,
};

kunit_test_suites(&lru_suite, &account_suite, &size_suite);

MODULE_DESCRIPTION("KUnit tests for pindown");
MODULE_LICENSE("GPL");
