/*
 * A BPF tool, as the program that the user has started sees it. The tool's parent is a process of
 * ours, `exotrace-bpf`, which starts it once a vmm has sent the guest's files. Call order:
 *
 *	launcher_start, launcher_connect or launcher_visit, launcher_poll..., launcher_finish.
 */
#pragma once

#include <sys/types.h>

#include "vmm/client/connection.h"

enum launcher_state {
	LAUNCHER_NONE,
	LAUNCHER_STARTING,
	LAUNCHER_SETTLED, /* the tool has attached its programs */
	LAUNCHER_ENDED, /* the tool has, or will never start */
	LAUNCHER_GONE, /* and all has been told */
};

struct launcher {
	enum launcher_state state;
	pid_t pid;
	int channel; /* readable when the state changes */
};

/*
 * Call it before any thread or signal handler. It fails for a command that is not found, and on a
 * host that cannot run one.
 */
int launcher_start(struct launcher *launcher, char *const *command);

/* Gives it its link to a vmm, of which the caller closes its own copy. */
int launcher_connect(const struct launcher *launcher, int link);

/* Has the vmm at the other end of the connection make that the link. */
int launcher_visit(const struct launcher *launcher, struct connection *connection);

enum launcher_state launcher_poll(struct launcher *launcher);

/* For a handler. The tool gets the signal unless it has got it too; most signals also end it. */
void launcher_signal(const struct launcher *launcher, int signal);

/* Calls `handle` with each signal for which that is meant. */
void launcher_each_signal(void (*handle)(int signal));

/* Interrupts the tool, and says why unless that is "". */
void launcher_end(const struct launcher *launcher, const char *why);

/* Waits for it. Returns the tool's exit status, or 1 after a failure that has been told. */
int launcher_finish(struct launcher *launcher);
