#include "vmm/trace/engine.h"

#include "vmm/probe/gate.h"
#include "vmm/probe/pattern_hints.h"
#include "vmm/trace/answer.h"
#include "vmm/trace/attach.h"
#include "vmm/trace/catalog.h"
#include "vmm/trace/life.h"

#define UNTRACED_IDLE_NS (50 * NS_PER_MS)
#define RETURNS_PATIENCE_NS (5 * NS_PER_SECOND)

static const uint64_t idle_after[] = {
	[RINGS_EMPTY] = 4 * NS_PER_MS,
	[RINGS_CAUGHT_UP] = NS_PER_MS,
	[RINGS_HELD] = 200 * NS_PER_US,
	[RINGS_BEHIND] = 0,
};

struct engine {
	struct target *target;
	struct engine_options options;
	bool stopping;
	struct probes probes;
	struct roster roster;
	struct intake intake;
	struct change change;
	struct life life;
};

static uint64_t *answer(void *context, struct hypercall *hypercall)
{
	const struct engine *engine = context;

	return answer_hypercall(engine->target->kernel, &engine->roster.bindings, hypercall);
}

struct engine *engine_create(struct target *target, const struct engine_options *options)
{
	struct engine *engine = allocate(1, sizeof(*engine));

	if (!engine)
		return NULL;
	engine->target = target;
	engine->options = *options;
	intake_init(&engine->intake, &engine->probes, &engine->roster, options->sink);
	engine->change.intake = &engine->intake;
	engine->life = (struct life){
		.target = target,
		.change = &engine->change,
		.options = { options->ring_size,
			     options->wait_when_full,
			     options->has_deputy,
			     options->max_overhead,
			     { answer, engine } },
	};
	return engine;
}

void engine_destroy(struct engine *engine)
{
	commit_free(&engine->change.commit);
	error_discard(&engine->change.failure);
	life_end(&engine->life);
	roster_free(&engine->roster);
	intake_free(&engine->intake);
	free(engine);
}

int engine_begin(struct engine *engine)
{
	return life_begin(&engine->life);
}

void engine_leave_machine(struct engine *engine)
{
	life_retire(&engine->life, PRESENCE_ABSENT);
}

bool engine_has_kernel(const struct engine *engine)
{
	return engine->target->state == TARGET_RUNNING && engine->life.phase != LIFE_UNBORN;
}

void engine_count_absence(struct engine *engine, uint64_t duration)
{
	roster_count_absence(&engine->roster, duration);
}

static bool kernel_runs(struct engine *engine)
{
	struct machine_status status;

	return life_check(&engine->life, &status);
}

void engine_flush(struct engine *engine)
{
	if (kernel_runs(engine) && engine->roster.tracers.count)
		intake_catch_up(&engine->intake);
}

struct kernel *engine_kernel(struct engine *engine)
{
	return kernel_runs(engine) ? target_kernel(engine->target) : engine->target->kernel;
}

bool engine_at_gate(const struct engine *engine)
{
	return runtime_at_gate(&engine->probes.setup.runtime);
}

int engine_release(struct engine *engine)
{
	if (!engine_at_gate(engine) || engine->target->state != TARGET_RUNNING)
		return 0;
	if (engine->life.phase == LIFE_RUNNING)
		gate_release(&engine->probes);
	return PROGRESS_WAITING;
}

int engine_spin_at_gate(struct engine *engine, bool spins)
{
	if (engine->change.stage != CHANGE_NONE || engine->target->state != TARGET_RUNNING)
		return 0;
	return gate_let_time_pass(&engine->probes, spins);
}

uint64_t engine_now(const struct engine *engine)
{
	return intake_now(&engine->intake);
}

const struct tracer_info *engine_attach(struct engine *engine, const struct spec *spec)
{
	struct tracer *tracer = tracer_create(spec, engine->options.allow_writes);

	if (!tracer)
		return NULL;
	if (!roster_add(&engine->roster, tracer))
		return &tracer->info;
	tracer_destroy(tracer);
	return NULL;
}

const struct tracer_info *engine_observe(struct engine *engine, const char *pattern,
					 struct observer *observer)
{
	const struct spec spec = { .functions = { (char **)&pattern, 1 }, .is_private = true };

	if (engine->stopping) {
		error_of(ERROR_INTERRUPTED, "vmm is ending");
		return NULL;
	}

