/* The state of one evaluation: what it reads from, and its first failure. */
#pragma once

#include "vmm/expr/expr.h"

/* After a failure, values mean nothing and no more memory is read. */
struct evaluation {
	const struct kernel *kernel;
	const struct call *call;
	const struct buffer *memo; /* or NULL */
	const char *failure;
	enum failure kind;
	gva_t address; /* that could not be read */
	bool has_address;
};

struct string {
	const char *bytes;
	size_t length;
	bool truncated;
};

/* One byte more than a value holds tells whether it was cut short, and one is for a NUL. */
#define STRING_ROOM (VALUE_MAX_STRING + 2)

/* These keep the first failure, and return 0. The second follows a read that has just failed. */
uint64_t evaluation_fail(struct evaluation *eval, const char *why);
uint64_t evaluation_fail_at(struct evaluation *eval, gva_t address);

void evaluation_take_failure(struct evaluation *eval, const struct evaluation *from);

/* After a failure to read through `pointer`: says so if that is NULL or an ERR_PTR(). */
void evaluation_blame(struct evaluation *eval, gva_t pointer);

struct node;

/*
 * Where an OP_FIELD or OP_STRING_FIELD lies. `size` is how many bytes are wanted, and becomes how
 * many there are if that varies. NULL after a failure.
 */
const char *evaluation_field(struct evaluation *eval, const struct node *node, size_t *size);

static inline bool evaluation_failed_as(const struct evaluation *eval, enum failure kind)
{
	return eval->failure && eval->kind == kind;
}

static inline gva_t evaluation_task(const struct evaluation *eval)
{
	return eval->call ? eval->call->task : 0;
}

/* From the guest, or from the call's copies. The second is as kernel_read_string(), or gives 0. */
bool evaluation_read(struct evaluation *eval, gva_t address, void *to, size_t size);
size_t evaluation_read_string(struct evaluation *eval, gva_t address, char *to, size_t size);
