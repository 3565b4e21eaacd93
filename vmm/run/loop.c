#include "vmm/run/loop.h"

#include "vmm/base/log.h"
#include "vmm/base/shed.h"
#include "vmm/linux/kconfig.h"
#include "vmm/run/fate.h"
#include "vmm/run/signals.h"
#include "vmm/run/spool.h"
#include "vmm/run/via_holder.h"

#define LOG_PERIOD_NS (100 * NS_PER_MS)
#define URGENT_LOG_PERIOD_NS NS_PER_MS
#define REPORT_POLL_NS (2 * NS_PER_MS)
#define MACHINE_PERIOD_NS (10 * NS_PER_MS)
#define LONGEST_WAIT_NS (50 * NS_PER_MS)
#define GATE_SPIN_NS (10 * NS_PER_SECOND)
#define TOOLS_PATIENCE_NS (35 * NS_PER_SECOND)

static struct machine *machine_of(const struct loop *loop)
{
	return loop->target.machine;
}

static bool is_launched(const struct loop *loop)
{
	return machine_of(loop)->launched;
}

static uint64_t wait_after(int progress)
{
	return progress == PROGRESS_WAITING ? PROGRESS_POLL_NS : 0;
}

/* Ends the run if a signal, a deadline or a client says so. */
static void check_wishes(struct loop *loop)
{
	const struct options *options = loop->options;
	struct ending *ending = &loop->ending;
	uint64_t now = now_ns();

	if (signals_ending())
		ending_set(ending, "signal",
			   is_launched(loop) ? STATUS_SIGNAL + signals_ending() : STATUS_DONE);
	if (loop->served.quit)
		ending_set(ending, "quit", STATUS_DONE);
	if (options->duration && loop->armed_at && now - loop->armed_at >= options->duration)
		ending_set(ending, "duration", STATUS_DONE);
	if (!ending->reason && options->timeout &&
	    now - loop->chores.began_at >= options->timeout) {
		log_line("timeout: the guest is %s after %g s",
			 options->wait && !loop->served.kernel ? "not up" : "still running",
			 (double)options->timeout / NS_PER_SECOND);
		ending_set(ending, "timeout", STATUS_TIMEOUT);
	}
}

/* A reader that does not read must not make us miss a deadline either. */
static void start_clock(struct loop *loop)
{
	const struct options *options = loop->options;
	uint64_t left = options->duration ?: UINT64_MAX;

	loop->armed_at = now_ns();
	if (options->timeout)
		left = MIN(left, options->timeout - MIN(options->timeout,
							loop->armed_at - loop->chores.began_at));
	if (left != UINT64_MAX)
		spool_start_after(left);
	if (signals_ending())
		spool_start_after(0);
}

/* An engine that fails has often just lost its guest, and then that is the news. */
static uint64_t doubt(struct loop *loop)
{
	struct machine_status status;

	machine_status(machine_of(loop), &status);
	if (status.state == MACHINE_ALIVE && now_ns() < loop->doubt_until)
		return MACHINE_PERIOD_NS;

	bool comes_back = status.state == MACHINE_REBOOTING ||
			  (options_follow_stops(loop->options) && status.state != MACHINE_ALIVE &&
			   !status.out_of_reach);

	loop->phase = loop->doubted;
	if (!fate_check(&loop->vigil, &loop->waiting) && !comes_back) {
		vigil_settle(&loop->vigil);
		error_restore(&loop->doubt);
		if (!loop->ending.reason)
			ending_fail(&loop->ending);
	}
	error_discard(&loop->doubt);
	return 0;
}

static uint64_t begin_doubt(struct loop *loop)
{
	bool may_be_its_end = options_follow_stops(loop->options) &&
			      (error_kind() == ERROR_FAILED || error_kind() == ERROR_GUEST_GONE);

	loop->doubt = error_save();
	loop->doubt_until = may_be_its_end ? now_ns() + WAITING_DOUBT_NS : 0;
	loop->doubted = loop->phase;
	loop->phase = PHASE_DOUBTING;
	return doubt(loop);
}

