// SPDX-License-Identifier: GPL-2.0
/* The administrator's limits. All can change at run time. */
#include <linux/mm.h>
#include <linux/moduleparam.h>

#include "base.h"

/* A user's share is below the node's, so that one cannot take all of it. */
#define DEFAULT_BYTES {							\
	[PINDOWN_PROCESS] = { 66 * PINDOWN_SIZE_SCALE, true },		\
	[PINDOWN_USER] = { 66 * PINDOWN_SIZE_SCALE, true },		\
	[PINDOWN_NODE] = { 75 * PINDOWN_SIZE_SCALE, true },		\
}
#define DEFAULT_ENTRIES \
	{ [PINDOWN_PROCESS] = 1 << 17, [PINDOWN_USER] = 1 << 20, [PINDOWN_NODE] = 1 << 21 }
#define DEFAULT_IDLE_MS 30000

static struct pindown_size max_bytes[PINDOWN_NR_SCOPES] = DEFAULT_BYTES;
static unsigned long max_entries[PINDOWN_NR_SCOPES] = DEFAULT_ENTRIES;
unsigned int pindown_idle_ms = DEFAULT_IDLE_MS;
bool pindown_kernel_mrs = true;

static int set_byte_limit(const char *text, const struct kernel_param *param)
{
	static const struct pindown_size defaults[PINDOWN_NR_SCOPES] = DEFAULT_BYTES;
	struct pindown_size *size = param->arg;

	if (pindown_is_word(text, "default")) {
		*size = defaults[size - max_bytes];
	} else if (pindown_parse_size(text, size)) {
		pr_err("%s takes a size such as 512M, 1.5 GiB, 25%% or unlimited\n", param->name);
		return -EINVAL;
	}
	if (!size->percent && size->amount && size->amount < PAGE_SIZE)
		pr_warn("%s is %lu bytes, too little to cache a page\n", param->name, size->amount);
	return 0;
}

static int get_byte_limit(char *text, const struct kernel_param *param)
{
	return pindown_print_size(text, param->arg);
}

static int set_entry_limit(const char *text, const struct kernel_param *param)
{
	static const unsigned long defaults[PINDOWN_NR_SCOPES] = DEFAULT_ENTRIES;
	unsigned long *count = param->arg;

	if (pindown_is_word(text, "default"))
		*count = defaults[count - max_entries];
	else if (pindown_is_word(text, "unlimited"))
		*count = ULONG_MAX;
	else
		return param_set_ulong(text, param);
	return 0;
}

static int set_idle_time(const char *text, const struct kernel_param *param)
{
	if (pindown_is_word(text, "default")) {
		pindown_idle_ms = DEFAULT_IDLE_MS;
	} else if (pindown_is_word(text, "unlimited")) {
		pindown_idle_ms = 0;
	} else if (pindown_parse_time(text, &pindown_idle_ms) && param_set_uint(text, param)) {
		pr_err("idle_ms takes a time such as 500ms, 30s, 2min or unlimited\n");
		return -EINVAL;
	}
	return 0;
}

static const struct kernel_param_ops byte_limit_ops = {
	.set = set_byte_limit,
	.get = get_byte_limit,
};

static const struct kernel_param_ops entry_limit_ops = {
	.set = set_entry_limit,
	.get = param_get_ulong,
};

static const struct kernel_param_ops idle_time_ops = {
	.set = set_idle_time,
	.get = param_get_uint,
};

module_param_cb(process_bytes, &byte_limit_ops, &max_bytes[PINDOWN_PROCESS], 0644);
MODULE_PARM_DESC(process_bytes, "Memory cached for a process, such as 512M or 25%");
module_param_cb(user_bytes, &byte_limit_ops, &max_bytes[PINDOWN_USER], 0644);
MODULE_PARM_DESC(user_bytes, "Memory cached for a user");
module_param_cb(node_bytes, &byte_limit_ops, &max_bytes[PINDOWN_NODE], 0644);
MODULE_PARM_DESC(node_bytes, "Memory cached on the node");
module_param_cb(process_entries, &entry_limit_ops, &max_entries[PINDOWN_PROCESS], 0644);
MODULE_PARM_DESC(process_entries, "Entries cached for a process, and as many watches");
module_param_cb(user_entries, &entry_limit_ops, &max_entries[PINDOWN_USER], 0644);
MODULE_PARM_DESC(user_entries, "Entries cached for a user");
module_param_cb(node_entries, &entry_limit_ops, &max_entries[PINDOWN_NODE], 0644);
MODULE_PARM_DESC(node_entries, "Entries cached on the node");
module_param_cb(idle_ms, &idle_time_ops, &pindown_idle_ms, 0644);
MODULE_PARM_DESC(idle_ms, "How long an unused entry stays, such as 30s; 0 for ever");
module_param_named(kernel_mrs, pindown_kernel_mrs, bool, 0644);
MODULE_PARM_DESC(kernel_mrs, "N makes new caches register through libibverbs");

/**
 * pindown_admin_limit() - a limit as the administrator has it now
 * @scope: PINDOWN_PROCESS, PINDOWN_USER or PINDOWN_NODE
 * @unit: bytes or entries
 *
 * Context: Any.
 */
u64 pindown_admin_limit(enum pindown_scope scope, enum pindown_unit unit)
{
	if (unit == PINDOWN_ENTRIES)
		return READ_ONCE(max_entries[scope]);
	return pindown_size_in_bytes(&max_bytes[scope], totalram_pages());
}
