/* Users' handlers: loading them, and the accessors of proto/exotrace.h. */
#pragma once

#include "proto/abi.h"
#include "vmm/probe/call.h"

struct handler;

struct handler_host {
	const struct kernel *kernel;
	bool allow_writes;
	void (*notice)(void *context, const char *message);
	void *context;
};

/* `name` is FILE.so[:ARG]. */
struct handler *handler_open(const char *name);
void handler_close(struct handler *handler);
bool handler_wants_returns(const struct handler *handler);

/* For one kernel. Unloading one that is not loaded does nothing. */
int handler_load(struct handler *handler, const struct handler_host *host);
void handler_unload(struct handler *handler);

/*
 * Runs the callback for an entry or a return. Changes go to `answer`, which holds all argument
 * registers, or is NULL if the guest is not waiting. Events are appended to `notes`, each as a kind
 * and a message with their NULs.
 */
void handler_run(const struct handler *handler, const struct call *call, struct exo_answer *answer,
		 struct buffer *notes);
