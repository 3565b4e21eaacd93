/* Version 6 of the format, which every trace-cmd reads: see trace-cmd.dat.v6(5). */
#include "vmm/output/tracedat_header.h"

#include <ctype.h>

#define MAX_FIELDS 5
#define MAX_ENUMERATOR 128

struct field {
	const char *type;
	const char *name;
	size_t offset;
	size_t size;
	bool is_signed;
};

struct layout {
	const char *name;
	enum dat_type type;
	struct field fields[MAX_FIELDS];
	const char *print;
};

#define FIELD(record, member, type, name, is_signed)                                         \
	{ type, name, offsetof(struct record, member), sizeof(((struct record *)0)->member), \
	  is_signed }
#define WORD(record, member) FIELD(record, member, "unsigned long", #member, false)

static const struct field common_fields[] = {
	FIELD(dat_common, type, "unsigned short", "common_type", false),
	FIELD(dat_common, flags, "unsigned char", "common_flags", false),
	FIELD(dat_common, preempt_count, "unsigned char", "common_preempt_count", false),
	FIELD(dat_common, tid, "int", "common_pid", true),
};

static const struct field page_fields[] = {
	{ "u64", "timestamp", 0, 8, false },
	{ "local_t", "commit", 8, 8, true },
	{ "int", "overwrite", 8, 1, true },
	{ "char", "data", 16, PAGES_PAGE_SIZE - 16, false },
};

/* Readers know these by the names of the events and of their fields. */
static const struct layout ftrace_layouts[] = {
	{ "function",
	  DAT_FUNCTION,
	  { WORD(dat_function, ip), WORD(dat_function, parent_ip) },
	  "\"%ps from %ps\", REC->ip, REC->parent_ip" },
	{ "funcgraph_entry",
	  DAT_GRAPH_ENTRY,
	  { WORD(dat_graph_entry, func), FIELD(dat_graph_entry, depth, "int", "depth", true) },
	  "\"%ps depth=%d\", REC->func, REC->depth" },
	{ "funcgraph_exit",
	  DAT_GRAPH_EXIT,
	  { WORD(dat_graph_exit, func), FIELD(dat_graph_exit, depth, "int", "depth", true),
	    FIELD(dat_graph_exit, retval, "long", "retval", true), WORD(dat_graph_exit, calltime),
	    WORD(dat_graph_exit, rettime) },
	  "\"%ps depth=%d retval=%ld\", REC->func, REC->depth, REC->retval" },
	{ "kernel_stack",
	  DAT_STACK,
	  { { "unsigned long", "caller", offsetof(struct dat_words, words), 8, false } },
	  "\"%ps\", REC->caller" },
};

static const struct layout note_layout = {
	"note",
	DAT_NOTE,
	{ { "char", "text[]", offsetof(struct dat_note, text), 0, false } },
	"\"%s\", REC->text",
};

void dat_header_init(struct dat_header *header)
{
	*header = (struct dat_header){
		.symbols.value_size = sizeof(gva_t),
		.tasks.value_size = sizeof(struct dat_task),
		.tracepoints.value_size = sizeof(uint16_t),
	};
}

void dat_header_free(struct dat_header *header)
{
	map_free(&header->symbols);
	map_free(&header->addresses);
	map_free(&header->tasks);
	map_free(&header->tracepoints);
	buffer_free(&header->kallsyms);
	buffer_free(&header->key);
}

static void *get_by_key(struct dat_header *header, struct map *table)
{
	struct buffer *key = &header->key;
	void *value = key->failed ? NULL : map_get(table, key->data, key->size);

	header->failed |= !value;
	return value;
}

gva_t dat_header_symbol(struct dat_header *header, const struct place *place)
{
	struct buffer *key = &header->key;
	gva_t address = place->address, *listed;

	key->size = 0;
	buffer_append(key, &address, sizeof(address));
	place_emit(key, ESCAPE_WORD, place);
	if (place->module) {
		buffer_puts(key, "\t[");
		emit_name(key, ESCAPE_WORD, place->module);
		buffer_putc(key, ']');
	}
	buffer_putc(key, '\n');
	listed = get_by_key(header, &header->symbols);
	if (!listed || *listed)
		return listed ? *listed : 0;
	if (!address || map_find(&header->addresses, &address, sizeof(address)))
		address = header->symbols.entries.count;
	header->failed |= !map_get(&header->addresses, &address, sizeof(address));
	buffer_printf(&header->kallsyms, "%016llx T ", (unsigned long long)address);
	buffer_append(&header->kallsyms, key->data + sizeof(address), key->size - sizeof(address));
	*listed = address;
	return address;
}

static void emit_fields(struct buffer *out, const struct field *fields, size_t count)
{
	for (const struct field *field = fields; field < fields + count && field->name; field++)
		buffer_printf(out, "\tfield:%s %s;\toffset:%zu;\tsize:%zu;\tsigned:%d;\n",
			      field->type, field->name, field->offset, field->size,
			      field->is_signed);
}