static bool needs_kernel(const struct loop *loop)
{
	const struct options *options = loop->options;

	return !is_launched(loop) || options_may_trace(options) || options_fail_on_log(options) ||
	       options->btf || options->debuginfo.count || options_inspect(options);
}

/* A guest that is merely launched needs no more of its kernel than the log, for a panic. */
static bool needs_only_log(const struct loop *loop)
{
	return !needs_kernel(loop) && !options_follow_reboots(loop->options);
}

/* Such a guest boots at its own pace, while we look for its log. */
static bool is_only_watched(const struct loop *loop)
{
	return needs_only_log(loop) && !loop->options->machine.gdb;
}

/* Not sooner, since we steer the boot until here. */
static void invite_debugger(struct loop *loop)
{
	const struct options *options = loop->options;
	const char *path = options->machine.gdb;
	bool waits = options->waits_for_gdb;
	/* There gdb would step as in a process, and one vCPU would take interrupts by itself. */
	const char *advice =
		machine_of(loop)->arch->id == ARCH_RISCV64 ? " -ex 'set osabi none'" : "";

	if (!path)
		return;
	if (listener_open(&loop->debugger, "--gdb", path) ||
	    machine_invite_debugger(machine_of(loop), loop->debugger.descriptor, waits))
		ending_fail(&loop->ending);
	else
		log_line("%s: gdb vmlinux%s -ex 'target remote %s'",
			 waits ? "waiting for a debugger" : "a debugger can connect", advice, path);
}

static void begin_watching(struct loop *loop)
{
	engine_stop(loop->served.engine);
	engine_destroy(loop->served.engine);
	loop->served.engine = NULL;
	target_forget(&loop->target);
	shed_memory();
	vigil_watch_kernel(&loop->vigil, loop->lean_kernel, false);
	feed_start(&loop->feed);
	start_clock(loop);
	invite_debugger(loop);
	loop->phase = PHASE_WATCHING;
}

static uint64_t watch(struct loop *loop)
{
	if (fate_check(&loop->vigil, &loop->waiting))
		return 0;
	if (machine_of(loop)->pauses) {
		if (machine_resume(machine_of(loop)))
			ending_fail(&loop->ending);
		return 0;
	}
	vigil_check(&loop->vigil);
	chores_flush(&loop->chores);
	return loop->vigil.report_began_at ? REPORT_POLL_NS : LONGEST_WAIT_NS;
}

static void fail_without_kernel(struct loop *loop)
{
	/* The wait for debuginfo has been cut short, for a reason that ends the run. */
	if (error_kind() == ERROR_INTERRUPTED)
		check_wishes(loop);
	if (loop->ending.reason)
		return;
	if (needs_kernel(loop)) {
		ending_fail(&loop->ending);
		return;
	}
	log_line("a panic will not be noticed, since this kernel cannot be read: %s", error_text());
	begin_watching(loop);
}

void loop_fail_to_open(struct loop *loop)
{
	loop->goes_via_holder = loop->holder.socket[0] && !loop->options->cleanup &&
				!via_holder_check(loop->options, &loop->holder);
	if (loop->goes_via_holder)
		ending_set(&loop->ending, "holder", STATUS_DONE);
	else
		ending_fail(&loop->ending);
}

/* The socket is served in full meanwhile, and the engine refuses what needs a kernel. */
static uint64_t await_kernel(struct loop *loop)
{
	struct engine_progress progress;

	if ((loop->served.engine && engine_step(loop->served.engine, true, &progress)) ||
	    waiting_look_for_kernel(&loop->waiting))
		loop_fail_to_open(loop);
	if (loop->target.state == TARGET_RUNNING) {
		loop->waited_ns = loop->waiting.reason[0] ? now_ns() - loop->chores.began_at : 0;
		loop->phase = PHASE_BEGINNING;
		return 0;
	}
	if (loop->waiting.reason[0])
		chores_flush(&loop->chores);
	return LONGEST_WAIT_NS;
}

