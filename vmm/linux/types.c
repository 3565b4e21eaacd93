#include "vmm/linux/types.h"

#include <bpf/btf.h>
#include <pthread.h>

#include "vmm/base/error.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"

#define MAX_DEPTH 32
#define MAX_MEMBER_VISITS 65536
#define MAX_SOUGHT 256

const struct types *types_of_module(const struct kernel *kernel, const char *module)
{
	for (size_t i = 0; module && i < kernel->types.module_count; i++)
		if (!strcmp(kernel->types.modules[i].module, module))
			return kernel->types.modules[i].types;
	return module ? NULL : kernel->types.core;
}

const struct btf *types_of(const struct kernel *kernel, const char *module)
{
	return (types_of_module(kernel, module) ?: kernel->types.core)->btf;
}

/* The core's types, then each module's. NULL for a module without any. */
static const struct types *types_nth(const struct kernel *kernel, size_t index)
{
	return index ? kernel->types.modules[index - 1].types : kernel->types.core;
}

static bool find_of_kind(const struct kernel *kernel, const char *name, unsigned int kind,
			 struct type *out)
{
	for (size_t i = 0; i <= kernel->types.module_count; i++) {
		const struct types *types = types_nth(kernel, i);
		uint32_t id = types ? types_lookup(types, name, kind, 0) : 0;

		if (id) {
			*out = (struct type){ types->btf, id };
			return true;
		}
	}
	return false;
}

bool type_find(const struct kernel *kernel, const char *name, struct type *out)
{
	static const struct {
		const char *prefix;
		unsigned int kind;
	} spellings[] = {
		{ "struct ", BTF_KIND_STRUCT }, { "union ", BTF_KIND_UNION },
		{ "enum ", BTF_KIND_ENUM },	{ "enum ", BTF_KIND_ENUM64 },
		{ "", BTF_KIND_TYPEDEF },	{ "", BTF_KIND_INT },
		{ "", BTF_KIND_FLOAT },
	};
	/* GCC and clang name some base types differently. */
	static const char *const synonyms[][2] = {
		{ "long", "long int" },
		{ "short", "short int" },
		{ "long long", "long long int" },
		{ "unsigned", "unsigned int" },
		{ "unsigned long", "long unsigned int" },
		{ "unsigned short", "short unsigned int" },
		{ "unsigned long long", "long long unsigned int" },
	};

	if (!strcmp(name, "void")) {
		*out = (struct type){ kernel->types.core->btf, 0 };
		return true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		size_t length = strlen(spellings[i].prefix);

		if (!strncmp(name, spellings[i].prefix, length) &&
		    find_of_kind(kernel, name + length, spellings[i].kind, out))
			return true;
	}
	for (size_t i = 0; i < 2 * ARRAY_SIZE(synonyms); i++) {
		if (!strcmp(name, synonyms[i / 2][i % 2]))
			return find_of_kind(kernel, synonyms[i / 2][!(i % 2)], BTF_KIND_INT, out);
	}
	return false;
}

struct type type_resolve(struct type type)
{
	for (size_t depth = 0; depth < MAX_DEPTH; depth++) {
		const struct btf_type *record = type_record(type);

		if (!btf_is_mod(record) && !btf_is_typedef(record))
			return type;
		type.id = record->type;
	}
	return (struct type){ type.btf, 0 };
}

uint32_t type_size(struct type type)
{
	uint64_t count = 1;

	for (size_t depth = 0; depth < MAX_DEPTH && count <= UINT32_MAX; depth++) {
		const struct btf_type *record = type_record(type_resolve(type));

		if (btf_is_array(record)) {
			count *= btf_array(record)->nelems;
			type.id = btf_array(record)->type;
			continue;
		}
		if (btf_is_ptr(record))
			count *= sizeof(gva_t);
		else if (btf_is_int(record) || btf_is_composite(record) ||
			 btf_is_any_enum(record) || btf_is_float(record))
			count *= record->size;
		else
			count = 0;
		return count <= UINT32_MAX ? count : 0;
	}
	return 0;
}

struct member_search {
	const char *name;
	size_t length;
	size_t visits;
	uint64_t bits; /* the offset so far */
	struct type type;
	uint32_t bit_size;
};

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static bool member_search(struct member_search *search, struct type type, size_t depth)
{
	const struct btf_type *record = type_record(type_resolve(type));

	if (!btf_is_composite(record) || depth == MAX_DEPTH)
		return false;
	for (size_t i = 0; i < btf_vlen(record) && search->visits++ < MAX_MEMBER_VISITS; i++) {
		const char *name = type_string(type, btf_members(record)[i].name_off);
		struct type inner = { type.btf, btf_members(record)[i].type };

		if (*name && !strncmp(name, search->name, search->length) &&
		    !name[search->length]) {
			search->type = inner;
			search->bit_size = btf_member_bitfield_size(record, i);
		} else if (*name || !member_search(search, inner, depth + 1)) {
			continue;
		}
		search->bits += btf_member_bit_offset(record, i);
		return true;
	}
	return false;
}

