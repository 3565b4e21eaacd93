/* Expressions on the model kernel, for cmocka tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "tests/support/model.h"
#include "vmm/expr/expr.h"

#include <cmocka.h>

/* NULL, with the error set, if it cannot be parsed or bound. `call` may be NULL. */
struct expr_program *try_to_bind(const char *text, const struct call *call, bool as_condition);

/* Fails the test instead. */
struct expr_program *must_bind(const char *text, const struct call *call, bool as_condition);

/* The value's bytes last until the next call. */
struct value must_evaluate(const char *text, const struct call *call);

/* A generator that gives the same numbers on every run. */
uint64_t random_next(void);
#define RANDOM_ITEM(array) ((array)[random_next() % ARRAY_SIZE(array)])

/* Often at the edge of some integer type, and often with junk above it. */
uint64_t random_word(void);
