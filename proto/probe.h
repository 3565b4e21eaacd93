/* The spellings of a pattern: ours, and those of bpftrace, perf and trace-cmd. */
#pragma once

#include "proto/spec.h"

#define PROBE_NAME_SIZE 512

enum probe_kind {
	PROBE_FUNCTION, /* `scope` is a module */
	PROBE_EVENT, /* `scope` is a system of trace events, a module or vmlinux */
	PROBE_EITHER, /* SCOPE:NAME, which is both our spelling of one and perf's of the other */
	PROBE_TRACEPOINT, /* `scope` is as for an event */
	PROBE_SYSCALL,
	PROBE_SAMPLER, /* `name` is as "hz:99" */
	/* From here on `scope` is a module, and `name` is no glob. Without one, `offset` is an
	 * address. */
	PROBE_OFFSET,
	PROBE_LINE, /* `name` is a file */
	PROBE_WATCH,
};

/* Both strings are globs. */
struct probe {
	enum probe_kind kind;
	char scope[PROBE_NAME_SIZE]; /* "" for any */
	char name[PROBE_NAME_SIZE];
	bool returns;
	uint64_t period; /* of a sampler, in nanoseconds */
	uint64_t offset;
	unsigned int line;
	unsigned int size; /* of a watchpoint, or 0 */
	bool reads; /* it watches those too */
};

/* Refuses, by name, the kinds of probe that we do not have. */
bool probe_parse(struct probe *probe, const char *text, struct spec_problem *problem);
