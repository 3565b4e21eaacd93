/* Tells the call in which an error was born from those that only hand it up. */
#pragma once

#include "vmm/linux/source.h"
#include "vmm/trace/event.h"

#define ORIGIN_BITS 8

struct failed_call {
	uint64_t task;
	uint64_t ts;
	int number;
	int depth;
};

/* The newest failure of some tasks. Start with zeros. */
struct origins {
	struct failed_call failures[1 << ORIGIN_BITS];
};

/* The error with which the call has returned, or 0. */
int call_errno(const struct call *call);

/*
 * For each return in a tree. If it has failed, and no call below it has with the same error: the
 * lines of its function that make that error. Else, and if they are not known, NULL.
 */
const struct source_lines *origins_follow(struct origins *origins, const struct event *event);
