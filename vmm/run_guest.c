/* What the guest does that ends a run: a report in its log, power-off, reboot, migration. */
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/run.h"
#include "vmm/spool.h"

/* A report that has no closing line is over when the log has been quiet this long. */
#define REPORT_QUIET_NS (500 * NS_PER_MS)
#define REPORT_MOST_NS (5 * NS_PER_SECOND)
#define REPORT_POLL_NS (2 * NS_PER_MS)
/* A restart wipes the log a little before the engine lets go of the kernel. */
#define UNREADABLE_NS (5 * NS_PER_SECOND)

static const char *const trouble_names[] = {
	[TROUBLE_MATCH] = "log",
	[TROUBLE_WARNING] = "warn",
	[TROUBLE_OOPS] = "oops",
	[TROUBLE_PANIC] = "panic",
};

static enum trouble threshold_of(const struct options *options)
{
	if (!options->fail_on)
		return TROUBLE_PANIC;
	return options->fail_on == FAIL_ON_WARN ? TROUBLE_WARNING : TROUBLE_OOPS;
}

int run_prepare_watch(struct run *run)
{
	const struct options *options = run->options;

	if (watch_patterns_compile(&run->fail_on_log, "--fail-on-log", options->fail_on_log.items,
				   options->fail_on_log.count))
		return -1;
	return watch_patterns_compile(&run->ignore_log, "--ignore-log", options->ignore_log.items,
				      options->ignore_log.count);
}

static void poll_log(struct run *run)
{
	if (!run->target.kernel || !watch_poll(&run->watch, run->target.kernel)) {
		run->log_read_at = now_ns();
		return;
	}
	if (run->log_is_unreadable || error_kind() == ERROR_GUEST_GONE ||
	    (run->started && now_ns() - run->log_read_at < UNREADABLE_NS))
		return;
	run->log_is_unreadable = true;
	if (options_judge_log(run->options) && !run->started) {
		error_context("--fail-on and --fail-on-log need the kernel log");
		run_end_in_error(run);
	} else {
		log_line("a panic may go unnoticed: %s", error_text());
	}
}

void run_watch_kernel(struct run *run, const struct kernel *kernel, bool skip_past)
{
	run->target.kernel = kernel;
	run->flight_is_frozen = false;
	run->watch = (struct watch){ .threshold = TROUBLE_PANIC };
	if (skip_past)
		poll_log(run);
	run->watch.missed = 0;
	run->watch.threshold = threshold_of(run->options);
	run->watch.wanted = run->fail_on_log;
	run->watch.ignored = run->ignore_log;
	if (!skip_past)
		poll_log(run);
	run->target.panicked = skip_past && run->watch.found;
}

/* Takes the place of an ending that would say that all was well. */
static void end_for_trouble(struct run *run)
{
	const struct watch *watch = &run->watch;
	char message[sizeof(watch->line) + 64];
	bool panic = watch->found == TROUBLE_PANIC;

	if (run->reason && run->status != STATUS_DONE)
		return;
	snprintf(message, sizeof(message), "the guest %s: %s", panic ? "panicked" : "reported",
		 watch->line);
	run_send_notice(run, trouble_names[watch->found], message);
	run->reason = trouble_names[watch->found];
	run->status = panic ? STATUS_PANIC : STATUS_FAIL_ON;
}

void run_take_last_look(void *context)
{
	struct run *run = context;

	if (!run->started || run->stopping || !run->target.kernel)
		return;
	watch_poll(&run->watch, run->target.kernel);
	if (!run->watch.found)
		return;
	end_for_trouble(run);
	run_report(run, (struct kernel *)run->target.kernel);
}

void run_retire_kernel(struct run *run)
{
	run_take_last_look(run);
	run->target.kernel = NULL;
	run->target.panicked = false;
}

/* The guest may be waiting for us in the middle of its report, so the engine has to go on. */
static void let_report_finish(struct run *run)
{
	uint64_t began = now_ns(), last_record = began;
	struct engine *engine = run->target.engine;
	struct engine_progress progress = { .idle_ns = REPORT_POLL_NS };
	struct machine_status status;

	while (!run->watch.finished && run->target.kernel && !run_should_end(run) &&
	       now_ns() - last_record < REPORT_QUIET_NS && now_ns() - began < REPORT_MOST_NS) {
		uint64_t sequence = run->watch.sequence;

		machine_status(run->target.machine, &status);
		if (status.state != MACHINE_ALIVE ||
		    (engine && engine_step(engine, true, &progress)))
			break;
		run_wait(run, MIN(progress.idle_ns, REPORT_POLL_NS));
		poll_log(run);
		if (run->watch.sequence != sequence)
			last_record = now_ns();
	}
}

