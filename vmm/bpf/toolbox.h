/* The BPF tools of one run. For the main thread. */
#pragma once

#include "vmm/trace/engine.h"

#define MOST_TOOLS 16

struct toolbox_host {
	struct engine *engine;
	struct target *target;
	bool allow_writes;
};

/* Start with `host` set. */
struct toolbox {
	struct toolbox_host host;
	struct tool *tools[MOST_TOOLS];
	size_t count;
	int wakers; /* while there are tools: readable when a step is due */
};

/* Could it take another now? */
int toolbox_check(const struct toolbox *toolbox);

/* Takes over a launcher's link in any case. */
int toolbox_add(struct toolbox *toolbox, int link);

/* Call it after each step of the engine, also once that has stopped. Returns how long to wait. */
uint64_t toolbox_step(struct toolbox *toolbox);

/*
 * Has each tool interrupted. It is served on until it has printed its results and ended. A `status`
 * other than 0 takes the place of its own.
 */
void toolbox_end(struct toolbox *toolbox, const char *why, int status);

/* The tools that are left fail. */
void toolbox_clear(struct toolbox *toolbox);
