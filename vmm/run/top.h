/* --top: frames of a guest's state, on a live screen or one after another. */
#pragma once

#include "vmm/client/screen.h"
#include "vmm/output/file.h"
#include "vmm/run/follower.h"
#include "vmm/run/vigil.h"

/* Start with `vigil` set, which leads to the options, the target and the run's ending. */
struct top {
	struct vigil *vigil;

	enum style style;
	bool uses_screen;
	struct screen screen;
	bool has_file;
	struct output_file file;

	struct follower follower;
	struct sampler *sampler; /* NULL between two kernels */
	bool is_sampling;
	uint64_t frames;
	uint64_t sample_at; /* when the next is due */
	uint64_t end_at; /* 0 until there has been a kernel */
};

/* Opens the output, and leaves it as it is until the first frame. */
int top_prepare(struct top *top);

/* Takes the run one step on, and may end it. Returns how long to wait at most. */
uint64_t top_step(struct top *top);

/* Both take one that is unprepared. The second is for when the run's status is known. */
void top_leave_screen(struct top *top);
void top_finish(struct top *top);
