// SPDX-License-Identifier: GPL-2.0
/* Sizes as people type them, in the grammar of the library's pindown_parse_size(). */
#include <linux/ctype.h>
#include <linux/mm.h>

#include "params.h"

#define HUNDRED_PERCENT (100 * PINDOWN_SIZE_SCALE)

static bool is_word(const char *text, const char *word)
{
	return !strncasecmp(text, word, strlen(word)) && !*skip_spaces(text + strlen(word));
}

/* The bytes in one of the unit, or zero. K, KB and KiB are all 1024. */
static unsigned long unit_bytes(const char *unit)
{
	static const char prefixes[] = "kmgt";
	const char *prefix = strchr(prefixes, tolower(*unit));

	if (is_word(unit, "") || is_word(unit, "b"))
		return 1;
	if (prefix && (is_word(unit + 1, "") || is_word(unit + 1, "b") || is_word(unit + 1, "ib")))
		return 1UL << (10 * (prefix - prefixes + 1));
	return 0;
}

/**
 * pindown_parse_size() - read "512M", "2 GiB", "1.5g", "12.5%" or "unlimited"
 * @text: the size
 * @size: set only on success
 *
 * Return: 0 or -EINVAL.
 */
int pindown_parse_size(const char *text, struct pindown_size *size)
{
	unsigned long whole = 0, fraction = 0, place = PINDOWN_SIZE_SCALE, unit, amount;
	bool percent;

	text = skip_spaces(text);
	if (is_word(text, "unlimited")) {
		*size = (struct pindown_size){ .amount = ULONG_MAX };
		return 0;
	}
	if (!isdigit(*text))
		return -EINVAL;
	for (; isdigit(*text); text++)
		if (check_mul_overflow(whole, 10UL, &whole) ||
		    check_add_overflow(whole, (unsigned long)(*text - '0'), &whole))
			return -EINVAL;
	if (*text == '.') {
		for (text++; isdigit(*text) && place > 1; text++) {
			place /= 10;
			fraction += (*text - '0') * place;
		}
	}

	text = skip_spaces(text);
	percent = is_word(text, "%");
	unit = percent ? PINDOWN_SIZE_SCALE : unit_bytes(text);
	if (!unit || (unit == 1 && place < PINDOWN_SIZE_SCALE) ||
	    check_mul_overflow(whole, unit, &amount) ||
	    check_add_overflow(amount, fraction * unit / PINDOWN_SIZE_SCALE, &amount) ||
	    (percent && amount > HUNDRED_PERCENT))
		return -EINVAL;
	*size = (struct pindown_size){ .amount = amount, .percent = percent };
	return 0;
}

/**
 * pindown_print_size() - write a size so that pindown_parse_size() reads it back
 * @text: room for 32 bytes
 * @size: the size
 *
 * Return: the length of the line.
 */
int pindown_print_size(char *text, const struct pindown_size *size)
{
	unsigned long whole = size->amount / PINDOWN_SIZE_SCALE;
	unsigned long fraction = size->amount % PINDOWN_SIZE_SCALE;

	if (!size->percent)
		return sprintf(text, "%lu\n", size->amount);
	if (!fraction)
		return sprintf(text, "%lu%%\n", whole);
	return sprintf(text, "%lu.%06lu%%\n", whole, fraction);
}

/**
 * pindown_size_in_bytes() - what a size comes to
 * @size: may be changing, which makes the answer wrong for one registration
 * @total_pages: what a percentage refers to
 */
u64 pindown_size_in_bytes(const struct pindown_size *size, unsigned long total_pages)
{
	unsigned long amount = READ_ONCE(size->amount);

	if (!READ_ONCE(size->percent))
		return amount;
	return (total_pages * amount / HUNDRED_PERCENT) << PAGE_SHIFT;
}
