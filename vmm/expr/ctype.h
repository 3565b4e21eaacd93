/*
 * The types of an expression's parts: the guest's, and those that its BTF need not have, such as
 * the `int` of a literal or the pointer that & makes. Private to this folder.
 */
#pragma once

#include "vmm/expr/value.h"

enum ctype_kind {
	CTYPE_INTEGER,
	CTYPE_BOOL,
	CTYPE_ENUM,
	CTYPE_POINTER,
	CTYPE_ARRAY,
	CTYPE_RECORD, /* a struct or union */
	CTYPE_STRING,
	CTYPE_STACK,
	CTYPE_VOID,
	CTYPE_OPAQUE, /* floating point, a function, a struct that is only declared */
};

struct ctype_basic {
	const char *name;
	enum ctype_kind kind;
	uint8_t size;
	bool is_signed;
	bool is_character;
};

/* `stars` levels of pointer to `basic`, or without that to `type`. */
struct ctype {
	struct type type;
	const struct ctype_basic *basic;
	uint32_t stars;
	uint32_t size;
	enum ctype_kind kind;
	bool is_signed;
	bool is_text; /* a string, or an array or a pointer that reads as one */
};

/* `name` is that of the member, or NULL. */
struct ctype ctype_of(struct type type, const char *name);
struct ctype ctype_integer(uint32_t size, bool is_signed);
struct ctype ctype_char(const struct kernel *kernel);

/* For the kinds of which there is just one: bool, string, stack and void. */
struct ctype ctype_simple(enum ctype_kind kind);

struct ctype ctype_pointer_to(struct ctype target);

/* What a pointer points to, or an array's element. Completes a struct that is only declared. */
struct ctype ctype_target(const struct kernel *kernel, struct ctype type);

static inline bool ctype_is_integer(struct ctype type)
{
	return type.kind <= CTYPE_ENUM;
}

static inline bool ctype_is_scalar(struct ctype type)
{
	return type.kind <= CTYPE_POINTER;
}

static inline bool ctype_is_wide(struct ctype type)
{
	return type.kind == CTYPE_INTEGER && type.size == VALUE_WIDE_SIZE;
}

/* The name of a struct or union, behind any typedef. "" for other types. */
const char *ctype_tag(struct ctype type);

static inline bool ctype_is_struct(struct ctype type, const char *name)
{
	return !strcmp(ctype_tag(type), name);
}

struct ctype_name {
	char text[128];
};

/* For messages: ctype_name(type).text */
struct ctype_name ctype_name(struct ctype type);
