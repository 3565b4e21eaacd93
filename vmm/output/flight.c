#include "vmm/output/flight.h"

#include <stdio.h>

#include "vmm/base/error.h"

#define MAX_SHOWN 64

/*
 * A kept event. Behind it lie, each aligned and each only if present: the call up to its last word
 * in use, its payload, the caller, the stack, the error's lines, each shown value with its bytes,
 * the kind and the message.
 */
struct kept {
	uint32_t size;
	uint8_t type;
	uint8_t call_size;
	uint8_t stack_depth;
	bool no_return : 1;
	bool has_payload : 1;
	bool has_error_lines : 1;
	int32_t depth;
	uint32_t cpu;
	uint32_t kind_size;
	uint32_t message_size;
	uint64_t ts;
	uint64_t number; /* `shown_mask` with a call, else `count` */
	const struct tracer_info *tracer;
};

_Static_assert(sizeof(struct call) <= UINT8_MAX, "call_size is one byte");

/*
 * The events lie from `oldest` to `next`; or, once wrapped, from `oldest` to `end` and then from 0.
 */
struct flight {
	struct record_sink sink;
	const struct kernel *kernel;
	char *ring;
	size_t size, oldest, next, end;
	bool wrapped;
	uint64_t count;
	uint64_t overwritten;
	struct buffer packed;
};

struct flight *flight_create(uint64_t size, struct record_sink sink)
{
	struct flight *flight = allocate(1, sizeof(*flight));

	if (!flight)
		return NULL;
	*flight = (struct flight){ .sink = sink, .ring = malloc(size), .size = size };
	if (flight->ring)
		return flight;
	free(flight);
	error_set("no memory for a flight recorder of %llu bytes: give --flight a smaller size",
		  (unsigned long long)size);
	return NULL;
}

void flight_destroy(struct flight *flight)
{
	if (!flight)
		return;
	buffer_free(&flight->packed);
	free(flight->ring);
	free(flight);
}

static inline void pack(struct buffer *out, const void *bytes, size_t size)
{
	size_t padded = align_up(size, sizeof(uint64_t));
	char *room = size ? buffer_room(out, padded) : NULL;

	if (room) {
		memcpy(room, bytes, size);
		out->size += padded;
	}
}

static const void *unpack(const char **cursor, size_t size)
{
	const void *bytes = *cursor;

	*cursor += align_up(size, sizeof(uint64_t));
	return bytes;
}

static uint64_t pack_shown(struct buffer *out, const struct event *event)
{
	uint64_t mask = 0;

	for (size_t i = 0; event->shown && i < event->tracer->spec.show.count; i++) {
		const struct value *value = &event->shown[i];

		if (!event_shows(event, i))
			continue;
		mask |= 1ULL << i;
		pack(out, value, sizeof(*value));
		if (value->bytes)
			pack(out, value->bytes, value->size);
	}
	return mask;
}

static void pack_record(struct buffer *out, const struct record *record)
{
	const struct event *event = record->event;
	struct kept kept = {
		.type = event->type,
		.stack_depth = record->stack_depth,
		.no_return = event->no_return,
		.has_error_lines = record->error_lines,
		.depth = event->depth,
		.cpu = event->cpu,
		.kind_size = event->kind ? strlen(event->kind) + 1 : 0,
		.message_size = event->message ? strlen(event->message) + 1 : 0,
		.ts = event_is_call(event) ? event->call->ts : event->ts,
		.number = event->count,
		.tracer = event->tracer,
	};

	out->size = 0;
	out->failed = false;
	pack(out, &kept, sizeof(kept));
	if (event_is_call(event)) {
		size_t words = MIN(event->call->function->prototype->words, PROTOTYPE_MAX_WORDS);

		if (event->call->copied)
			words = PROTOTYPE_MAX_WORDS;
		kept.call_size = offsetof(struct call, words) + words * sizeof(uint64_t);
		kept.has_payload =
			event->call->payload && !function_has_stack(event->call->function);
		pack(out, event->call, kept.call_size);
		if (kept.has_payload)
			pack(out, event->call->payload, payload_extent(event->call->payload));
		pack(out, record->caller, sizeof(struct place));
		pack(out, record->stack, record->stack_depth * sizeof(struct place));
		if (kept.has_error_lines)
			pack(out, (const void *)&record->error_lines, sizeof(void *));
		kept.number = pack_shown(out, event);
	}
	pack(out, event->kind, kept.kind_size);
	pack(out, event->message, kept.message_size);
	kept.size = out->size;
	if (!out->failed)
		memcpy(out->data, &kept, sizeof(kept));
}

static void unpack_shown(const char **cursor, uint64_t mask, struct value *shown)
{
	for (; mask; mask &= mask - 1) {
		struct value *value = &shown[__builtin_ctzll(mask)];

		*value = *(const struct value *)unpack(cursor, sizeof(*value));
		if (value->bytes)
			value->bytes = unpack(cursor, value->size);
	}
}

