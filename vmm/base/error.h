/*
 * Errors that carry their cause. Unless its header says otherwise, a function that returns int
 * gives 0, or -1 after it has set this thread's error; one that creates something gives NULL.
 * A message says what failed, on what, why, and what to try.
 */
#pragma once

#include "vmm/base/util.h"

/* The control socket reports these as `data.kind`. */
enum error_kind {
	ERROR_FAILED,
	ERROR_USAGE, /* the request is wrong in itself */
	ERROR_NOT_FOUND, /* no such function, tracer or name */
	ERROR_UNSUPPORTED, /* this guest or host cannot do it safely */
	ERROR_DENIED, /* it needs a flag or a permission */
	ERROR_BUSY, /* not now, or someone else holds it */
	ERROR_GUEST_GONE, /* the guest ended or rebooted meanwhile */
	ERROR_INTERRUPTED, /* a signal or a deadline ended the wait */
	ERROR_STUCK, /* the guest seems to be hung, or a debugger holds it */
};

void error_record(enum error_kind kind, int number, const char *format, ...) PRINTF_LIKE(3, 4);
void error_record_context(const char *format, ...) PRINTF_LIKE(1, 2);
int error_current_errno(void);

static inline int error_result(void)
{
	return -1;
}

/* Each of these is -1. Arguments may include error_text(). */
#define error_set(...) (error_record(ERROR_FAILED, 0, __VA_ARGS__), error_result())
#define error_of(kind, ...) (error_record(kind, 0, __VA_ARGS__), error_result())
/* Appends ": " and the text of errno. */
#define error_errno(...) \
	(error_record(ERROR_FAILED, error_current_errno(), __VA_ARGS__), error_result())
/* Puts "context: " before the current error and keeps its kind. */
#define error_context(...) (error_record_context(__VA_ARGS__), error_result())

const char *error_text(void);
enum error_kind error_kind(void);

/* An error that has to outlast calls which may set another. Zeros stand for none. */
struct saved_error {
	enum error_kind kind;
	const char *text;
};

struct saved_error error_save(void);
void error_discard(struct saved_error *saved);

/* Makes it the present error again. */
#define error_restore(saved) error_of((saved)->kind, "%s", (saved)->text)
#define AUTO_SAVED_ERROR __attribute__((cleanup(error_discard))) struct saved_error
