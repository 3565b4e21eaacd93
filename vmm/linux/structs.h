/* Reads the core kernel's variables, structs and lists, by the names that its types give. */
#pragma once

#include "vmm/base/numbers.h"
#include "vmm/linux/memory.h"

struct member;

/* A scalar member of a guest struct. Its size is 0 if the kernel has no such member. */
struct field {
	uint32_t offset;
	uint32_t size;
};

static inline bool field_fits(struct field field, uint64_t struct_bytes)
{
	return field.size && (uint64_t)field.offset + field.size <= struct_bytes;
}

/* From a copy of a struct that the field fits. */
static inline uint64_t field_get(const void *copy, struct field field)
{
	return number_at((const char *)copy + field.offset, field.size);
}

/* `path` is as for type_member(). */
struct field field_find(const struct kernel *kernel, const char *name, const char *path);
/* 0 if the core has no such struct. */
uint32_t struct_size(const struct kernel *kernel, const char *name);

/* These give 0 for what is missing or cannot be read. */
uint64_t kernel_number(const struct kernel *kernel, gva_t address, size_t size);
uint64_t field_read(const struct kernel *kernel, gva_t object, struct field field);
uint64_t member_read(const struct kernel *kernel, gva_t object, const char *name, const char *path);

/* Also of a bitfield, which it takes as unsigned. */
uint64_t member_number(const struct kernel *kernel, gva_t object, const struct member *member);

/*
 * A short string of letters, digits, `_` and `-`, or NULL. It lasts as long as the kernel, and
 * equal names are equal pointers.
 */
const char *kernel_read_name(struct kernel *kernel, gva_t address);

/* A malloc'ed copy of guest memory, with a NUL behind it. */
void *kernel_copy(const struct kernel *kernel, gva_t address, size_t size);

/*
 * Calls `each` for the nodes of a list_head, and stops with the first result that is not 0. Fails
 * with ERROR_BUSY if the list does not close within `limit` nodes.
 */
int list_walk(const struct kernel *kernel, gva_t head, size_t limit,
	      int (*each)(void *context, gva_t node), void *context);
