#include "vmm/trace/tree.h"

#define MOST_KEPT_EVENTS 131072

struct kept {
	struct call call;
	struct site *site;
	struct verdict *verdict;
	size_t partner; /* an entry's return, 0 for none; a return's entry */
	int depth;
	bool no_return;
	struct expr_result condition; /* an entry's: would the tracer have kept it as a root? */
};

struct tree {
	VECTOR(struct kept) events;
	uint64_t dropped;
	unsigned int cpu;
};

struct tree *tree_create(void)
{
	return allocate(1, sizeof(struct tree));
}

static struct kept *keep(struct delivery *delivery, struct tree *tree, const struct call *call,
			 const struct verdict *verdict)
{
	size_t extent = payload_extent(call->payload);
	struct kept kept = { .call = *call };
	struct payload *payload = extent ? malloc(extent) : NULL;

	kept.call.payload = payload ? memcpy(payload, call->payload, extent) : NULL;
	if ((extent && !payload) || vector_push(&tree->events, kept)) {
		free(payload);
		return NULL;
	}
	delivery->kept_events++;
	tree->events.items[tree->events.count - 1].verdict = verdict_copy(verdict);
	return &tree->events.items[tree->events.count - 1];
}

size_t tree_add_entry(struct delivery *delivery, struct tree *tree, const struct sighting *sighting,
		      struct site *site)
{
	struct kept *entry =
		delivery->kept_events < MOST_KEPT_EVENTS ?
			keep(delivery, tree, sighting->entry, sighting->entry_verdict) :
			NULL;

	tree->cpu = sighting->entry->cpu;
	if (!entry) {
		tree->dropped++;
		return TREE_FULL;
	}
	entry->site = site;
	entry->depth = sighting->depth;
	entry->no_return = sighting->no_return;
	return entry - tree->events.items;
}

void tree_miss_return(struct tree *tree, size_t place)
{
	if (place != TREE_FULL)
		tree->events.items[place].no_return = true;
}

void tree_add_return(struct delivery *delivery, struct tree *tree, size_t place,
		     const struct sighting *sighting, struct expr_result condition)
{
	struct kept *exit = place == TREE_FULL ?
				    NULL :
				    keep(delivery, tree, sighting->exit, sighting->exit_verdict);

	if (!exit) {
		tree_miss_return(tree, place);
		return;
	}
	exit->partner = place;
	tree->events.items[place].partner = exit - tree->events.items;
	tree->events.items[place].condition = condition;
}

static void send_range(struct delivery *delivery, const struct tree *tree, struct tracer *tracer,
		       size_t from, size_t to, int base_depth)
{
	for (size_t i = from; i < to; i++) {
		const struct kept *event = &tree->events.items[i];
		bool is_return = event->call.returned;
		const struct kept *entry = is_return ? &tree->events.items[event->partner] : event;
		const struct kept *exit = &tree->events.items[entry->partner];
		const struct sighting sighting = {
			.tracer = tracer,
			.binding = bindings_find(delivery->bindings, entry->site, tracer),
			.entry = &entry->call,
			.entry_verdict = entry->verdict,
			.exit = is_return ? &event->call : NULL,
			.exit_verdict = entry->partner ? exit->verdict : NULL,
			.depth = entry->depth - base_depth,
			.no_return = entry->no_return,
		};

		(is_return ? deliver_return : deliver_entry)(delivery, &sighting);
	}
}

static void reject(struct delivery *delivery, const struct tree *tree, struct tracer *tracer)
{
	uint64_t filtered = tree->dropped;

	for (size_t i = 0; i < tree->events.count; i++) {
		const struct kept *event = &tree->events.items[i];

		if (event->condition.holds && !tracer->full_at) {
			deliver_match(tracer);
			send_range(delivery, tree, tracer, i, event->partner + 1, event->depth);
			i = event->partner;
		} else if (expr_is_undecided(event->condition)) {
			deliver_rejection(delivery, tracer, event->call.cpu, event->condition);
		} else {
			filtered += !event->call.returned;
		}
	}
	tracer->info.counters.hits += filtered;
	tracer->info.counters.filtered += filtered;
}

void tree_finish(struct delivery *delivery, struct tree *tree, struct tracer *tracer,
		 enum tree_fate fate)
{
	struct lost_calls loss = { fate == TREE_LOST ? "in a lost tree" : "tree too large",
				   tree->cpu, tree->dropped };

	if (fate == TREE_KEPT)
		send_range(delivery, tree, tracer, 0, tree->events.count, 0);
	else if (fate == TREE_REJECTED)
		reject(delivery, tree, tracer);
	for (size_t i = 0; i < tree->events.count; i++) {
		loss.calls += fate == TREE_LOST && !tree->events.items[i].call.returned;
		free(tree->events.items[i].verdict);
		free((void *)tree->events.items[i].call.payload);
	}
	if (fate == TREE_KEPT || fate == TREE_LOST)
		deliver_loss(delivery, tracer, loss);
	delivery->kept_events -= tree->events.count;
	free(tree->events.items);
	free(tree);
}
