/*
 * A tool is built for the host's CPU, and gets registers in the host's layout. If the guest has
 * another CPU, its types get a second struct for those, and CO-RE takes the one that has the
 * member.
 */
#include "vmm/bpf/shown_types.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/client/bundle.h"
#include "vmm/linux/btf.h"

#define CORE_NAME "vmlinux"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define MAX_NAME 64
#define WORD_BITS 64
#define ARRAY_OF_REGISTERS 31

/* As libbpf's macros name them on each host. A first member that is called `regs` is an array. */
static const struct host_registers {
	enum arch_id arch;
	const char *name, *members;
} host = {
#if defined(__x86_64__)
	ARCH_X86_64, "pt_regs",
	"r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss"
#elif defined(__aarch64__)
	ARCH_ARM64, "user_pt_regs", "regs sp pc pstate"
#else
	ARCH_RISCV64, "user_regs_struct",
	"pc ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 "
	"t5 t6"
#endif
};

/* The two sections of raw BTF. */
struct sections {
	struct buffer types, strings;
};

static void sections_free(struct sections *sections)
{
	buffer_free(&sections->types);
	buffer_free(&sections->strings);
}

#define AUTO_SECTIONS __attribute__((cleanup(sections_free))) struct sections

static int sections_read(const struct btf *btf, struct sections *out)
{
	uint32_t size;
	const struct btf_header *header = btf__raw_data(btf, &size);

	if (!header)
		return error_set("out of memory");

	const char *body = (const char *)header + header->hdr_len;

	buffer_append(&out->types, body + header->type_off, header->type_len);
	buffer_append(&out->strings, body + header->str_off, header->str_len);
	return out->types.failed || out->strings.failed ? error_set("out of memory") : 0;
}

static uint32_t add_string(struct sections *sections, const char *text, size_t length)
{
	uint32_t offset = sections->strings.size;

	buffer_append(&sections->strings, text, length);
	buffer_putc(&sections->strings, '\0');
	return offset;
}

static void add_record(struct sections *sections, const char *name, uint32_t kind, uint32_t items,
		       uint32_t size)
{
	struct btf_type record = { name ? add_string(sections, name, strlen(name)) : 0,
				   kind << 24 | items, .size = size };

	buffer_append(&sections->types, &record, sizeof(record));
}

/* Returns how many types it has added, from the id `word` on. */
static uint32_t add_host_registers(struct sections *sections, uint32_t word)
{
	const struct btf_array array = { word, word, ARRAY_OF_REGISTERS };
	AUTO_BUFFER members = { 0 };
	uint32_t bits = 0;

	add_record(sections, "unsigned long", BTF_KIND_INT, 0, WORD_BITS / 8);
	buffer_append(&sections->types, &(uint32_t){ WORD_BITS }, sizeof(uint32_t));
	add_record(sections, NULL, BTF_KIND_ARRAY, 0, 0);
	buffer_append(&sections->types, &array, sizeof(array));
	for (const char *at = host.members; *at; at += strspn(at, " ")) {
		bool is_array = text_behind(at, "regs ");
		struct btf_member member = { add_string(sections, at, strcspn(at, " ")),
					     word + is_array, bits };

		buffer_append(&members, &member, sizeof(member));
		bits += WORD_BITS * (is_array ? ARRAY_OF_REGISTERS : 1);
		at += strcspn(at, " ");
	}
	add_record(sections, host.name, BTF_KIND_STRUCT, members.size / sizeof(struct btf_member),
		   bits / 8);
	buffer_append(&sections->types, members.data, members.size);
	sections->types.failed |= members.failed;
	return 3;
}

static void move(const struct shown_types *shown, uint32_t *name, uint32_t *id)
{
	if (name && *name >= shown->first_string)
		*name += shown->more_strings;
	if (id && *id >= shown->first_id)
		*id += shown->more_ids;
}

static void move_item(const struct shown_types *shown, struct btf_type *record, size_t i)
{
	if (btf_is_composite(record))
		move(shown, &btf_members(record)[i].name_off, &btf_members(record)[i].type);
	else if (btf_is_func_proto(record))
		move(shown, &btf_params(record)[i].name_off, &btf_params(record)[i].type);
	else if (btf_is_enum(record))
		move(shown, &btf_enum(record)[i].name_off, NULL);
	else if (btf_is_enum64(record))
		move(shown, &btf_enum64(record)[i].name_off, NULL);
	else if (btf_is_datasec(record))
		move(shown, NULL, &btf_var_secinfos(record)[i].type);
}

