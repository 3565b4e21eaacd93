/*
 * Our code and memory inside one guest kernel. The resident part lies in the padding of the text
 * and is found through the anchor; it runs the service, with which the rest is allocated.
 */
#pragma once

#include "proto/abi.h"
#include "vmm/linux/spare_memory.h"
#include "vmm/linux/tasks.h"
#include "vmm/probe/runtime/branches.h"
#include "vmm/probe/runtime/code.h"
#include "vmm/probe/runtime/detour.h"
#include "vmm/probe/runtime/pause.h"
#include "vmm/probe/runtime/readers.h"
#include "vmm/probe/runtime/region.h"
#include "vmm/probe/runtime/service.h"

#define RUNTIME_MAX_STRIDE (4 * sizeof(struct exo_ops))

enum anchor_state {
	ANCHOR_BLANK,
	ANCHOR_OUTDATED, /* an earlier vmm has left it, with other code than ours */
	ANCHOR_LEFT, /* it names code like ours */
	ANCHOR_CLAIMED, /* it holds our cookie */
};

struct runtime {
	struct kernel *kernel;
	struct machine *machine;
	struct guest_code code;
	struct task_layout layout;
	unsigned int cpus;

	struct region anchor;
	enum anchor_state anchor_state;
	bool inherited; /* the anchor was not blank when we came */
	uint64_t cookie;
	gva_t resident;
	struct detours detours;
	struct service service;
	struct pause pause; /* for all changes but those that the guest asks for */
	bool stuck; /* a wait has ended in ERROR_STUCK. Later ones are short, until one succeeds. */

	bool literals; /* sites have ops literals */
	bool skip_landing_pads;
	bool knows_frames; /* see unwind_knows_frames() */
	bool fused_records; /* the trampolines' own record code suits this task_struct */
	uint32_t direct_call; /* its offset in struct ftrace_ops */
	uint32_t ops_stride;
	struct branch_guards guards;
	struct readers readers;
	uint64_t gfp_flags;
	struct spare_counters spare;
	uint64_t ram; /* in bytes; 0 until it is needed */
	uint64_t taken; /* bytes of the guest's memory, by this vmm */
	gva_t image;
	gva_t veneer;
	uint64_t ring_size;
	struct region shared, cpu_blocks, table, rings;
	struct region next_table; /* on its way to replace `table` */
	uint64_t next_table_size;

	/* For kits.c: */
	unsigned int checked_uses;
	bool has_probe_kit;
	bool has_quiet_event;
};

/* Writes nothing. Finds what an earlier vmm left, and fails if that cannot be understood. */
int runtime_open(struct runtime *runtime, struct kernel *kernel);
void runtime_close(struct runtime *runtime);

/* With the machine paused: makes the anchor ours, and puts the resident code in if it is not. */
int runtime_claim(struct runtime *runtime);

/* Adds to the batch the guards of resident code that went in before the kernel chose its own. */
int runtime_relocate_resident(const struct runtime *runtime, struct text *text);

/* Is the anchor still as we claimed it? It is not after a reboot or a restored snapshot. */
bool runtime_is_ours(const struct runtime *runtime);
gva_t runtime_entry_stub(const struct runtime *runtime, unsigned int stub);

/* The first of these kernel functions that exists, or 0. The list ends with NULL. */
gva_t runtime_function(const struct runtime *runtime, const char *name, ...);

/* The same for one that we cannot do without: sets the error. */
gva_t runtime_needs(const struct runtime *runtime, const char *name, const char *other_name);

static inline bool runtime_is_claimed(const struct runtime *runtime)
{
	return runtime->anchor_state == ANCHOR_CLAIMED;
}

static inline bool runtime_at_gate(const struct runtime *runtime)
{
	return runtime->service.gate != GATE_NONE;
}

/* The address of an EXO_CODE_*. */
static inline gva_t runtime_code(const struct runtime *runtime, unsigned int code)
{
	return runtime->image +
	       ((const struct exo_runtime *)runtime->code.runtime.bytes)->code[code];
}

/* Where a branch to an entry stub or a step should go. */
static inline gva_t runtime_past_pad(const struct runtime *runtime, gva_t address)
{
	return address + (runtime->skip_landing_pads ? 4 : 0);
}

static inline gva_t runtime_site_stub(const struct runtime *runtime)
{
	return runtime_entry_stub(runtime, runtime->literals ? EXO_STUB_LITERAL : EXO_STUB_LOOKUP);
}

static inline size_t cpu_block(unsigned int cpu)
{
	return (size_t)cpu << EXO_CPU_SHIFT;
}
