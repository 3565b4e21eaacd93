#include "vmm/target/target.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/dumped.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"

#define LAUNCH_PATIENCE_NS (300 * NS_PER_SECOND)
#define ATTACH_PATIENCE_NS (2 * NS_PER_SECOND)
#define FTRACE_PATIENCE_NS (60 * NS_PER_SECOND)
#define FEWEST_ATTEMPTS 3
#define FEWEST_NESTED_ATTEMPTS 200 /* a busy vCPU is seldom seen outside its nested guest */
#define SEARCH_PERIOD_NS (50 * NS_PER_MS)
#define BOOT_SEARCH_PERIOD_NS (250 * NS_PER_MS) /* each look holds the boot up */

void target_init(struct target *target, struct machine *machine, const struct kernel_aids *aids)
{
	*target = (struct target){ machine, aids, .lock = LOCK_INITIALIZER,
				   .search_began_at = now_ns() };
}

void target_leave(struct target *target)
{
	target->state = TARGET_LEFT;
	target->search_began_at = now_ns();
}

void target_forget(struct target *target)
{
	kernel_close(target->kernel);
	target->kernel = NULL;
	target->state = TARGET_SEARCHING;
	target->search_began_at = now_ns();
	target->next_attempt_at = target->attempts = 0;
}

static bool read_system_state(const struct kernel *kernel, uint32_t *out)
{
	gva_t address = symbol_address(kernel, "system_state");

	return address && !kernel_read(kernel, address, out, sizeof(*out));
}

static bool system_is(const struct kernel *kernel, const char *enumerator)
{
	uint32_t state;
	int64_t value;

	return read_system_state(kernel, &state) &&
	       enumerator_find(kernel, enumerator, &value, NULL) && state == value;
}

bool target_system_is(const struct target *target, const char *enumerator)
{
	return system_is(target->kernel, enumerator);
}

/* rest_init() moves system_state on from SYSTEM_BOOTING, which is 0, once it has made PID 1. */
static bool has_started_init(const struct kernel *kernel)
{
	uint32_t state;

	return !symbol_address(kernel, "system_state") ||
	       (read_system_state(kernel, &state) && state);
}

bool target_has_started_init(const struct target *target)
{
	return has_started_init(target->kernel);
}

static bool is_running(const struct kernel *kernel, bool if_unknown)
{
	if (machine_pause(kernel_machine(kernel)))
		return if_unknown;

	int runs = kernel_is_running(kernel);

	machine_resume(kernel_machine(kernel));
	return runs < 0 ? if_unknown : runs;
}

bool target_memory_has_gone(const struct target *target)
{
	struct machine *machine = target->machine;
	uint8_t byte;

	return machine->ram_count && machine_read(machine, machine->ram[0].start, &byte, 1);
}

bool target_still_runs(const struct target *target)
{
	return is_running(target->kernel, true);
}

static void adopt(struct target *target, struct kernel *kernel)
{
	struct machine_status status;

	log_debug("found Linux %s", kernel_release(kernel));
	machine_status(target->machine, &status);
	kernel_set_lock(kernel, &target->lock);
	target->kernel = kernel;
	target->resets = status.resets;
	target->found_at = now_ns();
	target->state = TARGET_RUNNING;
}

bool target_may_come_later(void)
{
	return error_kind() == ERROR_NOT_FOUND || error_kind() == ERROR_BUSY;
}

/* Keeps the present error if there is no sense in waiting. */
static int let_guest_boot(struct target *target, bool too_late)
{
	struct machine_status status;

	machine_status(target->machine, &status);
	if (status.state != MACHINE_ALIVE)
		return error_of(ERROR_GUEST_GONE,
				"the guest ended before its kernel had started%s%s",
				status.reason ? ": " : "", status.reason ?: "");
	if (too_late || status.held)
		return -1;
	if (target->machine->pauses)
		return machine_run_briefly(target->machine) ?: PROGRESS_MORE;
	return PROGRESS_WAITING;
}

