/*
 * What our code in the guest needs to know of the kernel for events, for modules' tracepoints, for
 * samples and for traps. A kernel that lacks some of it can still be traced in the other ways.
 */
#pragma once

#include "vmm/probe/runtime/runtime.h"

enum {
	KIT_FOR_EVENTS = 1,
	KIT_FOR_MODULES = 2,
	KIT_FOR_FETCHING = 4, /* the records of events, where no hook can see them */
};

/* These refuse a kernel, and write nothing. */
int kits_check_probes(struct runtime *runtime, unsigned int uses);
int kits_check_sampler(const struct runtime *runtime);
int kits_check_kprobes(const struct runtime *runtime);
int kits_check_watches(const struct runtime *runtime);

/* These hand over what has passed its check. `quiet_event` is 0 where it is not known. */
int kits_write_probes(struct runtime *runtime, uint32_t quiet_event);
int kits_write_sampler(const struct runtime *runtime);
int kits_write_kprobes(const struct runtime *runtime);
int kits_write_watches(const struct runtime *runtime);
