/*
 * The expressions of --if, --show, --by, --hist, --override and guest.read. One is parsed once,
 * bound to each function that it is used on, and then evaluated per call.
 */
#pragma once

#include "vmm/expr/value.h"
#include "vmm/probe/needs.h"

#define EXPR_MAX_LENGTH 2048
#define EXPR_MAX_DEPTH 64
#define EXPR_CAUSE_ABSENT "page not resident"

struct expr;
struct expr_program;

/* Errors are ERROR_USAGE, quote the text and name the column. */
struct expr *expr_parse(const char *text);
void expr_free(struct expr *expr);

/*
 * Call it with each event and system call of a tracer, before binding to any. `pid`, `comm` and
 * their like then mean an argument only if all of them have it: most calls with a `pid` are about
 * another.
 */
void expr_expect(struct expr *expr, const struct function *function);

/*
 * Resolves names and types for calls of `function`, or for no call if it is NULL. A name that does
 * not exist is ERROR_NOT_FOUND. Binding to 50,000 functions takes well under a second.
 */
struct expr_program *expr_bind(const struct expr *expr, const struct kernel *kernel,
			       const struct function *function);

/*
 * The same for --if. The value is the expression's truth, so a struct is refused, and a `char *`
 * is tested as a pointer, which needs no guest memory.
 */
struct expr_program *expr_bind_condition(const struct expr *expr, const struct kernel *kernel,
					 const struct function *function);

/* A program needs its kernel, but not the `expr` that it was bound from. */
void expr_program_free(struct expr_program *program);

enum {
	EXPR_USES_OUTCOME = 1, /* ret, err or duration: evaluate it at the return */
	EXPR_USES_MEMORY = 2, /* guest memory or `current`: evaluate it while the vCPU waits */
	EXPR_IS_STACK = 4, /* it is just the word `stack`, whose value the caller supplies */
	EXPR_IS_NUMBER = 8, /* its value is a scalar of at most 64 bits */
	EXPR_USES_CALL = 16, /* more of it than its function and its CPU */
};

unsigned int expr_traits(const struct expr_program *program);

/* Of a program or NULL. */
static inline bool expr_reads_at_entry(const struct expr_program *program)
{
	return program &&
	       (expr_traits(program) & (EXPR_USES_MEMORY | EXPR_USES_OUTCOME)) == EXPR_USES_MEMORY;
}

/* Room for the bytes of values. Start with `used` = 0. What does not fit is a VALUE_ERROR. */
struct expr_scratch {
	char *bytes;
	size_t size;
	size_t used;
};

/*
 * Never fails and never allocates: what cannot be read is a VALUE_ERROR. Safe from any thread.
 * The value's bytes lie in `scratch`, in `call` or in memory that lasts as long as the program.
 * `call` may be NULL if the program was bound to no function.
 */
void expr_evaluate(const struct expr_program *program, const struct call *call,
		   struct expr_scratch *scratch, struct value *out);

/*
 * The outcome as a condition. One side of && or || that settles the answer settles it even if the
 * other cannot be read, so a call that the checks reject never gives a failure.
 */
struct expr_result {
	bool holds;
	enum failure failure; /* 0 for none */
	const char *cause; /* of the failure: a string constant */
};

static inline bool expr_is_undecided(struct expr_result result)
{
	return result.failure > FAILURE_NULL;
}

/*
 * For an expression that has met FAILURE_ABSENT at an entry: appends to `memo` all that its parts
 * can read now. Given that memo, these two read only the rest, so a later change goes unseen.
 * Without one they read everything. A value's bytes may lie in the memo.
 */
void expr_remember(const struct expr_program *program, const struct call *call,
		   struct buffer *memo);
struct expr_result expr_decide(const struct expr_program *program, const struct call *call,
			       const struct buffer *memo);
void expr_resume(const struct expr_program *program, const struct call *call,
		 const struct buffer *memo, struct expr_scratch *scratch, struct value *out);

/*
 * Turns a condition into checks that a trampoline can run, from checks[0] on, and returns their
 * number. They reject only calls that the condition rejects: a part that is not simple accepts.
 * With `at_return` they use only RET and DURATION, else only the other sources. Returns 0 if they
 * could reject nothing.
 */
size_t expr_checks(const struct expr_program *program, bool at_return, struct check *checks,
		   size_t most);

/* Adds all that a program or NULL may read of memory. False if the guest cannot read some of it. */
bool expr_fetches(const struct expr_program *program, struct fetches *fetches);
