#include "vmm/linux/prototype.h"

#include <bpf/btf.h>
#include <fnmatch.h>

#include "arch/convention.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

#define MAX_PARAMETERS 32
#define MAX_DEPTH 16
#define MAX_VISITS 4096
#define MAX_NAME 512
#define SYSCALL_ENTRIES "__@(x64|ia32|arm64|riscv)_?(compat_)sys_+([a-z0-9_])"
#define MAX_ALIASES 1024
/* A clone lies in the same object file as its original, so never much further away than this. */
#define CLONE_REACH (256U << 10)

static const char *const numbered_names[MAX_PARAMETERS] = {
	"arg0",	 "arg1",  "arg2",  "arg3",  "arg4",  "arg5",  "arg6",  "arg7",
	"arg8",	 "arg9",  "arg10", "arg11", "arg12", "arg13", "arg14", "arg15",
	"arg16", "arg17", "arg18", "arg19", "arg20", "arg21", "arg22", "arg23",
	"arg24", "arg25", "arg26", "arg27", "arg28", "arg29", "arg30", "arg31",
};

/* BTF has no alignments, but only a greater one explains more padding than the members need. */
static uint32_t alignment_by_padding(const struct passed_shape *shape)
{
	uint64_t used = shape->size - shape->padding;

	for (uint64_t alignment = MAX(shape->alignment, 1); used && alignment <= shape->size;
	     alignment *= 2)
		if (align_up(used, alignment) == shape->size)
			return alignment;
	return 0;
}

static void shape_add_member(struct passed_shape *shape, const struct passed_shape *member,
			     uint64_t offset, uint64_t end)
{
	uint32_t alignment = MAX(member->alignment, member->own_alignment);

	shape->alignment = MAX(shape->alignment, alignment);
	shape->misaligned |=
		member->misaligned || (member->alignment && offset % member->alignment);
	if (member->size && end <= shape->size)
		shape->padding = MIN(shape->padding, shape->size - end);
}

/* False for a type that does not travel in integer registers, or that BTF does not describe. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static bool shape_of(struct type type, size_t depth, size_t *visits, struct passed_shape *out)
{
	const struct btf_type *record = type_record(type_resolve(type));
	uint32_t size = type_size(type);
	struct passed_shape member;

	*out = (struct passed_shape){ .size = size, .alignment = size };
	if (depth == MAX_DEPTH || (*visits)++ > MAX_VISITS)
		return false;
	if (btf_is_array(record)) {
		bool known = shape_of((struct type){ type.btf, btf_array(record)->type }, depth + 1,
				      visits, out);

		out->size = size;
		out->padding = MIN(out->padding, size);
		return known;
	}
	if (!btf_is_composite(record))
		return size && size <= 16 && !btf_is_float(record);
	*out = (struct passed_shape){ .size = size, .padding = size };
	for (size_t i = 0; i < btf_vlen(record); i++) {
		uint64_t bit = btf_member_bit_offset(record, i);
		uint32_t width = btf_member_bitfield_size(record, i);

		if (!shape_of((struct type){ type.btf, btf_members(record)[i].type }, depth + 1,
			      visits, &member))
			return false;
		if (width)
			shape_add_member(out, &member, 0, (bit + width + 7) / 8);
		else
			shape_add_member(out, &member, bit / 8,
					 bit / 8 + member.size - member.padding);
	}
	out->own_alignment = alignment_by_padding(out);
	return true;
}

void parameter_set_type(struct parameter *out, struct type type)
{
	const struct btf_type *record = type_record(type_resolve(type));

	out->type = type;
	out->size = type_size(type);
	out->kind = SCALAR_NONE;
	out->is_signed = false;
	if (btf_is_ptr(record)) {
		out->kind = SCALAR_POINTER;
	} else if (btf_is_any_enum(record)) {
		out->kind = SCALAR_ENUM;
		out->is_signed = btf_kflag(record);
	} else if (btf_is_int(record)) {
		out->is_signed = btf_int_encoding(record) & BTF_INT_SIGNED;
		out->kind = btf_int_encoding(record) & BTF_INT_BOOL ? SCALAR_BOOL :
			    out->is_signed			    ? SCALAR_SIGNED :
								      SCALAR_UNSIGNED;
	}
}

static bool parameter_describe(struct parameter *out, struct type type, struct passed_shape *shape)
{
	parameter_set_type(out, type);
	*shape = (struct passed_shape){ 0 };
	return (!btf_kind(type_record(type_resolve(type))) ||
		shape_of(type, 0, &(size_t){ 0 }, shape)) &&
	       out->size <= UINT16_MAX;
}

static bool name_is_taken(const struct prototype *prototype, const char *name)
{
	for (size_t i = 0; i < prototype->count; i++) {
		if (!strcmp(prototype->parameters[i].name, name))
			return true;
	}
	return false;
}

void prototype_append(struct prototype *prototype, struct parameter parameter)
{
	if (!name_is_identifier(parameter.name) || name_is_taken(prototype, parameter.name))
		parameter.name = numbered_names[MIN(prototype->count, MAX_PARAMETERS - 1)];
	prototype->parameters[prototype->count++] = parameter;
}

static void parameter_append(struct prototype *prototype, struct parameter parameter,
			     struct value_place place)
{
	if (place.word + (place.by_reference ? 1 : place.words) <= PROTOTYPE_MAX_WORDS) {
		parameter.by_reference = place.by_reference;
		parameter.word = place.word;
		parameter.words = place.words;
	}
	prototype_append(prototype, parameter);
}

static void place_result(const struct arch *arch, struct prototype *prototype,
			 struct value_place place)
{
	struct parameter *result = &prototype->result;

	result->words = place.words;
	result->by_reference = place.by_reference;
	if (!place.by_reference || arch->convention->result_pointer_is_argument)
		return;
	/* The guest keeps the pointer's own register in the last argument word, if that is free. */
	result->word = arch->argument_registers - 1;
	result->by_reference = prototype->words <= result->word;
}

