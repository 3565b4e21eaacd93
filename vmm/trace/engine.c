#include <stdarg.h>
#include <stdio.h>

#include "vmm/linux/modules.h"
#include "vmm/probe/pattern.h"
#include "vmm/trace/core.h"

#define NUDGE_PERIOD_NS (250 * NS_PER_MS)
#define COLLECT_PERIOD_NS NS_PER_SECOND
#define LOSSES_PERIOD_NS (50 * NS_PER_MS)
#define UNTRACED_IDLE_NS (50 * NS_PER_MS)

static const uint64_t idle_after[] = {
	[RINGS_EMPTY] = 4 * NS_PER_MS,
	[RINGS_CAUGHT_UP] = NS_PER_MS,
	[RINGS_HELD] = 200 * NS_PER_US,
	[RINGS_BEHIND] = 0,
};

struct engine *engine_create(struct machine *machine, const struct engine_options *options)
{
	struct engine *engine = allocate(1, sizeof(*engine));

	if (!engine || !(engine->scratch = allocate(1, SCRATCH_SIZE))) {
		free(engine);
		return NULL;
	}
	engine->machine = machine;
	machine->before_resume = stops_before_resume;
	machine->context = engine;
	engine->options = *options;
	engine->lock = LOCK_INITIALIZER;
	return engine;
}

void engine_destroy(struct engine *engine)
{
	engine->machine->before_resume = NULL;
	boot_forget_kernel(engine);
	for_each_tracer(tracer, engine)
		tracer_destroy(tracer);
	for (size_t i = 0; i < engine->former.count; i++)
		tracer_destroy(engine->former.items[i]);
	free((void *)engine->tracers.items);
	free((void *)engine->former.items);
	free((void *)engine->infos.items);
	frames_free(&engine->frames);
	buffer_free(&engine->notes);
	free(engine->scratch);
	free(engine);
}

void engine_lock(struct engine *engine)
{
	lock_write(&engine->lock);
}

void engine_unlock(struct engine *engine)
{
	unlock_write(&engine->lock);
}

void engine_send(struct engine *engine, struct event *event)
{
	event->kernel = engine->guest.kernel;
	engine->options.sink.send(engine->options.sink.context, event);
}

void engine_notice(struct engine *engine, const char *kind, const char *format, ...)
{
	char message[1024];
	struct event event = { .type = EVENT_NOTICE,
			       .ts = engine->guest.clock.last,
			       .depth = -1,
			       .kind = kind,
			       .message = message };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	engine_send(engine, &event);
}

void engine_report_damage(struct engine *engine, const char *what)
{
	for_each_tracer(tracer, engine)
		tracer->info.counters.damaged++;
	if (!engine->guest.damage_told)
		engine_notice(
			engine, "damaged",
			"the guest has overwritten the tracer's %s; an unknown number of calls is missing",
			what);
	engine->guest.damage_told = true;
}

/*
 * A QEMU that ends loses its memory a moment before its machine says so. That is neither damage nor
 * a reboot, but what the guest had counted since our last look is missing.
 */
static bool memory_has_gone(struct engine *engine)
{
	struct machine *machine = engine->machine;
	uint8_t byte;

	if (!machine->ram_count || !machine_read(machine, machine->ram[0].start, &byte, 1))
		return false;
	if (!engine->guest.read_to_the_end && engine->collected_at)
		engine_count_absence(engine, now_ns() - engine->collected_at);
	engine->guest.read_to_the_end = true;
	return true;
}

void engine_report_ring_damage(void *engine, unsigned int cpu)
{
	if (!memory_has_gone(engine))
		engine_report_damage(engine, "ring");
}

void engine_catch_up(struct engine *engine)
{
	if (engine->phase != PHASE_RUNNING || !engine->guest.ready)
		return;
	rings_flush(&engine->guest.rings);
	counters_collect(engine);
}

bool engine_is_tracing(const struct engine *engine)
{
	return engine->phase == PHASE_RUNNING && engine->guest.ready &&
	       engine->guest.runtime.planted & DETOUR(EXO_DETOUR_UPDATE);
}

int engine_while_waiting(void *context)
{
	struct engine *engine = context;

	if (engine->options.interrupted && engine->options.interrupted(engine->options.context))
		return error_of(ERROR_INTERRUPTED, "interrupted while waiting for the guest");
	if (engine->phase != PHASE_RUNNING || !engine->guest.ready)
		return 0;
	if (engine_is_tracing(engine) && requests_serve(engine, false))
		return -1;
	if (now_ns() >= engine->quiet_until)
		rings_drain(&engine->guest.rings);
	return 0;
}

