/*
 * Our code and memory inside one guest kernel. The resident part lies in spare bytes of the text
 * and is found through the anchor; it runs the service, with which the rest is allocated.
 */
#pragma once

#include "proto/abi.h"
#include "vmm/linux/tasks.h"
#include "vmm/probe/runtime/branches.h"
#include "vmm/probe/runtime/code.h"
#include "vmm/probe/runtime/hazards.h"
#include "vmm/probe/runtime/region.h"
#include "vmm/probe/runtime/text.h"

/* Returned besides 0 and -1: not while the guest stands still; try again when it runs. */
#define RUNTIME_LATER 1

#define RUNTIME_MAX_STRIDE (4 * sizeof(struct exo_ops))

#define DETOUR(kind) (1U << (kind))

struct detour {
	gva_t address; /* 0 until it has been looked for */
	gva_t target;
	uint8_t original[8];
};

struct runtime {
	struct kernel *kernel;
	struct machine *machine;
	struct guest_code code;
	struct task_layout layout;
	unsigned int cpus;

	/* Called again and again while we wait for the guest. -1 ends the wait. */
	int (*while_waiting)(void *context);
	void *context;

	struct region anchor;
	bool found; /* an earlier vmm has left its anchor */
	bool outdated; /* with other code than ours */
	bool claimed;
	uint64_t cookie;
	gva_t resident;
	struct detour detours[EXO_DETOUR_COUNT];
	unsigned int planted; /* DETOUR() bits */
	bool at_gate; /* the guest spins in the service, and we keep the machine paused */
	bool in_turns; /* we keep it paused, and let one vCPU run at a time */
	bool stuck; /* a wait has ended in ERROR_STUCK. Later ones are short, until one succeeds. */

	bool installed;
	bool literals; /* sites have ops literals */
	bool skip_landing_pads;
	bool fused_records; /* the trampolines' own record code suits this task_struct */
	uint32_t direct_call; /* its offset in struct ftrace_ops */
	uint32_t ops_stride;
	struct branch_guards guards;
	uint64_t gfp_flags;
	uint64_t taken; /* bytes of the guest's memory, by this vmm */
	gva_t image;
	gva_t veneer;
	uint64_t ring_size;
	struct region shared, cpu_blocks, table, rings;
};

/* anchor.c: the resident part. */

/* Writes nothing. Finds what an earlier vmm left, and fails if that cannot be understood. */
int runtime_open(struct runtime *runtime, struct kernel *kernel);
void runtime_close(struct runtime *runtime);

/* With the machine paused: makes the anchor ours, and puts the resident code in if it is not. */
int runtime_claim(struct runtime *runtime);

/* Adds to the batch the guards of resident code that went in before the kernel had chosen its own.
 */
int runtime_refit_resident(const struct runtime *runtime, struct text *text);

/* Is the anchor still as we claimed it? It is not after a reboot or a restored snapshot. */
bool runtime_is_ours(const struct runtime *runtime);
gva_t runtime_door(const struct runtime *runtime, unsigned int door);

/* The first of these kernel functions that exists, or 0. The list ends with NULL. */
gva_t runtime_function(const struct runtime *runtime, const char *name, ...);

/* The same for one that we cannot do without: sets the error. */
gva_t runtime_needs(const struct runtime *runtime, const char *name, const char *other_name);

/*
 * Pauses, checks that the kernel is still ours and calls `change`, again and again while that asks
 * for another moment by failing with ERROR_BUSY. Returns what `change` did, or RUNTIME_LATER.
 * Fails with ERROR_STUCK if the moment does not come.
 */
int runtime_change(struct runtime *runtime,
		   int (*change)(void *context, struct text *text, struct hazards *hazards),
		   void *context);

/* detour.c */

/* Finds the call that this kind of detour turns. Writes nothing. */
int detour_find(struct runtime *runtime, enum exo_detour_kind kind);

/* Adds to the batch what makes exactly these detours stand. Commit it with detours_commit(). */
int detours_set(struct runtime *runtime, struct text *text, struct hazards *hazards,
		unsigned int wanted);

/* Its two halves, for a batch with writes between them that need the detours to stand. */
int detours_plant(struct runtime *runtime, struct text *text, struct hazards *hazards,
		  unsigned int wanted);
int detours_lift(struct runtime *runtime, struct text *text, struct hazards *hazards,
		 unsigned int wanted);
int detours_commit(struct runtime *runtime, struct text *text, unsigned int wanted);

/* Counts as planted the detours that an earlier vmm has left without an entry in the journal. */
void detours_adopt_strays(struct runtime *runtime);

/* Set and commit, in a pause of their own. */
int detours_change(struct runtime *runtime, unsigned int wanted);

/* service.c: calling kernel functions. */

struct service_call {
	gva_t function;
	uint64_t arguments[4];
	gva_t keep_at;
	bool patches_text;
	uint64_t result;
};

/* May return RUNTIME_LATER. The service stays ready for more until service_close(). */
int service_call(struct runtime *runtime, struct service_call *call);
void service_close(struct runtime *runtime);

/* Waits for the end of a call that we or an earlier vmm gave up on. May return RUNTIME_LATER. */
int service_settle(struct runtime *runtime);

/* Makes a launched guest that has not got there yet stop before its first initcall. */
int service_run_to_gate(struct runtime *runtime);
int service_leave_gate(struct runtime *runtime);

/* fit.c */

/* Refuses a kernel that we cannot trace safely. Writes nothing. */
int runtime_check(struct runtime *runtime, gva_t sample_site, gva_t sample_function);

/* A copy of the runtime's image with all that depends on the kernel alone filled in. */
struct exo_runtime *runtime_fit_image(struct runtime *runtime);

/* install.c */

/* Gets or adopts all memory and code. A `ring_size` of 0 is the default. May be LATER. */
int runtime_install(struct runtime *runtime, uint64_t ring_size,
		    int (*open_doorbell)(void *context));

/* Makes `veneer`, in the modules' area, lead to the door that sites call. May be LATER. */
int runtime_make_veneer(struct runtime *runtime);

gva_t runtime_code(const struct runtime *runtime, unsigned int code);

/* Where a branch to a door or a step should go. */
static inline gva_t runtime_past_pad(const struct runtime *runtime, gva_t address)
{
	return address + (runtime->skip_landing_pads ? 4 : 0);
}

static inline gva_t runtime_site_door(const struct runtime *runtime)
{
	return runtime_door(runtime, runtime->literals ? EXO_DOOR_LITERAL : EXO_DOOR_LOOKUP);
}

static inline size_t cpu_block(unsigned int cpu)
{
	return (size_t)cpu << EXO_CPU_SHIFT;
}