static bool place_copy(struct parameter *parameter, uint32_t *next)
{
	uint32_t words = align_up(parameter->size, sizeof(uint64_t)) / sizeof(uint64_t);

	if (!parameter->by_reference || *next + words > PROTOTYPE_MAX_WORDS)
		return false;
	parameter->copy = *next;
	*next += words;
	return true;
}

static void place_copies(struct prototype *prototype)
{
	uint32_t next = MAX(prototype->words, PROTOTYPE_MAX_REGISTERS);

	place_copy(&prototype->result, &next);
	for (size_t i = 0; i < prototype->count; i++)
		prototype->copies_arguments |= place_copy(&prototype->parameters[i], &next);
}

static bool prototype_fill(const struct arch *arch, struct prototype *out, size_t hidden)
{
	const struct btf *btf = out->type.btf;
	const struct btf_type *record = type_record(out->type);
	size_t count = btf_vlen(record);
	struct argument_cursor cursor = { 0 };
	struct passed_shape shape;

	if (!btf_is_func_proto(record) || count > MAX_PARAMETERS ||
	    !parameter_describe(&out->result, (struct type){ btf, record->type }, &shape))
		return false;

	struct value_place result = convention_place_result(arch, &cursor, shape);
	bool variadic = count && !btf_params(record)[count - 1].type;

	for (size_t i = 0; i < count - variadic; i++) {
		const struct btf_param *raw = &btf_params(record)[i];
		struct parameter parameter = { .name = type_string(out->type, raw->name_off) };

		if (!parameter_describe(&parameter, (struct type){ btf, raw->type }, &shape))
			return false;

		struct value_place place = convention_place_argument(arch, &cursor, shape);

		if (i >= hidden)
			parameter_append(out, parameter, place);
	}

	uint32_t words = cursor.stack_words ? arch->argument_registers + cursor.stack_words :
					      cursor.registers;

	out->known = true;
	out->trusted = !variadic && words <= PROTOTYPE_MAX_WORDS;
	out->words = MIN(words, PROTOTYPE_MAX_WORDS);
	out->stack_words = cursor.stack_words ? out->words - arch->argument_registers : 0;
	place_result(arch, out, result);
	place_copies(out);
	return true;
}

static void prototype_fill_unknown(const struct kernel *kernel, struct prototype *out,
				   uint32_t hidden)
{
	struct parameter parameter = { .name = "", .kind = SCALAR_UNSIGNED, .size = sizeof(gva_t) };

	*out = (struct prototype){ .words = kernel_arch(kernel)->argument_registers };
	type_find(kernel, "unsigned long", &parameter.type);
	out->result = parameter;
	out->result.name = "ret";
	out->result.words = 1;
	out->result_form = RESULT_RAW;
	for (uint32_t i = hidden; i < out->words; i++)
		parameter_append(out, parameter, (struct value_place){ .word = i, .words = 1 });
}

