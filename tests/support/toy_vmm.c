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
#define LONGEST_CALL_NS (20 * NS_PER_MS)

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

static void check_brief(const struct toy_vmm *vmm, uint64_t called_at)
{
	toy_require(now_ns() - called_at < LONGEST_CALL_NS || toy_machine_is_dead(vmm->machine),
		    "a call of the engine has waited for %" PRIu64 " ms",
		    (now_ns() - called_at) / (uint64_t)NS_PER_MS);
}

/* Calls a function that may wait until it is done. A long wait gets ever fewer calls. */
static int finish(struct toy_vmm *vmm, int (*job)(struct toy_vmm *vmm))
{
	for (uint64_t began_at = now_ns();;) {
		uint64_t called_at = now_ns();
		int progress = job(vmm);

		check_brief(vmm, called_at);
		if (progress <= 0)
			return progress;
		toy_require(called_at - began_at < LONGEST_JOB_NS, "the engine waits for ever");
		if (progress != PROGRESS_MORE)
			sleep_ns(PROGRESS_POLL_NS + (called_at - began_at) / 100);
	}
}

static int find(struct toy_vmm *vmm)
{
	return target_find(&vmm->target);
}

static int begin(struct toy_vmm *vmm)
{
	return engine_begin(vmm->engine);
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
	toy_require(vmm->engine && !finish(vmm, find) && !finish(vmm, begin), "%s", error_text());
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

static int step(struct toy_vmm *vmm, struct engine_progress *out)
{
	uint64_t called_at = now_ns();
	int result = engine_step(vmm->engine, true, out);

	check_brief(vmm, called_at);
	vmm->kernel_gone |= out->news == ENGINE_KERNEL_GONE;
	return result;
}

static int release(struct toy_vmm *vmm)
{
	struct engine_progress progress;

	return engine_release(vmm->engine) ? step(vmm, &progress) ?: PROGRESS_WAITING : 0;
}

int toy_release(struct toy_vmm *vmm)
{
	return finish(vmm, release);
}

static int await(struct toy_vmm *vmm)
{
	struct engine_progress progress;
	int result = step(vmm, &progress) ?: engine_await(vmm->engine, vmm->awaited);

	return result > 0 && !progress.idle_ns ? PROGRESS_MORE : result;
}

unsigned int toy_await(struct toy_vmm *vmm, const struct tracer_info *tracer)
{
	vmm->awaited = tracer;
	return tracer && !finish(vmm, await) ? tracer->id : 0;
}

const struct tracer_info *toy_ask(struct toy_vmm *vmm, const char *text)
{
	struct json_object *object = json_tokener_parse(text);
	struct spec_problem problem = { 0 };
	struct spec spec = { 0 };

	log_debug("attaching %s", text);
	toy_require(object && spec_from_json(&spec, object, &problem), "%s: %s", text,
		    problem.text);

	const struct tracer_info *tracer = engine_attach(vmm->engine, &spec);

	spec_free(&spec);
	json_object_put(object);
	return tracer;
}

unsigned int toy_attach(struct toy_vmm *vmm, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return toy_await(vmm, toy_ask(vmm, text));
}

int toy_detach(struct toy_vmm *vmm, unsigned int id)
{
	log_debug("detaching %u", id);
	return toy_await(vmm, engine_detach(vmm->engine, id)) ? 0 : -1;
}

int toy_run(struct toy_vmm *vmm, uint64_t ns)
{
	uint64_t end = now_ns() + ns;
	struct engine_progress progress;

	do {
		if (step(vmm, &progress))
			return -1;
		sleep_ns(MIN(progress.idle_ns, ns));
	} while (now_ns() < end);
	return 0;
}

void toy_flush(struct toy_vmm *vmm)
{
	engine_flush(vmm->engine);
}

static int stop(struct toy_vmm *vmm)
{
	return engine_stop(vmm->engine);
}

int toy_stop(struct toy_vmm *vmm)
{
	return finish(vmm, stop);
}

static int clean_up(struct toy_vmm *vmm)
{
	return engine_clean_up(vmm->engine, &vmm->restored);
}

int toy_cleanup(struct toy_vmm *vmm)
{
	return finish(vmm, clean_up) ?: (int)vmm->restored;
}
