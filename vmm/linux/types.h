/* The guest's types, from its BTF. A type lasts as long as the kernel, even a module's. */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/linux/kernel.h"

struct btf;

/* `btf` is NULL for "unknown". With a `btf`, id 0 is void. */
struct type {
	const struct btf *btf;
	uint32_t id;
};

struct member {
	struct type type;
	uint32_t offset; /* in bytes */
	uint32_t size;
	uint8_t bit_offset; /* from `offset` */
	uint8_t bit_size; /* 0 unless it is a bitfield */
};

/* The types of a module, which include the core's; of the core for NULL or a module without. */
const struct btf *types_of(const struct kernel *kernel, const char *module);

/* By C name: "struct file", "union x", "enum y", or a typedef or base type such as "pid_t". */
bool type_find(const struct kernel *kernel, const char *name, struct type *out);

/* Without typedefs and qualifiers. Loops in hostile BTF end as void. */
struct type type_resolve(struct type type);

/* 0 if it has none. */
uint32_t type_size(struct type type);

/* Looks through anonymous structs and unions. `path` may have dots, as in "se.vruntime". */
bool type_member(struct type type, const char *path, struct member *out);

/* The same by the name of a struct, as in ("task_struct", "pid"). Sets the error. */
int struct_member(const struct kernel *kernel, const char *name, const char *path,
		  struct member *out);

bool enumerator_of(struct type type, const char *name, int64_t *value);

/* The value of an enumerator of any enum; `type` may be NULL. */
bool enumerator_find(const struct kernel *kernel, const char *name, int64_t *value,
		     struct type *type);

/* Does any function of the core, or of this module, have a parameter of that name? */
bool parameter_name_is_used(const struct kernel *kernel, const char *module, const char *name);

/* Appends a C declaration, as "const char *name". `name` may be "". */
void type_declare(struct buffer *out, struct type type, const char *name);
