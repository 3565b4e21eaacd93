/* An event's fields, from the table by which the kernel itself lays out its `format`. */
#include <ctype.h>
#include <stdio.h>

#include "proto/abi.h"
#include "vmm/base/error.h"
#include "vmm/linux/events.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MAX_FIELDS UINT8_MAX
#define MAX_TYPE 128
#define MAX_PRINT (64 << 10)

struct raw_field {
	char type[MAX_TYPE];
	const char *name;
	uint32_t offset;
	uint32_t size;
	bool is_signed;
};

struct table_layout {
	uint32_t stride;
	struct field type, name, size, align;
	struct member is_signed;
};

static void make_printable(char *text)
{
	for (; *text; text++)
		if (!isascii(*text) || !isprint(*text))
			*text = isspace((unsigned char)*text) ? ' ' : '?';
}

static int find_layout(const struct kernel *kernel, struct table_layout *out)
{
	const char *name = "trace_event_fields";

	*out = (struct table_layout){ .stride = struct_size(kernel, name),
				      .type = field_find(kernel, name, "type"),
				      .name = field_find(kernel, name, "name"),
				      .size = field_find(kernel, name, "size"),
				      .align = field_find(kernel, name, "align") };
	return struct_member(kernel, name, "is_signed", &out->is_signed);
}

/* `end` is that of the fields before it. */
static bool read_field(struct kernel *kernel, const struct table_layout *layout, gva_t entry,
		       uint32_t end, struct raw_field *out)
{
	uint64_t size = field_read(kernel, entry, layout->size);
	uint64_t align = field_read(kernel, entry, layout->align);

	if (!align || align & (align - 1) || align_up(end, align) + size > EXO_MAX_PAYLOAD ||
	    kernel_read_string(kernel, 0, field_read(kernel, entry, layout->type), out->type,
			       sizeof(out->type)) <= 0)
		return false;
	make_printable(out->type);
	out->name = kernel_read_name(kernel, field_read(kernel, entry, layout->name));
	out->offset = align_up(end, align);
	out->size = size;
	out->is_signed = member_number(kernel, entry, &layout->is_signed);
	return out->name;
}

/* The kernel's types have a struct for the records of each class of events. */
static struct type record_type(const struct kernel *kernel, const struct trace_event *event)
{
	struct type type = { 0 };
	struct symbol symbol;
	char name[MAX_TYPE + 32];

	if (symbol_at(kernel, event_formatter(kernel, event->call, event->tracepoint), &symbol)) {
		snprintf(name, sizeof(name), "struct trace_event_raw_%s",
			 text_behind(symbol.name, "perf_trace_") ?: "");
		type_find(kernel, name, &type);
	}
	return type;
}

/* What is neither text nor made of integers is shown as its bytes. Returns an element's size. */
static uint32_t type_as_array(struct spellings *spellings, const char *text, bool is_signed,
			      struct parameter *out)
{
	char element[MAX_TYPE];
	struct type type;

	snprintf(element, sizeof(element), "%.*s", (int)strcspn(text, "["), text);

	uint32_t size = spelling_type(spellings, element, &type) ? type_size(type) : 0;

	if (!strcmp(element, "char") || !strcmp(element, "const char"))
		out->text = TEXT_STRING;
	if (!spelling_array(spellings, size, is_signed, &out->type))
		spelling_array(spellings, 1, false, &out->type);
	return size;
}

static void type_as_scalar(struct spellings *spellings, const struct raw_field *field,
			   struct parameter *out)
{
	struct type type;

	if ((spelling_type(spellings, field->type, &type) && type_size(type) == field->size) ||
	    spelling_integer(spellings, field->size, field->is_signed, &type))
		parameter_set_type(out, type);
	else
		spelling_array(spellings, 1, false, &out->type);
}

