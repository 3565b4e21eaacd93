/*
 * Sends made-up events of the model kernel to the outputs. tests/rig/replay.py drives it.
 * usage: replay [-f FLIGHT_SIZE] [-l KEY=VALUE]... [-F FORMAT] FILE... < STEPS
 *
 * A step is a JSON object on a line, whose `do` names one of the functions below. Each byte of a
 * string stands for itself.
 */
#include <json-c/json.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/spec_json.h"
#include "tests/support/model.h"
#include "vmm/base/error.h"
#include "vmm/output/output.h"
#include "vmm/trace/gaps.h"

#define MAX_TRACERS 8
#define MAX_ITEMS 128

static struct outputs *outputs;
static struct tracer_info tracers[MAX_TRACERS];
static struct aggregate *aggregates[MAX_TRACERS];
static size_t tracer_count;

static void check(bool condition)
{
	if (!condition) {
		fprintf(stderr, "replay: %s\n", error_text());
		_exit(error_kind() == ERROR_USAGE ? 2 : 1);
	}
}

static json_object *member(json_object *step, const char *key)
{
	return json_object_object_get(step, key);
}

static uint64_t bits_of(json_object *number)
{
	int64_t value = json_object_get_int64(number);

	return value < 0 ? (uint64_t)value : json_object_get_uint64(number);
}

static uint64_t number(json_object *step, const char *key, uint64_t otherwise)
{
	return member(step, key) ? bits_of(member(step, key)) : otherwise;
}

static const char *text(json_object *step, const char *key)
{
	return json_object_get_string(member(step, key));
}

static size_t length(json_object *array)
{
	return array ? MIN(json_object_array_length(array), MAX_ITEMS) : 0;
}

/* A function's name stands for a return address in it. */
static gva_t address_of(json_object *place)
{
	if (!json_object_is_type(place, json_type_string))
		return bits_of(place);
	return model_function(json_object_get_string(place))->address + 0x10;
}

static size_t read_stack(json_object *array, struct stack_frame *frames)
{
	for (size_t i = 0; i < length(array); i++)
		frames[i] = (struct stack_frame){ .address = address_of(
							  json_object_array_get_idx(array, i)),
						  .is_return = true };
	return length(array);
}

/* A number, a string, {"error": why}, or an array for a stack. */
static struct value value_of(json_object *item)
{
	static struct stack_frame frames[MAX_ITEMS];
	struct value value = { .size = 8 };

	if (json_object_is_type(item, json_type_string)) {
		value.kind = VALUE_STRING;
		value.bytes = json_object_get_string(item);
		value.size = json_object_get_string_len(item);
	} else if (json_object_is_type(item, json_type_object)) {
		value_set_error(&value, text(item, "error"));
	} else if (json_object_is_type(item, json_type_array)) {
		value.kind = VALUE_STACK;
		value.bytes = frames;
		value.size = read_stack(item, frames) * sizeof(frames[0]);
	} else {
		value.kind = json_object_get_int64(item) < 0 ? VALUE_SIGNED : VALUE_UNSIGNED;
		value.bits = bits_of(item);
	}
	return value;
}

static uint64_t read_values(json_object *array, struct value *values)
{
	uint64_t mask = 0;

	for (size_t i = 0; i < length(array); i++) {
		if (json_object_array_get_idx(array, i)) {
			values[i] = value_of(json_object_array_get_idx(array, i));
			mask |= 1ULL << i;
		}
	}
	return mask;
}

static void add_tracer(json_object *step, struct event *event)
{
	struct tracer_info *tracer = &tracers[tracer_count];
	struct spec_problem problem = { 0 };

	if (!spec_from_json(&tracer->spec, member(step, "spec"), &problem))
		check(!error_set("%s", problem.text));
	tracer->id = tracer_count + 1;
	tracer->returns = tracer->spec.ret;
	tracer->aggregates = tracer->spec.count || tracer->spec.hist;
	tracer->keys = tracer->spec.by;
	aggregates[tracer_count++] = aggregate_create(tracer->keys.count, tracer->spec.hist);
}

static void send_plain(json_object *step, struct event *event)
{
	outputs_send(outputs, event);
}

static void send_start(json_object *step, struct event *event)
{
	const struct tracer_info *list[MAX_TRACERS];
	struct event start = *event;

	for (size_t i = 0; i < tracer_count; i++)
		list[i] = &tracers[i];
	start.tracers = list;
	start.tracer_count = tracer_count;
	start.cpus = 2;
	outputs_send(outputs, &start);
}

static struct call read_call(json_object *step, const struct event *event)
{
	struct call call = model_call(text(step, "fn"));
	json_object *words = member(step, "words");

	call.ts = event->ts;
	call.cpu = event->cpu;
	call.tid = number(step, "tid", call.tid);
	call.pid = number(step, "pid", call.pid);
	call.context = number(step, "context", CONTEXT_TASK);
	call.returned = event->type == EVENT_RETURN;
	call.ret = number(step, "ret", 0);
	call.duration = number(step, "duration", 0);
	if (member(step, "caller"))
		call.caller = address_of(member(step, "caller"));
	if (text(step, "comm")) {
		memset(call.comm, 0, sizeof(call.comm));
		memcpy(call.comm, text(step, "comm"), strnlen(text(step, "comm"), TASK_COMM_SIZE));
	}
	for (size_t i = 0; i < length(words); i++)
		call.words[i] = bits_of(json_object_array_get_idx(words, i));
	return call;
}

