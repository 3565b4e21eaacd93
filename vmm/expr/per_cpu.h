/*
 * Binds per-CPU variables. A bare name means the copy of the call's CPU, until per_cpu() or one of
 * its kin says whose copy is meant.
 */
#pragma once

#include "vmm/expr/binder.h"
#include "vmm/linux/per_cpu.h"

struct node *bind_per_cpu_variable(struct binder *binder, const struct token *name,
				   const struct per_cpu_variable *variable);

/* Both take a CPU as a second operand, or else mean the call's. */
struct node *bind_per_cpu(struct binder *binder, const struct token *at, struct node **operands);
struct node *bind_per_cpu_pointer(struct binder *binder, const struct token *at,
				  struct node **operands);

/* Refuses a whole expression with a bare name that has no CPU, or might have meant an argument. */
struct node *bind_check_per_cpu(struct binder *binder, struct node *root);
