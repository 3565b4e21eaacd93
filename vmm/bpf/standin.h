/*
 * Stands in for the kernel towards one tool and its children: answers their system calls, keeps
 * their objects, and has the engine run their programs. For the main thread.
 */
#pragma once

#include "vmm/bpf/likeness.h"
#include "vmm/trace/engine.h"

struct standin;

struct standin_host {
	struct engine *engine;
	struct target *target;
	const struct likeness *likeness; /* must outlive the stand-in */
	bool allow_writes;
	/* A line for the tool's standard error. */
	void (*tell)(void *context, const char *message);
	/* Whole lines for its trace_pipe. May be NULL. */
	void (*print)(void *context, const char *lines, size_t size);
	void *context;
};

enum standin_state {
	STANDIN_STARTING,
	STANDIN_SETTLED, /* the tool has attached a program, and then gone to sleep */
	STANDIN_FAILED, /* its answer would be wrong, as has been told: it has to be killed */
};

/* Takes over the listener of the tool's seccomp filter, and the descriptor of its /etc/passwd. */
struct standin *standin_open(int listener, int users, const struct standin_host *host);

/* It is readable when a step is due. */
int standin_descriptor(const struct standin *standin);

/* Call it after each step of the engine, also while that stops and after it has stopped. */
enum standin_state standin_step(struct standin *standin);

/* The tool has got a signal that asks it to end. */
void standin_note_signal(struct standin *standin);

/* The guest's kernel is going or has gone. Programs run no more, and maps can still be read. */
void standin_retire(struct standin *standin);

/*
 * When the tool has ended. Detaches its programs, and tells what it has missed. May wait, for the
 * engine's steps; then frees the stand-in.
 */
int standin_close(struct standin *standin);
