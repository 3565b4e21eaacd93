/* The middle of a run: arming the tracers, then the loop. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/run.h"
#include "vmm/signals.h"
#include "vmm/spool.h"

#define LOG_PERIOD_NS (100 * NS_PER_MS)
#define FLIGHT_LOG_PERIOD_NS NS_PER_MS
#define FLUSH_PERIOD_NS (100 * NS_PER_MS)
#define MACHINE_PERIOD_NS (10 * NS_PER_MS)
#define LONGEST_WAIT_NS (50 * NS_PER_MS)
#define CLIENT_WAIT_NS NS_PER_MS
#define ASIDE_PERIOD_NS (20 * NS_PER_MS)
#define METRICS_PERIOD_NS (15 * NS_PER_SECOND) /* without --interval */

/* Says whether a periodic job is due, and if so sets its next time. */
static bool is_due(uint64_t *next, uint64_t period)
{
	uint64_t now = now_ns();

	if (now < *next)
		return false;
	*next = now - *next < period ? *next + period : now + period;
	return true;
}

static bool progress_is_due(struct run *run)
{
	return !run->terminal_is_taken && now_ns() - run->began_at > NS_PER_SECOND &&
	       is_due(&run->progress_at, NS_PER_SECOND);
}

static void show_progress(const struct run *run, const char *activity)
{
	char line[128];

	snprintf(line, sizeof(line), "%s, %llu s", activity,
		 (now_ns() - run->began_at) / NS_PER_SECOND);
	log_progress(line);
}

bool run_interrupted(void *context)
{
	struct run *run = context;

	if (progress_is_due(run))
		show_progress(run, run->activity);
	/* Unpatching is what the end of a run is for. */
	if (run->stopping)
		return false;
	if (run->server && is_due(&run->aside_at, ASIDE_PERIOD_NS))
		server_step_aside(run->server);
	return run_should_end(run);
}

void run_wait(struct run *run, uint64_t wait_ns)
{
	if (run->server)
		server_step(run->server, wait_ns);
	else if (wait_ns)
		sleep_ns(wait_ns);
}

static void show_counters(struct run *run)
{
	size_t count;
	const struct tracer_info *const *tracers = engine_tracers(run->target.engine, &count);
	uint64_t hits = 0, lost = 0;
	char text[96];

	for (size_t i = 0; i < count; i++) {
		hits += tracers[i]->counters.hits;
		lost += tracers[i]->counters.lost;
	}
	snprintf(text, sizeof(text), "%" PRIu64 " calls, %" PRIu64 " lost", hits, lost);
	if (count)
		show_progress(run, text);
	else
		log_progress(NULL);
}

static void send_to_outputs(void *outputs, const struct event *event)
{
	outputs_send(outputs, event);
}

static void send_to_metrics(void *outputs, const struct event *event)
{
	outputs_send_to_metrics(outputs, event);
}

static int write_aggregates(struct run *run)
{
	struct event_sink sink = { run->options->interval ? send_to_outputs : send_to_metrics,
				   run->target.outputs };
	size_t count;
	const struct tracer_info *const *tracers = engine_tracers(run->target.engine, &count);
	AUTO_FREE unsigned int *ids = allocate(count, sizeof(*ids));

	if (!ids)
		return -1;
	outputs_tracers(run->target.outputs, tracers, count);
	outputs_send_to_metrics(run->target.outputs, NULL);
	for (size_t i = 0; i < count; i++)
		ids[i] = tracers[i]->aggregates ? tracers[i]->id : 0;
	for (size_t i = 0; i < count; i++)
		if (ids[i] && engine_read(run->target.engine, ids[i], &sink) &&
		    error_kind() != ERROR_NOT_FOUND)
			return -1;
	return 0;
}

/* outputs_close() will say what went wrong. A reader that has had enough is no failure. */
static void flush_outputs(struct run *run)
{
	const struct engine *engine = run->target.engine;

	outputs_guest(run->target.outputs,
		      !run->target.panicked && (!engine || engine_has_kernel(engine)));
	if (!outputs_flush(run->target.outputs))
		return;
	if (outputs_reader_left(run->target.outputs))
		run_end(run, "closed", STATUS_DONE);
	else
		run_end(run, "error", STATUS_FAILED);
}

bool run_await_kernel(struct run *run)
{
	run->activity = "waiting for the guest";
	while (!run_interrupted(run)) {
		if (waiting_look_for_kernel(&run->waiting)) {
			run_end_in_error(run);
			break;
		}
		if (engine_has_kernel(run->target.engine))
			return true;
		if (run->waiting.reason[0])
			flush_outputs(run);
		signals_suspend_if_asked();
		run_wait(run, LONGEST_WAIT_NS);
	}
	return false;
}

/* An engine that fails has often just lost its guest, and then that is the news. */
static void fail_in_engine(struct run *run)
{
	AUTO_FREE char *text = duplicate(error_text());
	enum error_kind kind = error_kind();
	bool ended = options_follow_stops(run->options) && waiting_machine_has_ended(&run->waiting);
	struct machine_status status;

	machine_status(run->target.machine, &status);
	if (run_check_machine(run) || status.state == MACHINE_REBOOTING || ended)
		return;
	run_check_log(run);
	error_of(kind, "%s", text ? text : "out of memory");
	if (!run->reason)
		run_end_in_error(run);
}

static void announce(const struct run *run)
{
	const struct server_target *target = &run->target;
	size_t sites = 0;

	for (size_t i = 0; i < run->armed.count; i++)
		sites += run->armed.items[i]->sites;
	if (run->server)
		log_line("listening %s", run->options->socket);
	if ((run->armed.count || run->server) && target->kernel)
		log_line("tracing %zu %s of Linux %s (%s)", sites, sites == 1 ? "site" : "sites",
			 kernel_release(target->kernel), target->machine->arch->name);
}

