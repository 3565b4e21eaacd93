/* The likeness's part for the events of tracefs. */
#pragma once

#include "vmm/bpf/likeness.h"
#include "vmm/linux/event_text.h"

/* Zeros are empty. */
struct shown_events {
	struct map all; /* by "SYSTEM\0NAME\0" */
	unsigned int round;
	/* Within a round: */
	VECTOR(struct trace_event) due;
	size_t next;
	struct event_texts *texts;
};

/* Begins a round. After the first, it is only about the events of modules. */
int shown_events_list(struct shown_events *shown, struct kernel *kernel);

/* Adds some of their files. PROGRESS_MORE until the round is over. */
int shown_events_add(struct shown_events *shown, struct buffer *bundle);

const struct likeness_event *shown_events_find(const struct shown_events *shown, uint64_t id);
void shown_events_free(struct shown_events *shown);