static void emit_common_fields(struct buffer *out)
{
	buffer_puts(out, "format:\n");
	emit_fields(out, common_fields, ARRAY_SIZE(common_fields));
	buffer_putc(out, '\n');
}

static void emit_parameters(struct buffer *out, const struct prototype *prototype)
{
	AUTO_BUFFER print = { 0 };
	AUTO_BUFFER arguments = { 0 };
	struct field field = { .offset = offsetof(struct dat_words, words), .size = 8 };

	for (size_t i = 0; i < prototype->count; i++) {
		const struct parameter *parameter = &prototype->parameters[i];

		if (!dat_has_parameter(parameter))
			continue;
		field.name = parameter->name;
		field.is_signed = parameter->is_signed;
		field.type = field.is_signed ? "long" : "unsigned long";
		emit_fields(out, &field, 1);
		field.offset += field.size;
		buffer_printf(&print, "%s%s=", print.size ? " " : "", field.name);
		if (parameter->kind == SCALAR_POINTER)
			buffer_puts(&print, "0x%lx");
		else
			buffer_puts(&print, field.is_signed ? "%ld" : "%lu");
		buffer_printf(&arguments, ", REC->%s", field.name);
	}
	buffer_printf(out, "\nprint fmt: \"%s\"%s\n", buffer_text(&print), buffer_text(&arguments));
	out->failed |= print.failed || arguments.failed;
}

static void emit_word_or_value(struct buffer *out, const struct kernel *kernel, const char *word,
			       size_t length)
{
	char name[MAX_ENUMERATOR] = { 0 };
	int64_t value;

	if (length < sizeof(name) && (isupper(*word) || text_behind(word, "___")))
		memcpy(name, word, length);
	if (kernel && name[0] && enumerator_find(kernel, name, &value, NULL))
		emit_signed(out, value);
	else
		buffer_append(out, word, length);
}

