#include "vmm/trace/roster.h"

#include <string.h>

#include "vmm/base/error.h"

void roster_free(struct roster *roster)
{
	struct tracer_list *lists[] = { &roster->queue, &roster->tracers, &roster->former };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (size_t j = 0; j < lists[i]->count; j++)
			tracer_destroy(lists[i]->items[j]);
		free((void *)lists[i]->items);
	}
	free((void *)roster->infos.items);
}

int roster_add(struct roster *roster, struct tracer *tracer)
{
	size_t live = roster->queue.count + roster->tracers.count + 1;

	if (vector_reserve(&roster->tracers, live) || vector_reserve(&roster->infos, live) ||
	    vector_reserve(&roster->former, roster->former.count + live))
		return -1;
	return vector_push(&roster->queue, tracer);
}

static struct tracer_list *list_for(struct roster *roster, enum tracer_state state)
{
	if (state <= TRACER_BOUND)
		return &roster->queue;
	return state >= TRACER_ENDED ? &roster->former : &roster->tracers;
}

static void take_out(struct tracer_list *list, const struct tracer *tracer)
{
	size_t at = list->count - 1;

	while (list->items[at] != tracer)
		at--;
	list->count--;
	memmove((void *)&list->items[at], (void *)&list->items[at + 1],
		(list->count - at) * sizeof(*list->items));
}

void roster_set_state(struct roster *roster, struct tracer *tracer, enum tracer_state state)
{
	struct tracer_list *from = list_for(roster, tracer->state), *to = list_for(roster, state);

	tracer->state = state;
	if (from == to)
		return;
	take_out(from, tracer);
	to->items[to->count++] = tracer;
}

void roster_drop(struct roster *roster, struct tracer *tracer)
{
	take_out(&roster->former, tracer);
	tracer_destroy(tracer);
}

size_t roster_count(const struct roster *roster, enum tracer_state state)
{
	size_t count = 0;

	for_each_tracer(tracer, roster)
		count += tracer->state == state;
	return count;
}

static bool is_known_to_users(const struct tracer *tracer)
{
	return tracer->state != TRACER_ENTERED && !tracer->refusal.text && !tracer->info.observer;
}

struct tracer *roster_find(const struct roster *roster, unsigned int id)
{
	for_each_tracer(tracer, roster)
		if (tracer->info.id == id && is_known_to_users(tracer))
			return tracer;
	error_of(ERROR_NOT_FOUND, "there is no tracer %u", id);
	return NULL;
}

const struct tracer_info *const *roster_infos(struct roster *roster, size_t *count)
{
	*count = 0;
	for_each_tracer(tracer, roster) {
		tracer_settle_counters(tracer);
		if (is_known_to_users(tracer))
			roster->infos.items[(*count)++] = &tracer->info;
	}
	return roster->infos.items;
}

int roster_assign_cookie(const struct roster *roster, struct tracer *tracer)
{
	bool needed = false;

	for (size_t i = 0; i < tracer->pending.count; i++)
		needed |= tracer->pending.items[i].binding.waits_at_return;
	if (!needed || tracer->cookie)
		return 0;

	uint64_t used = 0;

	for_each_tracer(other, roster)
		used |= other->cookie;
	/* A bit is used again as late as possible, since sleeping calls may still carry it. */
	for (unsigned int i = 0; i < 64 && !tracer->cookie; i++)
		tracer->cookie = 1ULL << (tracer->info.id + i) % 64 & ~used;
	if (!tracer->cookie)
		return error_of(ERROR_BUSY, "at most 64 tracers can read guest memory at returns");
	return 0;
}

static void account(struct tracer *tracer, enum presence presence)
{
	bool has_site_off = false;

	tracer_settle_counters(tracer);
	tracer->info.sites = 0;
	for_each_site(site, &tracer->sites) {
		tracer->info.sites += site->present;
		has_site_off |=
			site->present && !site->fresh && (site->state != SITE_ON || site->muted);
	}
	tracer->info.muted = presence == PRESENCE_UNTRACEABLE ||
			     (presence == PRESENCE_TRACEABLE && has_site_off);
	tracer->muted_since = tracer->info.muted ? now_ns() : 0;
	tracer->absent_since = presence == PRESENCE_ABSENT ? now_ns() : 0;
}

void roster_account(struct roster *roster)
{
	for_each_tracer(tracer, roster)
		if (tracer->state != TRACER_LEFT)
			account(tracer, roster->presence);
}

void roster_set_presence(struct roster *roster, enum presence presence)
{
	roster->presence = presence;
	roster_account(roster);
}

void roster_count_absence(struct roster *roster, uint64_t duration)
{
	for_each_tracer(tracer, roster) {
		tracer->info.counters.absent_ns += duration;
		tracer_settle_counters(tracer);
	}
}
