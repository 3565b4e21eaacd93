/* Where a function's arguments are when it is entered, from BTF and the calling convention. */
#pragma once

#include "vmm/linux/types.h"

/* Argument words: the argument registers in order, then the words on the stack. */
#define PROTOTYPE_MAX_WORDS 16
#define PROTOTYPE_MAX_REGISTERS 8

enum scalar_kind {
	SCALAR_NONE, /* void, or a struct or union by value */
	SCALAR_SIGNED,
	SCALAR_UNSIGNED,
	SCALAR_BOOL,
	SCALAR_ENUM,
	SCALAR_POINTER,
};

/* The fields of a trace event lie in its record, which comes with a call as its payload. */
enum parameter_place {
	PLACE_WORDS,
	PLACE_RECORD, /* at `offset` */
	PLACE_LOCATED, /* there lie 16 bits of its own offset, and 16 of its size */
	PLACE_RELATIVE, /* the same, counted from behind those */
};

/* A field of characters; or what a system call's pointer leads to, which a list shows. */
enum parameter_text {
	TEXT_NONE,
	TEXT_STRING,
	TEXT_VECTOR,
};

struct parameter {
	const char *name; /* a C identifier: "argN" where BTF has none, or a bad one */
	struct type type;
	enum scalar_kind kind;
	bool is_signed;
	uint32_t size;
	uint8_t word; /* its first argument word */
	uint8_t words; /* 0 if its value cannot be had from the argument words */
	bool by_reference; /* `word` points to it; for a result, only in a return's hypercall */
	uint8_t copy; /* then, the first of the spare words that can take a copy of it; or 0 */
	uint8_t place; /* enum parameter_place */
	uint8_t text; /* enum parameter_text */
	uint16_t offset;
};

/* What tracefs says of an event in its `format`. The strings are printable ASCII. */
struct event_format {
	const char *system;
	const char *name;
	const char *fields; /* their lines */
	const char *print; /* may still name enumerators, for which tracefs has their values */
	uint32_t size; /* of a record, without its located fields */
};

/* Without a type, a result is its whole register as an unsigned long, and may be mere noise. */
enum result_form {
	RESULT_TYPED,
	RESULT_RAW,
	RESULT_RAW_NO_ERROR, /* if it is a result at all, then of a type that holds no errno */
};

struct prototype {
	/*
	 * False without BTF for this very function, as with a compiler's clone or a name that
	 * several different functions bear. Then the parameters are the argument registers as
	 * unsigned long arg0, arg1 and so on, and the result is mostly raw.
	 */
	bool known;
	/* Known, not variadic, and `stack_words` covers all that the function reads there. */
	bool trusted;
	bool copies_arguments; /* some parameter has a `copy` */
	uint8_t words; /* argument words in use */
	uint8_t stack_words; /* how many of them lie on the stack */
	uint8_t count;
	uint8_t result_form; /* enum result_form */
	struct type type; /* the BTF function prototype, if known */
	const struct event_format *event; /* NULL but for a trace event */
	struct parameter result; /* size 0 for void */
	struct parameter parameters[];
};

/*
 * The prototype of the function that starts at `address`, under any of its aliases. It is made on
 * first use, in microseconds, and lasts as long as the kernel. NULL only when memory runs out.
 */
const struct prototype *prototype_of(struct kernel *kernel, gva_t address);

/* A malloc'ed one from a BTF type, less its first `hidden` parameters, which still take words. */
struct prototype *prototype_build(const struct kernel *kernel, struct type type, size_t hidden);

/* A malloc'ed one that is known, with no result yet, and with room for `count` parameters. */
struct prototype *prototype_create(const struct kernel *kernel, size_t count);

/* Sets the type, and with it the kind, the sign and the size. */
void parameter_set_type(struct parameter *out, struct type type);

/* Gives the parameter a numbered name if its own is no identifier, or is taken. */
void prototype_append(struct prototype *prototype, struct parameter parameter);

/* Appends "ssize_t name(struct file *file, ...)". The prototype must be known. */
void prototype_declare(struct buffer *out, const struct prototype *prototype, const char *name);

/* Are both trusted, with the same result and parameter types? */
bool prototype_equal(const struct prototype *a, const struct prototype *b);
