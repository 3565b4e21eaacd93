#include "vmm/expr/evaluation.h"

#include "vmm/expr/program.h"

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/probe/copies.h"

uint64_t evaluation_fail(struct evaluation *eval, const char *why)
{
	if (!eval->failure) {
		eval->failure = why;
		eval->kind = FAILURE_FINAL;
		eval->has_address = false;
	}
	return 0;
}

void evaluation_blame(struct evaluation *eval, gva_t pointer)
{
	if (pointer <= VALUE_MAX_ERRNO)
		eval->failure = "NULL pointer";
	else if (pointer >= -(gva_t)VALUE_MAX_ERRNO)
		eval->failure = "error pointer";
	else
		return;
	eval->kind = FAILURE_NULL;
}

uint64_t evaluation_fail_at(struct evaluation *eval, gva_t address)
{
	enum error_kind why = address_is_kernel(address) ? ERROR_FAILED : error_kind();

	if (eval->failure)
		return 0;
	eval->failure = why == ERROR_BUSY ? EXPR_CAUSE_ABSENT : "unreadable memory";
	eval->kind = why == ERROR_BUSY || why == ERROR_UNSUPPORTED ? FAILURE_ABSENT : FAILURE_FINAL;
	eval->address = address;
	eval->has_address = address;
	evaluation_blame(eval, address);
	return 0;
}

static struct copies *copies_of(const struct evaluation *eval)
{
	return eval->call ? eval->call->copies : NULL;
}

bool evaluation_read(struct evaluation *eval, gva_t address, void *to, size_t size)
{
	struct copies *copies = copies_of(eval);

	if (!eval->failure &&
	    (copies ? copies_read(copies, address, to, size) :
		      kernel_read_as(eval->kernel, evaluation_task(eval), address, to, size)))
		evaluation_fail_at(eval, address);
	return !eval->failure;
}

size_t evaluation_read_string(struct evaluation *eval, gva_t address, char *to, size_t size)
{
	struct copies *copies = copies_of(eval);
	int length =
		copies ? copies_read_string(copies, address, to, size) :
			 kernel_read_string(eval->kernel, evaluation_task(eval), address, to, size);

	return length < 0 ? evaluation_fail_at(eval, address) : (size_t)length;
}

void evaluation_take_failure(struct evaluation *eval, const struct evaluation *from)
{
	eval->failure = from->failure;
	eval->kind = from->kind;
	eval->address = from->address;
	eval->has_address = from->has_address;
}

const char *evaluation_field(struct evaluation *eval, const struct node *node, size_t *size)
{
	size_t whole;

	if (!node->field)
		return (const char *)eval->call + node->number;

	const char *bytes = value_field_bytes(eval->call, node->field, &whole);

	if (bytes && node_has_varying_size(node))
		*size = whole;
	if (bytes && node->number + *size <= whole)
		return bytes + node->number;
	/* An element that this record does not have is an answer in itself. */
	if (!eval->failure) {
		evaluation_fail(eval, bytes ? "past the end of the array" : VALUE_CAUSE_OUTSIDE);
		eval->kind = bytes ? FAILURE_NULL : FAILURE_FINAL;
	}
	return NULL;
}
