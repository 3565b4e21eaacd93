/* A typed value that was read from the guest or computed from such values. */
#pragma once

#include "vmm/probe/call.h"

#define VALUE_MAX_STRING 4096
#define VALUE_MAX_OBJECT 16384
#define VALUE_MAX_DEPTH 32
#define VALUE_MAX_PARTS 65536
#define VALUE_CAUSE_OUTSIDE "lies outside its record"

enum value_kind {
	VALUE_SIGNED,
	VALUE_UNSIGNED,
	VALUE_BOOL,
	VALUE_ENUM,
	VALUE_POINTER,
	VALUE_WIDE, /* `bytes` are an integer that needs 128 bits; `bits` is 1 if it is negative */
	VALUE_STRING, /* `bytes` are raw guest bytes, without a NUL */
	VALUE_OBJECT, /* `bytes` are a copy of a struct, union or array of `type` */
	VALUE_STACK, /* `bytes` are frames, innermost first: see aggregate.h */
	VALUE_ERROR, /* `bytes` say why it could not be read, as "cause" or "cause: detail" */
};

/* Why a value could not be had. Of several failures, the one that is latest here counts. */
enum failure {
	FAILURE_NULL = 1, /* it lies behind NULL or an ERR_PTR, which is an answer in itself */
	FAILURE_FINAL,
	FAILURE_ABSENT, /* it is in a user page that the guest has yet to bring in */
};

struct value {
	enum value_kind kind;
	bool truncated; /* a string that went on past the limit */
	uint32_t size; /* of `bytes`; or, without them, the scalar's width */
	uint64_t bits; /* a scalar, extended to 64 bits by its sign; an error's enum failure */
	const void *bytes; /* NULL for scalars; not owned */
	struct type type; /* may be unknown, except in VALUE_OBJECT */
};

/* Keeps the low `width` bits (1 to 64) and extends them. */
static inline uint64_t value_extend(uint64_t bits, unsigned int width, bool is_signed)
{
	unsigned int spare = (64 - width) % 64;

	return is_signed ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
}

/* Makes a VALUE_ERROR that refers to `why`. */
void value_set_error(struct value *out, const char *why);

static inline bool value_failed_as(const struct value *value, enum failure failure)
{
	return value->kind == VALUE_ERROR && value->bits == failure;
}

/* How the bytes of a type are read. */
struct value_shape {
	enum value_kind kind; /* VALUE_ERROR for void, floating point and the like */
	uint32_t size;
	bool is_signed;
};

/* `name` is that of the member, or NULL: an array of unsigned char is a string if it is a name. */
struct value_shape value_shape_of(struct type type, const char *name);

/* Does a pointer to this type point to text? True of char, and of const unsigned char. */
bool value_is_character(struct type type);

/*
 * The scalar of `width` bits (1 to 64) that starts `bit_offset` bits (0 to 7) into `bytes`.
 * Touches only the bytes that hold it.
 */
uint64_t value_read_bits(const void *bytes, unsigned int bit_offset, unsigned int width,
			 bool is_signed);

#define VALUE_WIDE_SIZE 16

/* Of 128 bits, which must outlast the value. One that fits 64 bits is an ordinary number. */
void value_of_wide(const void *bytes, bool is_signed, struct type type, struct value *out);

/* Appends a VALUE_WIDE, as "-0x10000000000000000". */
void value_print_wide(struct buffer *out, const struct value *value);

/* A parameter's value, whose bytes point into `call`. */
void value_of_parameter(const struct call *call, const struct parameter *parameter,
			struct value *out);

/* The bytes of an event's field; NULL if its record puts them outside itself. */
const char *value_field_bytes(const struct call *call, const struct parameter *field, size_t *size);

/*
 * Appends to a struct payload the string, or the error, that a system call's parameter leads to.
 * With that payload, value_of_parameter() gives it in place of the pointer.
 */
void value_pack_text(struct buffer *payload, const struct parameter *parameter,
		     const struct value *text);

/* The return value. False for a function that returns nothing. */
bool value_of_result(const struct call *call, struct value *out);

#define VALUE_MAX_ERRNO 4095

/*
 * The errno (1 to 4095) that a negative integer or an ERR_PTR stands for, else 0. An unsigned long
 * counts as a pointer, since that is how do_mmap() and its like fail.
 */
int value_errno(const struct value *value);

/*
 * A raw result as a long. An int that fails mostly leaves zeros in the upper half of its register.
 * With any other bits there it is taken for no error, since pointers can end so too.
 */
static inline uint64_t value_widen_error(uint64_t raw)
{
	return UINT32_MAX - raw < VALUE_MAX_ERRNO ? value_extend(raw, 32, true) : raw;
}

/* As value_errno(), for what value_of_result() has given. Of a raw result it is a guess. */
int value_errno_of_result(const struct call *call, const struct value *result);

/* "EINVAL" for 22, the kernel's own such as ERESTARTSYS too; NULL for a number without a name. */
const char *errno_name(int number);

/* The reverse, which also knows aliases such as EWOULDBLOCK. 0 for any other name. */
int errno_number(const char *name);

/* The enumerator that a VALUE_ENUM equals, or NULL. */
const char *value_enumerator(const struct value *value);

/*
 * Calls `each` for the members or elements of a VALUE_OBJECT. `name` is NULL for an element.
 * Anonymous members are opened, and arrays of char are strings. Stops when `each` returns false.
 * `each` may call this again for a part: whatever the BTF says, the whole walk ends with a
 * VALUE_ERROR part at VALUE_MAX_DEPTH levels or after VALUE_MAX_PARTS parts.
 */
void value_each_part(const struct value *object,
		     bool (*each)(void *context, const char *name, const struct value *part),
		     void *context);
bool value_is_array(const struct value *object);