/* Without a pause, unless we have been away. */
static bool kernel_has_gone(struct engine *engine, const struct machine_status *status)
{
	uint64_t now = now_ns(), gap = engine->stepped_at ? now - engine->stepped_at : 0;
	bool in_doubt = gap > SUSPICIOUS_GAP_NS || status->doubts != engine->doubts;

	if (gap > SUSPICIOUS_GAP_NS)
		engine->longest_gap = gap;
	if (status->resets != engine->resets)
		return true;
	if (status->state != MACHINE_ALIVE)
		return false;
	return !runtime_is_ours(&engine->guest.runtime) ||
	       (in_doubt && !status->unwatched && !engine->machine->launched &&
		engine_is_tracing(engine) && !boot_kernel_still_runs(engine));
}

static bool check_kernel(struct engine *engine, struct machine_status *status)
{
	machine_status(engine->machine, status);
	if (engine->phase != PHASE_RUNNING)
		return false;
	if (kernel_has_gone(engine, status)) {
		if (memory_has_gone(engine))
			return false;
		boot_leave_kernel(engine);
	}
	if (!status->unwatched) {
		engine->stepped_at = now_ns();
		engine->doubts = status->doubts;
	}
	return engine->phase == PHASE_RUNNING;
}

void engine_flush(struct engine *engine)
{
	struct machine_status status;

	if (check_kernel(engine, &status) && engine->tracers.count)
		engine_catch_up(engine);
}

struct kernel *engine_kernel(struct engine *engine)
{
	struct machine_status status;

	if (engine->guest.kernel && check_kernel(engine, &status)) {
		engine_lock(engine);
		if (modules_refresh(engine->guest.kernel))
			log_debug("%s", error_text());
		engine_unlock(engine);
	}
	return engine->guest.kernel;
}

bool engine_at_gate(const struct engine *engine)
{
	return engine->guest.runtime.at_gate;
}

int engine_release(struct engine *engine)
{
	if (!engine_at_gate(engine))
		return 0;
	engine->released = true;
	if (engine->guest.unarmed && arm(engine, NULL))
		return -1;
	engine->guest.clock.sampled_at = now_ns();
	if (service_leave_gate(&engine->guest.runtime))
		return -1;
	arm_account(engine);
	return 0;
}

uint64_t engine_now(const struct engine *engine)
{
	const struct guest_clock *clock = &engine->guest.clock;

	if (!clock->scale || engine_at_gate(engine))
		return clock->last;
	return MAX(clock->last, clock->ns + now_ns() - clock->sampled_at);
}

const struct tracer_info *const *engine_tracers(struct engine *engine, size_t *count)
{
	struct machine_status status;

	if (check_kernel(engine, &status))
		counters_collect(engine);
	for_each_tracer(tracer, engine) {
		tracer_settle_counters(tracer);
		engine->infos.items[tracer_at] = &tracer->info;
	}
	*count = engine->tracers.count;
	return engine->infos.items;
}

int engine_read(struct engine *engine, unsigned int id, const struct event_sink *sink)
{
	struct tracer *tracer = tracer_find(engine, id);

	if (!tracer)
		return -1;
	if (!tracer->aggregate)
		return error_of(ERROR_USAGE, "tracer %u lists calls, and has no count or histogram",
				id);
	engine_flush(engine);

	const struct event event = { EVENT_AGGREGATE,	   engine_now(engine),
				     engine->guest.kernel, &tracer->info,
				     .depth = -1,	   .aggregate = tracer->aggregate };

	sink->send(sink->context, &event);
	return 0;
}

static int each_match(struct table *table, const struct spec_list *patterns,
		      const struct function_sink *sink, const char **unmatched)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (pattern_prepare(table, patterns->items[i]))
			return -1;

	AUTO_FREE uint8_t *marks = allocate(table->all.count + 1, 1);

	if (!marks)
		return -1;
	for (size_t i = 0; i < patterns->count; i++)
		if (!pattern_mark(table, patterns->items[i], marks, 1) && !*unmatched)
			*unmatched = patterns->items[i];
	for_each_site(site, &table->all) {
		if (!marks[site->function.index])
			continue;
		if (table_need_prototype(table, site))
			return -1;
		sink->take(sink->context, &site->function);
	}
	return 0;
}

int engine_each_function(struct engine *engine, const struct spec_list *patterns,
			 const struct function_sink *sink, const char **unmatched)
{
	*unmatched = NULL;
	if (sites_refresh(engine))
		return -1;
	engine_lock(engine);

	int result = each_match(&engine->guest.table, patterns, sink, unmatched);

	engine_unlock(engine);
	return result;
}

int engine_explain_unmatched(struct engine *engine, const char *pattern)
{
	engine_lock(engine);
	pattern_fail(&engine->guest.table, pattern);
	engine_unlock(engine);
	return -1;
}

static const char *path_name(const struct engine *engine, const struct site *site)
{
	static const char *const names[PATH_TOTAL] = { "muted",	    "count",  "ring",
						       "hypercall", "direct", "redirect" };

	if (site->state == SITE_YIELDED || site->state == SITE_ASIDE)
		return "yielded";
	return names[site->state == SITE_ON || engine_at_gate(engine) ? site->path : PATH_NONE];
}