bool type_member(struct type type, const char *path, struct member *out)
{
	struct member_search search = { .name = path, .type = type };

	for (;; search.name += search.length + 1) {
		search.length = strcspn(search.name, ".");
		if (!member_search(&search, search.type, 0))
			return false;
		if (!search.name[search.length])
			break;
	}

	const struct btf_type *record = type_record(type_resolve(search.type));
	uint32_t size = type_size(search.type);

	/* The older way to encode a bitfield is an integer type of its own. */
	if (!search.bit_size && btf_is_int(record) && btf_int_bits(record) != 8ULL * size) {
		search.bit_size = btf_int_bits(record);
		search.bits += btf_int_offset(record);
	}

	/* A bitfield is read as the whole aligned integer that holds it, if one does. */
	uint64_t unit = search.bit_size && size && size <= 8 ? 8ULL * size : 8;

	if (search.bits % unit + search.bit_size > unit)
		unit = 8;
	if (search.bits / 8 > UINT32_MAX)
		return false;
	*out = (struct member){
		.type = search.type,
		.offset = (search.bits - search.bits % unit) / 8,
		.size = size,
		.bit_offset = search.bits % unit,
		.bit_size = search.bit_size,
	};
	return true;
}

int struct_member(const struct kernel *kernel, const char *name, const char *path,
		  struct member *out)
{
	struct type type;

	if (!find_of_kind(kernel, name, BTF_KIND_STRUCT, &type))
		return error_of(ERROR_UNSUPPORTED, "the guest's BTF has no struct %s", name);
	if (!type_member(type, path, out))
		return error_of(ERROR_UNSUPPORTED, "the guest's struct %s has no member %s", name,
				path);
	return 0;
}

bool enumerator_of(struct type type, const char *name, int64_t *value)
{
	const struct btf_type *record = type_record(type);

	for (size_t i = 0; btf_is_any_enum(record) && i < btf_vlen(record); i++) {
		bool wide = btf_is_enum64(record);
		uint32_t offset =
			wide ? btf_enum64(record)[i].name_off : btf_enum(record)[i].name_off;

		if (strcmp(type_string(type, offset), name) != 0)
			continue;
		if (wide)
			*value = (int64_t)btf_enum64_value(&btf_enum64(record)[i]);
		else if (btf_kflag(record))
			*value = btf_enum(record)[i].val;
		else
			*value = (uint32_t)btf_enum(record)[i].val;
		return true;
	}
	return false;
}

static bool has_enumerator(struct type type, const char *name)
{
	return enumerator_of(type, name, &(int64_t){ 0 });
}

static bool has_parameter(struct type type, const char *name)
{
	const struct btf_type *record = type_record(type);

	for (size_t i = 0; btf_is_func_proto(record) && i < btf_vlen(record); i++)
		if (!strcmp(type_string(type, btf_params(record)[i].name_off), name))
			return true;
	return false;
}

/*
 * The first of these types that has such a part, or 0. An expression seeks the same names for each
 * of many thousand functions, so `sought` keeps the answers.
 */
static uint32_t seek(const struct types *types, const struct map *sought, const char *name,
		     bool (*has)(struct type type, const char *name))
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct map *answers = (struct map *)sought;
	uint32_t id = types->first_id, end = btf__type_cnt(types->btf);

	pthread_mutex_lock(&lock);
	answers->value_size = sizeof(id);
	if (answers->entries.count == MAX_SOUGHT)
		map_free(answers);

	uint32_t *known = map_get(answers, name, strlen(name));

	if (known && *known)
		id = *known;
	while (id < end && !has((struct type){ types->btf, id }, name))
		id++;
	if (known)
		*known = id;
	pthread_mutex_unlock(&lock);
	return id < end ? id : 0;
}

bool parameter_name_is_used(const struct kernel *kernel, const char *module, const char *name)
{
	const struct types *core = kernel->types.core,
			   *own = types_of_module(kernel, module) ?: core;

	return seek(core, &core->sought_parameters, name, has_parameter) ||
	       seek(own, &own->sought_parameters, name, has_parameter);
}

bool enumerator_find(const struct kernel *kernel, const char *name, int64_t *value,
		     struct type *type)
{
	for (size_t i = 0; i <= kernel->types.module_count; i++) {
		const struct types *types = types_nth(kernel, i);
		uint32_t id =
			types ? seek(types, &types->sought_enumerators, name, has_enumerator) : 0;

		if (!id)
			continue;
		if (type)
			*type = (struct type){ types->btf, id };
		return enumerator_of((struct type){ types->btf, id }, name, value);
	}
	return false;
}
