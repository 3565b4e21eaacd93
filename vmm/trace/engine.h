/*
 * The tracer core: keeps the tracers, has the probes follow their needs, and turns what the guest
 * records into events. For the main thread. Call order:
 *
 *	engine_create, engine_begin, engine_attach..., engine_release, engine_stop, engine_destroy,
 *
 * with engine_step again and again from the end of engine_begin until engine_stop, and any other
 * call in between. Each may send events of any tracer. The sink must not call back.
 */
#pragma once

#include "vmm/target/target.h"
#include "vmm/trace/event.h"

struct engine;

struct engine_options {
	uint64_t ring_size; /* per CPU; 0 for the default */
	bool wait_when_full;
	bool has_deputy; /* a thread, for the heartbeat of an attached guest */
	unsigned int max_overhead; /* percent; 100 is off */
	bool allow_writes;
	bool follow_reboots; /* find the next kernel and arm the tracers again */
	struct event_sink sink;
};

/* The target must outlive it. */
struct engine *engine_create(struct target *target, const struct engine_options *options);
void engine_destroy(struct engine *engine);

/*
 * Once the target has its first kernel. Runs a launched guest up to the gate before its first
 * initcall and keeps it there; writes nothing to an attached one. May wait.
 */
int engine_begin(struct engine *engine);

/*
 * Before the target gets another machine. The tracers stay, and count the time until the next
 * kernel as `absent_ns`.
 */
void engine_leave_machine(struct engine *engine);
bool engine_has_kernel(const struct engine *engine);

/* Adds to every tracer's `absent_ns`. */
void engine_count_absence(struct engine *engine, uint64_t duration);

/* Has the steps let the guest go on from the gate, and waits until they have. */
int engine_release(struct engine *engine);
bool engine_at_gate(const struct engine *engine);

/*
 * Has a guest at the gate spin there, so that its clock runs, or stand still again. Call it after
 * each step. Its watchdogs bear with that for some seconds only.
 */
int engine_spin_at_gate(struct engine *engine, bool spins);

/* NULL between two kernels. Brings the list of modules up to date first. */
struct kernel *engine_kernel(struct engine *engine);

/* Copies the spec and queues a tracer, which the steps arm in its turn. It has no id until then. */
const struct tracer_info *engine_attach(struct engine *engine, const struct spec *spec);

/* The steps then send the tracer's last events, its aggregate and its summary. */
const struct tracer_info *engine_detach(struct engine *engine, unsigned int id);

/*
 * Waits for the end of an attach or a detach; call it after each step. It fails for an attach that
 * was refused, which has changed nothing, and then `info` is void.
 */
int engine_await(struct engine *engine, const struct tracer_info *info);

/* As engine_attach(), for the sites of one pattern. The observer must last until it is dismissed.
 */
const struct tracer_info *engine_observe(struct engine *engine, const char *pattern,
					 struct observer *observer);

/* Brings the counters of an observer's tracer up to date, as far as the guest has been read. */
void engine_count(struct engine *engine, const struct tracer_info *info);

/*
 * Ends an observer's tracer, in any state, and gives its last counters. May wait. Then `info` is
 * void.
 */
int engine_dismiss(struct engine *engine, const struct tracer_info *info,
		   struct tracer_counters *out);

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
 * pattern that matches nothing, or NULL. May wait, and then gives nothing yet.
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

enum engine_news {
	ENGINE_NO_NEWS,
	ENGINE_RESTARTING, /* the guest waits to restart: until the next call, its memory is sure */
	ENGINE_KERNEL_GONE, /* the guest rebooted or used kexec, and `follow_reboots` is off */
};

struct engine_progress {
	uint64_t idle_ns; /* call again after at most this long */
	enum engine_news news;
};

/*
 * Does a bounded share of work: drains the rings, serves the guest's requests, takes attaches and
 * detaches on, follows a reboot. With `deliver` false it leaves the rings alone.
 */
int engine_step(struct engine *engine, bool deliver, struct engine_progress *out);

/* Sends every event that the guest has recorded so far. */
void engine_flush(struct engine *engine);

/* The guest's monotonic clock, about now. */
uint64_t engine_now(const struct engine *engine);

/* Detaches every tracer and, if the guest will run on, restores what we changed. May wait. */
int engine_stop(struct engine *engine);

/* In place of all tracing: removes what a dead vmm left in the guest. May wait. */
int engine_clean_up(struct engine *engine, size_t *restored_sites);
