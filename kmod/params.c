// SPDX-License-Identifier: GPL-2.0
/* The administrator's limits. All can change at run time. */
#include <linux/mm.h>
#include <linux/moduleparam.h>

#include "params.h"

static int set_byte_limit(const char *text, const struct kernel_param *param)
{
	int err = pindown_parse_size(text, param->arg);

	if (err)
		pr_err("%s takes a size such as 512M, 1.5 GiB, 25%% or unlimited\n",
		       param->name);
	return err;
}

static int get_byte_limit(char *text, const struct kernel_param *param)
{
	return pindown_print_size(text, param->arg);
}

static const struct kernel_param_ops byte_limit_ops = {
	.set = set_byte_limit,
	.get = get_byte_limit,
};

/* A user's share is below the node's, so that one cannot take all of it. */
static struct pindown_size max_bytes[PINDOWN_NR_SCOPES] = {
	[PINDOWN_PROCESS] = { 66 * PINDOWN_SIZE_SCALE, true },
	[PINDOWN_USER] = { 66 * PINDOWN_SIZE_SCALE, true },
	[PINDOWN_NODE] = { 75 * PINDOWN_SIZE_SCALE, true },
};

static unsigned long max_entries[PINDOWN_NR_SCOPES] = {
	[PINDOWN_PROCESS] = 1 << 17,
	[PINDOWN_USER] = 1 << 20,
	[PINDOWN_NODE] = 1 << 21,
};

module_param_cb(process_bytes, &byte_limit_ops, &max_bytes[PINDOWN_PROCESS], 0644);
MODULE_PARM_DESC(process_bytes, "Memory cached for a process, such as 512M or 25%");
module_param_cb(user_bytes, &byte_limit_ops, &max_bytes[PINDOWN_USER], 0644);
MODULE_PARM_DESC(user_bytes, "Memory cached for a user");
module_param_cb(node_bytes, &byte_limit_ops, &max_bytes[PINDOWN_NODE], 0644);
MODULE_PARM_DESC(node_bytes, "Memory cached on the node");
module_param_named(process_entries, max_entries[PINDOWN_PROCESS], ulong, 0644);
MODULE_PARM_DESC(process_entries, "Entries cached for a process, and as many watches");
module_param_named(user_entries, max_entries[PINDOWN_USER], ulong, 0644);
MODULE_PARM_DESC(user_entries, "Entries cached for a user");
module_param_named(node_entries, max_entries[PINDOWN_NODE], ulong, 0644);
MODULE_PARM_DESC(node_entries, "Entries cached on the node");

unsigned int pindown_idle_ms = 30000;
module_param_named(idle_ms, pindown_idle_ms, uint, 0644);
MODULE_PARM_DESC(idle_ms, "How long an unused entry stays; 0 for ever");

bool pindown_kernel_mrs = true;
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
