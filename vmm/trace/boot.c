/* The life of a guest kernel as we see it: finding it, its gate, and its successors. */
#include "vmm/linux/symbols.h"
#include "vmm/trace/core.h"

#define LAUNCH_PATIENCE_NS (300 * NS_PER_SECOND)
#define ATTACH_PATIENCE_NS (2 * NS_PER_SECOND)
#define FTRACE_PATIENCE_NS (60 * NS_PER_SECOND)
#define FEWEST_ATTEMPTS 3
#define SEARCH_PERIOD_NS (50 * NS_PER_MS)

static bool may_come_later(void)
{
	return error_kind() == ERROR_NOT_FOUND || error_kind() == ERROR_BUSY;
}

bool boot_state_is(const struct kernel *kernel, const char *name)
{
	gva_t address = symbol_address(kernel, "system_state");
	uint32_t state;
	int64_t value;

	return address && !kernel_read(kernel, address, &state, sizeof(state)) &&
	       enumerator_find(kernel, name, &value, NULL) && state == value;
}

/* Has PID 1 been started? */
static bool is_scheduling(const struct kernel *kernel)
{
	gva_t address = symbol_address(kernel, "system_state");
	uint32_t state;

	return !address || (!kernel_read(kernel, address, &state, sizeof(state)) && state);
}

static void adopt(struct engine *engine, struct kernel *kernel)
{
	struct machine_status status;

	machine_status(engine->machine, &status);
	engine->resets = status.resets;
	kernel_set_lock(kernel, &engine->lock);
	engine->guest.kernel = engine->guest.table.kernel = kernel;
	engine->guest.runtime.while_waiting = engine_while_waiting;
	engine->guest.runtime.context = engine;
	engine->guest.rings.take = calls_take;
	engine->guest.rings.context = engine;
	engine->guest.rings.damaged = engine_report_ring_damage;
	engine->phase = PHASE_RUNNING;
	engine->had_kernel = true;
	engine->awaits_guest = false;
}

static int wait_a_little(struct engine *engine, uint64_t deadline)
{
	struct machine_status status;

	machine_status(engine->machine, &status);
	if (status.state != MACHINE_ALIVE)
		return error_of(ERROR_GUEST_GONE,
				"the guest ended before its kernel had started%s%s",
				status.reason ? ": " : "", status.reason ?: "");
	if (now_ns() > deadline || status.held || engine_while_waiting(engine))
		return -1;
	if (engine->machine->pauses)
		return machine_run_briefly(engine->machine);
	sleep_ns(SEARCH_PERIOD_NS);
	return 0;
}

static int run_to_gate(struct engine *engine)
{
	struct guest *guest = &engine->guest;

	engine->released = false;
	if (is_scheduling(guest->kernel))
		error_set("it was found too late");
	else if (!runtime_open(&guest->runtime, guest->kernel) &&
		 !service_run_to_gate(&guest->runtime))
		return 0;
	else if (error_kind() != ERROR_UNSUPPORTED)
		return -1;
	engine_notice(engine, "late", "the kernel's first initcalls cannot be traced: %s",
		      error_text());
	return machine_resume(engine->machine);
}

int engine_find_kernel(struct engine *engine)
{
	bool launched = engine->machine->launched;
	uint64_t deadline = now_ns() + (launched ? LAUNCH_PATIENCE_NS : ATTACH_PATIENCE_NS);
	struct kernel *kernel;

	/* The time may have run out only because we were stopped, in the middle of an attempt. */
	for (int attempt = 1; !(kernel = kernel_open(engine->machine, engine->options.btf));
	     attempt++)
		if (!may_come_later() ||
		    wait_a_little(engine, attempt < FEWEST_ATTEMPTS ? UINT64_MAX : deadline))
			return -1;
	log_debug("found Linux %s", kernel_release(kernel));
	adopt(engine, kernel);
	return launched ? run_to_gate(engine) : 0;
}

int boot_wait_for_ftrace(struct engine *engine)
{
	uint64_t deadline = now_ns() + FTRACE_PATIENCE_NS;

	while (!is_scheduling(engine->guest.kernel)) {
		error_of(ERROR_BUSY, "the guest's kernel is too early in its boot to be traced");
		if (wait_a_little(engine, deadline))
			return -1;
	}
	return engine->guest.table.all.count ? 0 : kernel_settle(engine->guest.kernel);
}

void boot_leave_kernel(struct engine *engine)
{
	if (engine->phase != PHASE_RUNNING)
		return;
	engine->phase = PHASE_LEAVING;
	engine->searching_since = now_ns();
	hypercalls_close(engine);
}