static uint64_t find(struct loop *loop)
{
	/* It waits for such a kernel by itself, without steering the boot. */
	if (loop->options->top && (is_launched(loop) || loop->options->wait)) {
		loop->phase = PHASE_SHOWING;
		return 0;
	}
	if (loop->options->wait)
		return await_kernel(loop);
	if (is_only_watched(loop) && machine_of(loop)->pauses && machine_resume(machine_of(loop))) {
		ending_fail(&loop->ending);
		return 0;
	}

	int progress = target_find(&loop->target);

	if (progress < 0)
		fail_without_kernel(loop);
	else if (!progress)
		loop->phase = loop->options->top ? PHASE_SHOWING : PHASE_BEGINNING;
	return progress == PROGRESS_WAITING ? MACHINE_PERIOD_NS : 0;
}

static void begin_arming(struct loop *loop)
{
	vigil_watch_kernel(&loop->vigil, loop->served.kernel, !is_launched(loop));
	if (loop->served.panicked)
		vigil_settle(&loop->vigil);
	loop->feed.state = FEED_ARMING;
	loop->phase = PHASE_ARMING;
}

static void begin_serving(struct loop *loop)
{
	signals_install(true);
	log_line("listening %s", loop->options->socket);
	start_clock(loop);
	loop->phase = PHASE_SERVING;
}

static uint64_t serve(struct loop *loop)
{
	return LONGEST_WAIT_NS;
}

/* Nothing is written to such a kernel, so it has no gate. */
static uint64_t begin_with_log_only(struct loop *loop)
{
	struct kernel *kernel = loop->target.kernel;
	bool inspects = options_inspect(loop->options);
	unsigned int needs = kernel_has_types(kernel) ? loop->target.aids->needs : NEED_LOG;
	int progress = inspects && is_launched(loop) ? target_settle(&loop->target) : 0;

	progress = progress ?: kconfig_check(kernel, needs);
	if (!progress && !inspects && !(loop->lean_kernel = printk_lean_kernel(kernel)))
		progress = -1;
	if (progress < 0)
		fail_without_kernel(loop);
	else if (!progress && inspects)
		loop->phase = PHASE_INSPECTING;
	else if (!progress)
		begin_watching(loop);
	return wait_after(progress);
}

static uint64_t begin(struct loop *loop)
{
	if (!kernel_has_types(loop->target.kernel) || is_only_watched(loop))
		return begin_with_log_only(loop);

	const struct options *options = loop->options;
	struct engine *engine = loop->served.engine;
	int progress = engine ? engine_begin(engine) : 0;

	if (progress && is_launched(loop))
		vigil_check_boot(&loop->vigil, loop->target.kernel, progress < 0);
	progress = progress ?: kconfig_check(loop->target.kernel, loop->target.aids->needs);
	if (progress < 0)
		fail_without_kernel(loop);
	if (progress)
		return wait_after(progress);
	loop->served.kernel = target_kernel(&loop->target);
	if (needs_only_log(loop) && engine_at_gate(engine))
		loop->lean_kernel = printk_lean_kernel(loop->served.kernel);
	if (loop->lean_kernel)
		begin_watching(loop);
	else if (options->cleanup)
		loop->phase = PHASE_CLEANING;
	else if (options_inspect(options))
		loop->phase = PHASE_INSPECTING;
	else if (options->machine.dump)
		begin_serving(loop);
	else
		begin_arming(loop);
	return 0;
}

static uint64_t inspect(struct loop *loop)
{
	int progress = inspection_step(&loop->inspection, &loop->served);

	if (progress < 0) {
		ending_fail(&loop->inspection.outcome);
	} else if (!progress) {
		ending_set(&loop->inspection.outcome, "done", STATUS_DONE);
		loop->ending = loop->inspection.outcome;
	}
	return progress == PROGRESS_WAITING ? LISTING_WAIT_NS : 0;
}

static uint64_t show(struct loop *loop)
{
	if (fate_check(&loop->vigil, &loop->waiting))
		return 0;
	if (machine_of(loop)->pauses && machine_resume(machine_of(loop))) {
		ending_fail(&loop->ending);
		return 0;
	}
	vigil_check(&loop->vigil);
	return top_step(&loop->top);
}