/* The kernel puts in the values of enumerators only late in its boot. */
static void emit_print(struct buffer *out, const struct kernel *kernel, const char *print)
{
	static const char word_characters[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
	bool in_string = false;

	for (const char *at = print; *at;) {
		size_t length = in_string ? 0 : strspn(at, word_characters);

		if (length && (at == print || !strchr(">.", at[-1]))) {
			emit_word_or_value(out, kernel, at, length);
		} else {
			in_string ^= *at == '"';
			length = length ?: 1U + (*at == '\\' && at[1]);
			buffer_append(out, at, length);
		}
		at += length;
	}
}

/* The key is the system's line, and the format without its second line, which holds the type. */
uint16_t dat_header_tracepoint(struct dat_header *header, const struct kernel *kernel,
			       const struct function *function)
{
	const struct event_format *format = function->prototype->event;
	const char *colon = strchr(function->name, ':');
	size_t next = DAT_FIRST_TRACEPOINT + header->tracepoints.entries.count;
	struct buffer *key = &header->key;

	if (next > UINT16_MAX)
		return 0;
	key->size = 0;
	/* Plugins expect the kernel's own fields under its systems. */
	buffer_printf(key, "%s\nname: ", format ? format->system : "tp");
	for (const char *at = colon ? colon + 1 : function->name; *at; at++)
		buffer_append(key, isalnum((unsigned char)*at) ? at : "_", 1);
	buffer_putc(key, '\n');
	emit_common_fields(key);
	if (format) {
		buffer_printf(key, "%s\nprint fmt: ", format->fields);
		emit_print(key, kernel, format->print);
		buffer_putc(key, '\n');
	} else {
		emit_parameters(key, function->prototype);
	}

	uint16_t *type = get_by_key(header, &header->tracepoints);

	if (type && !*type)
		*type = next;
	return type ? *type : 0;
}

static void emit_number(struct buffer *out, uint64_t number, size_t width)
{
	buffer_append(out, &number, width);
}

static void emit_word(struct buffer *out, const char *text)
{
	buffer_append(out, text, strlen(text) + 1);
}

/* Moves `text` to `out`, behind its size. */
static void emit_block(struct buffer *out, struct buffer *text, size_t width)
{
	emit_number(out, text->size, width);
	buffer_append(out, text->data, text->size);
	out->failed |= text->failed;
	text->size = 0;
}

static void emit_layout(struct buffer *out, const struct layout *layout)
{
	AUTO_BUFFER text = { 0 };

	buffer_printf(&text, "name: %s\nID: %d\n", layout->name, layout->type);
	emit_common_fields(&text);
	emit_fields(&text, layout->fields, MAX_FIELDS);
	buffer_printf(&text, "\nprint fmt: %s\n", layout->print);
	emit_block(out, &text, 8);
}

/* With its line feed. */
static size_t line_size(const char *text, size_t size)
{
	return (const char *)memchr(text, '\n', size) + 1 - text;
}

static void emit_format(struct buffer *out, const struct map_entry *entry)
{
	size_t system = line_size(entry->key, entry->key_size);
	size_t name = line_size(entry->key + system, entry->key_size - system);
	AUTO_BUFFER text = { 0 };

	buffer_append(&text, entry->key + system, name);
	buffer_printf(&text, "ID: %u\n", *(const uint16_t *)entry->value);
	buffer_append(&text, entry->key + system + name, entry->key_size - system - name);
	emit_block(out, &text, 8);
}

struct system {
	struct buffer formats;
	uint32_t count;
};

static void emit_systems(struct buffer *out, const struct map *tracepoints)
{
	struct map systems = { .value_size = sizeof(struct system) };

	for (size_t i = 0; i < tracepoints->entries.count; i++) {
		const struct map_entry *entry = tracepoints->entries.items[i];
		struct system *system =
			map_get(&systems, entry->key, line_size(entry->key, entry->key_size) - 1);

		out->failed |= !system;
		if (system) {
			emit_format(&system->formats, entry);
			system->count++;
		}
	}
	emit_number(out, 1 + systems.entries.count, 4);
	emit_word(out, "exotrace");
	emit_number(out, 1, 4);
	emit_layout(out, &note_layout);
	for (size_t i = 0; i < systems.entries.count; i++) {
		struct system *system = map_value(&systems, i);

		buffer_append(out, systems.entries.items[i]->key,
			      systems.entries.items[i]->key_size);
		buffer_putc(out, '\0');
		emit_number(out, system->count, 4);
		buffer_append(out, system->formats.data, system->formats.size);
		out->failed |= system->formats.failed;
		buffer_free(&system->formats);
	}
	map_free(&systems);
}

static void emit_layouts(struct buffer *out, const struct dat_header *header)
{
	AUTO_BUFFER text = { 0 };

	emit_word(out, "header_page");
	emit_fields(&text, page_fields, ARRAY_SIZE(page_fields));
	emit_block(out, &text, 8);
	emit_word(out, "header_event");
	buffer_printf(&text, "\ttype_len : %d bits\n\ttime_delta : %d bits\n\tarray : 32 bits\n",
		      PAGES_LENGTH_BITS, PAGES_STEP_BITS);
	emit_block(out, &text, 8);
	emit_number(out, ARRAY_SIZE(ftrace_layouts), 4);
	for (size_t i = 0; i < ARRAY_SIZE(ftrace_layouts); i++)
		emit_layout(out, &ftrace_layouts[i]);
	emit_systems(out, &header->tracepoints);
}

static void emit_tasks(struct buffer *out, const struct map *tasks)
{
	AUTO_BUFFER text = { 0 };

	for (size_t i = 0; i < tasks->entries.count; i++) {
		const struct dat_task *task = map_value(tasks, i);
		uint64_t key;

		memcpy(&key, tasks->entries.items[i]->key, sizeof(key));
		/* Readers name the idle tasks themselves, and give up at a name that is blank. */
		if (key > INT32_MAX || !task->comm[0])
			continue;
		emit_unsigned(&text, key);
		buffer_putc(&text, ' ');
		emit_comm(&text, task->comm[0] == ' ' ? ESCAPE_WORD : ESCAPE_TEXT, task->comm);
		buffer_putc(&text, '\n');
	}
	emit_block(out, &text, 8);
}

static void emit_cpus(struct buffer *out, const struct pages *pages)
{
	emit_number(out, pages->cpus.count, 4);
	emit_word(out, "flyrecord");

	uint64_t first = align_up(out->size + pages->cpus.count * 16, PAGES_PAGE_SIZE);

	for (uint64_t i = 0, offset = first; i < pages->cpus.count; i++) {
		uint64_t size = pages_size(&pages->cpus.items[i]);

		emit_number(out, offset, 8);
		emit_number(out, size, 8);
		offset += size;
	}
	emit_repeat(out, '\0', first - out->size);
}

void dat_header_emit(const struct dat_header *header, const struct pages *pages, struct buffer *out)
{
	buffer_puts(out, "\x17\x08\x44tracing");
	emit_word(out, "6");
	emit_number(out, 0, 1); /* little-endian */
	emit_number(out, sizeof(gva_t), 1);
	emit_number(out, PAGES_PAGE_SIZE, 4);
	emit_layouts(out, header);
	emit_number(out, header->kallsyms.size, 4);
	buffer_append(out, header->kallsyms.data, header->kallsyms.size);
	emit_number(out, 0, 4); /* no printk formats */
	emit_tasks(out, &header->tasks);
	emit_cpus(out, pages);
	out->failed |= header->failed || header->kallsyms.failed;
}
