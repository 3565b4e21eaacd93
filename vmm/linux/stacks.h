/* The stacks of all vCPUs and tasks of a guest that may be running. */
#pragma once

#include "vmm/linux/lock_holder.h"
#include "vmm/linux/unwind.h"

struct stack {
	struct task task; /* its address is 0 for a vCPU that runs none */
	size_t first_frame;
	size_t depth;
	int64_t blocked_ns; /* since it last ran; -1 if it can run, or there is no telling */
	struct lock_holder holder; /* of the lock that it waits for */
	/* Of a vCPU: */
	gva_t pc;
	bool user;
	bool offline; /* and so it was not asked where it is */
	bool nested; /* it is in a VM of the guest's own, where `pc` lies */
};

struct stacks {
	VECTOR(struct stack) vcpus; /* by number, all from one moment */
	VECTOR(struct stack) tasks; /* the others, each from a moment of its own */
	VECTOR(struct stack_frame) frames;
};

enum stacks_scope {
	STACKS_OF_VCPUS,
	STACKS_OF_ALL,
};

/*
 * Fills a zeroed `out` in small steps, the vCPUs first. A step may pause the machine, but only for
 * its vCPUs and a few tasks, and leaves it as it found it. `out->vcpus` can be used after any step,
 * also one that failed; `out->tasks` only once the survey is done.
 */
struct stack_survey *stack_survey_open(const struct kernel *kernel, enum stacks_scope scope,
				       struct stacks *out);
/*
 * Before the first step: leaves out the tasks that are in none of these states. Without R among
 * them, that goes for all vCPUs, and nothing is paused.
 */
void stack_survey_keep(struct stack_survey *survey, uint32_t states);
enum progress stack_survey_step(struct stack_survey *survey);
/* At any point, and also after the kernel has been closed. Takes NULL. */
void stack_survey_close(struct stack_survey *survey);

void stacks_free(struct stacks *stacks);