	const struct tracer_info *info = engine_attach(engine, &spec);

	if (info)
		tracer_set_observer(container_of(info, struct tracer, info), observer);
	return info;
}

void engine_count(struct engine *engine, const struct tracer_info *info)
{
	struct tracer *tracer = container_of(info, struct tracer, info);

	if (tracer->state == TRACER_ATTACHED)
		tracer_settle_counters(tracer);
}

int engine_dismiss(struct engine *engine, const struct tracer_info *info,
		   struct tracer_counters *out)
{
	struct tracer *tracer = container_of(info, struct tracer, info);

	if (tracer->state == TRACER_QUEUED)
		roster_set_state(&engine->roster, tracer, TRACER_ENDED);
	if (tracer->state == TRACER_ATTACHED)
		roster_set_state(&engine->roster, tracer, TRACER_LEAVING);
	if (tracer->state != TRACER_ENDED)
		return PROGRESS_WAITING;
	*out = info->counters;
	roster_drop(&engine->roster, tracer);
	return 0;
}

const struct tracer_info *engine_detach(struct engine *engine, unsigned int id)
{
	struct tracer *tracer = roster_find(&engine->roster, id);

	if (tracer && tracer->state == TRACER_ATTACHED)
		roster_set_state(&engine->roster, tracer, TRACER_LEAVING);
	return tracer ? &tracer->info : NULL;
}

int engine_await(struct engine *engine, const struct tracer_info *info)
{
	struct tracer *tracer = container_of(info, struct tracer, info);

	if (tracer->state != TRACER_ATTACHED && tracer->state != TRACER_ENDED)
		return PROGRESS_WAITING;
	if (!tracer->refusal.text)
		return 0;
	error_restore(&tracer->refusal);
	roster_drop(&engine->roster, tracer);
	return -1;
}

const struct tracer_info *const *engine_tracers(struct engine *engine, size_t *count)
{
	if (kernel_runs(engine))
		intake_counters(&engine->intake);
	return roster_infos(&engine->roster, count);
}

int engine_read(struct engine *engine, unsigned int id, const struct event_sink *sink)
{
	struct tracer *tracer = roster_find(&engine->roster, id);

	if (!tracer)
		return -1;
	if (!tracer->aggregate)
		return error_of(ERROR_USAGE, "tracer %u lists calls, and has no count or histogram",
				id);
	engine_flush(engine);

	const struct event event = {
		EVENT_AGGREGATE, engine_now(engine), engine->target->kernel,
		&tracer->info,	 .depth = -1,	     .aggregate = tracer->aggregate
	};

	sink->send(sink->context, &event);
	return 0;
}

/* A change that is under way has read the sites a moment ago, and relies on them. */
static int refresh_sites(struct engine *engine)
{
	int result = target_settle(engine->target);

	if (result)
		return result;
	if (engine->life.phase != LIFE_RUNNING)
		return PROGRESS_WAITING;
	if (engine->change.stage != CHANGE_NONE && engine->probes.setup.table.all.count)
		return 0;
	return attach_refresh_sites(&engine->intake);
}

int engine_each_function(struct engine *engine, const struct spec_list *patterns,
			 const struct function_sink *sink, const char **unmatched)
{
	int result = refresh_sites(engine);

	*unmatched = NULL;
	if (result)
		return result;
	lock_write(&engine->target->lock);
	result = catalog_functions(&engine->probes.setup.table, patterns, sink, unmatched);
	unlock_write(&engine->target->lock);
	return result;
}

int engine_explain_unmatched(struct engine *engine, const char *pattern)
{
	lock_write(&engine->target->lock);
	pattern_fail(&engine->probes.setup.table, pattern);
	unlock_write(&engine->target->lock);
	return -1;
}

void engine_each_callsite(struct engine *engine,
			  void (*each)(void *context, const struct callsite_info *site),
			  void *context)
{
	catalog_callsites(&engine->probes.setup, &engine->roster.bindings, each, context);
}

/* The calls that a tracer has listed get some time to return. */
static void detach_full(struct roster *roster)
{
	for_each_tracer(tracer, roster)
		if (tracer->state == TRACER_ATTACHED && tracer->full_at &&
		    (tracer->info.counters.in_flight == tracer->undecided ||
		     now_ns() - tracer->full_at > RETURNS_PATIENCE_NS))
			roster_set_state(roster, tracer, TRACER_LEAVING);
}