static uint64_t clean(struct loop *loop)
{
	size_t sites;
	int progress = engine_clean_up(loop->served.engine, &sites);

	if (progress > 0)
		return wait_after(progress);
	if (progress)
		ending_fail(&loop->ending);
	else if (sites)
		log_line("restored %zu %s", sites, sites == 1 ? "site" : "sites");
	else
		log_line("nothing to clean up");
	ending_set(&loop->ending, "done", STATUS_DONE);
	return 0;
}

static void announce(const struct loop *loop)
{
	const struct feed *feed = &loop->feed;
	size_t sites = 0;

	for (size_t i = 0; i < feed->armed.count; i++)
		sites += feed->armed.items[i]->sites;
	if (feed->server)
		log_line("listening %s", loop->options->socket);
	if ((feed->armed.count || feed->server) && loop->served.kernel)
		log_line("tracing %zu %s of Linux %s (%s)", sites, sites == 1 ? "site" : "sites",
			 kernel_release(loop->served.kernel), machine_of(loop)->arch->name);
}

static void begin_tracing(struct loop *loop)
{
	engine_count_absence(loop->served.engine, loop->waited_ns);
	feed_start(&loop->feed);
	chores_flush(&loop->chores);
	invite_debugger(loop);
	announce(loop);
	start_clock(loop);
	chores_start(&loop->chores);
	if (loop->options->bpf && own_tool_connect(&loop->tool, &loop->toolbox))
		ending_fail(&loop->ending);
	if (!loop->options->paused && !loop->options->bpf)
		engine_release(loop->served.engine);
	loop->phase = PHASE_TRACING;
}

/* The run's time, and a launched guest's boot, begin when the tool is ready for them. */
static void follow_tool(struct loop *loop)
{
	/* The tool's clock is set to the guest's once, and cannot be stopped. */
	if (loop->phase == PHASE_TRACING && loop->tool.launcher.state == LAUNCHER_STARTING &&
	    !loop->options->paused &&
	    engine_spin_at_gate(loop->served.engine, now_ns() - loop->armed_at < GATE_SPIN_NS))
		ending_fail(&loop->ending);
	if (!own_tool_settles(&loop->tool, &loop->ending))
		return;
	start_clock(loop);
	if (!loop->options->paused)
		engine_release(loop->served.engine);
}

static void take_news(struct loop *loop, enum engine_news news)
{
	if (news == ENGINE_RESTARTING)
		vigil_take_last_look(&loop->vigil);
	else if (news == ENGINE_KERNEL_GONE && !fate_check(&loop->vigil, &loop->waiting))
		fate_rebooted(&loop->vigil);
}

static bool machine_ends_run(struct loop *loop)
{
	return is_due(&loop->machine_at, MACHINE_PERIOD_NS) &&
	       fate_check(&loop->vigil, &loop->waiting);
}

/* Returns a wait while the present tracer's attach lasts, and begins the next one's. */
static int attach_next(struct loop *loop)
{
	struct engine *engine = loop->served.engine;
	const struct tracer_info *tracer = loop->attaching;
	int progress = tracer ? engine_await(engine, tracer) : 0;

	if (progress > 0)
		return progress;
	loop->attaching = NULL;
	if (tracer && !progress)
		progress = vector_push(&loop->feed.armed, tracer);
	if (loop->feed.armed.count == loop->options->tracers.list.count)
		return progress;
	/* With --wait, a guest that goes in the middle of this gets the tracer when it is back. */
	if (options_follow_stops(loop->options) && !engine_has_kernel(engine)) {
		chores_flush(&loop->chores);
		return PROGRESS_WAITING;
	}
	if (progress)
		return progress;
	loop->attaching =
		engine_attach(engine, &loop->options->tracers.list.items[loop->feed.armed.count]);
	return loop->attaching ? PROGRESS_MORE : -1;
}

