#include "proto/spec.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/probe.h"

#define MOST_PATTERNS 65536
#define MOST_KEYS 64

#define AT(member) offsetof(struct spec, member)

const struct spec_field spec_fields[] = {
	{ "--trace", "functions", SPEC_LIST, AT(functions) },
	{ "--exclude", "exclude", SPEC_LIST, AT(exclude) },
	{ "--name", "name", SPEC_TEXT, AT(name) },
	{ "--ret", "ret", SPEC_SWITCH, AT(ret) },
	{ "--graph", "graph", SPEC_LIST, AT(graph) },
	{ "--depth", "depth", SPEC_NUMBER, AT(depth) },
	{ "--if", "if", SPEC_TEXT, AT(condition) },
	{ "--show", "show", SPEC_LIST, AT(show) },
	{ "--stack", "stack", SPEC_SWITCH, AT(stack) },
	{ "--count", "count", SPEC_SWITCH, AT(count) },
	{ "--hist", "hist", SPEC_TEXT, AT(hist) },
	{ "--by", "by", SPEC_LIST, AT(by) },
	{ "--override", "override", SPEC_TEXT, AT(override) },
	{ "--redirect", "redirect", SPEC_TEXT, AT(redirect) },
	{ "--handler", "handler", SPEC_TEXT, AT(handler) },
	{ "--limit", "limit", SPEC_NUMBER, AT(limit) },
	{ "--via", "via", SPEC_VIA, AT(via) },
	{ NULL, "keep", SPEC_SWITCH, AT(keep) },
	{ NULL, "private", SPEC_SWITCH, AT(is_private) },
	{ 0 },
};

static const struct conflict {
	size_t first, second;
	const char *remedy;
} conflicts[] = {
	{ AT(count), AT(hist), "a histogram has its count already" },
	{ AT(override), AT(redirect), "a call can have only one outcome" },
	{ AT(graph), AT(count), "use one tracer for the tree and one for the count" },
	{ AT(graph), AT(hist), "use one tracer for the tree and one for the histogram" },
	{ AT(graph), AT(by), "use one tracer for the tree and one for the table" },
	{ AT(show), AT(count), "a table lists no calls; make the value one of its keys" },
	{ AT(show), AT(hist), "a table lists no calls; make the value one of its keys" },
	{ AT(show), AT(by), "a table lists no calls; make the value one of its keys" },
};

__attribute__((format(printf, 2, 3))) static bool refuse(struct spec_problem *problem,
							 const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(problem->text, sizeof(problem->text), format, arguments);
	va_end(arguments);
	return false;
}

static const struct spec_field *field_at(size_t offset)
{
	const struct spec_field *field = spec_fields;

	while (field->offset != offset)
		field++;
	return field;
}

static const char *name_at(size_t offset, const struct spec_problem *problem)
{
	const struct spec_field *field = field_at(offset);

	return problem->keys || !field->flag ? field->key : field->flag;
}

static bool list_append(struct spec_list *list, const char *text, size_t length)
{
	char **items = reallocarray(list->items, list->count + 1, sizeof(*items));

	if (!items)
		return false;
	list->items = items;
	items[list->count] = strndup(text, length);
	if (!items[list->count])
		return false;
	list->count++;
	return true;
}

static bool copy_field(struct spec *to, const struct spec *from, const struct spec_field *field)
{
	if (field->kind == SPEC_TEXT) {
		const char *text = *(char **)spec_member(from, field);
		char **copy = (char **)spec_member(to, field);

		*copy = text ? strdup(text) : NULL;
		return !text || *copy;
	}
	if (field->kind != SPEC_LIST)
		return true;

	const struct spec_list *list = spec_member(from, field);
	struct spec_list *copy = spec_member(to, field);

	*copy = (struct spec_list){ 0 };
	for (size_t i = 0; i < list->count; i++)
		if (!list_append(copy, list->items[i], strlen(list->items[i])))
			return false;
	return true;
}

bool spec_copy(struct spec *to, const struct spec *from)
{
	bool whole = true;

	*to = *from;
	/* Goes on after a failure, so that no pointer into `from` is left to be freed. */
	for (const struct spec_field *field = spec_fields; field->key; field++)
		whole &= copy_field(to, from, field);
	if (!whole)
		spec_free(to);
	return whole;
}

void spec_free(struct spec *spec)
{
	for (const struct spec_field *field = spec_fields; field->key; field++) {
		if (field->kind == SPEC_TEXT)
			free(*(char **)spec_member(spec, field));
		if (field->kind != SPEC_LIST)
			continue;

		struct spec_list *list = spec_member(spec, field);

		for (size_t i = 0; i < list->count; i++)
			free(list->items[i]);
		free((void *)list->items);
	}
	*spec = (struct spec){ 0 };
}

bool spec_has(const struct spec *spec, const struct spec_field *field)
{
	const void *member = spec_member(spec, field);

	switch (field->kind) {
	case SPEC_LIST:
		return ((const struct spec_list *)member)->count;
	case SPEC_TEXT:
		return *(char *const *)member;
	case SPEC_NUMBER:
		return *(const uint64_t *)member;
	case SPEC_SWITCH:
		return *(const bool *)member;
	case SPEC_VIA:
		return spec->via != SPEC_VIA_AUTO;
	}
	return false;
}

const char *spec_via_name(enum spec_via via)
{
	if (via == SPEC_VIA_AUTO)
		return NULL;
	return via == SPEC_VIA_RING ? "ring" : "hypercall";
}

