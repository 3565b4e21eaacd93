/*
 * The tracer core: finds the guest's kernel, keeps the ops table, patches, and turns what the guest
 * records into events. For the main thread. Call order:
 *
 *	engine_create, engine_find_kernel, engine_attach..., engine_release,
 *	engine_step again and again (with any other call in between), engine_stop, engine_destroy.
 *
 * Any call that changes tracers may send events of other tracers. The sink must not call back.
 */
#pragma once

#include "vmm/trace/event.h"

struct engine;

struct engine_options {
	const char *btf;
	uint64_t ring_size; /* per CPU; 0 for the default */
	bool wait_when_full;
	unsigned int max_overhead; /* percent; 100 is off */
	bool allow_writes;
	bool follow_reboots; /* find the next kernel and arm the tracers again */
	struct event_sink sink;
	/* Asked during long waits; true ends them with ERROR_INTERRUPTED. */
	bool (*interrupted)(void *context);
	/*
	 * Called while the guest waits to restart, the last time that its memory is sure. Optional.
	 */
	void (*leaving)(void *context);
	void *context;
};

struct engine *engine_create(struct machine *machine, const struct engine_options *options);
void engine_destroy(struct engine *engine);

/*
 * Runs a launched guest up to the gate before its first initcall and keeps it there; finds an
 * attached one's kernel, and writes nothing to it.
 */
int engine_find_kernel(struct engine *engine);

/*
 * Leaves an attached machine that has ended, which the caller closes afterwards, or a
 * machine_absent(). The tracers stay, and count the time until the next kernel as `absent_ns`.
 */
void engine_change_machine(struct engine *engine, struct machine *machine);

/*
 * In place of engine_find_kernel(), without waiting: call it until engine_has_kernel(). It looks
 * less often as time passes. Until the first kernel is found, each look that fails sets the error.
 */
int engine_look_for_kernel(struct engine *engine);
bool engine_has_kernel(const struct engine *engine);

/* Adds to every tracer's `absent_ns`. */
void engine_count_absence(struct engine *engine, uint64_t duration);

/* Lets the guest go on from the gate. Does nothing if it is not there. */
int engine_release(struct engine *engine);
bool engine_at_gate(const struct engine *engine);

/* NULL between two kernels. Brings the list of modules up to date first. */
struct kernel *engine_kernel(struct engine *engine);

/* Copies the spec and arms a tracer, or changes nothing. Its events begin after the return. */
const struct tracer_info *engine_attach(struct engine *engine, const struct spec *spec);

/* Sends the tracer's last events, its aggregate and its summary. */
const struct tracer_info *engine_detach(struct engine *engine, unsigned int id);

/* Attached tracers by rising id, with fresh counters. Valid until the next call of the engine. */
const struct tracer_info *const *engine_tracers(struct engine *engine, size_t *count);

/* Sends EVENT_AGGREGATE with that tracer's table so far to `sink`. */
int engine_read(struct engine *engine, unsigned int id, const struct event_sink *sink);

struct function_sink {
	void (*take)(void *context, const struct function *function);
	void *context;
};

/*
 * Gives `sink` each site that a pattern matches, once, with its prototype. `unmatched` is the first
 * pattern that matches nothing, or NULL.
 */
int engine_each_function(struct engine *engine, const struct spec_list *patterns,
			 const struct function_sink *sink, const char **unmatched);

/* Fails, with the nearest names, for such a pattern. */
int engine_explain_unmatched(struct engine *engine, const char *pattern);

struct callsite_info {
	const struct function *function;
	const unsigned int *tracers;
	size_t tracer_count;
	const char *path; /* count, ring, hypercall, direct, redirect, muted or yielded */
	bool shared; /* with the guest's own ftrace */
};

void engine_each_callsite(struct engine *engine,
			  void (*each)(void *context, const struct callsite_info *site),
			  void *context);

struct engine_progress {
	uint64_t idle_ns; /* call again after at most this long */
	bool kernel_gone; /* the guest rebooted or used kexec, and `follow_reboots` is off */
};

/*
 * Does a bounded share of work: drains the rings, serves the guest's requests, detaches tracers at
 * their limit, follows a reboot. With `deliver` false it leaves the rings alone.
 */
int engine_step(struct engine *engine, bool deliver, struct engine_progress *out);

/* Between the steps of a long job: serves the guest and drains the rings. -1 ends the job. */
int engine_while_waiting(void *engine);

/* Sends every event that the guest has recorded so far. */
void engine_flush(struct engine *engine);

/* The guest's monotonic clock, about now. */
uint64_t engine_now(const struct engine *engine);

/* Detaches every tracer and, if the guest will run on, restores every byte that we changed. */
int engine_stop(struct engine *engine);

/* Removes what a dead vmm left in the guest. Returns the number of sites restored, or -1. */
int engine_cleanup(struct engine *engine);
