// SPDX-License-Identifier: GPL-2.0
/* The administrator's limits. All can change at run time. */
#include "pindown.h"

#include <linux/ctype.h>
#include <linux/moduleparam.h>

struct byte_limit {
	unsigned long amount;
	bool percent;		/* of the node's memory, which can change */
};

static int set_byte_limit(const char *text, const struct kernel_param *param)
{
	static const char units[] = "KMGT";
	struct byte_limit *limit = param->arg;
	char digits[20], suffix[5] = "", extra;
	unsigned long amount;
	const char *unit;
	bool percent;

	if (sscanf(text, " %19[0123456789] %4s %c", digits, suffix, &extra) > 2 ||
	    !isdigit(*skip_spaces(text)) || kstrtoul(digits, 10, &amount))
		goto bad;

	percent = !strcmp(suffix, "%");
	if (percent && amount > 100)
		goto bad;
	if (!percent && *suffix) {
		unit = strchr(units, toupper(*suffix));
		if (!unit || (suffix[1] && strcasecmp(suffix + 1, "B") &&
			      strcasecmp(suffix + 1, "iB")))
			goto bad;
		if (check_shl_overflow(amount, 10 * (unit - units + 1), &amount))
			goto bad;
	}

	/* A reader that sees half of this is wrong for one registration. */
	WRITE_ONCE(limit->amount, amount);
	WRITE_ONCE(limit->percent, percent);
	return 0;
bad:
	pr_err("%s takes a size such as 4096, 512M, 2GiB or 25%%\n", param->name);
	return -EINVAL;
}

static int get_byte_limit(char *text, const struct kernel_param *param)
{
	const struct byte_limit *limit = param->arg;

	return sprintf(text, "%lu%s\n", limit->amount, limit->percent ? "%" : "");
}

static const struct kernel_param_ops byte_limit_ops = {
	.set = set_byte_limit,
	.get = get_byte_limit,
};

/* A user's share is below the node's, so that one cannot take all of it. */
static struct byte_limit max_bytes[PINDOWN_NR_SCOPES] = {
	[PINDOWN_PROCESS] = { 66, true },
	[PINDOWN_USER] = { 66, true },
	[PINDOWN_NODE] = { 75, true },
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
MODULE_PARM_DESC(process_entries, "Entries cached for a process");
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

/* For PINDOWN_PROCESS, PINDOWN_USER and PINDOWN_NODE. */
u64 pindown_admin_limit(enum pindown_scope scope, enum pindown_unit unit)
{
	unsigned long amount = READ_ONCE(max_bytes[scope].amount);

	if (unit == PINDOWN_ENTRIES)
		return READ_ONCE(max_entries[scope]);
	if (READ_ONCE(max_bytes[scope].percent))
		return (totalram_pages() * amount / 100) << PAGE_SHIFT;
	return amount;
}