static void accept_epoch(struct engine *engine)
{
	requests_accept_epoch(&engine->probes.requests);
	for_each_tracer(tracer, &engine->roster)
		tracer->info.counters.muted_ns += engine->probes.longest_gap + 1;
	deliver_notice(&engine->intake.delivery, NULL, "resumed",
		       "vmm did not answer in time, so the guest went on without it and calls may "
		       "have been missed; arming the tracers again");
}

/* Modules go on when the change has ended, or at once if they need none. */
static int trace_afresh(struct engine *engine, enum request request)
{
	struct probes *probes = &engine->probes;

	if (request == REQUEST_EPOCH)
		accept_epoch(engine);
	else
		requests_note_modules(&probes->requests);

	int result = attach_refresh_sites(&engine->intake);

	if (!result)
		probes_distrust(probes, request == REQUEST_MODULES);
	if (!result && probes->setup.table.dirty.count)
		change_begin(&engine->change);
	else
		requests_admit_modules(&probes->requests);
	return result;
}

static int answer_request(struct engine *engine, enum request request, struct engine_progress *out)
{
	if (request >= REQUEST_POWER_OFF)
		intake_catch_up(&engine->intake);
	if (request == REQUEST_POWER_OFF) {
		engine->intake.read_to_the_end = true;
		requests_allow_power_off(&engine->probes.requests);
	} else if (request == REQUEST_RESTART) {
		engine->life.phase = LIFE_RESTARTING;
		out->news = ENGINE_RESTARTING;
	} else if (engine->change.stage == CHANGE_NONE && !engine->stopping) {
		if (!request && probes_lack_modules(&engine->probes))
			request = REQUEST_MODULES;
		return request ? trace_afresh(engine, request) : 0;
	}
	return 0;
}

static int serve_guest(struct engine *engine, struct engine_progress *out)
{
	uint64_t generation = engine->probes.setup.table.generation;
	enum request request;
	int result = probes_serve(&engine->probes, &request);

	if (result < 0)
		return -1;
	if (engine->probes.setup.table.generation != generation)
		roster_account(&engine->roster);
	intake_notices(&engine->intake);
	return answer_request(engine, request, out) ?: result;
}

/* Returns whether the guest is stopped, and has nothing more for us. */
static bool guest_rests(struct engine *engine, const struct machine_status *status, bool deliver)
{
	struct pulse *pulse = &engine->probes.pulse;

	pulse_follow_stops(pulse, status);
	if (pulse->rest == REST_DUE && deliver) {
		intake_catch_up(&engine->intake);
		pulse_rest(pulse);
	}
	return pulse->rest == REST_ON;
}

static int trace(struct engine *engine, const struct machine_status *status, bool deliver,
		 struct engine_progress *out)
{
	/* A guest that waits for room in its rings would never get round to a change. */
	deliver |= engine->change.stage != CHANGE_NONE;
	out->idle_ns = idle_after[RINGS_EMPTY];
	if (status->unwatched || guest_rests(engine, status, deliver))
		return 0;

	int result = serve_guest(engine, out);

	if (result < 0 || out->news || change_is_quiet(&engine->change))
		return result;
	out->idle_ns = idle_after[deliver ? intake_drain(&engine->intake) : RINGS_CAUGHT_UP];
	if (probes_counters_are_due(&engine->probes)) {
		intake_counters(&engine->intake);
		probes_limit_overhead(&engine->probes);
		intake_notices(&engine->intake);
	}
	return result;
}

static enum change_scope scope_of(const struct engine *engine, const struct machine_status *status,
				  bool runs)
{
	enum gate gate = engine->probes.setup.runtime.service.gate;

	if (engine->stopping || (runs && engine->life.phase != LIFE_RUNNING))
		return CHANGE_ONLY_LEAVING;
	if (!runs || status->state != MACHINE_ALIVE || status->held || status->unwatched ||
	    gate == GATE_REACHED)
		return CHANGE_ONLY_ASKED;
	return CHANGE_ANY;
}

static int change(struct engine *engine, enum change_scope scope)
{
	detach_full(&engine->roster);

	int result = change_advance(&engine->change, scope);

	if (result || (scope == CHANGE_ANY && engine->probes.lags && !engine->change.retry_at))
		return result ?: PROGRESS_MORE;
	/* A guest that is held stays at its gate until its sites can be turned on. */
	if (scope == CHANGE_ONLY_ASKED && engine->probes.lags)
		return 0;
	return engine->target->state == TARGET_RUNNING ? life_pass_gate(&engine->life) : 0;
}

