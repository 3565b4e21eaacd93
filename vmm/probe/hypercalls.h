/* Serves hypercalls, on the machine's threads. The main thread gets each as a hit, later. */
#pragma once

#include "vmm/probe/hits.h"

#define HYPERCALL_SCRATCH_SIZE (128 << 10)

struct hypercall {
	const struct site *site;
	struct call call;
	const struct exo_question *question;
	struct guest_clock *clock;
	/* To fill in: */
	struct exo_answer answer;
	struct buffer *attachment;
	char *scratch;
};

/* A return for `all_returns` in the site's needs. The main thread must not hear of it. */
static inline bool hypercall_is_lone_return(const struct hypercall *hypercall)
{
	return exo_tag_kind(hypercall->question->record.tag) == EXO_KIND_WHOLE &&
	       hypercall->question->can_ask_at_return;
}

static inline bool hypercall_comes_again(const struct hypercall *hypercall)
{
	return exo_tag_kind(hypercall->question->record.tag) == EXO_KIND_ENTRY &&
	       hypercall->answer.flags & EXO_ANSWER_ASK_AT_RETURN;
}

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
