/*
 * Calls kernel functions, through the service in guest/common/service.c: in PID 1 at the gate
 * before its first initcall, and later in a work item that the timer tick queues.
 */
#pragma once

#include "proto/address.h"
#include "vmm/base/progress.h"

struct runtime;

struct service_call {
	gva_t function;
	uint64_t arguments[4];
	gva_t keep_at;
	bool patches_text;
	uint64_t result;
};

enum service_state {
	SERVICE_CLOSED,
	SERVICE_OPEN, /* the guest polls for more calls */
	SERVICE_ASKED,
	SERVICE_ASKED_IN_TURNS, /* we keep the guest paused, and let one vCPU run at a time */
};

enum gate {
	GATE_NONE,
	GATE_AHEAD,
	GATE_REACHED, /* PID 1 spins in the service; while that is closed, we keep the guest paused
		       */
	GATE_RELEASED, /* the same, but it is about to go on */
};

struct service {
	enum service_state state;
	enum gate gate;
	struct service_call asked;
	uint64_t deadline;
	uint64_t idle_ns, idle_look_at; /* of a guest that has not ticked since it was asked */
	bool lingers; /* closing leaves the work item polling, for under a second: more is to come
		       */
};

/* May wait: then make the same call again, and no other, or its result is lost. */
int service_call(struct runtime *runtime, struct service_call *call);

/* The call that the guest has been asked for and whose result has not been taken, or NULL. */
const struct service_call *service_pending(const struct runtime *runtime);

/* Is this that call? Then what comes before it has been done. */
bool service_awaits(const struct runtime *runtime, const struct service_call *call);

/* Waits for the end of any earlier call, also one that we or an earlier vmm gave up on. */
int service_settle(struct runtime *runtime);

/* May wait. With 0, the next service_call() is sure to ask the guest. */
int service_open(struct runtime *runtime);

/* Withdraws a call that has not begun, and lets the work item end. */
void service_close(struct runtime *runtime);

/* The same for a kernel that must not be written to any more. */
void service_abandon(struct runtime *runtime);

/* Makes a launched guest that has not got there yet stop before its first initcall. May wait. */
int service_run_to_gate(struct runtime *runtime);

/* The guest goes on as soon as the machine is resumed. */
void service_open_gate(struct runtime *runtime);