static uint64_t attach_tracers(struct loop *loop)
{
	struct engine_progress step;

	if (loop->options->wait && machine_ends_run(loop))
		return 0;

	int progress = engine_step(loop->served.engine, true, &step) ?: attach_next(loop);

	if (progress < 0)
		return begin_doubt(loop);
	if (!progress)
		begin_tracing(loop);
	take_news(loop, step.news);
	return progress == PROGRESS_WAITING ? step.idle_ns : 0;
}

static uint64_t trace(struct loop *loop)
{
	const struct feed *feed = &loop->feed;
	bool deliver = !feed->server || !server_is_behind(feed->server);
	bool reports = loop->vigil.report_began_at;
	struct engine_progress step;

	if (machine_ends_run(loop))
		return 0;
	if (engine_step(loop->served.engine, deliver || reports, &step))
		return begin_doubt(loop);
	take_news(loop, step.news);
	if (step.news)
		return 0;
	if (reports ||
	    is_due(&loop->log_at, loop->options->flight ? URGENT_LOG_PERIOD_NS : LOG_PERIOD_NS))
		vigil_check(&loop->vigil);
	chores_do(&loop->chores, step.idle_ns);
	if (!feed->server && !loop->options->bpf && feed->armed.count &&
	    feed->summaries == feed->armed.count && !reports)
		ending_set(&loop->ending, "limit", STATUS_DONE);
	if (loop->vigil.report_began_at)
		return MIN(step.idle_ns, REPORT_POLL_NS);
	return step.idle_ns;
}

/* Only a report needs the whole kernel again. */
static void report_watched(struct loop *loop)
{
	bool wanted = ending_needs_report(&loop->ending);
	struct kernel_aids aids = *loop->target.aids;

	aids.log_suffices = false;

	struct kernel *kernel =
		loop->lean_kernel && wanted ? kernel_open(machine_of(loop), &aids) : NULL;

	ending_report(&loop->ending, loop->served.outputs, kernel ?: loop->lean_kernel);
	kernel_close(kernel);
	loop->served.kernel = NULL;
	kernel_close(loop->lean_kernel);
}

static void report(struct loop *loop)
{
	struct served *served = &loop->served;
	struct kernel *kernel = NULL;

	if (served->kernel || loop->options->top)
		kernel = served->engine ? engine_kernel(served->engine) : loop->target.kernel;
	ending_report(&loop->ending, served->outputs, kernel);
}

static void begin_stopping(struct loop *loop)
{
	struct ending *ending = &loop->ending;

	/* What the guest reported in the last moment must not pass for a good run. */
	if (loop->armed_at && (ending->status == STATUS_DONE || ending->status == STATUS_TIMEOUT))
		vigil_settle(&loop->vigil);
	top_leave_screen(&loop->top);
	/* However early this boot has ended, an earlier run's trace must not pass for its own. */
	if (ending_needs_report(ending) && is_launched(loop) && !options_inspect(loop->options))
		feed_start(&loop->feed);
	if (loop->phase == PHASE_WATCHING)
		report_watched(loop);
	/* A launched guest's stacks are best taken before we make it do anything else. */
	else if (is_launched(loop))
		report(loop);
	/* A reader that does not read must not keep an attached guest patched. */
	else
		spool_start_after(0);
	/* The guest's owner may have taken our hold over. */
	if (!is_launched(loop) && loop->served.holding && machine_hold(machine_of(loop), false) &&
	    error_kind() != ERROR_BUSY)
		ending_fail_late(ending);
	if (loop->feed.state == FEED_ARMING)
		loop->feed.state = FEED_CLOSED;
	error_discard(&loop->doubt);
	toolbox_end(&loop->toolbox, ending_explain(ending), ending_failure(ending));
	loop->phase = PHASE_STOPPING;
}

static uint64_t stop(struct loop *loop)
{
	int progress = loop->served.engine ? engine_stop(loop->served.engine) : 0;

	if (progress > 0)
		return wait_after(progress);
	if (progress)
		ending_fail_late(&loop->ending);
	spool_stop();
	if (signals_ending() || loop->ending.status == STATUS_TIMEOUT)
		spool_start_after(0);
	report(loop);
	loop->stopped_at = now_ns();
	loop->phase = PHASE_LINGERING;
	return 0;
}