/* Returns 0 for a wait, and for a guest that has merely gone, of which the caller hears otherwise.
 */
static int take_result(struct engine *engine, int result, struct engine_progress *out)
{
	if (result == PROGRESS_MORE)
		out->idle_ns = 0;
	else if (result == PROGRESS_WAITING)
		out->idle_ns = MIN(out->idle_ns, PROGRESS_POLL_NS);
	if (result >= 0)
		return 0;

	AUTO_SAVED_ERROR failure = error_save();

	if (intake_memory_has_gone(&engine->intake))
		return 0;
	if (failure.kind != ERROR_GUEST_GONE || engine->target->state != TARGET_RUNNING)
		return error_restore(&failure);
	probes_let_go(&engine->probes);
	return 0;
}

int engine_step(struct engine *engine, bool deliver, struct engine_progress *out)
{
	struct machine_status status;
	bool runs = life_check(&engine->life, &status);

	/* Each step finds out anew whether the guest may be written to. */
	heartbeat_suspend(&engine->probes.pulse.heartbeat);
	*out = (struct engine_progress){ .idle_ns = UNTRACED_IDLE_NS };
	if (runs && probes_are_on(&engine->probes) && !engine_at_gate(engine) &&
	    take_result(engine, trace(engine, &status, deliver, out), out))
		return -1;
	if (out->news) {
		out->idle_ns = 0;
		return 0;
	}
	if (take_result(engine, change(engine, scope_of(engine, &status, runs)), out))
		return -1;
	if (engine->stopping ||
	    (engine->target->state == TARGET_RUNNING && engine->life.phase == LIFE_RUNNING))
		return 0;
	machine_status(engine->target->machine, &status);
	if (engine->options.follow_reboots)
		return take_result(engine, life_follow(&engine->life, &status), out);
	if (status.state != MACHINE_POWERED_OFF)
		out->news = ENGINE_KERNEL_GONE;
	return 0;
}

static void begin_stop(struct engine *engine)
{
	struct machine_status status;
	struct change *change = &engine->change;
	bool runs = life_check(&engine->life, &status) && status.state == MACHINE_ALIVE;

	engine->stopping = true;
	error_of(ERROR_INTERRUPTED, "vmm is ending");
	change_refuse_all(change);
	error_discard(&change->failure);
	for_each_tracer(tracer, &engine->roster)
		if (tracer->state == TRACER_ATTACHED)
			roster_set_state(&engine->roster, tracer, TRACER_LEAVING);
	if (runs && engine_at_gate(engine))
		service_open_gate(&engine->probes.setup.runtime);
	if (!runs || engine->target->machine->launched) {
		if (engine->roster.tracers.count)
			intake_catch_up(&engine->intake);
		probes_let_go(&engine->probes);
	}
	if (change->stage == CHANGE_NONE && !engine->roster.tracers.count && engine->probes.lags)
		change_begin(change);
}

int engine_stop(struct engine *engine)
{
	const struct saved_error *failure = &engine->change.failure;
	struct engine_progress progress;

	if (!engine->stopping)
		begin_stop(engine);
	/* Whatever goes wrong on the way, the change finds out for itself. */
	if (engine_step(engine, true, &progress))
		take_result(engine, change(engine, CHANGE_ONLY_LEAVING), &progress);
	if (engine->change.stage != CHANGE_NONE || engine->roster.tracers.count)
		return progress.idle_ns ? PROGRESS_WAITING : PROGRESS_MORE;
	if (failure->text && failure->kind != ERROR_GUEST_GONE)
		return error_set("cannot restore the guest, which --cleanup can do later: %s",
				 failure->text);
	return probes_check_restored(&engine->probes);
}

int engine_clean_up(struct engine *engine, size_t *restored)
{
	struct probes *probes = &engine->probes;
	int result = probes->stage == PROBES_UNCHECKED ? refresh_sites(engine) : 0;

	result = result ?: probes_check(probes);
	result = result ?: probes_clean_up(probes);
	*restored = probes->leftovers.restored;
	if (result == PROGRESS_HELD)
		return error_of(ERROR_BUSY,
				"the guest is paused, and has to run for the rest of the cleanup");
	return result;
}
