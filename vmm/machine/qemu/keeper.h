/*
 * The keeper is the process that keeps a QEMU's guest from being left paused, and the word means
 * nothing else. It is forked from vmm, and alone speaks to the gdbstub. QEMU leaves a guest stopped
 * when its debugger stalls; the keeper watches vmm and outlasts it, finishes the batch that it has
 * received, and lets an attached guest run on. A launched one it kills. For the death of the keeper
 * itself, see farewell.h. It is also the usher of seat.h.
 */
#pragma once

#include "vmm/machine/qemu/debugger.h"
#include "vmm/machine/qemu/farewell.h"
#include "vmm/machine/qemu/monitor.h"
#include "vmm/machine/qemu/ram.h"

#define KEEPER_NAME "exotrace-gdb"
#define KEEPER_NOTE_FD 100 /* where other processes find `note` */

/* The keeper gets copies of the descriptors. Any of them may be -1. */
struct keeper_setup {
	const struct arch *arch;
	struct guest_ram *ram;
	pid_t qemu;
	pid_t boot_thread; /* that of the first vCPU */
	bool native; /* the host's CPUs run the guest's code */

	int stub; /* a launched guest's connection */
	struct debugger_link debugger; /* likewise */

	/* For an attached guest: */
	int folder; /* where a stub listens before each stop */
	int folder_parent;
	const char *name; /* of the socket, and of the folder in any parent; removed at the end */
	int locks[2]; /* kept open until the guest is safe */
	int note;
	const struct monitor_relay *relay; /* for its names alone */
	int handover; /* of a shared QMP socket's seat */
};

enum keeper_action {
	KEEPER_RESERVE, /* the monitor, until GO */
	KEEPER_CONNECT, /* to an attached guest's socket, before the stub is put on it */
	KEEPER_STOP,
	KEEPER_LIMIT, /* only changes `unlimited` */
	KEEPER_GO,
	KEEPER_RESUMED, /* by libvirt, which after GO is due for a guest with leases */
	KEEPER_SLICE,
	KEEPER_TURNS,
	KEEPER_WRITE,
	KEEPER_REGISTERS,
	KEEPER_LAYOUT, /* the guest's RAM has changed */
};

struct keeper_turns {
	unsigned int taken; /* each ends with a stop */
	bool cut_short; /* by someone else's stop, which is to last */
};

struct keeper_request {
	enum keeper_action action;
	bool resume; /* STOP and GO: the guest is to run after this stop */
	bool unlimited; /* STOP and LIMIT: the stop lasts as long as vmm lives */
	struct farewell farewell; /* CONNECT */
	unsigned int cpu; /* REGISTERS: QEMU's number for it */
	uint64_t duration; /* SLICE */
	const struct buffer *batch; /* WRITE; for LAYOUT, its pieces */
	struct vcpu_registers *registers; /* REGISTERS: where the result goes */
	struct keeper_turns *turns; /* TURNS and GO: likewise */
};

struct keeper {
	pid_t pid;
	int channel;
	bool lost; /* it died, or QEMU has not answered it for a minute */
};

int keeper_start(struct keeper *keeper, const struct keeper_setup *setup);

/* TURNS, WRITE and REGISTERS fail with ERROR_BUSY if the guest has run since STOP. */
int keeper_ask(struct keeper *keeper, struct keeper_request request);

/* The keeper acts as if vmm had died. */
void keeper_end(struct keeper *keeper);
