/* For Perfetto: a track for each CPU with the tasks that ran there, from sched:sched_switch. */
#pragma once

#include "vmm/output/record.h"

struct cpu_track {
	uint64_t since;
	int64_t tid;
	char comm[TASK_COMM_SIZE];
	bool is_running; /* the three above are known */
	bool is_named;
};

/* Start with zeros. */
struct cpu_tracks {
	VECTOR(struct cpu_track) all;
};

/* Takes any entry. At a switch, it appends the slice of the task that leaves the CPU. */
void cpu_tracks_add(struct cpu_tracks *tracks, struct buffer *out, const struct call *call,
		    uint64_t ts);

/* After a loss, nobody knows for how long the CPU's last task has run. */
void cpu_tracks_lose(struct cpu_tracks *tracks, unsigned int cpu);

/* Appends the slices of the tasks that still run. */
void cpu_tracks_end(struct cpu_tracks *tracks, struct buffer *out, uint64_t ts);
void cpu_tracks_free(struct cpu_tracks *tracks);
