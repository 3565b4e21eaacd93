/* The calls that each task is inside of, for formats that put an entry and its return together. */
#pragma once

#include "vmm/base/map.h"
#include "vmm/output/record.h"

struct open_call {
	const struct function *function;
	uint64_t ts;
	uint64_t inner_ns; /* for the format's use, as is the nest's text from `text_start` on */
	size_t text_start;
	int depth;
	bool no_return;
};

/* One task's open calls, as one tracer sees them. */
struct nest {
	VECTOR(struct open_call) calls;
	struct buffer text;
};

/* Start with nesting_init(). */
struct nesting {
	struct map nests;
	size_t sweep_at;
	/*
	 * Gets the innermost call of a nest, whose return will not be seen, before that is dropped.
	 */
	void (*abandon)(void *context, struct nest *nest);
	void *context;
};

void nesting_init(struct nesting *nesting, void (*abandon)(void *context, struct nest *nest),
		  void *context);

/* Abandons every call and frees all memory. The nesting can be used again. */
void nesting_clear(struct nesting *nesting);

/* Opens the call of an EVENT_ENTRY as the innermost one of its nest. NULL when memory runs out. */
struct nest *nesting_enter(struct nesting *nesting, const struct event *event);

/*
 * Makes the call of an EVENT_RETURN the innermost one of its nest, to be closed with nest_pop().
 * NULL if its entry was not seen.
 */
struct nest *nesting_return(struct nesting *nesting, const struct event *event);

static inline struct open_call *nest_top(const struct nest *nest)
{
	return &nest->calls.items[nest->calls.count - 1];
}

static inline void nest_pop(struct nest *nest)
{
	nest->text.size = nest_top(nest)->text_start;
	nest->calls.count--;
}