static void replay(struct flight *flight, const struct kept *kept)
{
	const char *cursor = (const char *)(kept + 1);
	struct value shown[MAX_SHOWN];
	struct call call = { 0 };
	struct event event = {
		.type = kept->type,
		.ts = kept->ts,
		.kernel = flight->kernel,
		.tracer = kept->tracer,
		.depth = kept->depth,
		.no_return = kept->no_return,
		.cpu = kept->cpu,
		.count = kept->call_size ? 0 : kept->number,
	};
	struct record record = { .event = &event, .stack_depth = kept->stack_depth };

	if (kept->call_size) {
		memcpy(&call, unpack(&cursor, kept->call_size), kept->call_size);
		call.payload =
			kept->has_payload ?
				unpack(&cursor, payload_extent((const struct payload *)cursor)) :
				NULL;
		record.caller = unpack(&cursor, sizeof(struct place));
		record.stack = unpack(&cursor, kept->stack_depth * sizeof(struct place));
		if (kept->has_error_lines)
			memcpy((void *)&record.error_lines, unpack(&cursor, sizeof(void *)),
			       sizeof(void *));
		unpack_shown(&cursor, kept->number, shown);
		event.call = &call;
		event.shown = kept->number ? shown : NULL;
		event.shown_mask = kept->number;
	}
	if (kept->kind_size)
		event.kind = unpack(&cursor, kept->kind_size);
	if (kept->message_size)
		event.message = unpack(&cursor, kept->message_size);
	flight->sink.send(flight->sink.context, &record);
}

/* The result stays valid until the next event is stored. */
static const struct kept *take_oldest(struct flight *flight)
{
	const struct kept *kept = (const void *)(flight->ring + flight->oldest);

	flight->oldest += kept->size;
	if (flight->wrapped && flight->oldest == flight->end) {
		flight->oldest = 0;
		flight->wrapped = false;
	}
	if (!--flight->count)
		flight->oldest = flight->next = 0;
	return kept;
}

static bool is_precious(enum event_type type)
{
	return type == EVENT_NOTICE || type == EVENT_SUMMARY;
}

static void push_out_oldest(struct flight *flight)
{
	const struct kept *kept = take_oldest(flight);

	if (is_precious(kept->type))
		replay(flight, kept);
	else
		flight->overwritten++;
}

static void make_room(struct flight *flight, size_t size)
{
	while ((flight->wrapped ? flight->oldest : flight->size) - flight->next < size) {
		if (flight->wrapped) {
			push_out_oldest(flight);
		} else {
			flight->end = flight->next;
			flight->next = 0;
			flight->wrapped = true;
		}
	}
}

static void keep(struct flight *flight, const struct record *record)
{
	struct buffer *packed = &flight->packed;

	pack_record(packed, record);
	if (packed->failed || packed->size > flight->size) {
		if (is_precious(record->event->type)) {
			flight_dump(flight);
			flight->sink.send(flight->sink.context, record);
			return;
		}
		/* What is kept has no holes, so everything older goes too. */
		while (flight->count)
			push_out_oldest(flight);
		flight->overwritten++;
		return;
	}
	make_room(flight, packed->size);
	memcpy(flight->ring + flight->next, packed->data, packed->size);
	flight->next += packed->size;
	flight->count++;
	if (event_is_call(record->event))
		flight->kernel = record->event->kernel;
}

static void announce_overwritten(struct flight *flight)
{
	const struct kept *oldest = (const void *)(flight->ring + flight->oldest);
	char message[128];
	struct event event = {
		.type = EVENT_NOTICE,
		.ts = flight->count ? oldest->ts : 0,
		.count = flight->overwritten,
		.kind = "flight",
		.message = message,
	};

	snprintf(message, sizeof(message), "%llu older events were overwritten; %llu follow",
		 (unsigned long long)flight->overwritten, (unsigned long long)flight->count);
	flight->overwritten = 0;
	flight->sink.send(flight->sink.context, &(struct record){ .event = &event });
}

uint64_t flight_dump(struct flight *flight)
{
	uint64_t count = flight->count;

	if (flight->overwritten)
		announce_overwritten(flight);
	while (flight->count)
		replay(flight, take_oldest(flight));
	flight->kernel = NULL;
	return count;
}

void flight_send(struct flight *flight, const struct record *record)
{
	switch (record->event->type) {
	case EVENT_ENTRY:
	case EVENT_RETURN:
	case EVENT_CUSTOM:
	case EVENT_LOST:
	case EVENT_NOTICE:
	case EVENT_SUMMARY:
		keep(flight, record);
		return;
	case EVENT_RETIRE:
	case EVENT_END:
		flight_dump(flight);
		break;
	case EVENT_START:
	case EVENT_KERNEL:
	case EVENT_AGGREGATE:
		break;
	}
	flight->sink.send(flight->sink.context, record);
}