void boot_forget_kernel(struct engine *engine)
{
	struct guest *guest = &engine->guest;

	boot_leave_kernel(engine);
	tracers_unbind(engine);
	rings_close(&guest->rings);
	counters_free(guest);
	overhead_free(&guest->overhead);
	free(guest->interrupt_stacks);
	slots_close(&guest->slots);
	steps_close(&guest->steps);
	runtime_close(&guest->runtime);
	table_free(&guest->table);
	kernel_close(guest->kernel);
	*guest = (struct guest){ 0 };
	engine->phase = PHASE_SEARCHING;
}

static bool is_running(const struct kernel *kernel, bool if_unknown)
{
	if (machine_pause(kernel_machine(kernel)))
		return if_unknown;

	int runs = kernel_is_running(kernel);

	machine_resume(kernel_machine(kernel));
	return runs < 0 ? if_unknown : runs;
}

bool boot_kernel_still_runs(const struct engine *engine)
{
	return is_running(engine->guest.kernel, true);
}

static int welcome(struct engine *engine)
{
	struct event event = { .type = EVENT_KERNEL, .depth = -1 };

	engine_send(engine, &event);
	if (tracers_rebind(engine))
		engine_notice(engine, "reboot", "the guest's new kernel is not traced: %s",
			      error_text());
	else
		engine_notice(engine, "reboot",
			      "the guest now runs Linux %s, and any tracers are armed again",
			      kernel_release(engine->guest.kernel));
	arm_account(engine);
	return engine_release(engine);
}

/* During a kexec, a vCPU that was stopped still leads to the old kernel. */
static struct kernel *open_live_kernel(const struct engine *engine)
{
	struct kernel *kernel = kernel_open(engine->machine, engine->options.btf);

	if (!kernel || (is_scheduling(kernel) && !boot_state_is(kernel, "SYSTEM_RESTART") &&
			!boot_state_is(kernel, "SYSTEM_POWER_OFF") &&
			!boot_state_is(kernel, "SYSTEM_HALT") && is_running(kernel, false)))
		return kernel;
	kernel_close(kernel);
	error_of(ERROR_NOT_FOUND, "the guest's kernel has not started yet, or has shut down");
	return NULL;
}

static int search(struct engine *engine)
{
	if (engine->machine->launched && engine->machine->pauses)
		return engine_find_kernel(engine) ?: welcome(engine);

	struct kernel *kernel = open_live_kernel(engine);
	bool is_first = !engine->had_kernel;

	if (kernel) {
		adopt(engine, kernel);
		return is_first ? 0 : welcome(engine);
	}
	if (is_first)
		return -1;
	if (!may_come_later() && !engine->guest.damage_told) {
		engine->guest.damage_told = true;
		engine_notice(engine, "reboot", "the guest's new kernel cannot be read: %s",
			      error_text());
	}
	return 0;
}

static void retire_kernel(struct engine *engine)
{
	struct event event = { .type = EVENT_RETIRE, .ts = engine_now(engine), .depth = -1 };

	engine_send(engine, &event);
	boot_forget_kernel(engine);
	arm_account(engine);
}

/* Each look pauses the guest, which may stay in its firmware for good. */
int boot_follow(struct engine *engine, const struct machine_status *status)
{
	if (status->state != MACHINE_ALIVE ||
	    now_ns() - engine->searched_at < retry_period_ns(engine->searching_since))
		return 0;
	if (engine->phase == PHASE_LEAVING) {
		engine->searched_at = now_ns();
		if (status->resets == engine->resets && engine->guest.left_in_order &&
		    boot_kernel_still_runs(engine))
			return 0;
		engine_notice(engine, "restarting",
			      "the guest has restarted; looking for its new kernel");
		engine->searching_since = now_ns();
		retire_kernel(engine);
	}

	int result = search(engine);

	engine->searched_at = now_ns();
	return result;
}

bool engine_has_kernel(const struct engine *engine)
{
	return engine->phase == PHASE_RUNNING;
}

int engine_look_for_kernel(struct engine *engine)
{
	struct machine_status status;

	machine_status(engine->machine, &status);
	return engine_has_kernel(engine) ? 0 : boot_follow(engine, &status);
}

void engine_change_machine(struct engine *engine, struct machine *machine)
{
	engine->awaits_guest = true;
	if (engine->guest.kernel)
		retire_kernel(engine);
	arm_account(engine);
	machine->before_resume = engine->machine->before_resume;
	machine->context = engine;
	engine->machine->before_resume = NULL;
	engine->machine = machine;
	engine->searching_since = now_ns();
	engine->stepped_at = 0;
}

void engine_count_absence(struct engine *engine, uint64_t duration)
{
	for_each_tracer(tracer, engine) {
		tracer->info.counters.absent_ns += duration;
		tracer_settle_counters(tracer);
	}
}
