/* The tracers, from the request for one to its summary, and the time that they were blind for. */
#pragma once

#include "vmm/trace/tracer.h"

/* What the guest's life means for all tracers. */
enum presence {
	PRESENCE_TRACEABLE, /* each is muted if one of its sites is off */
	PRESENCE_AT_GATE, /* nothing runs, so nothing is missed */
	PRESENCE_UNTRACEABLE, /* it restarts, or has a kernel that we cannot trace */
	PRESENCE_ABSENT,
};

struct tracer_list {
	struct tracer **items;
	size_t count;
	size_t capacity;
};

struct roster {
	struct tracer_list queue; /* that have yet to enter, the oldest first */
	struct tracer_list tracers; /* that have entered and not ended, by rising id */
	struct tracer_list former; /* only their info is left */
	VECTOR(const struct tracer_info *) infos;
	struct bindings bindings;
	unsigned int last_id;
	enum presence presence;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare
#define for_each_tracer(each, roster)                                                \
	for (size_t each##_at = 0; each##_at < (roster)->tracers.count; each##_at++) \
		for (struct tracer *each = (roster)->tracers.items[each##_at]; each; each = NULL)
// NOLINTEND(bugprone-macro-parentheses)

void roster_free(struct roster *roster);

/* Queues it, with room in every list that it will be on. */
int roster_add(struct roster *roster, struct tracer *tracer);

/* Moves it to the list that goes with that state. */
void roster_set_state(struct roster *roster, struct tracer *tracer, enum tracer_state state);

/* Frees a tracer that was refused. */
void roster_drop(struct roster *roster, struct tracer *tracer);

/* Of those that have entered. */
size_t roster_count(const struct roster *roster, enum tracer_state state);

/* One whose attach has succeeded, and that has not ended. Sets the error if there is none. */
struct tracer *roster_find(const struct roster *roster, unsigned int id);

/* All of those, with their counters settled. Valid until the next call. */
const struct tracer_info *const *roster_infos(struct roster *roster, size_t *count);

/* Gives it its bit in a call's cookie, with the first pending binding that needs one. */
int roster_assign_cookie(const struct roster *roster, struct tracer *tracer);

/* Looks at each tracer's sites, and keeps the time for which any were off. */
void roster_account(struct roster *roster);
void roster_set_presence(struct roster *roster, enum presence presence);

/* Adds to every tracer's `absent_ns`. */
void roster_count_absence(struct roster *roster, uint64_t duration);
