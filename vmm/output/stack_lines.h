/* The stacks of vCPUs and tasks, as JSON lines or as text in which equal ones stand together. */
#pragma once

#include "vmm/linux/stacks.h"
#include "vmm/output/view.h"

/* Tasks in one state with the very same frames, and behind the same lock holder. */
struct stack_group {
	size_t first, count; /* of the `members` */
	int64_t shortest_ns, longest_ns; /* that one has been blocked; -1 if none is known */
	size_t untimed; /* the members for which that is not known */
};

struct stack_groups {
	const struct kernel *kernel;
	const struct stacks *stacks;
	VECTOR(struct stack_group) list; /* those in state D first, then the largest */
	VECTOR(const struct stack *) members;
	VECTOR(size_t) numbers; /* of each task's group, from 1 */
};

/* Fills a zeroed `out`, which points into `stacks`. */
int stack_groups_find(const struct kernel *kernel, const struct stacks *stacks,
		      struct stack_groups *out);
void stack_groups_free(struct stack_groups *groups);

/* In text. A brief one names only the tasks that fit a line, and leaves out the outer frames. */
void stack_lines_group(struct sheet *sheet, const struct stack_groups *groups, size_t index,
		       bool brief);

/* In JSON, of one of the groups' tasks. */
void stack_lines_task(struct sheet *sheet, const struct stack_groups *groups,
		      const struct stack *stack);

void stack_lines_vcpu(struct sheet *sheet, const struct kernel *kernel, const struct stacks *stacks,
		      unsigned int vcpu);

/* The members `stack` and `stack_offsets`, or a line for each frame. */
void stack_lines_frames(struct sheet *sheet, const struct kernel *kernel,
			const struct stacks *stacks, const struct stack *stack, bool brief);