static void move_record(const struct shown_types *shown, struct btf_type *record)
{
	bool refers = btf_is_ptr(record) || btf_is_mod(record) || btf_is_typedef(record) ||
		      btf_is_func(record) || btf_is_func_proto(record) || btf_is_var(record) ||
		      btf_is_decl_tag(record);

	move(shown, &record->name_off, refers ? &record->type : NULL);
	if (btf_is_array(record)) {
		move(shown, NULL, &btf_array(record)->type);
		move(shown, NULL, &btf_array(record)->index_type);
	}
	for (size_t i = 0; i < btf_vlen(record); i++)
		move_item(shown, record, i);
}

/* A module's ids and strings go on from the core's. libbpf has found its records, in one run. */
static void rebase(const struct shown_types *shown, const struct btf *btf, struct buffer *types)
{
	const char *first = (const char *)btf__type_by_id(btf, shown->first_id);

	for (uint32_t id = shown->first_id; id < btf__type_cnt(btf); id++) {
		size_t offset = (const char *)btf__type_by_id(btf, id) - first;

		move_record(shown, (struct btf_type *)(types->data + offset));
	}
}

/* Parses them, and adds their file. */
static struct types *publish(const struct sections *sections, const struct types *base,
			     const char *name, struct buffer *bundle)
{
	const struct btf_header header = { .magic = BTF_MAGIC,
					   .version = BTF_VERSION,
					   .hdr_len = sizeof(header),
					   .type_len = sections->types.size,
					   .str_off = sections->types.size,
					   .str_len = sections->strings.size };
	AUTO_BUFFER raw = { .failed = sections->types.failed || sections->strings.failed };
	char path[MAX_NAME + 32];

	buffer_append(&raw, &header, sizeof(header));
	buffer_append(&raw, sections->types.data, sections->types.size);
	buffer_append(&raw, sections->strings.data, sections->strings.size);
	if (raw.failed) {
		error_set("out of memory");
		return NULL;
	}

	struct types *types = types_parse(raw.data, raw.size, base);

	snprintf(path, sizeof(path), "sys/kernel/btf/%s", name);
	if (types)
		bundle_move(bundle, path, &raw);
	return types;
}

static int keep(struct shown_types *shown, const char *name, struct types *types,
		const struct types *source)
{
	struct shown_object object = { types ? duplicate(name) : NULL, types, source };

	if (object.name && !vector_push(&shown->objects, object))
		return 0;
	free(object.name);
	types_free(types);
	return error_context("cannot copy the types of %s", name);
}

int shown_types_add_core(struct shown_types *shown, const struct kernel *kernel,
			 struct buffer *bundle)
{
	const struct types *source = types_of_module(kernel, NULL);
	AUTO_SECTIONS sections = { 0 };

	if (sections_read(source->btf, &sections))
		return -1;
	shown->first_id = btf__type_cnt(source->btf);
	shown->first_string = sections.strings.size;
	if (kernel_arch(kernel)->id != host.arch)
		shown->more_ids = add_host_registers(&sections, shown->first_id);
	shown->more_strings = sections.strings.size - shown->first_string;
	return keep(shown, CORE_NAME, publish(&sections, NULL, CORE_NAME, bundle), source);
}

static struct shown_object *find(const struct shown_types *shown, const char *name)
{
	for (size_t i = 0; i < shown->objects.count; i++)
		if (!strcmp(shown->objects.items[i].name, name))
			return &shown->objects.items[i];
	return NULL;
}

static bool is_file_name(const char *name)
{
	size_t length = strspn(name, NAME_CHARACTERS);

	return length && length <= MAX_NAME && !name[length] && strcmp(name, CORE_NAME) != 0;
}

int shown_types_add_module(struct shown_types *shown, const struct kernel *kernel,
			   const char *module, struct buffer *bundle)
{
	const struct types *source = types_of_module(kernel, module);
	struct shown_object *known = find(shown, module);
	AUTO_SECTIONS sections = { 0 };

	if (!source || !is_file_name(module) || (known && known->source == source))
		return 0;
	if (sections_read(source->btf, &sections))
		return -1;
	rebase(shown, source->btf, &sections.types);

	struct types *types = publish(&sections, shown->objects.items[0].types, module, bundle);

	if (!known || !types)
		return keep(shown, module, types, source);
	/* It has been rebuilt, and the stand-in may still point to the old one. */
	if (vector_push(&shown->replaced, known->types)) {
		types_free(types);
		return -1;
	}
	known->types = types;
	known->source = source;
	return 0;
}

void shown_types_free(struct shown_types *shown)
{
	for (size_t i = 0; i < shown->replaced.count; i++)
		types_free(shown->replaced.items[i]);
	for (size_t i = shown->objects.count; i--;) {
		free(shown->objects.items[i].name);
		types_free(shown->objects.items[i].types);
	}
	free((void *)shown->replaced.items);
	free(shown->objects.items);
}