/* `times` repeats it `every` so many nanoseconds, on each CPU in turn, counting in word 0. */
static void send_call(json_object *step, struct event *given)
{
	struct call call = read_call(step, given);
	struct event event = *given;
	struct value shown[MAX_ITEMS];
	struct stack_frame frames[MAX_ITEMS];

	event.call = &call;
	event.no_return = number(step, "no_return", false);
	event.shown_mask = read_values(member(step, "show"), shown);
	event.shown = event.shown_mask ? shown : NULL;
	event.stack_depth = read_stack(member(step, "stack"), frames);
	event.stack = event.stack_depth ? frames : NULL;
	for (uint64_t left = number(step, "times", 1); left; left--) {
		outputs_send(outputs, &event);
		event.ts = call.ts += number(step, "every", 0);
		call.cpu ^= 1;
		call.words[0]++;
	}
}

/* With `distinct`, for so many values of the first key. */
static void add_sample(json_object *step, struct event *event)
{
	struct value keys[MAX_ITEMS] = { 0 }, sample = value_of(member(step, "value"));

	read_values(member(step, "keys"), keys);
	for (uint64_t left = number(step, "distinct", 1); left; left--, keys[0].bits++)
		aggregate_add(aggregates[number(step, "tracer", 1) - 1], event->kernel, keys,
			      member(step, "value") ? &sample : NULL, number(step, "times", 1));
}

static void send_summary(json_object *step, struct event *event)
{
	struct tracer_counters *counters = &tracers[number(step, "tracer", 1) - 1].counters;

	counters->delivered = number(step, "delivered", 0);
	for_each_gap_kind(kind)
		*(uint64_t *)((char *)counters + kind->offset) = number(step, kind->key, 0);
	counters->hits = counters->delivered + counters->lost;
	counters->complete = !gaps_exist(counters);
	outputs_send(outputs, event);
}

static void flush(json_object *step, struct event *event)
{
	outputs_flush(outputs);
}

static void dump(json_object *step, struct event *event)
{
	check(outputs_dump(outputs) >= 0);
}

static void crash(json_object *step, struct event *event)
{
	raise(SIGKILL);
}

/* Tells the test that every earlier step is done. */
static void mark(json_object *step, struct event *event)
{
	fprintf(stderr, "mark\n");
}

static const struct {
	const char *name;
	void (*run)(json_object *step, struct event *event);
	enum event_type type;
} actions[] = {
	{ "tracer", add_tracer, EVENT_START },
	{ "start", send_start, EVENT_START },
	{ "entry", send_call, EVENT_ENTRY },
	{ "return", send_call, EVENT_RETURN },
	{ "custom", send_call, EVENT_CUSTOM },
	{ "lost", send_plain, EVENT_LOST },
	{ "notice", send_plain, EVENT_NOTICE },
	{ "sample", add_sample, EVENT_AGGREGATE },
	{ "aggregate", send_plain, EVENT_AGGREGATE },
	{ "summary", send_summary, EVENT_SUMMARY },
	{ "retire", send_plain, EVENT_RETIRE },
	{ "kernel", send_plain, EVENT_KERNEL },
	{ "end", send_plain, EVENT_END },
	{ "flush", flush, EVENT_END },
	{ "dump", dump, EVENT_END },
	{ "crash", crash, EVENT_END },
	{ "mark", mark, EVENT_END },
};

static void run_step(json_object *step)
{
	size_t tracer = number(step, "tracer", 0), index = 0;

	while (strcmp(actions[index].name, text(step, "do")) != 0)
		if (++index == ARRAY_SIZE(actions))
			check(!error_set("unknown step %s", text(step, "do")));

	struct event event = { .type = actions[index].type,
			       .ts = number(step, "ts", 0),
			       .kernel = model_kernel(),
			       .tracer = tracer ? &tracers[tracer - 1] : NULL,
			       .aggregate = tracer ? aggregates[tracer - 1] : NULL,
			       .depth = (int)number(step, "depth", -1),
			       .cpu = number(step, "cpu", 0),
			       .count = number(step, "count", 0),
			       .kind = text(step, "kind"),
			       .message = text(step, "message") };

	actions[index].run(step, &event);
}

static void open_outputs(int count, char **arguments)
{
	static char *labels[MAX_ITEMS];
	struct output_options options = { .labels.items = labels };
	const char *format = NULL;

	for (int option; (option = getopt(count, arguments, "f:l:F:")) != -1;) {
		if (option == 'f')
			options.flight_size = strtoull(optarg, NULL, 0);
		else if (option == 'l')
			labels[options.labels.count++] = optarg;
		else
			format = optarg;
	}
	outputs = outputs_create(&options);
	check(outputs);
	for (int i = optind; i < count; i++)
		check(!outputs_add(outputs, arguments[i], format));
}

int main(int count, char **arguments)
{
	char *line = NULL;
	size_t size = 0;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	open_outputs(count, arguments);
	while (getline(&line, &size, stdin) > 0) {
		json_object *step = json_tokener_parse(line);

		check(step || !error_set("not JSON: %s", line));
		run_step(step);
		json_object_put(step);
	}
	free(line);
	if (outputs_flush(outputs) && outputs_reader_left(outputs))
		fprintf(stderr, "replay: the reader left\n");
	check(!outputs_close(outputs));
	return 0;
}
