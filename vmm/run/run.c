#include "vmm/run/run.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/log.h"
#include "vmm/output/file.h"
#include "vmm/run/aids.h"
#include "vmm/run/files.h"
#include "vmm/run/loop.h"
#include "vmm/run/signals.h"
#include "vmm/run/spool.h"
#include "vmm/run/via_holder.h"

#define ATTACHED_MAX_OVERHEAD 10
#define NO_MAX_OVERHEAD 100

struct run {
	const struct options *options;
	struct files files;
	struct aids aids;
	struct machine_config config;
	struct buffer introduction; /* the configuration's `holder` */
	struct loop loop;
};

static bool is_launched(const struct options *options)
{
	return machine_config_launches(&options->machine);
}

/* Under --top a launched guest keeps its console, unless that would disturb the live screen. */
static void share_terminal(struct run *run)
{
	struct machine_config *config = &run->config;

	if (config->console_out != STDERR_FILENO)
		return;
	if (!run->loop.top.uses_screen)
		config->console_in = STDIN_FILENO;
	else if (isatty(STDERR_FILENO))
		config->console_out = -1;
}

static int open_machine(struct run *run)
{
	const struct options *options = run->options;
	struct machine_config *config = &run->config;
	AUTO_FREE char *socket = options->socket ? realpath(options->socket, NULL) : NULL;
	struct machine_status status;

	*config = options->machine;
	if (files_open_console(&run->files, options, config))
		return -1;
	if (options->top)
		share_terminal(run);
	if (socket)
		buffer_printf(&run->introduction, HOLDER_SOCKET "%s", socket);
	config->holder = socket ? buffer_text(&run->introduction) : NULL;
	config->held_by = &run->loop.holder;
	config->boots_once = !options_follow_reboots(options);
	config->read_only = !is_launched(options) && options_inspect(options);

	struct machine *machine = options->wait ? machine_absent() : machine_open(config);

	if (!machine)
		return -1;
	target_init(&run->loop.target, machine, &run->aids.kernel);
	files_claim_console(&run->files);
	machine_status(machine, &status);
	if (status.migrating)
		return error_of(
			ERROR_BUSY,
			"the guest is being migrated or snapshotted; attach when that has finished");
	return 0;
}

static void send_event(void *context, const struct event *event)
{
	struct loop *loop = context;

	if (event->type == EVENT_KERNEL)
		vigil_watch_kernel(&loop->vigil, event->kernel, false);
	else if (event->type == EVENT_RETIRE)
		vigil_retire_kernel(&loop->vigil);
	feed_send(&loop->feed, event);
}

static int create_engine(struct loop *loop)
{
	const struct options *options = loop->options;
	bool launched = is_launched(options);
	unsigned int overhead = launched ? NO_MAX_OVERHEAD : ATTACHED_MAX_OVERHEAD;
	struct engine_options engine = {
		.ring_size = options->ring_size,
		.wait_when_full = options->on_full ? options->on_full == ON_FULL_WAIT : launched,
		.has_deputy = true,
		.max_overhead = options->max_overhead ?: overhead,
		.allow_writes = options->allow_writes,
		.follow_reboots = options_follow_reboots(options),
		.sink = { send_event, loop },
	};

	/* Reading a running guest needs only the target. */
	if (options->top ||
	    (!launched && options_inspect(options) && !options->list.functions.count))
		return 0;
	loop->served.engine = engine_create(&loop->target, &engine);
	loop->toolbox.host =
		(struct toolbox_host){ loop->served.engine, &loop->target, options->allow_writes };
	return loop->served.engine ? 0 : -1;
}

static void connect_parts(struct run *run)
{
	const struct options *options = run->options;
	struct loop *loop = &run->loop;

	loop->options = loop->inspection.options = options;
	loop->served = (struct served){ .target = &loop->target,
					.toolbox = &loop->toolbox,
					.handlers = options->handlers.items,
					.handler_count = options->handlers.count };
	loop->feed = (struct feed){ .served = &loop->served,
				    .flight = options->flight ? FLIGHT_RECORDING : FLIGHT_NONE };
	loop->vigil =
		(struct vigil){ options, &loop->served, &loop->feed, .ending = &loop->ending };
	loop->top.vigil = &loop->vigil;
	loop->chores =
		(struct chores){ options, &loop->served, &loop->ending, .began_at = now_ns() };
	loop->waiting =
		(struct waiting){ &loop->served, .config = &run->config,
				  .can_use_holder = !via_holder_check(options, &loop->holder) };
}

