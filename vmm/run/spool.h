/*
 * Keeps a reader that does not read from holding up the end of a run. While the spool is on, a
 * timer looks at standard output, standard error and the watched pipes, and puts a file in memory
 * in the place of each one that is full. The write that was stuck starts again and succeeds, the
 * guest gets unpatched, and spool_deliver() hands the reader the rest.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes over SIGALRM. */
void spool_install(void);

/* Also watches the descriptors that we have open on `path`, if that is a pipe. */
void spool_watch(const char *path);

/* Safe in a signal handler. Replaces an earlier start. */
void spool_start_after(uint64_t delay_ns);
void spool_stop(void);

/* Waits for the readers; once `hurry` is true, only for those that keep reading. */
int spool_deliver(bool (*hurry)(void));
