/*
 * An event with its code addresses named. That is done once for all outputs, and when the event
 * happens: by the time a flight record is written, another module may have taken an address.
 */
#pragma once

#include "vmm/linux/source.h"
#include "vmm/linux/unwind.h"
#include "vmm/output/emit.h"
#include "vmm/trace/event.h"

struct place {
	gva_t address;
	const char *name; /* NULL if no symbol holds the address */
	const char *module;
	const struct source_lines *source; /* innermost first; NULL without debuginfo */
	uint32_t offset;
	uint32_t size; /* of the function; 0 if it is not known */
	uint16_t plain_length; /* of a name that needs no escaping; else 0 */
};

struct record {
	const struct event *event;
	const struct place *caller; /* with every call */
	const struct place *stack;
	size_t stack_depth;
	const struct source_lines *error_lines; /* as origins.h says */
};

/* Remembers recent lookups. */
struct namer;

struct namer *namer_create(void);
void namer_destroy(struct namer *namer);

/* The record is valid until the next call. Must see every EVENT_RETIRE. */
void namer_resolve(struct namer *namer, const struct event *event, struct record *out);

void place_find(const struct kernel *kernel, const struct stack_frame *frame, struct place *out);

/* The bare name, or else the address. */
static inline void place_emit(struct buffer *out, enum escape escape, const struct place *place)
{
	if (place->plain_length)
		buffer_append(out, place->name, place->plain_length);
	else if (place->name)
		emit_name(out, escape, place->name);
	else
		emit_hex(out, place->address);
}

/* An entry, a return, or what a handler says about a call. */
static inline bool event_is_call(const struct event *event)
{
	return event->call && (event->type == EVENT_ENTRY || event->type == EVENT_RETURN ||
			       event->type == EVENT_CUSTOM);
}

/* Is this the entry of a call whose return will be sent too? */
static inline bool event_opens_call(const struct event *event)
{
	return event->type == EVENT_ENTRY && !event->no_return &&
	       (event->tracer->returns || event->depth >= 0);
}

static inline bool event_shows(const struct event *event, size_t index)
{
	return event->shown && index < 64 && (event->shown_mask >> index & 1);
}

static inline void emit_comm(struct buffer *out, enum escape escape, const char *comm)
{
	emit_escaped(out, escape, comm, strnlen(comm, TASK_COMM_SIZE));
}

/* Tells tasks apart. Every CPU's idle task has the id 0. */
static inline uint64_t call_task_key(const struct call *call)
{
	return call->tid ? (uint32_t)call->tid : 1ULL << 32 | call->cpu;
}
