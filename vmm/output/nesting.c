#include "vmm/output/nesting.h"

/* No kernel stack holds this many calls: it takes returns that were lost. */
#define MAX_OPEN_CALLS 1024
#define FIRST_SWEEP 1024

void nesting_init(struct nesting *nesting, void (*abandon)(void *context, struct nest *nest),
		  void *context)
{
	*nesting = (struct nesting){ .nests.value_size = sizeof(struct nest),
				     .sweep_at = FIRST_SWEEP,
				     .abandon = abandon,
				     .context = context };
}

static void unwind_to(const struct nesting *nesting, struct nest *nest, size_t count)
{
	while (nest->calls.count > count) {
		nesting->abandon(nesting->context, nest);
		nest_pop(nest);
	}
}

static bool free_if_empty(void *value)
{
	struct nest *nest = value;

	if (nest->calls.count)
		return false;
	free(nest->calls.items);
	buffer_free(&nest->text);
	return true;
}

void nesting_clear(struct nesting *nesting)
{
	for (size_t i = 0; i < nesting->nests.entries.count; i++)
		unwind_to(nesting, map_value(&nesting->nests, i), 0);
	map_sweep(&nesting->nests, free_if_empty);
	map_free(&nesting->nests);
}

/* A thread that calls exec() takes the id of its leader, which has ended inside its own calls. */
static void follow_exec(struct nesting *nesting, const struct event *event, const uint64_t key[2])
{
	const uint64_t former_key[] = { (uint32_t)event->call->former_tid, key[1] };
	struct nest *former = map_find(&nesting->nests, former_key, sizeof(former_key));
	struct nest *nest = former && former->calls.count ?
				    map_get(&nesting->nests, key, sizeof(former_key)) :
				    NULL;

	if (!nest || nest == former)
		return;
	unwind_to(nesting, nest, 0);

	struct nest empty = *nest;

	*nest = *former;
	*former = empty;
}

struct nest *nesting_enter(struct nesting *nesting, const struct event *event)
{
	const uint64_t key[] = { call_task_key(event->call), event->tracer->id };

	if (nesting->nests.entries.count >= nesting->sweep_at) {
		map_sweep(&nesting->nests, free_if_empty);
		nesting->sweep_at = FIRST_SWEEP + 2 * nesting->nests.entries.count;
	}
	if (event->call->former_tid)
		follow_exec(nesting, event, key);

	struct nest *nest = map_get(&nesting->nests, key, sizeof(key));

	if (!nest)
		return NULL;
	if (nest->calls.count == MAX_OPEN_CALLS)
		unwind_to(nesting, nest, 0);
	/*
	 * In a tree, whatever is as deep has ended. A root may be an interrupt's, and ends nothing.
	 */
	while (nest->calls.count && nest_top(nest)->depth >= event->depth &&
	       (event->depth > 0 || nest_top(nest)->no_return))
		unwind_to(nesting, nest, nest->calls.count - 1);

	struct open_call call = { .function = event->call->function,
				  .ts = event->call->ts,
				  .text_start = nest->text.size,
				  .depth = event->depth,
				  .no_return = !event_opens_call(event) };

	return vector_push(&nest->calls, call) ? NULL : nest;
}

struct nest *nesting_return(struct nesting *nesting, const struct event *event)
{
	const uint64_t key[] = { call_task_key(event->call), event->tracer->id };

	if (event->call->former_tid)
		follow_exec(nesting, event, key);

	struct nest *nest = map_find(&nesting->nests, key, sizeof(key));

	for (size_t count = nest ? nest->calls.count : 0; count; count--) {
		const struct open_call *call = &nest->calls.items[count - 1];

		if (call->function == event->call->function && call->depth == event->depth &&
		    !call->no_return) {
			unwind_to(nesting, nest, count);
			return nest;
		}
	}
	return NULL;
}
