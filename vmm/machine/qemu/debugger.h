/*
 * The user's debugger on a launched guest. QEMU has one gdbstub, so the keeper passes the
 * debugger's packets on between its own. The guest runs while neither of the two wants it stopped,
 * and the debugger never hears of vmm's pauses.
 */
#pragma once

#include <stdatomic.h>

#include "vmm/base/map.h"
#include "vmm/machine/qemu/gdb.h"
#include "vmm/machine/qemu/step.h"

/* In memory that vmm and the keeper share. */
struct debugger_wishes {
	atomic_bool holds; /* vmm may set it too, before it hands over the socket */
	atomic_bool kills;
};

/* What vmm keeps. Zeroed, it stands for a guest without a debugger. */
struct debugger_link {
	struct debugger_wishes *wishes;
	int door[2]; /* vmm's end and the keeper's, for handing over the listening socket */
};

int debugger_link_open(struct debugger_link *link);
int debugger_link_invite(struct debugger_link *link, int listener, bool waits);
void debugger_link_close(struct debugger_link *link);

/* The keeper's side. With `wishes` NULL, its functions act as if no debugger ever came. */
struct debugger {
	struct debugger_wishes *wishes;
	struct gdb *stub;
	bool native; /* KVM would write a breakpoint into text that we patch too */
	int door;
	int listener;
	int client;
	struct buffer input;

	struct buffer resumption; /* the packet that the client awaits a stop for, if it does */
	struct step step;
	struct buffer thread; /* the packets that have set the stub's state for it */
	struct buffer address_mode;
	struct map breakpoints; /* how often each is set, by its packet without the Z */
	bool disturbed; /* that state may have changed */
	bool has_meddled; /* so vmm cannot tell whether the guest is to run */
};

struct debugger debugger_create(const struct debugger_link *link, struct gdb *stub, bool native);

/* Serves the debugger until `fd` can be read. `paused` says that vmm has the guest stopped. */
void debugger_serve(struct debugger *debugger, int fd, bool paused);

/* Before vmm stops a guest that runs, and after each use of the stub for vmm. */
void debugger_give_way(struct debugger *debugger);
void debugger_take_back(struct debugger *debugger);

/* Ends vmm's stop: the guest runs if it `is_to_run`, or the debugger has said so, and may. */
int debugger_release(struct debugger *debugger, bool is_to_run);

/* Tells the debugger that the guest has ended. */
void debugger_end(struct debugger *debugger);