/* Appends its line of the format too. */
static struct parameter describe(struct spellings *spellings, struct type record,
				 const struct raw_field *field, struct buffer *lines)
{
	const char *located = text_behind(field->type, "__data_loc ");
	const char *relative = text_behind(field->type, "__rel_loc ");
	const char *bracket = strchr(field->type, '[');
	struct parameter out = { .name = field->name,
				 .place = PLACE_RECORD,
				 .offset = field->offset };
	struct member member;

	if ((located || relative) && field->size == sizeof(uint32_t)) {
		out.place = located ? PLACE_LOCATED : PLACE_RELATIVE;
		type_as_array(spellings, located ?: relative, field->is_signed, &out);
		buffer_printf(lines, "\tfield:%s %s;", field->type, field->name);
	} else if (bracket) {
		uint32_t element = type_as_array(spellings, field->type, field->is_signed, &out);

		buffer_printf(lines, "\tfield:%.*s %s[%u];", (int)(bracket - field->type),
			      field->type, field->name, field->size / MAX(element, 1));
	} else {
		type_as_scalar(spellings, field, &out);
		buffer_printf(lines, "\tfield:%s %s;", field->type, field->name);
	}
	buffer_printf(lines, "\toffset:%u;\tsize:%u;\tsigned:%d;\n", field->offset, field->size,
		      field->is_signed);
	if (out.place == PLACE_RECORD && type_member(record, field->name, &member) &&
	    member.offset == field->offset && member.size == field->size && !member.bit_size)
		parameter_set_type(&out, member.type);
	out.size = field->size;
	return out;
}

static const char *read_print(struct kernel *kernel, gva_t call)
{
	AUTO_FREE char *text = allocate(MAX_PRINT, 1);

	if (!text)
		return NULL;
	if (kernel_read_string(kernel, 0,
			       member_read(kernel, call, "trace_event_call", "print_fmt"), text,
			       MAX_PRINT) <= 0)
		return "\"\"";
	make_printable(text);
	return name_pool_intern(&kernel->symbols.names, text);
}

static size_t count_fields(const struct kernel *kernel, const struct table_layout *layout,
			   gva_t table)
{
	size_t count = 0;

	while (count <= MAX_FIELDS &&
	       field_read(kernel, table + count * layout->stride, layout->type))
		count++;
	return count;
}

static int add_fields(struct kernel *kernel, struct spellings *spellings,
		      const struct trace_event *event, gva_t table, struct prototype *prototype,
		      size_t count)
{
	struct event_format *format = (struct event_format *)prototype->event;
	struct type record = record_type(kernel, event);
	struct table_layout layout;
	struct raw_field field;
	AUTO_BUFFER lines = { 0 };

	find_layout(kernel, &layout);
	format->size = struct_size(kernel, "trace_entry");
	for (size_t i = 0; i < count; i++) {
		if (!read_field(kernel, &layout, table + i * layout.stride, format->size, &field))
			return error_of(ERROR_UNSUPPORTED,
					"cannot read the fields of the event %s:%s", event->system,
					event->name);
		prototype_append(prototype, describe(spellings, record, &field, &lines));
		format->size = field.offset + field.size;
	}
	format->fields =
		lines.failed ? NULL : name_pool_intern(&kernel->symbols.names, buffer_text(&lines));
	format->print = read_print(kernel, event->call);
	return format->fields && format->print ? 0 : error_set("out of memory");
}

struct prototype *event_prototype(struct kernel *kernel, struct spellings *spellings,
				  const struct trace_event *event)
{
	gva_t class = member_read(kernel, event->call, "trace_event_call", "class");
	gva_t table = member_read(kernel, class, "trace_event_class", "fields_array");
	struct table_layout layout;

	if (find_layout(kernel, &layout))
		return NULL;

	size_t count = count_fields(kernel, &layout, table);

	if (count > MAX_FIELDS) {
		error_of(ERROR_UNSUPPORTED, "the event %s:%s has more than %d fields",
			 event->system, event->name, MAX_FIELDS);
		return NULL;
	}

	/* The format takes the place of one more parameter. */
	_Static_assert(sizeof(struct event_format) <= sizeof(struct parameter), "");
	struct prototype *prototype = prototype_create(kernel, count + 1);

	if (!prototype)
		return NULL;

	struct event_format *format = (struct event_format *)&prototype->parameters[count];

	*format = (struct event_format){ .system = event->system, .name = event->name };
	prototype->event = format;
	prototype->words = EXO_EVENT_WORDS;
	if (!add_fields(kernel, spellings, event, table, prototype, count))
		return prototype;
	free(prototype);
	return NULL;
}
