/* Signals become requests that the main thread takes up where it is safe for the guest. */
#pragma once

#include "vmm/client/launcher.h"

/* With `attached`, the terminal can stop us only through signals_suspend_if_asked(). */
void signals_install(bool attached);

/* After that. SIGINT is then the tool's alone, which ends the run if it ends the tool. */
void signals_forward(const struct launcher *launcher);
void signals_stop_forwarding(void);

/* For a dump, which needs no cleaning up, and can take long to copy or to search. */
void signals_end_at_once(void);

/* The first signal that asked us to end, or 0. */
int signals_ending(void);

/* Carries out a Ctrl-Z. Call it only while the guest is not paused. */
void signals_suspend_if_asked(void);