void engine_each_callsite(struct engine *engine,
			  void (*each)(void *context, const struct callsite_info *site),
			  void *context)
{
	AUTO_FREE unsigned int *ids = allocate(engine->tracers.count + 1, sizeof(*ids));

	for_each_site(site, &engine->guest.table.all) {
		const struct callsite_info info = { &site->function, ids, site->bindings.count,
						    path_name(engine, site), site->shared };

		if (!ids || !site->present || !site->bindings.count)
			continue;
		for_each_binding(binding, site)
			ids[binding_at] = binding->tracer->info.id;
		each(context, &info);
	}
}

static int trace_step(struct engine *engine, const struct machine_status *status, bool deliver,
		      struct engine_progress *out)
{
	struct guest *guest = &engine->guest;
	uint64_t now = now_ns();

	if (stops_rest(engine, status, deliver)) {
		out->idle_ns = idle_after[RINGS_EMPTY];
		tracers_detach_full(engine);
		return 0;
	}
	if (requests_serve(engine, true))
		return -1;
	if (engine->phase != PHASE_RUNNING)
		return 0;
	if (now > engine->nudged_at + NUDGE_PERIOD_NS) {
		prepare_nudge(engine);
		audit_next(engine);
	}
	out->idle_ns = idle_after[deliver ? rings_drain(&guest->rings) : RINGS_CAUGHT_UP];
	if (now - engine->collected_at >
		    (guest->rings.has_losses ? LOSSES_PERIOD_NS : COLLECT_PERIOD_NS) &&
	    now > engine->collected_at)
		counters_collect(engine);
	tracers_detach_full(engine);
	return engine->phase == PHASE_RUNNING ? overhead_limit(engine) : 0;
}

int engine_step(struct engine *engine, bool deliver, struct engine_progress *out)
{
	struct machine_status status;
	int result = 0;

	*out = (struct engine_progress){ .idle_ns = UNTRACED_IDLE_NS };
	if (check_kernel(engine, &status) && !engine_at_gate(engine)) {
		if (engine->guest.unarmed && !status.held && !status.unwatched &&
		    status.state == MACHINE_ALIVE && now_ns() >= engine->guest.retry_at)
			result = arm(engine, NULL);
		if (!result && engine_is_tracing(engine))
			result = trace_step(engine, &status, deliver, out);
	}
	if (result && memory_has_gone(engine))
		return 0;
	if (result && error_kind() != ERROR_GUEST_GONE)
		return -1;
	if (result)
		boot_leave_kernel(engine);
	if (engine->phase == PHASE_RUNNING)
		return 0;
	machine_status(engine->machine, &status);
	out->kernel_gone = !engine->options.follow_reboots && status.state != MACHINE_POWERED_OFF;
	return engine->options.follow_reboots ? boot_follow(engine, &status) : 0;
}

/* Looks at the guest afresh, so that no reason for having let go of it can hide our patches. */
static int check_restored(struct engine *engine)
{
	const struct guest *guest = &engine->guest;
	const char *why = "for a moment, it seemed to run another kernel";
	struct machine_status status;

	machine_status(engine->machine, &status);
	if (engine->machine->launched || !guest->runtime.claimed || guest->left_in_order ||
	    status.resets != engine->resets || !runtime_is_ours(&guest->runtime) ||
	    (!guest->runtime.planted && !(guest->unarmed && engine->phase == PHASE_RUNNING)))
		return 0;
	if (status.out_of_reach)
		why = status.reason;
	else if (status.state != MACHINE_ALIVE)
		return 0;
	else if (engine->phase == PHASE_RUNNING && status.migrating)
		why = "it has been migrated or saved with our patches";
	else if (engine->phase == PHASE_RUNNING)
		why = "it is paused, and has to run for some of our patches to go";
	else if (!boot_kernel_still_runs(engine))
		return 0;
	return error_set("cannot restore the guest, which --cleanup can do later: %s", why);
}

int engine_stop(struct engine *engine)
{
	struct machine_status status;
	bool runs = check_kernel(engine, &status) && status.state == MACHINE_ALIVE;

	if (runs && engine_at_gate(engine)) {
		engine->guest.runtime.at_gate = false;
		service_close(&engine->guest.runtime);
	}
	return tracers_detach_all(engine, runs && !engine->machine->launched) ?:
		       check_restored(engine);
}

int engine_cleanup(struct engine *engine)
{
	struct runtime *runtime = &engine->guest.runtime;
	size_t restored;

	if (sites_refresh(engine) || prepare_check(engine))
		return -1;

	int result = leftovers_remove(engine, &restored);

	service_close(runtime);
	result = result ?: detours_change(runtime, 0);
	if (result > 0)
		return error_of(ERROR_BUSY,
				"the guest is paused, and has to run for the rest of the cleanup");
	return result ?: (int)restored;
}
