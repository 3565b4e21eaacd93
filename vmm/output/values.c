#include "vmm/output/values.h"

#include <bpf/btf.h>

#include "vmm/linux/symbols.h"

/* Hostile types can nest without end, and unions of unions have more parts than bytes. */
#define MAX_NESTING 24
#define MAX_PARTS (2 * VALUE_MAX_OBJECT)

/* Unsigned numbers from here on are addresses or masks rather than sizes or times. */
#define TEXT_HEX_FROM (1ULL << 48)

struct walk {
	struct buffer *out;
	const struct kernel *kernel;
	const char *name; /* of the value, or NULL */
	bool json;
	bool first;
	unsigned int nesting;
	unsigned int parts;
};

static void emit_value(struct walk *walk, const struct value *value);

bool value_next_frame(const struct value *stack, size_t *offset, const char **name, size_t *length)
{
	if (*offset >= stack->size)
		return false;
	*name = (const char *)stack->bytes + *offset;
	*length = strnlen(*name, stack->size - *offset);
	*offset += *length + 1;
	return true;
}

static void emit_string(struct buffer *out, enum escape escape, const struct value *value)
{
	emit_escaped(out, escape, value->bytes, value->size);
	if (value->truncated)
		buffer_puts(out, ELLIPSIS);
}

static void emit_frames(struct buffer *out, enum escape escape, const struct value *stack,
			const char *separator)
{
	const char *name;
	size_t length;

	for (size_t offset = 0; value_next_frame(stack, &offset, &name, &length);) {
		if (name != stack->bytes)
			buffer_puts(out, separator);
		emit_escaped(out, escape, name, length);
	}
}

static bool emit_part(void *context, const char *name, const struct value *part)
{
	static const char reason[] = "too large to show";
	static const struct value cut = { VALUE_ERROR, .size = sizeof(reason) - 1,
					  .bytes = reason };
	struct walk *walk = context;
	bool fits = ++walk->parts <= MAX_PARTS && walk->nesting <= MAX_NESTING;

	if (!walk->first)
		buffer_puts(walk->out, walk->json ? "," : ", ");
	if (name && walk->json) {
		emit_json_string(walk->out, name);
		buffer_putc(walk->out, ':');
	} else if (name) {
		emit_name(walk->out, ESCAPE_TEXT, name);
		buffer_putc(walk->out, '=');
	}
	walk->name = name;
	emit_value(walk, fits ? part : &cut);
	walk->first = false;
	return fits;
}

static void emit_object(struct walk *walk, const struct value *object)
{
	bool array = value_is_array(object);

	buffer_putc(walk->out, array ? '[' : '{');
	walk->first = true;
	walk->nesting++;
	value_each_part(object, emit_part, walk);
	walk->nesting--;
	buffer_putc(walk->out, array ? ']' : '}');
}

static void emit_json(struct walk *walk, const struct value *value)
{
	struct buffer *out = walk->out;

	switch (value->kind) {
	case VALUE_ENUM:
		emit_json_string(out, value_enumerator(value));
		break;
	case VALUE_SIGNED:
		emit_json_integer(out, (int64_t)value->bits);
		break;
	case VALUE_UNSIGNED:
		emit_json_unsigned(out, value->bits);
		break;
	case VALUE_BOOL:
		buffer_puts(out, value->bits ? "true" : "false");
		break;
	case VALUE_POINTER:
		emit_json_address(out, value->bits);
		break;
	case VALUE_WIDE:
		buffer_putc(out, '"');
		value_print_wide(out, value);
		buffer_putc(out, '"');
		break;
	case VALUE_STRING:
		buffer_putc(out, '"');
		emit_string(out, ESCAPE_JSON, value);
		buffer_putc(out, '"');
		break;
	case VALUE_OBJECT:
		emit_object(walk, value);
		break;
	case VALUE_STACK:
		buffer_puts(out, value->size ? "[\"" : "[");
		emit_frames(out, ESCAPE_JSON, value, "\",\"");
		buffer_puts(out, value->size ? "\"]" : "]");
		break;
	case VALUE_ERROR:
		buffer_puts(out, "{\"error\":\"");
		emit_string(out, ESCAPE_JSON, value);
		buffer_puts(out, "\"}");
		break;
	}
}

static bool points_to_symbol(const struct kernel *kernel, gva_t pointer, struct symbol *out)
{
	return kernel && (int64_t)pointer < 0 && symbol_at(kernel, pointer, out) &&
	       out->address == pointer;
}

bool value_is_bare_address(const struct kernel *kernel, const struct value *value)
{
	struct symbol symbol;

	return value->kind == VALUE_POINTER && value->bits && !value_errno(value) &&
	       !points_to_symbol(kernel, value->bits, &symbol);
}

static void emit_text_pointer(struct walk *walk, const struct value *value)
{
	const char *error = errno_name(value_errno(value));
	struct symbol symbol;

	if (!value->bits) {
		buffer_puts(walk->out, "NULL");
	} else if (value_errno(value) && error) {
		buffer_printf(walk->out, "ERR_PTR(-%s)", error);
	} else if (points_to_symbol(walk->kernel, value->bits, &symbol)) {
		buffer_putc(walk->out, '&');
		emit_name(walk->out, ESCAPE_TEXT, symbol.name);
	} else {
		emit_hex(walk->out, value->bits);
	}
}

