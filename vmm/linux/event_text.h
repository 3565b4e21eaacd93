/* An event's `format` file, from the list of fields that tracefs itself prints it from. */
#pragma once

#include "vmm/linux/events.h"

/* Malloc'ed: where this kernel keeps all that, for many events in a row. */
struct event_texts *event_texts_open(const struct kernel *kernel);

uint32_t event_id(struct event_texts *texts, const struct trace_event *event);

/* The number of the system call that it is an event of; else -1. */
int32_t event_syscall(struct event_texts *texts, const struct trace_event *event);

/* Appends the file. */
int event_text(struct event_texts *texts, const struct trace_event *event, struct buffer *out);
