#include "vmm/bpf/estate.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "vmm/base/error.h"

#define EVENTS_PER_LOOK 64

int estate_refuse(struct estate *estate, const char *format, ...)
{
	char line[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	buffer_append(&estate->refusals, line, strlen(line) + 1);
	return -EOPNOTSUPP;
}

/* A tool tries the names that a tracepoint has had, and says itself if none was there. */
static int refuse_by_error(struct estate *estate, bool may_be_absent)
{
	bool is_absent = error_kind() == ERROR_NOT_FOUND;

	if (!is_absent || !may_be_absent)
		estate_refuse(estate, "%s", error_text());
	return is_absent ? -ENOENT : -EOPNOTSUPP;
}

int64_t estate_attach(struct estate *estate, struct caller *caller, struct wish wish)
{
	struct object *link = NULL;

	if (vector_reserve(&estate->waiters, estate->waiters.count + 1))
		return -ENOMEM;
	if (!wish.owner) {
		link = objects_add(&estate->objects, (struct object){ .kind = OBJECT_LINK });
		if (!link)
			return -errno;
		wish.owner = link->id;
	}
	if (placements_add(&estate->placements, &wish)) {
		if (link)
			object_withhold(link);
		error_context("cannot attach to %s", wish.point.name);
		return refuse_by_error(estate, false);
	}
	estate->waiters.items[estate->waiters.count++] =
		(struct waiter){ *caller, wish.owner, link,
				 wish.point.kind == POINT_RAW_TRACEPOINT };
	return CALL_WAITS;
}

static bool wake(struct estate *estate, struct waiter *waiter)
{
	int progress = placements_await(&estate->placements, waiter->owner);

	if (progress > 0)
		return false;

	struct object *link =
		waiter->gets_owner ? objects_by_id(&estate->objects, waiter->owner) : NULL;
	int result = progress ? refuse_by_error(estate, waiter->may_be_absent) : 0;

	if (link && result)
		object_withhold(link);
	else if (link)
		result = object_hand_over(link, &waiter->caller);
	caller_answer(&waiter->caller, result);
	return true;
}

void estate_wake(struct estate *estate)
{
	size_t kept = 0;

	for (size_t i = 0; i < estate->waiters.count; i++)
		if (!wake(estate, &estate->waiters.items[i]))
			estate->waiters.items[kept++] = estate->waiters.items[i];
	estate->waiters.count = kept;
}

void estate_take_hang_ups(struct estate *estate)
{
	struct epoll_event events[EVENTS_PER_LOOK];
	int count;

	do {
		count = epoll_wait(estate->objects.events, events, EVENTS_PER_LOOK, 0);
		for (int i = 0; i < count; i++) {
			struct object *object = events[i].data.ptr;

			if (!object)
				continue;
			placements_end(&estate->placements, object->id);
			objects_remove(&estate->objects, object);
		}
	} while (count == EVENTS_PER_LOOK);
}

void estate_free(struct estate *estate)
{
	objects_free(&estate->objects);
	close(estate->objects.events);
	runner_free(&estate->runner);
	free((void *)estate->placements.all.items);
	free(estate->waiters.items);
	buffer_free(&estate->refusals);
}
