/* The launcher's own process: the parent of a BPF tool. Private to launcher.c. */
#pragma once

#include <signal.h>

/* Those that are passed on to the tool. */
void supervisor_signals(sigset_t *out);

/* Returns the status to exit with. `channel` leads to the parent. */
int supervisor_main(int channel, const char *program, char *const *command);