struct prototype *prototype_build(const struct kernel *kernel, struct type type, size_t hidden)
{
	const struct arch *arch = kernel_arch(kernel);
	size_t count = MIN(btf_vlen(type_record(type)), MAX_PARAMETERS);
	struct prototype *prototype =
		allocate(1, sizeof(*prototype) + MAX(count, arch->argument_registers) *
							 sizeof(prototype->parameters[0]));

	if (!prototype)
		return NULL;
	prototype->type = type;
	prototype->result.name = "ret";
	if (!prototype_fill(arch, prototype, hidden))
		prototype_fill_unknown(kernel, prototype, hidden);
	return prototype;
}

struct prototype *prototype_create(const struct kernel *kernel, size_t count)
{
	struct prototype *prototype =
		allocate(1, sizeof(*prototype) + count * sizeof(prototype->parameters[0]));

	if (prototype) {
		prototype->known = true;
		prototype->result =
			(struct parameter){ .name = "ret", .type.btf = kernel->types.core->btf };
	}
	return prototype;
}

/* `result` counts only if the form is RESULT_TYPED. */
static const struct prototype *prototype_unknown(struct kernel *kernel, enum result_form form,
						 struct type result)
{
	for (size_t i = 0; i < kernel->unknown_prototypes.count; i++) {
		const struct prototype *old = kernel->unknown_prototypes.items[i];

		if (old->result_form == form &&
		    (form != RESULT_TYPED ||
		     (old->result.type.btf == result.btf && old->result.type.id == result.id)))
			return old;
	}

	struct prototype *prototype = prototype_build(kernel, (struct type){ 0 }, 0);

	if (!prototype || vector_push(&kernel->unknown_prototypes, prototype)) {
		free(prototype);
		return NULL;
	}
	prototype->result_form = form;
	if (form == RESULT_TYPED) {
		parameter_set_type(&prototype->result, result);
		prototype->result.words = !!prototype->result.size;
	}
	return prototype;
}

static bool is_code(char type)
{
	return type == 't' || type == 'T' || type == 'w' || type == 'W';
}

static bool is_near(gva_t a, gva_t b)
{
	return a - b + CLONE_REACH < 2ULL * CLONE_REACH;
}

/* BTF has only a name, so it cannot tell which of several functions that bear it is meant. */
static bool name_is_shared(const struct symbol_table *table, const struct symbol *symbol)
{
	size_t length = strlen(symbol->name);

	hash_index_for_each(item, &table->index, name_hash(symbol->name)) {
		const struct symbol_entry *other = &table->list.items[item];

		if (other->address == symbol->address || !is_code(other->type) ||
		    strncmp(other->name, symbol->name, length) != 0)
			continue;

		const char *suffix = other->name + length;
		bool near = is_near(other->address, symbol->address);

		if (!*suffix || (*suffix == '.' && !near && !strstr(suffix, ".cold")))
			return true;
	}
	return false;
}

/* The FUNC record of that name, if there is exactly one. */
static uint32_t function_id(const struct types *types, const char *name)
{
	return types_lookup(types, name, BTF_KIND_FUNC, 1) ?
		       0 :
		       types_lookup(types, name, BTF_KIND_FUNC, 0);
}

static const struct prototype *prototype_cached(struct kernel *kernel, struct types *types,
						uint32_t id)
{
	if (!types->prototypes)
		types->prototypes = (struct prototype **)allocate(
			btf__type_cnt(types->btf) - types->first_id, sizeof(struct prototype *));
	if (!types->prototypes)
		return NULL;

	struct prototype **slot = &types->prototypes[id - types->first_id];
	struct type function = { types->btf, id };

	if (!*slot)
		*slot = prototype_build(
			kernel, (struct type){ types->btf, type_record(function)->type }, 0);
	return *slot;
}

/* The function that a compiler has cloned this one from, if BTF has it and leaves no doubt. */
static const struct prototype *find_original(struct kernel *kernel, struct types *types,
					     const struct symbol_table *table, struct symbol clone)
{
	char name[MAX_NAME];
	size_t length = strcspn(clone.name, ".");

	if (!types || !clone.name[length] || length >= sizeof(name))
		return NULL;
	memcpy(name, clone.name, length);
	name[length] = '\0';
	hash_index_for_each(item, &table->index, name_hash(name)) {
		const struct symbol_entry *other = &table->list.items[item];

		if (is_code(other->type) && strcspn(other->name, ".") == length &&
		    !strncmp(other->name, name, length) && !strstr(other->name, ".cold") &&
		    !is_near(other->address, clone.address))
			return NULL;
	}

	uint32_t id = function_id(types, name);
	const struct prototype *original = id ? prototype_cached(kernel, types, id) : NULL;

	return original && original->known ? original : NULL;
}

