/* The beginning and the end of a run. Every way out passes through finish(). */
#include "vmm/run.h"

#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/signals.h"
#include "vmm/spool.h"

#define ATTACHED_MAX_OVERHEAD 10
#define NO_MAX_OVERHEAD 100

static bool is_launched(const struct run *run)
{
	return run->options->machine.kernel;
}

void run_end(struct run *run, const char *reason, int status)
{
	if (run->reason)
		return;
	run->reason = reason;
	run->status = status;
}

bool run_should_end(struct run *run)
{
	const struct options *options = run->options;
	uint64_t now = now_ns();

	if (signals_ending())
		run_end(run, "signal",
			is_launched(run) ? STATUS_SIGNAL + signals_ending() : STATUS_DONE);
	if (run->target.quit)
		run_end(run, "quit", STATUS_DONE);
	if (options->duration && run->armed_at && now - run->armed_at >= options->duration)
		run_end(run, "duration", STATUS_DONE);
	if (!run->reason && options->timeout && now - run->began_at >= options->timeout) {
		log_line("timeout: the guest is %s after %g s",
			 options->wait && !run->target.kernel ? "not up" : "still running",
			 (double)options->timeout / NS_PER_SECOND);
		run_end(run, "timeout", STATUS_TIMEOUT);
	}
	return run->reason;
}

void run_end_in_error(struct run *run)
{
	if (error_kind() == ERROR_INTERRUPTED && run_should_end(run))
		return;
	log_line("%s", error_text());
	run_end(run, "error", error_kind() == ERROR_USAGE ? STATUS_USAGE : STATUS_FAILED);
}

/* A failure on the way out must show in the status, unless that tells of something worse. */
static void fail_late(struct run *run)
{
	log_line("%s", error_text());
	if (run->status == STATUS_DONE)
		run->status = STATUS_FAILED;
}

void run_report(struct run *run, struct kernel *kernel)
{
	if (run->reported || run->status < STATUS_PANIC || run->status > STATUS_FAIL_ON)
		return;
	run->reported = true;
	if (outputs_report(run->target.outputs, kernel, run->reason))
		fail_late(run);
}

static int open_machine(struct run *run)
{
	const struct options *options = run->options;
	struct machine_config *config = &run->config;
	AUTO_FREE char *socket = options->socket ? realpath(options->socket, NULL) : NULL;
	struct machine_status status;

	*config = options->machine;
	if (run_open_console(run, config))
		return -1;
	if (socket)
		buffer_printf(&run->introduction, "socket %s", socket);
	config->holder = socket ? buffer_text(&run->introduction) : NULL;
	config->boots_once = !options_follow_reboots(options);
	config->read_only = !is_launched(run) && options_inspect(options);
	run->waiting = (struct waiting){ .target = &run->target, .config = config };
	run->target.machine = options->wait ? machine_absent() : machine_open(config);
	if (!run->target.machine)
		return -1;
	run_claim_console(run);
	machine_status(run->target.machine, &status);
	if (status.migrating)
		return error_of(
			ERROR_BUSY,
			"the guest is being migrated or snapshotted; attach when that has finished");
	return 0;
}

static int create_engine(struct run *run)
{
	const struct options *options = run->options;
	bool launched = is_launched(run);
	unsigned int overhead = launched ? NO_MAX_OVERHEAD : ATTACHED_MAX_OVERHEAD;
	struct engine_options engine = {
		.btf = options->btf,
		.ring_size = options->ring_size,
		.wait_when_full = options->on_full ? options->on_full == ON_FULL_WAIT : launched,
		.max_overhead = options->max_overhead ? options->max_overhead : overhead,
		.allow_writes = options->allow_writes,
		.follow_reboots = options_follow_reboots(options),
		.sink = { run_send, run },
		.interrupted = run_interrupted,
		.leaving = run_take_last_look,
		.context = run,
	};

	run->target.engine = engine_create(run->target.machine, &engine);
	return run->target.engine ? 0 : -1;
}

static int prepare(struct run *run)
{
	const struct options *options = run->options;

	if (run_prepare_watch(run) || (options_inspect(options) && run_inspect_check(options)) ||
	    run_open_outputs(run))
		return -1;
	if (options->socket) {
		run->server = server_open(options->socket, &run->target);
		if (!run->server)
			return -1;
	}
	return open_machine(run) || create_engine(run) ? -1 : 0;
}

static bool needs_kernel(const struct options *options)
{
	return !options->machine.kernel || options->tracers.list.count || options->socket ||
	       options_judge_log(options) || options->btf || options_inspect(options);
}

