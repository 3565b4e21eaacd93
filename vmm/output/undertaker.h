/*
 * A file that says "vmm is tracing" must stop saying so when vmm is killed. The undertaker is a
 * small process that outlasts us, and then overwrites the end of that file in place.
 */
#pragma once

#include <sys/types.h>

/* How the file ends while we live, and afterwards. The two have the same length. */
struct file_endings {
	const char *alive;
	const char *dead;
};

/* Zeroed, there is none, and the calls below do nothing. */
struct undertaker {
	pid_t pid;
	int channel;
};

/* It forks, so call it before there are threads or a sandbox. */
int undertaker_start(struct undertaker *undertaker, const char *path,
		     const struct file_endings *endings);

/* Until this call the file is someone else's, and is left alone. */
void undertaker_engage(struct undertaker *undertaker);

/* It acts as if we had died, which also covers a last write that failed. */
void undertaker_end(struct undertaker *undertaker);
