#include "vmm/linux/event_text.h"

#include "vmm/base/error.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/live_list.h"

#define MAX_FIELDS 255
#define MAX_FIELD_SIZE 128
#define MAX_NAME 256
#define MAX_PRINT (64 << 10)
#define MAX_COMMON 1024

struct event_texts {
	struct reader reader;
	struct field id, class, print, data; /* of the call */
	struct field fields; /* of its class */
	struct field number, enter_fields; /* of a system call's metadata */
	/* Of a field: */
	struct field link, name, type, offset, size, length;
	struct member is_signed;
	uint32_t field_size;
	char common[MAX_COMMON];
};

/* Those of struct trace_entry, to which some kernels add their own. */
static void describe_common(const struct kernel *kernel, struct buffer *out)
{
	struct type entry = { 0 };

	type_find(kernel, "struct trace_entry", &entry);
	for (size_t i = 0; i < btf_vlen(type_record(entry)); i++) {
		const char *name = type_string(entry, btf_members(type_record(entry))[i].name_off);
		struct field field = field_find(kernel, "trace_entry", name);
		const char *narrow = field.size == 1 ? "unsigned char" : "unsigned short";
		bool is_int = field.size == sizeof(int32_t);

		buffer_printf(out, "\tfield:%s common_%s;\toffset:%u;\tsize:%u;\tsigned:%d;\n",
			      is_int ? "int" : narrow, name, field.offset, field.size, is_int);
	}
}

static bool find_field_layout(const struct kernel *kernel, struct event_texts *texts)
{
	const char *name = "ftrace_event_field";
	uint32_t size = texts->field_size = struct_size(kernel, name);

	texts->link = field_find(kernel, name, "link.prev");
	texts->name = field_find(kernel, name, "name");
	texts->type = field_find(kernel, name, "type");
	texts->offset = field_find(kernel, name, "offset");
	texts->size = field_find(kernel, name, "size");
	texts->length = field_find(kernel, name, "len");
	return size <= MAX_FIELD_SIZE && texts->link.offset == sizeof(gva_t) &&
	       field_fits(texts->link, size) && field_fits(texts->name, size) &&
	       field_fits(texts->type, size) && field_fits(texts->offset, size) &&
	       field_fits(texts->size, size) &&
	       (!texts->length.size || field_fits(texts->length, size)) &&
	       !struct_member(kernel, name, "is_signed", &texts->is_signed) &&
	       texts->is_signed.offset < size && texts->is_signed.bit_offset < 8;
}

struct event_texts *event_texts_open(const struct kernel *kernel)
{
	struct event_texts *texts = allocate(1, sizeof(*texts));
	AUTO_BUFFER common = { 0 };

	if (!texts)
		return NULL;
	texts->reader.kernel = kernel;
	texts->id = field_find(kernel, "trace_event_call", "event.type");
	texts->class = field_find(kernel, "trace_event_call", "class");
	texts->print = field_find(kernel, "trace_event_call", "print_fmt");
	texts->data = field_find(kernel, "trace_event_call", "data");
	texts->fields = field_find(kernel, "trace_event_class", "fields");
	texts->number = field_find(kernel, "syscall_metadata", "syscall_nr");
	texts->enter_fields = field_find(kernel, "syscall_metadata", "enter_fields");
	describe_common(kernel, &common);
	if (find_field_layout(kernel, texts) && texts->id.size && texts->fields.size &&
	    common.size && common.size < MAX_COMMON) {
		memcpy(texts->common, common.data, common.size);
		return texts;
	}
	free(texts);
	error_of(ERROR_UNSUPPORTED, "the guest's trace events are in no known form");
	return NULL;
}

uint32_t event_id(struct event_texts *texts, const struct trace_event *event)
{
	return reader_field(&texts->reader, event->call, texts->id);
}

static gva_t metadata_of(struct event_texts *texts, const struct trace_event *event)
{
	return reader_field(&texts->reader, event->call, texts->data);
}

int32_t event_syscall(struct event_texts *texts, const struct trace_event *event)
{
	if (event->tracepoint || !texts->number.size)
		return -1;
	return (int32_t)reader_field(&texts->reader, metadata_of(texts, event), texts->number);
}

/* An array's length goes behind the name. Older kernels have only the text of its declaration. */
static int describe_field(struct event_texts *texts, const uint8_t *copy, struct buffer *out)
{
	AUTO_BUFFER type = { 0 };

	if (reader_append_string(&texts->reader, field_get(copy, texts->type), MAX_NAME, &type))
		return -1;

	const char *text = buffer_text(&type);
	const char *bracket = text_behind(text, "__data_loc") ? NULL : strchr(text, '[');
	uint64_t length = field_get(copy, texts->length);

	buffer_puts(out, "\tfield:");
	buffer_append(out, text, bracket ? (size_t)(bracket - text) : type.size);
	buffer_putc(out, ' ');
	if (reader_append_string(&texts->reader, field_get(copy, texts->name), MAX_NAME, out))
		return -1;
	if (bracket && length)
		buffer_printf(out, "[%d]", (int)length);
	else if (bracket)
		buffer_puts(out, texts->length.size ? "[]" : bracket);
	buffer_printf(out, ";\toffset:%u;\tsize:%u;\tsigned:%d;\n",
		      (uint32_t)field_get(copy, texts->offset),
		      (uint32_t)field_get(copy, texts->size),
		      copy[texts->is_signed.offset] >> texts->is_signed.bit_offset & 1);
	return 0;
}

/* The list has the last field first. */
static int describe_fields(struct event_texts *texts, gva_t head, struct buffer *out)
{
	gva_t node = reader_field(&texts->reader, head, texts->link);
	uint8_t copy[MAX_FIELD_SIZE];

	for (size_t i = 0; node != head; i++, node = field_get(copy, texts->link)) {
		if (i == MAX_FIELDS)
			return error_set("it has more than %d fields", MAX_FIELDS);
		reader_meet_slab(&texts->reader, node);
		if (reader_read(&texts->reader, node, copy, texts->field_size) ||
		    describe_field(texts, copy, out))
			return -1;
	}
	return 0;
}

int event_text(struct event_texts *texts, const struct trace_event *event, struct buffer *out)
{
	struct reader *reader = &texts->reader;
	gva_t head = reader_field(reader, event->call, texts->class) + texts->fields.offset;

	if (!event->tracepoint && text_behind(event->name, "sys_enter_"))
		head = metadata_of(texts, event) + texts->enter_fields.offset;
	buffer_printf(out, "name: %s\nID: %u\nformat:\n%s\n", event->name, event_id(texts, event),
		      texts->common);
	if (describe_fields(texts, head, out))
		return -1;
	buffer_puts(out, "\nprint fmt: ");
	if (reader_append_string(reader, reader_field(reader, event->call, texts->print), MAX_PRINT,
				 out))
		return -1;
	buffer_putc(out, '\n');
	return 0;
}
