/* The socket's file. */
#pragma once

#include <sys/types.h>

struct listener {
	int descriptor; /* does not block */
	const char *path;
	dev_t device;
	ino_t inode;
};

/* Listens with mode 0600. Replaces a socket that nobody serves, and nothing else. */
int listener_open(struct listener *listener, const char *flag, const char *path);

/* Removes the file, if it is still ours. May be called twice. */
void listener_close(struct listener *listener);
