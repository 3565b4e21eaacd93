/* A sample of a guest: the lines with which --top and --triage begin, and a frame of --top. */
#pragma once

#include "vmm/linux/sampler.h"
#include "vmm/output/view.h"

/*
 * The guest, its load, tasks, CPU time and memory, and what of those is unreadable. In JSON these
 * are the `system` and `memory` lines.
 */
void overview_write(struct sheet *sheet, const struct sample *sample);

/* In text: why the kernel is tainted. */
void overview_write_taint(struct sheet *sheet, const struct sample *sample);

/* Begins the `cpu` line of a CPU. The caller ends it. */
void overview_begin_cpu(struct sheet *sheet, const struct sample *sample, size_t cpu);

/* As "48.0% user, 52.0% idle". With `all`, user, system and idle time stand there even if 0. */
void overview_emit_shares(struct buffer *out, const struct cpu_shares *shares, bool all);

int overview_write_frame(struct buffer *out, enum style style, const struct sample *sample,
			 const struct view *view);