static const char *name_of_type(struct type type)
{
	const struct btf_type *found = type.btf ? btf__type_by_id(type.btf, type.id) : NULL;
	const char *name = found ? btf__name_by_offset(type.btf, found->name_off) : NULL;

	return name ? name : "";
}

static bool names_bits(const char *name)
{
	return name && (strstr(name, "flags") || strstr(name, "mask") || strstr(name, "addr") ||
			!strcmp(name, "gfp_t") || !strcmp(name, "fmode_t"));
}

/* For one that is not negative. The base is the one in which people think of such a number. */
static void emit_text_number(const struct walk *walk, const struct value *value)
{
	const char *type = value->bits > 7 ? name_of_type(value->type) : "";

	if (!strcmp(type, "umode_t"))
		buffer_printf(walk->out, "0%llo", (unsigned long long)value->bits);
	else if ((value->bits >= TEXT_HEX_FROM && value->kind == VALUE_UNSIGNED) ||
		 (value->bits > 9 && (names_bits(type) || names_bits(walk->name))))
		emit_hex(walk->out, value->bits);
	else
		emit_unsigned(walk->out, value->bits);
}

static void emit_text(struct walk *walk, const struct value *value)
{
	struct buffer *out = walk->out;

	switch (value->kind) {
	case VALUE_ENUM:
		emit_name(out, ESCAPE_TEXT, value_enumerator(value));
		break;
	case VALUE_SIGNED:
	case VALUE_UNSIGNED:
		if (value->kind == VALUE_SIGNED && (int64_t)value->bits < 0)
			emit_signed(out, (int64_t)value->bits);
		else
			emit_text_number(walk, value);
		break;
	case VALUE_BOOL:
		buffer_puts(out, value->bits ? "true" : "false");
		break;
	case VALUE_POINTER:
		emit_text_pointer(walk, value);
		break;
	case VALUE_WIDE:
		value_print_wide(out, value);
		break;
	case VALUE_STRING:
		buffer_putc(out, '"');
		emit_escaped(out, ESCAPE_QUOTED, value->bytes, value->size);
		buffer_puts(out, value->truncated ? "\"..." : "\"");
		break;
	case VALUE_OBJECT:
		emit_object(walk, value);
		break;
	case VALUE_STACK:
		emit_frames(out, ESCAPE_WORD, value, " <- ");
		break;
	case VALUE_ERROR:
		buffer_puts(out, "<error: ");
		emit_string(out, ESCAPE_TEXT, value);
		buffer_putc(out, '>');
		break;
	}
}

static void emit_value(struct walk *walk, const struct value *value)
{
	struct value plain = *value;

	if (value->kind == VALUE_ENUM && !value_enumerator(value))
		plain.kind =
			value_shape_of(value->type, NULL).is_signed ? VALUE_SIGNED : VALUE_UNSIGNED;
	if (walk->json)
		emit_json(walk, &plain);
	else
		emit_text(walk, &plain);
}

void value_emit_json(struct buffer *out, const struct value *value)
{
	emit_value(&(struct walk){ .out = out, .json = true }, value);
}

void value_emit_text(struct buffer *out, const struct kernel *kernel, const struct value *value)
{
	emit_value(&(struct walk){ .out = out, .kernel = kernel }, value);
}

void value_emit_named(struct buffer *out, const struct kernel *kernel, const char *name,
		      const struct value *value)
{
	emit_name(out, ESCAPE_TEXT, name);
	buffer_putc(out, '=');
	emit_value(&(struct walk){ .out = out, .kernel = kernel, .name = name }, value);
}

void value_emit_key(struct buffer *out, enum escape escape, const struct value *value)
{
	AUTO_BUFFER text = { 0 };

	if (value->kind == VALUE_STRING) {
		emit_string(out, escape, value);
	} else if (value->kind == VALUE_UNSIGNED) {
		emit_unsigned(out, value->bits);
	} else if (escape == ESCAPE_WORD) {
		value_emit_text(&text, NULL, value);
		emit_escaped(out, escape, text.data, text.size);
		out->failed |= text.failed;
	} else {
		value_emit_text(out, NULL, value);
	}
}

__int128 bucket_min(size_t bucket)
{
	if (bucket < 2)
		return bucket ? 0 : INT64_MIN;
	return (__int128)1 << (bucket - 2);
}

__int128 bucket_max(size_t bucket)
{
	return bucket_min(bucket + 1) - 1;
}

bool tracer_measures_time(const struct tracer_info *tracer)
{
	const char *text = tracer->spec.hist ? tracer->spec.hist : "";

	text += strspn(text, " \t$");
	if (strncmp(text, "duration", strlen("duration")) != 0)
		return false;
	text += strlen("duration");
	return !text[strspn(text, " \t")];
}
