/*
 * A machine with its present kernel, from one boot to the next. Nothing here writes to the guest.
 * For the main thread; others may read the kernel while they hold the lock.
 */
#pragma once

#include "vmm/base/lock.h"
#include "vmm/base/progress.h"
#include "vmm/linux/kernel.h"

enum target_state {
	TARGET_SEARCHING, /* there is no kernel */
	TARGET_RUNNING,
	TARGET_LEFT, /* the kernel can be read, but it has gone or is going: nothing may be written
		      */
};

struct target {
	struct machine *machine;
	const struct kernel_aids *aids; /* may be NULL */
	/* Held to change the kernel's modules, symbols and prototypes, and what is built on them.
	 */
	struct lock lock;

	enum target_state state;
	struct kernel *kernel;
	uint64_t resets; /* the machine's count when the kernel was found */
	uint64_t found_at;
	uint64_t search_began_at; /* or when the kernel was left */
	uint64_t next_attempt_at;
	unsigned int attempts;
};

void target_init(struct target *target, struct machine *machine, const struct kernel_aids *aids);

/* For a kernel that has gone, or that we are done with. */
void target_leave(struct target *target);

/* Closes the kernel, and goes back to searching. */
void target_forget(struct target *target);

/* May wait, for a limited time. A launched guest that is paused is run in slices meanwhile. */
int target_find(struct target *target);

/*
 * For a guest that boots by itself, and may take any time. Each look pauses it, and it may stay in
 * its firmware for good, so looks are due ever more seldom. Returns true once for each.
 */
bool target_look_is_due(struct target *target);

/* One look for a kernel that has started PID 1. ERROR_NOT_FOUND and ERROR_BUSY mean: not yet. */
int target_look(struct target *target);

/* The present error is one of those. */
bool target_may_come_later(void);

/* Waits until the kernel has started PID 1, by when ftrace has its sites. */
int target_settle(struct target *target);

/* Sets the error for a request that needs a running kernel. */
int target_fail_without_kernel(void);

/* With its modules up to date. NULL between two kernels. */
struct kernel *target_kernel(struct target *target);

bool target_has_started_init(const struct target *target);

/* Is system_state this enumerator? */
bool target_system_is(const struct target *target, const char *enumerator);

/* A QEMU that ends loses its memory a moment before its machine says so. */
bool target_memory_has_gone(const struct target *target);

/* Pauses to see whether the vCPUs still run the kernel. True when in doubt. */
bool target_still_runs(const struct target *target);
