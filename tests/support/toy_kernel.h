/*
 * A small made-up kernel in a machine that runs nothing: for fuzzing vmm/linux, and for the states
 * that no real guest can be stopped in at will. Its functions are `schedule`, then function_1 and
 * on, but for those of toy_names.h. The tasks are swapper, init, kthreadd and a thread of init's;
 * the module is `toy`. toy_guest.h makes it run.
 */
#pragma once

#include "tests/support/toy_layout.h"
#include "vmm/base/util.h"
#include "vmm/linux/kernel.h"

enum toy_kallsyms {
	TOY_OFFSETS_FIRST,
	TOY_OFFSETS_LAST,
	TOY_SELF_RELATIVE,
};

struct toy_options {
	enum arch_id arch;
	enum toy_kallsyms kallsyms;
	const char *without; /* symbols that start with this are left out */
	bool literals; /* each ftrace site has a pointer to its ops before it */
};

struct toy {
	struct machine machine;
	struct machine_ram ram;
	struct vcpu_registers registers;
	struct toy_options options;
	struct toy_memory *memory;
	void *mapping;
	size_t kallsyms_size, btf_size;
	uint64_t log_position;
};

/* These abort when they fail. */
struct toy *toy_create(struct toy_options options);
void toy_destroy(struct toy *toy);
/* Opens its kernel and reads the modules. */
struct kernel *toy_open(struct toy *toy);

/* Adds a finished record to the kernel's log, and drops those whose room it takes. */
void toy_log(struct toy *toy, const char *text);

static inline gva_t toy_function(size_t number)
{
	return TOY_AT(text) + number * TOY_FUNCTION_SIZE;
}

/*
 * For fuzz targets: reads `input` as edits to `size` bytes of the toy's memory at `part`, calls
 * `use`, and undoes them. Edits can write pointers into the part and into the kernel's code.
 */
void toy_damage(struct toy *toy, void *part, size_t size, const uint8_t *input, size_t input_size,
		void (*use)(struct toy *toy));

/* The steps of toy_create(). */
void toy_write_kallsyms(struct toy *toy);
void toy_write_types(struct toy *toy);
