/*
 * The user's terminal as a guest's console. While it is taken, keys go to the guest as they are
 * typed. Ctrl-A x quits, Ctrl-A c sends the guest a Ctrl-C, and Ctrl-A Ctrl-A a Ctrl-A. Ctrl-C
 * itself still signals this program.
 */
#pragma once

#include <sys/types.h>

#include "vmm/base/util.h"

/* Zeroed, it stands for input that is not a terminal. */
struct terminal {
	bool is_for_shell; /* set beforehand: Ctrl-C goes to the guest like any other key */
	pid_t restorer;
	int lifeline;
	bool escaped;
	_Atomic bool quit; /* the user typed the escape */
};

/*
 * Does nothing unless `fd` is a terminal with this process in its foreground. The settings come
 * back however this process ends, SIGKILL included.
 */
int terminal_take(struct terminal *terminal, int fd);
void terminal_release(struct terminal *terminal);

/* Whether reading `fd` now would stop this process, as a background job. */
bool terminal_in_background(int fd);

/* Takes the escapes out of what was read, in place. Returns how many bytes are left. */
size_t terminal_filter(struct terminal *terminal, char *bytes, size_t size);
