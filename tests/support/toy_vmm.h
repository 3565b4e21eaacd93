/*
 * One run of the real engine on the toy guest. Nothing else in the tests calls the engine. Each of
 * these returns when its job is done, and fails as the engine does, with the error set. A test
 * fails if a call of the engine waits, or sends an event while it has the guest paused.
 */
#pragma once

#include "tests/support/toy_machine.h"
#include "vmm/target/target.h"
#include "vmm/trace/event.h"

struct toy_vmm_options {
	enum toy_reach reach;
	uint64_t ring_size; /* 0 for 64 KiB */
	bool wait_when_full;
	unsigned int max_overhead; /* 0 for no limit */
};

/* A copy of an event. An aggregate gives one for each row, with `function` and `count`. */
struct toy_event {
	enum event_type type;
	unsigned int tracer;
	enum toy_name function;
	struct call call; /* its `function` is NULL */
	size_t words; /* how many of the call's are arguments */
	int depth;
	bool no_return;
	uint64_t count;
	char kind[32], message[32];
	struct tracer_counters counters; /* of a summary */
};

struct toy_vmm {
	struct toy_guest *guest;
	struct toy_machine *machine;
	struct target target;
	struct engine *engine;
	VECTOR(struct toy_event) events; /* a test may empty it */
	bool kernel_gone;
	const struct tracer_info *awaited;
	size_t restored;
};

/* It has found the kernel. A launched guest waits at the gate for toy_release(). */
struct toy_vmm *toy_vmm_open(struct toy_guest *guest, struct toy_vmm_options options);

/* Only frees it. Without toy_stop() before, that is as good as a kill. */
void toy_vmm_close(struct toy_vmm *vmm);

int toy_release(struct toy_vmm *vmm);

/* A JSON object as for tracer.attach, in which single quotes will do. Returns its id, or 0. */
unsigned int toy_attach(struct toy_vmm *vmm, const char *format, ...) PRINTF_LIKE(2, 3);
int toy_detach(struct toy_vmm *vmm, unsigned int id);

/* The two halves of toy_attach(). The first only queues the tracer. */
const struct tracer_info *toy_ask(struct toy_vmm *vmm, const char *text);
unsigned int toy_await(struct toy_vmm *vmm, const struct tracer_info *tracer);

/* Steps the engine, and sleeps as long as it asks to, for this long or at least once. */
int toy_run(struct toy_vmm *vmm, uint64_t ns);

/* Sends all that the guest has recorded. */
void toy_flush(struct toy_vmm *vmm);

int toy_stop(struct toy_vmm *vmm);

/* Returns the number of sites restored, or -1. */
int toy_cleanup(struct toy_vmm *vmm);
