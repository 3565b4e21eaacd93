/*
 * What the launcher of a BPF tool says and hears: on its link to the vmm that has the guest, and on
 * another to its parent, which may be the same process. Both are stream sockets.
 */
#pragma once

#include "vmm/base/util.h"

/* The parameter of `bpf.open`. It changes with these messages, and with a bundle's form. */
#define LINK_VERSION 1

enum link_kind {
	/* From the launcher, which speaks first. It shuts its half when the tool has ended. */
	LINK_ASK = 1, /* for the next bundle */
	LINK_USERS, /* with the descriptor of the tool's /etc/passwd */
	LINK_LISTENER, /* with the descriptor of the filter's notifications */

	/* To the launcher: */
	LINK_FILES, /* with a bundle. The first has the clocks, and the release as its text. */
	LINK_TELL,
	LINK_PRINT, /* for trace_pipe */
	LINK_SETTLED, /* also from the launcher to its parent */
	LINK_END, /* the run ends, for the reason in the text; also from the parent */
	LINK_FAIL, /* with a text, unless that has been told */
	LINK_DONE, /* the last */

	/* Only between the launcher and its parent: */
	LINK_READY, /* for the other's next move; a text says what has failed */
	LINK_CONNECT, /* with the link */
	LINK_SIGNAL, /* also from the launcher to vmm: the tool has been asked to end */
	LINK_ENDED,
};

struct link_message {
	uint32_t kind;
	int32_t number; /* of a signal; with LINK_END, a status that is to replace the tool's */
	/* The guest's clocks less the host's. */
	int64_t monotonic_offset, boot_offset;
	char text[2024];
};

/* A long text is cut. */
struct link_message link_text(enum link_kind kind, const char *text);

/* Never waits, and is safe in a signal handler. Sets only errno. `descriptor` may be -1. */
bool link_send(int link, const struct link_message *message, int descriptor);

/* 1, 0 if there is none yet, or -1 at the link's end. `descriptor` is -1 if none came along. */
int link_receive(int link, struct link_message *message, int *descriptor);

/* Waits for LINK_READY, and fails with its text. */
int link_await_ready(int link);