static void flush_engine(const struct run *run)
{
	if (run->target.engine)
		engine_flush(run->target.engine);
}

static void tell_of_overrun(struct run *run)
{
	struct watch *watch = &run->watch;
	char message[128];

	if (!watch->missed || !options_judge_log(run->options))
		return;
	snprintf(message, sizeof(message),
		 "%llu lines of the kernel log were overwritten unread; raise log_buf_len=",
		 (unsigned long long)watch->missed);
	watch->missed = 0;
	run_send_notice(run, "overrun", message);
}

void run_check_log(struct run *run)
{
	/* A guest that had panicked before we came stays open to the socket's questions. */
	if (run->target.panicked && run->server && !run->options->tracers.list.count)
		return;
	poll_log(run);
	tell_of_overrun(run);
	if (!run->watch.found)
		return;
	run->target.panicked = run->watch.found == TROUBLE_PANIC;
	flush_engine(run);
	run->flight_is_frozen = true;
	let_report_finish(run);
	flush_engine(run);
	if (run->status == STATUS_TIMEOUT && !run->reported)
		run->reason = NULL;
	end_for_trouble(run);
}

/* The program's own verdict counts. Without one, the kernel must at least have left in order. */
static int exec_verdict(struct run *run)
{
	if (!run->options->machine.exec)
		return STATUS_DONE;

	int status = machine_exec_status(run->target.machine);

	if (status > STATUS_SIGNAL)
		log_line("the --exec program ended with status %d (signal %d)", status,
			 status - STATUS_SIGNAL);
	else if (status > 0)
		log_line("the --exec program ended with status %d", status);
	else if (status < 0)
		log_line("the guest stopped before the --exec program ended");
	return !status || (status < 0 && run->watch.shutting_down) ? STATUS_DONE : STATUS_EXEC;
}

void run_rebooted(struct run *run)
{
	log_line("the guest rebooted; --on-reboot continue would have followed it");
	run_end(run, "reboot", exec_verdict(run));
}

static void follow_reboot(struct run *run)
{
	if (!options_follow_reboots(run->options)) {
		run_rebooted(run);
		return;
	}
	flush_engine(run);
	if (machine_restart(run->target.machine) ||
	    (!run->target.engine && machine_resume(run->target.machine)))
		run_end_in_error(run);
}

/* A guest that runs on out of our reach keeps our patches, which the exit status has to tell. */
static bool outlast(struct run *run, const struct machine_status *status)
{
	bool powered_off = status->state == MACHINE_POWERED_OFF;
	char message[256];

	if (!options_follow_stops(run->options) || (status->out_of_reach && run->target.kernel) ||
	    (!powered_off && status->state != MACHINE_LOST))
		return false;
	flush_engine(run);
	snprintf(message, sizeof(message), "%s; waiting for its next start",
		 powered_off ? "the guest has powered off" : status->reason);
	run_send_notice(run, powered_off ? "poweroff" : "lost", message);
	waiting_let_go(&run->waiting);
	return true;
}

bool run_check_machine(struct run *run)
{
	struct machine_status status;

	machine_status(run->target.machine, &status);
	if (status.state == MACHINE_ABSENT && !run->reason && waiting_reopen(&run->waiting))
		run_end_in_error(run);
	if (status.state == MACHINE_ABSENT || (status.state == MACHINE_ALIVE && !status.migrating))
		return run->reason;
	if (status.state != MACHINE_LOST && status.state != MACHINE_ALIVE)
		run_check_log(run);
	if (run->reason || outlast(run, &status))
		return run->reason;
	if (status.state == MACHINE_POWERED_OFF) {
		run_end(run, "poweroff", exec_verdict(run));
	} else if (status.state == MACHINE_REBOOTING) {
		follow_reboot(run);
	} else if (status.state == MACHINE_QUIT) {
		run_end(run, "quit", STATUS_DONE);
	} else if (status.state == MACHINE_LOST) {
		log_line("lost the guest: %s", status.reason);
		run_end(run, "lost", STATUS_FAILED);
	} else {
		spool_start_after(0);
		run_send_notice(
			run, "migration",
			"a migration or snapshot has started: unpatching the guest and leaving");
		run_end(run, "migration", STATUS_DONE);
	}
	return run->reason;
}