/* A line break separates too, so that "$(cat FILE)" is a list. */
static size_t item_length(const char *text)
{
	size_t length = 0, depth = 0;
	char quote = 0;

	for (; text[length]; length++) {
		char character = text[length];

		if (character == '\\' && text[length + 1])
			length++;
		else if (quote)
			quote = (char)(character == quote ? 0 : quote);
		else if (character == '"' || character == '\'')
			quote = character;
		else if (strchr("([{", character))
			depth++;
		else if (strchr(")]}", character) && depth)
			depth--;
		else if (strchr(",\r\n", character) && !depth)
			break;
	}
	return length;
}

static const char *skip_blanks(const char *text)
{
	for (;;) {
		if (isspace((unsigned char)*text))
			text++;
		else if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
			text += strlen(BYTE_ORDER_MARK);
		else
			return text;
	}
}

static bool list_holds(const struct spec_list *list, const char *text, size_t length)
{
	for (size_t i = 0; i < list->count; i++)
		if (!strncmp(list->items[i], text, length) && !list->items[i][length])
			return true;
	return false;
}

/* With `distinct`, an item that is there already is left out: outputs use items as keys. */
static bool set_list(struct spec_list *list, bool distinct, const char *name, const char *text,
		     struct spec_problem *problem)
{
	size_t most = distinct ? MOST_KEYS : MOST_PATTERNS;
	bool any = false;

	while (*text) {
		text = skip_blanks(text);

		size_t whole = item_length(text), length = whole;
		const char *item = text;

		text += whole + (text[whole] != 0);
		while (length && isspace((unsigned char)item[length - 1]))
			length--;
		any |= length > 0;
		if (!length || (distinct && list_holds(list, item, length)))
			continue;
		if (list->count == most)
			return refuse(problem, "%s takes at most %zu items", name, most);
		if (!list_append(list, item, length))
			return refuse(problem, "out of memory");
	}
	return any || refuse(problem, "%s is empty", name);
}

static bool set_number(uint64_t *number, const char *name, const char *text,
		       struct spec_problem *problem)
{
	char *end;

	errno = 0;

	long long value = strtoll(text, &end, 10);

	end += strspn(end, " \t\r\n");
	if (errno || *end || value < 1)
		return refuse(problem, "%s takes a whole number from 1 to 2^63 - 1, not '%.60s'",
			      name, text);
	*number = value;
	return true;
}

static bool set_text(char **member, const char *name, const char *text,
		     struct spec_problem *problem)
{
	if (!text[strspn(text, " \t\r\n")])
		return refuse(problem, "%s is empty", name);
	*member = strdup(text);
	return *member || refuse(problem, "out of memory");
}

static bool set_via(struct spec *spec, const char *name, const char *text,
		    struct spec_problem *problem)
{
	for (enum spec_via via = SPEC_VIA_RING; via <= SPEC_VIA_HYPERCALL; via++)
		if (!strcmp(text, spec_via_name(via)))
			spec->via = via;
	return spec->via || refuse(problem, "%s takes ring or hypercall, not '%.60s'", name, text);
}

static bool set_patterns(struct spec_list *list, const char *name, const char *text,
			 struct spec_problem *problem)
{
	size_t first = list->count;
	struct probe probe;

	if (!set_list(list, false, name, text, problem))
		return false;
	for (size_t i = first; i < list->count; i++)
		if (!probe_parse(&probe, list->items[i], problem))
			return false;
	return true;
}

bool spec_set(struct spec *spec, const struct spec_field *field, const char *text,
	      struct spec_problem *problem)
{
	const char *name = name_at(field->offset, problem);
	void *member = spec_member(spec, field);

	if (field->kind != SPEC_LIST && spec_has(spec, field))
		return refuse(problem, "%s is given twice for one tracer%s", name,
			      field->offset == AT(condition) ? "; join conditions with &&" : "");
	switch (field->kind) {
	case SPEC_LIST:
		if (member == &spec->show || member == &spec->by)
			return set_list(member, true, name, text, problem);
		return set_patterns(member, name, text, problem);
	case SPEC_TEXT:
		return set_text((char **)member, name, text, problem);
	case SPEC_NUMBER:
		return set_number(member, name, text, problem);
	case SPEC_VIA:
		return set_via(spec, name, text, problem);
	case SPEC_SWITCH:
		*(bool *)member = true;
	}
	return true;
}

/* A system call's result is for a list, which a handler takes the place of. */
static bool names_returns(const struct spec *spec, struct spec_problem *problem)
{
	const struct spec_list *patterns = &spec->functions;
	struct probe probe;

	for (size_t i = 0; i < patterns->count; i++)
		if (probe_parse(&probe, patterns->items[i], problem) && probe.returns &&
		    !(probe.kind == PROBE_SYSCALL && spec->handler))
			return true;
	return false;
}

bool spec_finish(struct spec *spec, struct spec_problem *problem)
{
	if (!spec->functions.count)
		return refuse(problem, "a tracer needs %s", name_at(AT(functions), problem));
	for (size_t i = 0; i < sizeof(conflicts) / sizeof(conflicts[0]); i++) {
		const struct conflict *pair = &conflicts[i];

		if (spec_has(spec, field_at(pair->first)) && spec_has(spec, field_at(pair->second)))
			return refuse(problem, "%s and %s cannot be in one tracer: %s",
				      name_at(pair->first, problem), name_at(pair->second, problem),
				      pair->remedy);
	}
	if (spec->depth && !spec->graph.count)
		return refuse(problem, "%s limits a call tree, so it needs %s",
			      name_at(AT(depth), problem), name_at(AT(graph), problem));
	if (spec->override && spec->via == SPEC_VIA_RING)
		return refuse(problem, "%s has to stop the call, which a ring cannot; leave out %s",
			      name_at(AT(override), problem), name_at(AT(via), problem));
	if (spec->by.count && !spec->hist)
		spec->count = true;
	spec->ret |= names_returns(spec, problem);
	return true;
}