/* It is opened for good only once the guest has booted, which is late for an error. */
static int try_debugger_socket(struct listener *listener, const char *path)
{
	int result = path ? listener_open(listener, "--gdb", path) : 0;

	listener_close(listener);
	return result;
}

static int prepare(struct run *run)
{
	const struct options *options = run->options;
	struct loop *loop = &run->loop;

	if (aids_prepare(&run->aids, options) || vigil_prepare(&loop->vigil) ||
	    (options->top && top_prepare(&loop->top)) ||
	    (options_lists(options) && inspection_prepare(&loop->inspection)) ||
	    files_open_outputs(&run->files, options))
		return -1;
	loop->served.outputs = run->files.outputs;
	loop->feed.shows_notices = run->files.shows_notices;
	if (options->socket && !(loop->feed.server = server_open(options->socket, &loop->served)))
		return -1;
	if (try_debugger_socket(&loop->debugger, options->machine.gdb) || open_machine(run))
		return -1;
	loop->chores.shows_progress = !run->files.terminal_is_taken && !options->bpf;
	return create_engine(loop);
}

static void close_outputs(struct loop *loop, struct outputs *outputs)
{
	/* The end event says the status, so it has to know of a write that failed. */
	bool failed = outputs_flush(outputs);

	if (failed && !outputs_reader_left(outputs) && loop->ending.status == STATUS_DONE)
		loop->ending.status = STATUS_FAILED;
	feed_end(&loop->feed, &loop->ending);
	outputs_flush(outputs);

	bool reader_left = outputs_reader_left(outputs);

	if (outputs_close(outputs) && !reader_left)
		ending_fail_late(&loop->ending);
}

static bool in_a_hurry(void)
{
	return signals_ending();
}

static void finish(struct run *run)
{
	struct loop *loop = &run->loop;

	log_progress(NULL);
	if (!strcmp(loop->ending.reason, "done") && machine_check_misses(loop->target.machine))
		ending_fail_late(&loop->ending);
	top_finish(&loop->top);
	toolbox_clear(&loop->toolbox);
	if (!loop->goes_via_holder)
		own_tool_finish(&loop->tool, &loop->ending);
	if (run->files.outputs)
		close_outputs(loop, run->files.outputs);
	if (loop->served.engine)
		engine_destroy(loop->served.engine);
	target_forget(&loop->target);
	machine_close(loop->target.machine);
	aids_free(&run->aids);
	listener_close(&loop->debugger);
	server_close(loop->feed.server, in_a_hurry);
	feed_free(&loop->feed);
	vigil_free(&loop->vigil);
	buffer_free(&run->introduction);
	if (run->files.console >= 0)
		close(run->files.console);
}

/* The output is closed and opened again, which the reader of a named pipe must not notice. */
static void finish_via_holder(struct run *run)
{
	const char *path = options_first_output(run->options);
	int kept = path ? open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY) : -1;

	finish(run);
	run->loop.ending.status = via_holder_run(run->options, &run->loop.holder, &run->loop.tool);
	if (kept >= 0)
		close(kept);
}

int run_main(const struct options *options)
{
	struct run run = { .options = options,
			   .files.console = -1,
			   .loop.debugger.descriptor = -1 };
	struct loop *loop = &run.loop;

	connect_parts(&run);
	if (options->bpf && launcher_start(&loop->tool.launcher, options->bpf)) {
		ending_fail(&loop->ending);
		return loop->ending.status;
	}
	signals_install(!is_launched(options));
	if (options->bpf)
		signals_forward(&loop->tool.launcher);
	if (options->machine.dump)
		signals_end_at_once();
	if (prepare(&run))
		loop_fail_to_open(loop);
	else
		loop_run(loop);
	if (loop->goes_via_holder)
		finish_via_holder(&run);
	else
		finish(&run);
	if (options_lists(options) &&
	    (loop->inspection.text.size || !strcmp(loop->ending.reason, "done")) &&
	    file_put(options_first_output(options), &loop->inspection.text))
		ending_fail_late(&loop->ending);
	inspection_free(&loop->inspection);
	if (spool_deliver(in_a_hurry))
		log_line("%s", error_text());
	return loop->ending.status;
}
