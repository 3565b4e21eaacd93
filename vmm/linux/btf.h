/* One BTF object, parsed and checked so that its users need not: the core's, or a module's. */
#pragma once

#include <bpf/btf.h>

#include "vmm/linux/names.h"
#include "vmm/linux/types.h"

struct types {
	struct btf *btf;
	uint32_t first_id;
	struct hash_index index; /* items are ids less `first_id` */
	struct prototype **prototypes; /* likewise; made on demand, and freed with the types */
	/* Names, to the id of the first type that has them, or to the end of the ids: */
	struct map sought_enumerators, sought_parameters;
	uint64_t digest; /* of a module's raw BTF */
};

/* The core's for NULL. NULL for a module without any. */
const struct types *types_of_module(const struct kernel *kernel, const char *module);

/* Parses raw BTF, split from `base` unless that is NULL. May change `raw`. */
struct types *types_parse(void *raw, size_t size, const struct types *base);
/* Raw BTF, or an ELF file with a .BTF section. */
struct types *types_parse_file(const char *path);
struct types *types_create_empty(void);
void types_free(struct types *types);

/* The size of the raw BTF that starts with this header, or 0 if it is none. */
uint64_t types_raw_size(const struct btf_header *header);

/* The id of the `index`th type of that kind and name among `types`' own, or 0. */
uint32_t types_lookup(const struct types *types, const char *name, unsigned int kind, size_t index);

/* Takes a type of NULL `btf` as void. */
static inline const struct btf_type *type_record(struct type type)
{
	static const struct btf_type nothing;
	const struct btf_type *record = type.btf ? btf__type_by_id(type.btf, type.id) : NULL;

	return record ? record : &nothing;
}

static inline const char *type_string(struct type type, uint32_t offset)
{
	const char *text = type.btf ? btf__name_by_offset(type.btf, offset) : NULL;

	return text ? text : "";
}
