/*
 * What a kernel is made of, for the files of vmm/linux. Each part has a header of its own, and uses
 * only those that stand before it here.
 */
#pragma once

#include "vmm/base/lock.h"
#include "vmm/linux/kernel.h"
#include "vmm/linux/space.h"
#include "vmm/linux/symbol_set.h"
#include "vmm/linux/type_set.h"

struct kernel {
	struct lock *lock; /* NULL without other threads */
	char release[65];
	struct kernel_aids aids;

	struct space space;
	struct symbol_set symbols;
	struct type_set types;
	struct debug_parts *debug; /* NULL if no debuginfo is to be used */
	struct task_fields *task;
	struct modules *modules;
	VECTOR(struct prototype *) unknown_prototypes; /* they differ in their results */
	struct types_file *types_file; /* NULL if the types are the guest's own */
	struct generated *generated;
	struct frame_layout *frames;
	struct orc *orc; /* NULL if stacks are followed by their frame pointers */
	struct printk_ring *log; /* only in a copy that has no types to find it by */
	struct identity *identity;
};

/* These enclose each change of what a function that takes a const kernel reads. */
static inline void kernel_change_begin(struct kernel *kernel)
{
	if (kernel->lock)
		lock_write(kernel->lock);
}

static inline void kernel_change_end(struct kernel *kernel)
{
	if (kernel->lock)
		unlock_write(kernel->lock);
}
