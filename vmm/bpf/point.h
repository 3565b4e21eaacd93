/* Where a tool wants a program to run. */
#pragma once

#include "proto/address.h"
#include "proto/probe.h"
#include "vmm/bpf/likeness.h"

enum point_kind {
	POINT_NONE,
	POINT_KPROBE,
	POINT_KRETPROBE,
	POINT_FENTRY,
	POINT_FEXIT,
	POINT_RAW_TRACEPOINT,
	POINT_EVENT,
	POINT_SYSCALL_ENTRY,
	POINT_SYSCALL_EXIT,
	POINT_SYSCALL_AMONG_EXITS, /* picked from the exits of all calls, by its number */
	POINT_SAMPLES,
	POINT_INTERVAL, /* by the host's timer */
};

struct point {
	enum point_kind kind;
	char name[PROBE_NAME_SIZE / 2]; /* for messages */
	char pattern[PROBE_NAME_SIZE];
	gva_t address; /* of the only site that is meant; or 0 */
	int32_t syscall;
	/* Of a timer: */
	uint32_t cpu;
	uint64_t period;
	bool by_frequency;
};

static inline bool point_is_return(const struct point *point)
{
	return point->kind == POINT_KRETPROBE || point->kind == POINT_FEXIT ||
	       point->kind == POINT_SYSCALL_EXIT;
}

/* These give 0 or a negative errno. */

/* `name` is FUNCTION or MODULE:FUNCTION. */
int point_of_function(const struct kernel *kernel, enum point_kind kind, const char *name,
		      struct point *out);
int point_of_tracepoint(const char *name, struct point *out);
int point_of_event(const struct kernel *kernel, const struct likeness_event *event,
		   struct point *out);

/* One of `frequency` and `period` is 0. */
int point_of_timer(uint32_t cpu, uint64_t frequency, uint64_t period, struct point *out);
