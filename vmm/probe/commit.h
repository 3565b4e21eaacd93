/*
 * Brings the guest into line with the sites' needs. Call order, in which each step may wait:
 *
 *	commit_begin, commit_provide, commit_pause and commit_patch, commit_tidy, commit_end.
 *
 * commit_end() may come at any point. Needs that change between the pause and the patch take effect
 * at one instant on every CPU.
 */
#pragma once

#include "vmm/probe/probes.h"

enum commit_stage {
	COMMIT_BRINGING_UP,
	COMMIT_CHECKING_ROOM,
	COMMIT_GROWING_TABLE,
	COMMIT_PROVIDING,
};

struct commit {
	struct probes *probes;
	enum commit_stage stage;
	struct site_list sites; /* that are to be provided for */
	size_t newcomers; /* the first so many of them */
	size_t next;
	size_t slots; /* that there will be */
};

void commit_begin(struct commit *commit, struct probes *probes);

/* A site that is about to be needed. If the guest has no memory for them all, it gives none. */
int commit_add(struct commit *commit, struct site *site);

/* While the guest runs: gets the memory, code and registrations that the sites need. */
int commit_provide(struct commit *commit);

/* With 0 the guest stands, and commit_patch() must follow. Hold the target's lock over both. */
int commit_pause(struct commit *commit);

/* Ends the pause. While the guest is `watched`, it waits for us at its hooks and ftrace updates. */
int commit_patch(struct commit *commit, bool watched);

/* Takes out what is no longer needed. */
int commit_tidy(struct commit *commit, bool watched);

/* Unless `done`, the probes lag from here on. */
void commit_end(struct commit *commit, bool done);
void commit_free(struct commit *commit);