/* A launcher sees to it that its tool ends, but a client's may have been stopped. */
static uint64_t linger(struct loop *loop)
{
	if (loop->toolbox.count &&
	    (own_tool_runs(&loop->tool) || now_ns() - loop->stopped_at < TOOLS_PATIENCE_NS))
		return LONGEST_WAIT_NS;
	loop->phase = PHASE_OVER;
	return 0;
}

static const struct {
	uint64_t (*step)(struct loop *loop); /* returns how long to wait at most */
	enum service_level level;
	const char *activity; /* for the progress line */
} phases[] = {
	[PHASE_FINDING] = { find, SERVE_STATUS, "looking for the guest's kernel" },
	[PHASE_BEGINNING] = { begin, SERVE_STATUS, "looking for the guest's kernel" },
	[PHASE_INSPECTING] = { inspect, SERVE_READS, "reading the guest" },
	[PHASE_SHOWING] = { show, SERVE_STATUS, NULL },
	[PHASE_SERVING] = { serve, SERVE_ALL, NULL },
	[PHASE_CLEANING] = { clean, SERVE_STATUS, "cleaning up" },
	[PHASE_ARMING] = { attach_tracers, SERVE_READS, "arming the tracers" },
	[PHASE_TRACING] = { trace, SERVE_ALL, NULL },
	[PHASE_WATCHING] = { watch, SERVE_STATUS, NULL },
	[PHASE_DOUBTING] = { doubt, SERVE_STATUS, "waiting for the guest" },
	[PHASE_STOPPING] = { stop, SERVE_READS, "detaching" },
	[PHASE_LINGERING] = { linger, SERVE_STATUS, "waiting for BPF tools" },
	[PHASE_OVER] = { NULL, SERVE_STATUS, NULL },
};

static void wait_and_serve(struct loop *loop, uint64_t wait_ns)
{
	bool awaits_guest = loop->phase == PHASE_FINDING && loop->options->wait;

	if (phases[loop->phase].activity || loop->phase == PHASE_TRACING)
		chores_show_progress(&loop->chores, awaits_guest ? "waiting for the guest" :
								   phases[loop->phase].activity);
	/* A guest that we keep paused would stay so. */
	if (loop->phase < PHASE_STOPPING && !machine_of(loop)->pauses)
		signals_suspend_if_asked();
	loop->served.level = awaits_guest ? SERVE_ALL : phases[loop->phase].level;

	struct pollfd wakers[SERVER_WAKERS] = {
		{ loop->toolbox.count ? loop->toolbox.wakers : -1, POLLIN, 0 },
		{ own_tool_runs(&loop->tool) ? loop->tool.launcher.channel : -1, POLLIN, 0 },
	};

	if (loop->feed.server)
		server_step(loop->feed.server, wait_ns, wakers);
	else if (wait_ns)
		poll_ns(wakers, SERVER_WAKERS, wait_ns);
}

static uint64_t serve_tools(struct loop *loop)
{
	size_t before = loop->toolbox.count;
	uint64_t wait_ns = toolbox_step(&loop->toolbox);

	return loop->toolbox.count < before ? 0 : wait_ns;
}

void loop_run(struct loop *loop)
{
	while (loop->phase != PHASE_OVER) {
		if (loop->phase < PHASE_STOPPING)
			check_wishes(loop);
		follow_tool(loop);
		if (loop->phase < PHASE_STOPPING && loop->ending.reason)
			begin_stopping(loop);

		uint64_t wait_ns = phases[loop->phase].step(loop);

		if (loop->ending.reason && loop->phase < PHASE_STOPPING)
			continue;

		uint64_t tools_ns = serve_tools(loop);

		wait_and_serve(loop, MIN(MIN(wait_ns, tools_ns), LONGEST_WAIT_NS));
	}
}