/* With --wait, a guest that goes in the middle of this gets the tracer when it is back. */
static const struct tracer_info *attach(struct run *run, const struct spec *spec)
{
	for (;;) {
		const struct tracer_info *tracer = engine_attach(run->target.engine, spec);

		if (tracer || !options_follow_stops(run->options))
			return tracer;
		if (waiting_machine_has_ended(&run->waiting))
			waiting_let_go(&run->waiting);
		if (engine_has_kernel(run->target.engine) || !run_await_kernel(run))
			return NULL;
	}
}

static int arm(struct run *run)
{
	const struct flags_tracers *tracers = &run->options->tracers;

	run->activity = "arming the tracers";
	run->arming = true;
	for (size_t i = 0; i < tracers->list.count; i++) {
		const struct tracer_info *tracer = attach(run, &tracers->list.items[i]);

		if (!tracer || vector_push(&run->armed, tracer)) {
			run->arming = false;
			return -1;
		}
	}
	run->arming = false;
	engine_count_absence(run->target.engine, run->waited_ns);
	return 0;
}

/* A reader that does not read must not make us miss a deadline either. */
static void start_clock(struct run *run)
{
	const struct options *options = run->options;
	uint64_t left = options->duration ? options->duration : UINT64_MAX;

	run->armed_at = now_ns();
	if (options->timeout)
		left = MIN(left,
			   options->timeout - MIN(options->timeout, run->armed_at - run->began_at));
	if (left != UINT64_MAX)
		spool_start_after(left);
	if (signals_ending())
		spool_start_after(0);
}

struct schedule {
	uint64_t log;
	uint64_t flush;
	uint64_t machine;
	uint64_t interval;
};

/* A metrics file never stands still in a run that goes on. */
static uint64_t interval_of(const struct run *run)
{
	if (run->options->interval || !outputs_have_metrics(run->target.outputs))
		return run->options->interval;
	return METRICS_PERIOD_NS;
}

static void do_periodic_jobs(struct run *run, struct schedule *next, bool idle)
{
	uint64_t interval = interval_of(run);

	if (is_due(&next->log, run->options->flight ? FLIGHT_LOG_PERIOD_NS : LOG_PERIOD_NS))
		run_check_log(run);
	if (interval && is_due(&next->interval, interval) && write_aggregates(run))
		run_end_in_error(run);
	if (idle || is_due(&next->flush, FLUSH_PERIOD_NS))
		flush_outputs(run);
	if (progress_is_due(run))
		show_counters(run);
}

static void step(struct run *run, struct schedule *next)
{
	bool deliver = !run->server || !server_is_behind(run->server);
	struct engine_progress progress = { 0 };

	if (engine_step(run->target.engine, deliver, &progress)) {
		fail_in_engine(run);
		return;
	}
	if (progress.kernel_gone) {
		if (!run_check_machine(run))
			run_rebooted(run);
		return;
	}
	do_periodic_jobs(run, next, progress.idle_ns);
	if (!run->server && run->armed.count && run->summaries == run->armed.count)
		run_end(run, "limit", STATUS_DONE);
	if (run->reason)
		return;
	signals_suspend_if_asked();
	run_wait(run, MIN(deliver ? progress.idle_ns : MAX(progress.idle_ns, CLIENT_WAIT_NS),
			  LONGEST_WAIT_NS));
}

static void loop(struct run *run)
{
	struct schedule next = { .interval = run->armed_at + interval_of(run) };

	run->activity = "waiting for the guest";
	while (!run_should_end(run))
		if (!is_due(&next.machine, MACHINE_PERIOD_NS) || !run_check_machine(run))
			step(run, &next);
	/* What the guest reported in the last moment must not pass for a good run. */
	if (run->status == STATUS_DONE || run->status == STATUS_TIMEOUT)
		run_check_log(run);
}

void run_trace(struct run *run)
{
	struct server_target *target = &run->target;

	run_watch_kernel(run, target->kernel, !target->machine->launched);
	if (target->panicked)
		run_check_log(run);
	if (run->reason)
		return;
	if (arm(run)) {
		fail_in_engine(run);
		return;
	}
	run_send_start(run);
	flush_outputs(run);
	announce(run);
	start_clock(run);
	if (!run->reason && !run->options->paused && engine_release(target->engine))
		fail_in_engine(run);
	loop(run);
}

/* Only a report needs the whole kernel again. */
static void report_untraced(struct run *run, bool readable)
{
	bool wanted = run->status == STATUS_PANIC || run->status == STATUS_TIMEOUT;
	struct kernel *kernel = readable && wanted ? kernel_open(run->target.machine, NULL) : NULL;

	run_report(run, kernel);
	kernel_close(kernel);
}

void run_untraced(struct run *run, struct kernel *lean)
{
	struct server_target *target = &run->target;

	engine_stop(target->engine);
	engine_destroy(target->engine);
	target->engine = NULL;
	malloc_trim(0);
	run_watch_kernel(run, lean, false);
	run_send_start(run);
	start_clock(run);
	while (target->machine->pauses && !run_check_machine(run))
		if (target->machine->pauses && machine_resume(target->machine))
			run_end_in_error(run);
	while (!run_should_end(run) && !run_check_machine(run)) {
		run_check_log(run);
		flush_outputs(run);
		signals_suspend_if_asked();
		sleep_ns(LONGEST_WAIT_NS);
	}
	if (run->status == STATUS_DONE || run->status == STATUS_TIMEOUT)
		run_check_log(run);
	report_untraced(run, lean);
	target->kernel = NULL;
	kernel_close(lean);
}
