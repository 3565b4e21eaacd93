#include "tests/support/toy_vmm.h"

#include <stdio.h>

#include "proto/spec_json.h"
#include "tests/support/toy_parts.h"
#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/trace/engine.h"

#define USUAL_RING (64 << 10)
#define NO_LIMIT 100
/* Longer than any patience of the engine's. */
#define LONGEST_JOB_NS (200 * NS_PER_SECOND)

struct table_copy {
	struct toy_vmm *vmm;
	struct toy_event event;
};

static void keep(struct toy_vmm *vmm, const struct toy_event *event)
{
	assert_int_equal(vector_push(&vmm->events, *event), 0);
}

static void keep_row(void *context, const struct aggregate_row *row)
{
	struct table_copy *copy = context;
	char name[64] = "";

	if (row->keys && row->keys->kind == VALUE_STRING)
		snprintf(name, sizeof(name), "%.*s", (int)row->keys->size,
			 (const char *)row->keys->bytes);
	copy->event.function = toy_name_find(name);
	copy->event.count = row->count;
	keep(copy->vmm, &copy->event);
}

static void take_event(void *context, const struct event *event)
{
	struct toy_vmm *vmm = context;
	struct toy_event copy = { .type = event->type,
				  .tracer = event->tracer ? event->tracer->id : 0,
				  .function = TOY_NAMES,
				  .depth = event->depth,
				  .no_return = event->no_return,
				  .count = event->count };

	toy_require(!vmm->guest->paused || vmm->guest->life < TOY_RUNNING,
		    "an event of type %d is formatted while the guest is paused", event->type);
	if (event->call) {
		copy.call = *event->call;
		copy.call.function = NULL;
		copy.function = toy_name_find(event->call->function->name);
		copy.words = event->call->function->prototype->words;
	}
	if (event->kind) {
		snprintf(copy.kind, sizeof(copy.kind), "%s", event->kind);
		snprintf(copy.message, sizeof(copy.message), "%s", event->message ?: "");
		log_debug("event: %s: %s", event->kind, event->message ?: "");
	}
	if (event->type == EVENT_SUMMARY && event->tracer)
		copy.counters = event->tracer->counters;
	if (event->type == EVENT_AGGREGATE)
		aggregate_each(event->aggregate, keep_row, &(struct table_copy){ vmm, copy });
	else
		keep(vmm, &copy);
}

/* As the program's loop: returns whether to call again, having waited if that is of use. */
static bool goes_on(int progress, uint64_t began_at)
{
	toy_require(now_ns() - began_at < LONGEST_JOB_NS, "the engine waits for ever");
	if (progress > PROGRESS_MORE)
		sleep_ns(PROGRESS_POLL_NS);
	return progress > 0;
}

static int begin(struct toy_vmm *vmm)
{
	uint64_t began_at = now_ns();
	int progress;

	while (goes_on(progress = target_find(&vmm->target), began_at))
		;
	if (!progress)
		while (goes_on(progress = engine_begin(vmm->engine), began_at))
			;
	return progress;
}

static void step_for_guest(void *vmm)
{
	assert_int_equal(toy_run(vmm, 0), 0);
}

struct toy_vmm *toy_vmm_open(struct toy_guest *guest, struct toy_vmm_options options)
{
	struct toy_vmm *vmm = allocate(1, sizeof(*vmm));
	const struct engine_options engine_options = {
		.ring_size = options.ring_size ?: USUAL_RING,
		.wait_when_full = options.wait_when_full,
		.max_overhead = options.max_overhead ?: NO_LIMIT,
		.allow_writes = true,
		.sink = { take_event, vmm },
	};

	toy_require(vmm, "out of memory");
	vmm->guest = guest;
	vmm->machine = toy_machine_open(guest, options.reach);
	target_init(&vmm->target, &vmm->machine->machine, NULL);
	vmm->engine = engine_create(&vmm->target, &engine_options);
	toy_require(vmm->engine && !begin(vmm), "%s", error_text());
	guest->wait_for_host = step_for_guest;
	guest->context = vmm;
	guest->host_lock = &vmm->target.lock;
	return vmm;
}

void toy_vmm_close(struct toy_vmm *vmm)
{
	toy_machine_kill(vmm->machine);
	vmm->guest->wait_for_host = NULL;
	vmm->guest->host_lock = NULL;
	engine_destroy(vmm->engine);
	target_forget(&vmm->target);
	machine_close(&vmm->machine->machine);
	free(vmm->events.items);
	free(vmm);
}

/* Returns how long the engine asks to be left alone, or -1. */
static int64_t step(struct toy_vmm *vmm)
{
	struct engine_progress progress;

	if (engine_step(vmm->engine, true, &progress))
		return -1;
	vmm->kernel_gone |= progress.news == ENGINE_KERNEL_GONE;
	return (int64_t)progress.idle_ns;
}

int toy_release(struct toy_vmm *vmm)
{
	uint64_t began_at = now_ns();
	int progress;

	while (goes_on(progress = engine_release(vmm->engine), began_at))
		if (step(vmm) < 0)
			return -1;
	return progress;
}

static int await(struct toy_vmm *vmm, const struct tracer_info *tracer)
{
	uint64_t began_at = now_ns();

	for (int64_t idle_ns; tracer && (idle_ns = step(vmm)) >= 0;) {
		int progress = engine_await(vmm->engine, tracer);

		if (!goes_on(MIN(progress, PROGRESS_MORE), began_at))
			return progress;
		if (idle_ns)
			sleep_ns(idle_ns);
	}
	return -1;
}

unsigned int toy_attach(struct toy_vmm *vmm, const char *format, ...)
{
	struct spec_problem problem = { 0 };
	struct spec spec = { 0 };
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_debug("attaching %s", text);

	struct json_object *object = json_tokener_parse(text);

	toy_require(object && spec_from_json(&spec, object, &problem), "%s: %s", text,
		    problem.text);

	const struct tracer_info *info = engine_attach(vmm->engine, &spec);

	spec_free(&spec);
	json_object_put(object);
	return await(vmm, info) ? 0 : info->id;
}

int toy_detach(struct toy_vmm *vmm, unsigned int id)
{
	log_debug("detaching %u", id);
	return await(vmm, engine_detach(vmm->engine, id));
}

int toy_run(struct toy_vmm *vmm, uint64_t ns)
{
	uint64_t end = now_ns() + ns;

	do {
		int64_t idle_ns = step(vmm);

		if (idle_ns < 0)
			return -1;
		sleep_ns(MIN((uint64_t)idle_ns, ns));
	} while (now_ns() < end);
	return 0;
}

void toy_flush(struct toy_vmm *vmm)
{
	engine_flush(vmm->engine);
}

int toy_stop(struct toy_vmm *vmm)
{
	uint64_t began_at = now_ns();
	int progress;

	while (goes_on(progress = engine_stop(vmm->engine), began_at))
		;
	return progress;
}

int toy_cleanup(struct toy_vmm *vmm)
{
	uint64_t began_at = now_ns();
	size_t sites;
	int progress;

	while (goes_on(progress = engine_clean_up(vmm->engine, &sites), began_at))
		;
	return progress ?: (int)sites;
}
