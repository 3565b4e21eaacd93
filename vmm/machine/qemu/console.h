/*
 * Carries a launched QEMU's serial port to and from the user, and its messages to standard error.
 */
#pragma once

#include <pthread.h>

#include "vmm/base/buffer.h"
#include "vmm/machine/terminal.h"

/* A stream and what has been read from it but not yet passed on. Either end may be -1. */
struct console_flow {
	int from;
	int to;
	struct buffer pending;
};

struct qemu_console {
	struct terminal terminal;
	struct console_flow typed, shown, messages;
	const char *awaited; /* what is still to come of a shell's greeting; NULL without a shell */
	pthread_t thread;
	bool running;
};

/* Before the start: input waits for our init's shell, and its end ends that. */
void qemu_console_expect_shell(struct qemu_console *console);

/* `serial` and `messages` are sockets to QEMU. All descriptors stay the caller's. */
int qemu_console_start(struct qemu_console *console, int serial, int messages, int in, int out);

/* Once QEMU has ended: passes on its last output, and gives the terminal back. */
void qemu_console_finish(struct qemu_console *console);
