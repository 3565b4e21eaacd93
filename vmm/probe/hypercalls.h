/* Serves hypercalls, on the machine's threads. The main thread gets each as a hit, later. */
#pragma once

#include "vmm/probe/hits.h"

#define HYPERCALL_SCRATCH_SIZE (128 << 10)

struct hypercall {
	const struct site *site;
	struct call call;
	const struct exo_question *question;
	/* To fill in. An ENTRY that is answered with EXO_ANSWER_ASK_AT_RETURN comes again. */
	struct exo_answer answer;
	struct buffer *attachment;
	char *scratch;
};

/*
 * Called while the vCPU waits, with the target's lock held to read. If the main thread need not
 * hear of the call, it returns a counter, which is raised unless the guest has given up on it.
 */
struct hypercall_server {
	uint64_t *(*answer)(void *context, struct hypercall *hypercall);
	void *context;
};

struct hypercalls {
	struct hits *hits;
	struct hypercall_server server;
	struct line *lines; /* per CPU, while the doorbell is open */
	int doorbell;
	bool closing;
};

/* Opens the rings too. Returns the EXO_DOORBELL_* way that the guest must ring, or -1. */
int hypercalls_open(struct hypercalls *hypercalls);

/* Returns when none is being served any more. The lock must not be held. */
void hypercalls_close(struct hypercalls *hypercalls);
