/*
 * A small kernel for tests that need no guest, read by the real vmm/linux. It has the types and
 * functions of tests/model, and the variable `jiffies`.
 *
 * What model_allocate() returns is a valid address both here and, for the model's task, in user
 * space. So a test can give the same pointer to an expression and to the C compiler.
 */
#pragma once

#include "tests/model/types.h"
#include "vmm/probe/call.h"

#define MODEL_JIFFIES 4242
#define MODEL_CPUS 2
#define MODEL_PID 77
#define MODEL_TID 78
#define MODEL_COMM "worker"
#define MODEL_FUNCTION_SIZE 0x100

/* Made on first use, and never freed. */
struct kernel *model_kernel(void);

/* The BTF as the compiler wrote it. */
const void *model_btf(size_t *size);

/* "tp:NAME" is a tracepoint with the prototype of NAME. */
const struct function *model_function(const char *name);

/* A call by the model's task, from model_outer(). */
struct call model_call(const char *function);

/* That task, whose pointers are kernel addresses. It starts without a user or a cgroup. */
struct task_struct *model_task(void);

/* A CPU's copy of the per-CPU variables. BTF lacks the last. */
struct model_per_cpu {
	struct sample model_counters;
	int level;
	int untyped_counter;
};

struct model_per_cpu *model_per_cpu(unsigned int cpu);

/* As a vCPU would, once the machine's doorbell is open. */
void model_ring_doorbell(unsigned int line);

/* Zeroed guest memory. Nothing is mapped from model_end() on. */
void *model_allocate(size_t size);
char *model_string(const char *text);
char *model_end(void);

/* The same memory at its kernel address, which only the guest can follow. */
void *model_in_kernel(const void *pointer);
