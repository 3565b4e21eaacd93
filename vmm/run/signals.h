/* Signals become requests that the main thread takes up where it is safe for the guest. */
#pragma once

#include <stdbool.h>

/* With `attached`, the terminal can stop us only through signals_suspend_if_asked(). */
void signals_install(bool attached);

/* For a dump, which needs no cleaning up, and can take long to copy or to search. */
void signals_end_at_once(void);

/* The first signal that asked us to end, or 0. */
int signals_ending(void);

/* Carries out a Ctrl-Z. Call it only while the guest is not paused. */
void signals_suspend_if_asked(void);