/* Returns whether there is a kernel to work with. Otherwise the run has ended. */
static bool find_kernel(struct run *run)
{
	if (run->options->wait) {
		bool found = run_await_kernel(run);

		run->waited_ns = run->waiting.reason[0] ? now_ns() - run->began_at : 0;
		return found;
	}
	run->activity = "looking for the guest's kernel";
	if (!engine_find_kernel(run->target.engine))
		return true;
	if (error_kind() == ERROR_INTERRUPTED && run_should_end(run))
		return false;
	if (!needs_kernel(run->options)) {
		log_line("a panic will not be noticed, since this kernel cannot be read: %s",
			 error_text());
		run_untraced(run, NULL);
		return false;
	}
	run_end_in_error(run);
	return false;
}

/* A guest that is merely launched needs no more of its kernel than the log, to notice a panic. */
static void run_guest(struct run *run)
{
	bool plain = !needs_kernel(run->options) && !options_follow_reboots(run->options) &&
		     engine_at_gate(run->target.engine);
	struct kernel *lean = plain ? printk_lean_kernel(run->target.kernel) : NULL;

	if (lean)
		run_untraced(run, lean);
	else
		run_trace(run);
}

static void clean_up(struct run *run)
{
	int sites = engine_cleanup(run->target.engine);

	if (sites < 0)
		run_end_in_error(run);
	else if (sites)
		log_line("restored %d %s", sites, sites == 1 ? "site" : "sites");
	else
		log_line("nothing to clean up");
}

/* While this goes on, a reader that does not read cannot keep the guest patched. */
static void stop_tracing(struct run *run)
{
	struct server_target *target = &run->target;
	bool attached = !is_launched(run);

	if (attached)
		spool_start_after(0);
	/* The guest's owner may have taken our hold over. */
	if (attached && target->holding && machine_hold(target->machine, false) &&
	    error_kind() != ERROR_BUSY)
		fail_late(run);
	run->activity = "detaching";
	if (engine_stop(target->engine))
		fail_late(run);
	spool_stop();
	if (signals_ending() || run->status == STATUS_TIMEOUT)
		spool_start_after(0);
}

static void close_outputs(struct run *run)
{
	struct outputs *outputs = run->target.outputs;

	if (!outputs)
		return;

	/* The end event says the status, so it has to know of a write that failed. */
	bool failed = outputs_flush(outputs);

	if (failed && !outputs_reader_left(outputs) && run->status == STATUS_DONE)
		run->status = STATUS_FAILED;
	run_send_end(run);
	outputs_flush(outputs);

	bool reader_left = outputs_reader_left(outputs);

	if (outputs_close(outputs) && !reader_left)
		fail_late(run);
}

static bool in_a_hurry(void)
{
	return signals_ending();
}

static void finish(struct run *run)
{
	struct server_target *target = &run->target;

	run_end(run, "done", STATUS_DONE);
	run->stopping = true;
	/* A launched guest's stacks are best taken before we make it do anything else. */
	if (target->engine && is_launched(run))
		run_report(run, target->kernel ? engine_kernel(target->engine) : NULL);
	if (target->engine) {
		stop_tracing(run);
		run_report(run, target->kernel ? engine_kernel(target->engine) : NULL);
	}
	log_progress(NULL);
	close_outputs(run);
	target->outputs = NULL;
	run->started = false;
	if (target->engine)
		engine_destroy(target->engine);
	machine_close(target->machine);
	server_close(run->server, in_a_hurry);
	run_free_events(run);
	buffer_free(&run->introduction);
	watch_patterns_free(&run->fail_on_log);
	watch_patterns_free(&run->ignore_log);
	if (run->console >= 0)
		close(run->console);
}

int run_main(const struct options *options)
{
	struct run run = {
		.options = options,
		.console = -1,
		.began_at = now_ns(),
		.target = { .allow_writes = options->allow_writes,
			    .handlers = options->handlers.items,
			    .handler_count = options->handlers.count },
	};
	AUTO_BUFFER listing = { 0 };

	signals_install(!is_launched(&run));
	if (prepare(&run)) {
		run_end_in_error(&run);
	} else if (find_kernel(&run)) {
		run.target.kernel = engine_kernel(run.target.engine);
		if (options->cleanup)
			clean_up(&run);
		else if (!options_inspect(options))
			run_guest(&run);
		else if (run_inspect(&run, &listing))
			run_end_in_error(&run);
	}
	finish(&run);

	bool listed = options_inspect(options) && (listing.size || !strcmp(run.reason, "done"));

	if (listed && run_inspect_write(options, &listing))
		fail_late(&run);
	if (spool_deliver(in_a_hurry))
		log_line("%s", error_text());
	return run.status;
}
