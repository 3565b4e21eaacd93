/* The vmm that traces an attached guest, as other processes see it. */
#pragma once

#include <sys/types.h>

/* A machine_config's `holder` is this and a path. */
#define HOLDER_SOCKET "socket "

struct holder {
	pid_t vmm; /* 0 for none */
	char socket[256]; /* its --socket, or "" */
};
