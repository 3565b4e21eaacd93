#include "vmm/base/flags.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "vmm/base/error.h"

/* Leaves room to add a time to the clock. */
#define LARGEST_QUANTITY (1ULL << 62)

struct unit {
	const char *names;
	uint64_t factor;
};

static const struct unit size_units[] = {
	{ "|b", 1 },
	{ "k|kb|ki|kib", 1ULL << 10 },
	{ "m|mb|mi|mib", 1ULL << 20 },
	{ "g|gb|gi|gib", 1ULL << 30 },
	{ "t|tb|ti|tib", 1ULL << 40 },
	{ 0 },
};

static const struct unit time_units[] = {
	{ "ns", 1 },
	{ "us", NS_PER_US },
	{ "ms|msec", NS_PER_MS },
	{ "|s|sec|secs|second|seconds", NS_PER_SECOND },
	{ "m|min|mins|minute|minutes", 60 * NS_PER_SECOND },
	{ "h|hr|hour|hours", 3600 * NS_PER_SECOND },
	{ "d|day|days", 86400 * NS_PER_SECOND },
	{ 0 },
};

bool flags_next(struct flags *flags)
{
	const char *word = *flags->rest;
	size_t length = 0;

	if (!word)
		return false;
	flags->rest++;
	flags->word = word;
	flags->attached = NULL;
	if (word[0] == '-' && word[1])
		length = strcspn(word, "=");
	if (length && word[length])
		flags->attached = word + length + 1;
	snprintf(flags->name, sizeof(flags->name), "%.*s", (int)length, word);
	return true;
}

bool flags_is(const struct flags *flags, const char *name)
{
	return !strcmp(flags->name, name);
}

/* Values such as -ENOMEM and "-- single" begin with dashes too. */
static bool looks_like_flag(const char *word)
{
	return (!strncmp(word, "--", 2) && isalpha((unsigned char)word[2])) || !strcmp(word, "-o");
}

const char *flags_value(struct flags *flags)
{
	const char *next = *flags->rest;

	if (flags->attached)
		return flags->attached;
	if (next && !looks_like_flag(next))
		return *flags->rest++;
	if (next)
		error_of(ERROR_USAGE, "%s needs a value, but %s follows it", flags->name, next);
	else
		error_of(ERROR_USAGE, "%s needs a value", flags->name);
	return NULL;
}

int flags_no_value(const struct flags *flags)
{
	return flags->attached ? error_of(ERROR_USAGE, "%s takes no value", flags->name) : 0;
}

int flags_unknown(const struct flags *flags, struct nearest *nearest)
{
	if (!flags->name[0])
		return error_of(
			ERROR_USAGE,
			"unexpected argument '%s'; quote patterns and expressions, and join the items of a list with commas",
			flags->word);
	for (const struct spec_field *field = spec_fields; field->key; field++)
		if (field->flag)
			nearest_offer(nearest, field->flag);
	return error_of(ERROR_USAGE, "unknown flag %s%s; see --help", flags->name,
			nearest_text(nearest));
}

int flags_tracer(struct flags *flags, struct flags_tracers *tracers)
{
	const struct spec_field *field = spec_fields;
	const char *value = "";

	while (field->key && !(field->flag && flags_is(flags, field->flag)))
		field++;
	if (!field->key)
		return 0;
	if (field == spec_fields && vector_push(&tracers->list, (struct spec){ 0 }))
		return -1;
	if (!tracers->list.count)
		return error_of(ERROR_USAGE, "%s belongs to a tracer: put it after a --trace",
				flags->name);
	if (field->kind != SPEC_SWITCH)
		value = flags_value(flags);
	else if (flags_no_value(flags))
		return -1;
	if (!value || flags_set(&tracers->list.items[tracers->list.count - 1], field, value))
		return -1;
	return 1;
}

int flags_tracers_finish(struct flags_tracers *tracers)
{
	struct spec_problem problem = { 0 };

	for (size_t i = 0; i < tracers->list.count; i++)
		if (!spec_finish(&tracers->list.items[i], &problem))
			return error_of(ERROR_USAGE, "%s", problem.text);
	return 0;
}

void flags_tracers_free(struct flags_tracers *tracers)
{
	for (size_t i = 0; i < tracers->list.count; i++)
		spec_free(&tracers->list.items[i]);
	free(tracers->list.items);
	*tracers = (struct flags_tracers){ 0 };
}

static int find_word(const char *words, const char *text, size_t length)
{
	for (int index = 0;; index++) {
		size_t size = strcspn(words, "|");

		if (size == length && !strncasecmp(words, text, length))
			return index;
		if (!words[size])
			return -1;
		words += size + 1;
	}
}

int flags_choice(const char *flag, const char *text, const char *choices)
{
	int index = find_word(choices, text, strlen(text));

	if (index < 0)
		return error_of(ERROR_USAGE, "%s takes %s, not '%s'", flag, choices, text);
	return index;
}

static const char *skip_space(const char *text)
{
	return text + strspn(text, " \t\r\n");
}

int flags_number(const char *flag, const char *text, uint64_t least, uint64_t most, uint64_t *out)
{
	char *end;

	errno = 0;
	*out = strtoull(text, &end, 10);
	if (!isdigit((unsigned char)*skip_space(text)) || errno || *skip_space(end) ||
	    *out < least || *out > most)
		return error_of(ERROR_USAGE,
				"%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
				flag, least, most, text);
	return 0;
}

/* Reads a decimal number and its unit. Returns where they end, or NULL. */
static const char *read_quantity(const char *text, const struct unit *unit, uint64_t *out)
{
	unsigned __int128 digits = 0, divisor = 1;
	size_t count = 0, length = 0;
	bool fraction = false;

	for (text = skip_space(text); isdigit((unsigned char)*text) || *text == '.'; text++) {
		if (*text == '.' ? fraction : ++count > 20)
			return NULL;
		if (fraction)
			divisor *= 10;
		if (*text == '.')
			fraction = true;
		else
			digits = digits * 10 + (*text - '0');
	}
	text = skip_space(text);
	while (isalpha((unsigned char)text[length]))
		length++;
	while (unit->names && find_word(unit->names, text, length) < 0)
		unit++;
	if (!count || !unit->names || digits * unit->factor / divisor > LARGEST_QUANTITY)
		return NULL;
	*out = (uint64_t)(digits * unit->factor / divisor);
	return skip_space(text + length);
}

int flags_size(const char *flag, const char *text, uint64_t *out)
{
	const char *end = read_quantity(text, size_units, out);

	if (!end || *end || !*out)
		return error_of(ERROR_USAGE,
				"%s takes a size above 0, such as 512K, 64M or 1.5G, not '%s'",
				flag, text);
	return 0;
}

int flags_time(const char *flag, const char *text, uint64_t *out)
{
	const char *end = text;

	*out = 0;
	while (end && *end && *out <= LARGEST_QUANTITY) {
		const char *start = end;
		uint64_t part = 0;

		end = read_quantity(start, time_units, &part);
		*out += part;
		/* Only a lone number may go without a unit: the 30 of "1h30" could be either. */
		if (end && (start != text || *end) && start + strspn(start, "0123456789. ") >= end)
			end = NULL;
	}
	if (!end || !*out || *out > LARGEST_QUANTITY)
		return error_of(ERROR_USAGE,
				"%s takes a time above 0, such as 500ms, 30s or 1h30m, not '%s'",
				flag, text);
	return 0;
}
