/* The only loop. Each turn takes the run one bounded step on, and then waits, serving the socket.
 */
#pragma once

#include "vmm/base/error.h"
#include "vmm/control/listener.h"
#include "vmm/run/chores.h"
#include "vmm/run/inspect.h"
#include "vmm/run/own_tool.h"
#include "vmm/run/top.h"
#include "vmm/run/vigil.h"
#include "vmm/run/waiting.h"

enum phase {
	PHASE_FINDING, /* the first kernel */
	PHASE_BEGINNING, /* a launched guest runs to its gate */
	PHASE_INSPECTING,
	PHASE_SHOWING, /* --top */
	PHASE_SERVING, /* a dump, to the socket's clients */
	PHASE_CLEANING,
	PHASE_ARMING,
	PHASE_TRACING,
	PHASE_WATCHING, /* a guest that was merely launched, without an engine */
	PHASE_DOUBTING, /* whether the engine's failure came from the machine's end */
	PHASE_STOPPING,
	PHASE_LINGERING, /* BPF tools print their results */
	PHASE_OVER,
};

struct loop {
	const struct options *options;
	struct target target;
	struct listener debugger; /* the socket of --gdb */
	struct served served;
	struct ending ending;
	struct feed feed;
	struct vigil vigil;
	struct chores chores;
	struct waiting waiting;
	struct inspection inspection;
	struct top top;
	struct toolbox toolbox;
	struct own_tool tool;

	struct holder holder; /* that has kept us from the guest */
	bool goes_via_holder;

	enum phase phase;
	enum phase doubted; /* the one to go back to */
	struct saved_error doubt;
	uint64_t doubt_until;
	const struct tracer_info *attaching;
	struct kernel *lean_kernel; /* all that PHASE_WATCHING needs, if even that can be had */
	uint64_t waited_ns; /* for the first kernel, if it was not there at once */
	uint64_t armed_at;
	uint64_t stopped_at;
	/* When these are next due: */
	uint64_t log_at;
	uint64_t machine_at;
};

/* Returns when the run has ended, and the guest is as it should be left. */
void loop_run(struct loop *loop);

/* Ends the run by the present error, unless the vmm that holds the guest can do its work. */
void loop_fail_to_open(struct loop *loop);
