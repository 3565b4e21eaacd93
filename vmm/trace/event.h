/*
 * What tracing produces, for outputs and for the control socket. Events are sent on the main
 * thread. What one points to is valid during the call only, except that kernels, functions and
 * types last until EVENT_RETIRE, and a tracer_info as long as the engine.
 */
#pragma once

#include "proto/spec.h"
#include "vmm/linux/unwind.h"
#include "vmm/trace/aggregate.h"
#include "vmm/trace/observer.h"

/* hits = delivered + filtered + lost. Those that mean a gap have a row in gaps.c. */
struct tracer_counters {
	uint64_t hits;
	uint64_t delivered;
	uint64_t filtered;
	uint64_t lost;
	uint64_t missed_returns;
	uint64_t in_flight;
	uint64_t muted_ns;
	uint64_t absent_ns;
	uint64_t unmatched; /* patterns that have matched nothing, and were reported */
	uint64_t unfit;
	uint64_t damaged;
	bool complete;
};

struct tracer_info {
	unsigned int id;
	struct spec spec;
	struct observer *observer; /* NULL for a user's tracer */
	size_t sites;
	bool returns; /* asked for, or implied */
	bool aggregates;
	bool muted; /* some of its sites are off just now */
	struct spec_list keys; /* the names of an aggregate's keys: `by`, or what stands for it */
	struct tracer_counters counters;
};

enum event_type {
	EVENT_START, /* once, first; sent by the program, as are END and a report's notices */
	EVENT_KERNEL, /* after a reboot: the kernel that later events belong to */
	EVENT_ENTRY,
	EVENT_RETURN,
	EVENT_CUSTOM, /* from a user's handler: `call`, `kind` and `message` */
	EVENT_LOST,
	EVENT_NOTICE,
	EVENT_AGGREGATE, /* a tracer's whole table so far */
	EVENT_SUMMARY, /* a tracer's last event; its counters are final */
	EVENT_RETIRE, /* the kernel is about to be forgotten */
	EVENT_END,
};

struct event {
	enum event_type type;
	uint64_t ts;
	const struct kernel *kernel; /* names addresses; NULL if none was found */
	const struct tracer_info *tracer; /* NULL where none applies */

	/*
	 * ENTRY and RETURN come in time order, except that a call is sent whole, tree and all, when
	 * it returns, if its condition needs its outcome or a user page was absent at its entry.
	 */
	const struct call *call;
	const struct value *shown; /* one per spec.show; NULL for none */
	uint64_t shown_mask; /* which are there: at first, none that needs the outcome */
	const struct stack_frame *stack; /* the caller first */
	size_t stack_depth;
	int depth; /* in a tree, whose root has 0; else -1 */
	bool no_return; /* ENTRY: returns are traced, but this call's will not come */

	/* LOST: calls since the last such event, with the cause in `kind`. */
	uint32_t cpu;
	uint64_t count;

	/* NOTICE: "muted", "yielded", "reboot" and so on. END: the reason, in `kind`. */
	const char *kind;
	const char *message; /* may hold raw guest bytes */

	const struct aggregate *aggregate;

	/* START */
	const struct tracer_info *const *tracers;
	size_t tracer_count;
	unsigned int cpus;

	int status; /* END */
};

struct event_sink {
	void (*send)(void *context, const struct event *event);
	void *context;
};