static bool holds_errors(const struct parameter *result)
{
	return result->kind != SCALAR_NONE && (result->is_signed || result->size == sizeof(gva_t));
}

/* A clone returns what its original does, or nothing: .isra and .part may have lost the result. */
static const struct prototype *prototype_of_clone(struct kernel *kernel, const char *name,
						  const struct parameter *result)
{
	bool may_be_lost = strstr(name, ".isra") || strstr(name, ".part");
	bool is_scalar = result->kind != SCALAR_NONE && result->size <= sizeof(gva_t);

	if (!result->size || (is_scalar && !may_be_lost))
		return prototype_unknown(kernel, RESULT_TYPED, result->type);
	return prototype_unknown(kernel, holds_errors(result) ? RESULT_RAW : RESULT_RAW_NO_ERROR,
				 result->type);
}

static bool enters_system_call(const struct kernel *kernel, gva_t address)
{
	struct symbol symbol;

	for (size_t i = 0; i < MAX_ALIASES && symbol_alias(kernel, address, i, &symbol); i++)
		if (!symbol.module && !fnmatch(SYSCALL_ENTRIES, symbol.name, FNM_EXTMATCH))
			return true;
	return false;
}

const struct prototype *prototype_of(struct kernel *kernel, gva_t address)
{
	const struct module_region *region = symbol_set_region(&kernel->symbols, address);
	const struct symbol_table *table =
		region ? kernel->symbols.modules[region->module].table : &kernel->symbols.core;
	struct types *types =
		region ? kernel->types.modules[region->module].types : kernel->types.core;
	struct symbol symbol;

	for (size_t i = 0; types && i < MAX_ALIASES && symbol_alias(kernel, address, i, &symbol);
	     i++) {
		if (strchr(symbol.name, '.') || name_is_shared(table, &symbol))
			continue;

		uint32_t id = function_id(types, symbol.name);

		/*
		 * A module's BTF leaves out a function whose name and type the core has too. But it
		 * also leaves out what it cannot describe, so the core's record proves nothing.
		 */
		if (id)
			return prototype_cached(kernel, types, id);
	}

	struct type whole;

	if (enters_system_call(kernel, address) && type_find(kernel, "long", &whole))
		return prototype_unknown(kernel, RESULT_TYPED, whole);

	const struct prototype *original = symbol_alias(kernel, address, 0, &symbol) ?
						   find_original(kernel, types, table, symbol) :
						   NULL;

	return original ? prototype_of_clone(kernel, symbol.name, &original->result) :
			  prototype_unknown(kernel, RESULT_RAW, (struct type){ 0 });
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by `visits` */
static bool type_equal(struct type a, struct type b, size_t *visits)
{
	const struct btf_type *left = type_record(type_resolve(a));
	const struct btf_type *right = type_record(type_resolve(b));

	if (left == right)
		return true;
	if (btf_kind(left) != btf_kind(right) || btf_vlen(left) != btf_vlen(right) ||
	    type_size(a) != type_size(b) || (*visits)++ > MAX_VISITS / MAX_DEPTH)
		return false;
	if (btf_is_int(left))
		return btf_int_encoding(left) == btf_int_encoding(right);
	for (size_t i = 0; btf_is_func_proto(left) && i < btf_vlen(left); i++) {
		if (!type_equal((struct type){ a.btf, btf_params(left)[i].type },
				(struct type){ b.btf, btf_params(right)[i].type }, visits))
			return false;
	}
	if (btf_is_ptr(left) || btf_is_func_proto(left))
		return type_equal((struct type){ a.btf, left->type },
				  (struct type){ b.btf, right->type }, visits);
	if (btf_is_array(left))
		return type_equal((struct type){ a.btf, btf_array(left)->type },
				  (struct type){ b.btf, btf_array(right)->type }, visits);
	return left->name_off &&
	       !strcmp(type_string(a, left->name_off), type_string(b, right->name_off));
}

bool prototype_equal(const struct prototype *a, const struct prototype *b)
{
	return a->trusted && b->trusted && type_equal(a->type, b->type, &(size_t){ 0 });
}
