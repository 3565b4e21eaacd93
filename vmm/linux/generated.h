/*
 * The names that the guest's kallsyms gives to code which it makes at run time: BPF programs, and
 * the trampolines of BPF, ftrace and kprobes. Such code comes and goes without our hearing of it,
 * so it is looked up when it is met. Names last as long as the kernel.
 */
#pragma once

#include "vmm/linux/symbols.h"

/* The code that holds `address` now. For any thread. */
bool generated_symbol_at(const struct kernel *kernel, gva_t address, struct symbol *out);

/*
 * The code that held a return address at `ts` of the guest's monotonic clock, or now if that is 0.
 * False if that code has gone unseen, even if other code has taken its place, and for our own.
 */
bool generated_symbol_of_return(const struct kernel *kernel, gva_t address, uint64_t ts,
				struct symbol *out);

/* What /proc/kallsyms shows in brackets behind that name. */
const char *generated_module(const char *name);

/* The tracer lists its own code among the BPF programs. */
bool generated_is_ours(const char *name);

/* The function, of any kind, that made a call at `ts`. */
static inline bool symbol_of_caller(const struct kernel *kernel, gva_t address, uint64_t ts,
				    struct symbol *out)
{
	return symbol_of_return(kernel, address, out) ||
	       generated_symbol_of_return(kernel, address, ts, out);
}

/* The kernel's part. */
struct generated *generated_create(void);
void generated_destroy(struct generated *generated);
