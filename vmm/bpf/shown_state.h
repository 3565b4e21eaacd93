/* The likeness's part for what changes while a guest runs: CPUs, load, memory, disks and clocks. */
#pragma once

#include "vmm/bpf/likeness.h"
#include "vmm/linux/disks.h"
#include "vmm/linux/vitals.h"

/* Start zeroed. */
struct shown_state {
	unsigned int cpus;
	struct utsname names;
	struct sysinfo summary;

	struct vitals_reader *reader;
	struct vitals vitals;
	struct disk_layout *disk_layout;
	struct disks disks;
	gva_t pid_max, max_stack;

	/* The guest's clocks less the host's; too low until `knows_clocks`. */
	int64_t monotonic_offset, boot_offset;
	uint64_t slept; /* the difference of the two */
	int64_t lag;
	bool knows_clocks;
	uint64_t last_clock, watched_at, opened_at;
};

/* Also adds the files that never change. */
int shown_state_open(struct shown_state *shown, const struct kernel *kernel, struct buffer *bundle);

/* A file whose facts cannot be read is left out, or stays as it was. */
void shown_state_add(struct shown_state *shown, const struct target *target, struct buffer *bundle);

/* A guest sets its clocks only when a CPU wakes, so this may wait, for a second at most. */
int shown_state_watch_clocks(struct shown_state *shown, const struct target *target);

void shown_state_free(struct shown_state *shown);