static int find_in_dump(struct target *target)
{
	struct kernel *kernel = dumped_kernel_open(target->machine, target->aids);

	if (!kernel)
		return -1;
	adopt(target, kernel);
	return 0;
}

static bool is_alive(struct machine *machine)
{
	struct machine_status status;

	machine_status(machine, &status);
	return status.state == MACHINE_ALIVE;
}

/* A guest that boots while we read may have been caught halfway, or have ended behind our back. */
static struct kernel *open_kernel(struct target *target)
{
	struct machine *machine = target->machine;
	struct kernel *kernel = kernel_open(machine, target->aids);

	if (kernel || !machine->launched || machine->pauses ||
	    (target_may_come_later() && is_alive(machine)) || machine_pause(machine))
		return kernel;
	kernel = kernel_open(machine, target->aids);

	AUTO_SAVED_ERROR failure = kernel ? (struct saved_error){ 0 } : error_save();

	machine_resume(machine);
	if (!kernel)
		error_restore(&failure);
	return kernel;
}

/* The time may have run out only because we were stopped, in the middle of an attempt. */
static bool has_searched_enough(const struct target *target)
{
	const struct machine *machine = target->machine;
	uint64_t patience = machine->launched ? LAUNCH_PATIENCE_NS : ATTACH_PATIENCE_NS;
	unsigned int fewest = machine->has_nested ? FEWEST_NESTED_ATTEMPTS : FEWEST_ATTEMPTS;

	return target->attempts >= fewest && now_ns() - target->search_began_at > patience;
}

int target_find(struct target *target)
{
	if (target->machine->dump)
		return find_in_dump(target);
	if (!target->machine->pauses && now_ns() < target->next_attempt_at)
		return PROGRESS_WAITING;
	if (!target->attempts++)
		target->search_began_at = now_ns();

	struct kernel *kernel = open_kernel(target);

	if (kernel) {
		adopt(target, kernel);
		return 0;
	}
	target->next_attempt_at =
		now_ns() + (target->machine->launched ? BOOT_SEARCH_PERIOD_NS : SEARCH_PERIOD_NS);
	if (!target_may_come_later())
		return -1;
	return let_guest_boot(target, has_searched_enough(target));
}

bool target_look_is_due(struct target *target)
{
	if (now_ns() < target->next_attempt_at)
		return false;
	target->next_attempt_at = now_ns() + retry_period_ns(target->search_began_at);
	return true;
}

/* During a kexec, a vCPU that was stopped still leads to the old kernel. */
static bool is_live(const struct kernel *kernel)
{
	return has_started_init(kernel) && !system_is(kernel, "SYSTEM_RESTART") &&
	       !system_is(kernel, "SYSTEM_POWER_OFF") && !system_is(kernel, "SYSTEM_HALT") &&
	       is_running(kernel, false);
}

int target_look(struct target *target)
{
	struct kernel *kernel = kernel_open(target->machine, target->aids);

	if (kernel && is_live(kernel)) {
		adopt(target, kernel);
		return 0;
	}
	if (kernel)
		error_of(ERROR_NOT_FOUND,
			 "the guest's kernel has not started yet, or has shut down");
	kernel_close(kernel);
	target->next_attempt_at = now_ns() + retry_period_ns(target->search_began_at);
	return -1;
}

int target_fail_without_kernel(void)
{
	return error_of(ERROR_BUSY,
			"the guest is stopped or restarting; try again when it has a kernel");
}

int target_settle(struct target *target)
{
	if (target->state != TARGET_RUNNING)
		return target_fail_without_kernel();
	if (has_started_init(target->kernel))
		return 0;
	error_of(ERROR_BUSY, "the guest's kernel is too early in its boot to be traced");
	return let_guest_boot(target, now_ns() - target->found_at > FTRACE_PATIENCE_NS);
}

struct kernel *target_kernel(struct target *target)
{
	if (target->state == TARGET_RUNNING && modules_refresh(target->kernel))
		log_debug("%s", error_text());
	return target->kernel;
}
