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
};

/* Both strings are globs. */
struct probe {
	enum probe_kind kind;
	char scope[PROBE_NAME_SIZE]; /* "" for any */
	char name[PROBE_NAME_SIZE];
	bool returns;
	uint64_t period; /* of a sampler, in nanoseconds */
};

/* Refuses, by name, the kinds of probe that we do not have. */
bool probe_parse(struct probe *probe, const char *text, struct spec_problem *problem);
