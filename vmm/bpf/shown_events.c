#include "vmm/bpf/shown_events.h"

#include <limits.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/client/bundle.h"

#define MOST_EVENTS 32768
#define EVENTS_PER_STEP 128

struct shown_event {
	struct likeness_event event;
	bool is_listed;
	unsigned int round; /* of a module's, the last that has seen it; else 0 */
};

static int note_due(void *context, const struct trace_event *event)
{
	struct shown_events *shown = context;

	if (shown->due.count == MOST_EVENTS || shown->all.entries.count > MOST_EVENTS)
		return error_set("the guest has more than %d events", MOST_EVENTS);
	return vector_push(&shown->due, *event);
}

/* A kernel without events still has its functions. */
int shown_events_list(struct shown_events *shown, struct kernel *kernel)
{
	size_t count;
	const struct module *modules = modules_get(kernel, &count);

	shown->all.value_size = sizeof(struct shown_event);
	shown->texts = event_texts_open(kernel);

	int result = shown->texts ? 0 : -1;

	if (!result && !shown->round++)
		result = events_each(kernel, NULL, note_due, shown);
	for (size_t i = 0; !result && i < count; i++)
		result = events_each(kernel, &modules[i], note_due, shown);
	return result && error_kind() != ERROR_UNSUPPORTED ? -1 : 0;
}

/* Names of events hold neither a slash nor a dot. */
static const char *path_of(const struct likeness_event *event, const char *file,
			   char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "sys/kernel/tracing/events/%s/%s/%s", event->system, event->name,
		 file);
	return path;
}

static int add_event(struct shown_events *shown, const struct trace_event *event,
		     struct buffer *bundle)
{
	AUTO_BUFFER text = { 0 };
	AUTO_BUFFER key = { 0 };
	char path[PATH_MAX];

	/* Its module may just have gone. */
	if (event_text(shown->texts, event, &text)) {
		log_debug("no format for %s:%s: %s", event->system, event->name, error_text());
		return 0;
	}
	buffer_append(&key, event->system, strlen(event->system) + 1);
	buffer_append(&key, event->name, strlen(event->name) + 1);

	struct shown_event *own = key.failed ? NULL : map_get(&shown->all, key.data, key.size);

	if (!own)
		return error_set("out of memory");
	/* Of two with one name, tracefs has one too. */
	if (own->is_listed && (!own->round || own->round == shown->round))
		return 0;

	const char *system = map_key(&shown->all, own);

	*own = (struct shown_event){ { system, system + strlen(system) + 1,
				       event_id(shown->texts, event),
				       event_syscall(shown->texts, event) },
				     .is_listed = true,
				     .round = event->module ? shown->round : 0 };
	bundle_printf(bundle, path_of(&own->event, "id", path), "%u\n", own->event.id);
	bundle_move(bundle, path_of(&own->event, "format", path), &text);
	return 0;
}

/* The id of an event that has gone can become another's. */
static void end_round(struct shown_events *shown, struct buffer *bundle)
{
	AUTO_BUFFER list = { 0 };
	char path[PATH_MAX];

	for (size_t i = 0; i < shown->all.entries.count; i++) {
		struct shown_event *own = map_value(&shown->all, i);

		if (own->is_listed && own->round && own->round != shown->round) {
			own->is_listed = false;
			bundle_remove(bundle, path_of(&own->event, "id", path));
			bundle_remove(bundle, path_of(&own->event, "format", path));
		}
		if (own->is_listed)
			buffer_printf(&list, "%s:%s\n", own->event.system, own->event.name);
	}
	bundle_move(bundle, "sys/kernel/tracing/available_events", &list);
	free(shown->texts);
	shown->texts = NULL;
	shown->next = shown->due.count = 0;
}

int shown_events_add(struct shown_events *shown, struct buffer *bundle)
{
	for (size_t i = 0; i < EVENTS_PER_STEP && shown->next < shown->due.count; i++)
		if (add_event(shown, &shown->due.items[shown->next++], bundle))
			return -1;
	if (shown->next < shown->due.count)
		return PROGRESS_MORE;
	end_round(shown, bundle);
	return 0;
}

const struct likeness_event *shown_events_find(const struct shown_events *shown, uint64_t id)
{
	for (size_t i = 0; i < shown->all.entries.count; i++) {
		const struct shown_event *own = map_value(&shown->all, i);

		if (own->is_listed && own->event.id == id)
			return &own->event;
	}
	return NULL;
}

void shown_events_free(struct shown_events *shown)
{
	map_free(&shown->all);
	free(shown->due.items);
	free(shown->texts);
}
