// SPDX-License-Identifier: GPL-2.0
/* Sizes and times as people type them, in the grammars of the library's parse.cpp. */
#include <linux/ctype.h>
#include <linux/mm.h>

#include "base.h"

#define HUNDRED_PERCENT (100 * PINDOWN_SIZE_SCALE)

/**
 * pindown_is_word() - whether some text is a word, in any case, and then only blanks
 * @text: the text
 * @word: in lower case
 */
bool pindown_is_word(const char *text, const char *word)
{
	return !strncasecmp(text, word, strlen(word)) && !*skip_spaces(text + strlen(word));
}

/* The bytes in one of the unit, or zero. K, KB and KiB are all 1024. */
static unsigned long unit_bytes(const char *unit)
{
	static const char prefixes[] = "kmgt";
	const char *prefix = strchr(prefixes, tolower(*unit));

	if (pindown_is_word(unit, "") || pindown_is_word(unit, "b"))
		return 1;
	if (prefix && (pindown_is_word(unit + 1, "") || pindown_is_word(unit + 1, "b") ||
		       pindown_is_word(unit + 1, "ib")))
		return 1UL << (10 * (prefix - prefixes + 1));
	return 0;
}

static unsigned long unit_ms(const char *unit)
{
	static const struct {
		const char *name;
		unsigned long ms;
	} units[] = {
		{ "", 1 }, { "ms", 1 }, { "s", 1000 }, { "sec", 1000 },
		{ "m", 60000 }, { "min", 60000 }, { "h", 3600000 },
	};
	int i;

	for (i = 0; i < ARRAY_SIZE(units); i++)
		if (pindown_is_word(unit, units[i].name))
			return units[i].ms;
	return 0;
}

struct number {
	unsigned long whole;
	unsigned long fraction;		/* of PINDOWN_SIZE_SCALE */
	bool has_fraction;
};

/* Returns where its unit starts, or NULL. */
static const char *parse_number(const char *text, struct number *number)
{
	unsigned long place = PINDOWN_SIZE_SCALE;

	*number = (struct number){};
	if (!isdigit(*text))
		return NULL;
	for (; isdigit(*text); text++)
		if (check_mul_overflow(number->whole, 10UL, &number->whole) ||
		    check_add_overflow(number->whole, (unsigned long)(*text - '0'), &number->whole))
			return NULL;
	if (*text == '.') {
		for (text++; isdigit(*text) && place > 1; text++) {
			place /= 10;
			number->fraction += (*text - '0') * place;
			number->has_fraction = true;
		}
	}
	return skip_spaces(text);
}

/* Fails on an overflow, an unknown unit, or a fraction whose unit is bytes or milliseconds. */
static bool multiply(const struct number *number, unsigned long unit, unsigned long *product)
{
	return unit && !(unit == 1 && number->has_fraction) &&
	       !check_mul_overflow(number->whole, unit, product) &&
	       !check_add_overflow(*product, number->fraction * unit / PINDOWN_SIZE_SCALE, product);
}

/**
 * pindown_parse_time() - read "30s", "2 min", "1.5h", or a number of milliseconds
 * @text: the time
 * @ms: set only on success
 *
 * Return: 0 or -EINVAL.
 */
int pindown_parse_time(const char *text, unsigned int *ms)
{
	struct number number;
	unsigned long product;

	text = parse_number(skip_spaces(text), &number);
	if (!text || !multiply(&number, unit_ms(text), &product) || product > UINT_MAX)
		return -EINVAL;
	*ms = product;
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
	unsigned long unit, amount;
	struct number number;
	bool percent;

	text = skip_spaces(text);
	if (pindown_is_word(text, "unlimited")) {
		*size = (struct pindown_size){ .amount = ULONG_MAX };
		return 0;
	}
	text = parse_number(text, &number);
	if (!text)
		return -EINVAL;

	percent = pindown_is_word(text, "%");
	unit = percent ? PINDOWN_SIZE_SCALE : unit_bytes(text);
	if (!multiply(&number, unit, &amount) || (percent && amount > HUNDRED_PERCENT))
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
