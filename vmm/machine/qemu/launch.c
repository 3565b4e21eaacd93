/* A guest in a QEMU that we have started. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/child.h"
#include "vmm/machine/qemu/console.h"
#include "vmm/machine/qemu/qemu.h"
#include "vmm/machine/qemu/spawn.h"
#include "vmm/machine/qemu/target.h"
#include "vmm/machine/qemu/wire.h"

/*
 * From paging to the first initcall takes a kernel over 20 ms natively and 300 ms emulated. A host
 * that is itself emulated needs a whole native slice just to enter the guest, so slices grow with
 * the cost of a question for a vCPU's registers.
 */
#define NATIVE_SLICE NS_PER_MS
#define EMULATED_SLICE (10 * NS_PER_MS)
#define LONGEST_SLICE (40 * NS_PER_MS)
#define SLICE_IN_QUESTIONS 5
#define QUESTIONS 8
#define PATIENCE (60 * NS_PER_SECOND)
#define EXIT_PATIENCE (5 * NS_PER_SECOND)

struct launched {
	struct qemu qemu;
	struct spawned process; /* its pid is 0 once it is reaped */
	struct qemu_console console;
	struct debugger_link debugger;
	uint64_t slice;
	char loss[64];
	bool exited_well;
};

static struct launched *launched_of(struct machine *machine)
{
	return container_of(machine, struct launched, qemu.machine);
}

static void reap(struct launched *launched, uint64_t patience)
{
	pid_t pid = launched->process.pid;
	int status = 0;

	if (!pid)
		return;
	if (!child_wait(pid, patience, &status)) {
		kill(pid, SIGKILL);
		child_wait(pid, PATIENCE, &status);
	}
	if (WIFSIGNALED(status))
		snprintf(launched->loss, sizeof(launched->loss), "QEMU was killed by signal %d",
			 WTERMSIG(status));
	else
		snprintf(launched->loss, sizeof(launched->loss), "QEMU exited with status %d",
			 WEXITSTATUS(status));
	launched->exited_well = !status;
	launched->process.pid = 0;
}

static void launched_status(struct machine *machine, struct machine_status *out)
{
	struct launched *launched = launched_of(machine);
	struct qemu *qemu = &launched->qemu;
	const struct lifecycle *lifecycle = &qemu->lifecycle;
	const struct debugger_wishes *debugger = launched->debugger.wishes;

	monitor_drain(&qemu->monitor, 0);
	hotplug_follow(&qemu->hotplug);
	out->resets = lifecycle->resets;
	out->stops = lifecycle->stops;
	if (qemu->monitor.closed || qemu->keeper.lost) {
		reap(launched, qemu->monitor.closed ? EXIT_PATIENCE : 0);
		out->state = qemu->vcpus.exits_silently && launched->exited_well &&
					     !lifecycle->shutdown_time ?
				     MACHINE_POWERED_OFF :
				     MACHINE_LOST;
		out->reason = out->state == MACHINE_LOST ? launched->loss : "";
	} else if (launched->console.terminal.quit || (debugger && debugger->kills)) {
		out->state = MACHINE_QUIT;
	} else if (lifecycle->shutdown_time && !lifecycle->ended_by_host) {
		out->state = lifecycle->wants_reset ? MACHINE_REBOOTING : MACHINE_POWERED_OFF;
	} else {
		out->held = qemu->pauser.held || lifecycle->owner_stopped ||
			    (debugger && debugger->holds);
	}
}

static int launched_hold(struct machine *machine, bool held)
{
	const struct debugger_wishes *debugger = launched_of(machine)->debugger.wishes;

	if (!held && !qemu_of(machine)->pauser.held && debugger && debugger->holds)
		return error_of(ERROR_BUSY, "the debugger holds the guest: continue it there");
	return qemu_hold(machine, held);
}

static int launched_invite_debugger(struct machine *machine, int listener, bool waits)
{
	return debugger_link_invite(&launched_of(machine)->debugger, listener, waits);
}

static int run_slice(struct qemu *qemu)
{
	uint64_t duration = launched_of(&qemu->machine)->slice;

	return keeper_ask(&qemu->keeper,
			  (struct keeper_request){ .action = KEEPER_SLICE, .duration = duration });
}

/* In QEMU's CPU time, which the host's load does not lengthen. The cheapest of several counts. */
static int choose_slice(struct launched *launched)
{
	uint64_t fitting = LONGEST_SLICE;
	clockid_t clock;

	launched->slice = launched->qemu.vcpus.native ? NATIVE_SLICE : EMULATED_SLICE;
	if (clock_getcpuclockid(launched->qemu.pid, &clock))
		return 0;
	for (int i = 0; i < QUESTIONS; i++) {
		struct vcpu_registers registers;
		uint64_t start = clock_ns(clock);

		if (machine_registers(&launched->qemu.machine, 0, &registers))
			return -1;

		uint64_t cost = clock_ns(clock) - start;

		fitting = MIN(fitting, cost * SLICE_IN_QUESTIONS);
	}
	launched->slice = MAX(launched->slice, fitting);
	return 0;
}

static int launched_run_briefly(struct machine *machine)
{
	struct qemu *qemu = qemu_of(machine);

	if (machine->pauses != 1)
		return error_set("the guest cannot run briefly unless it is paused once");
	monitor_drain(&qemu->monitor, 0);
	if (!qemu->pauser.held && !qemu->lifecycle.shutdown_time)
		return run_slice(qemu);
	sleep_ns(EMULATED_SLICE);
	return 0;
}

/* A request for a reset is a reboot to QEMU, and would be turned into a shutdown as well. */
static int reset(struct qemu *qemu)
{
	uint64_t resets = qemu->lifecycle.resets, deadline = now_ns() + PATIENCE;

	if (monitor_command(&qemu->monitor, "set-action", "{\"reboot\":\"reset\"}") ||
	    monitor_command(&qemu->monitor, "system_reset", NULL))
		return -1;
	while (qemu->lifecycle.resets == resets) {
		if (qemu->monitor.closed || now_ns() > deadline)
			return error_of(ERROR_GUEST_GONE, "QEMU did not reset the guest");
		monitor_drain(&qemu->monitor, deadline);
	}
	return monitor_command(&qemu->monitor, "set-action", "{\"reboot\":\"shutdown\"}");
}

/* Takes over a guest that QEMU holds before its first instruction. */
static int begin_paused(struct qemu *qemu)
{
	qemu->lifecycle =
		(struct lifecycle){ .resets = qemu->lifecycle.resets, .stopped_by_us = true };
	qemu->machine.pauses = 1;
	return keeper_ask(&qemu->keeper,
			  (struct keeper_request){ .action = KEEPER_STOP, .resume = true });
}

static int reset_to_start(struct qemu *qemu)
{
	if (keeper_ask(&qemu->keeper, (struct keeper_request){ .action = KEEPER_STOP }))
		return -1;
	ram_erase(&qemu->ram, GPA(target_of(qemu->machine.arch)->firmware_end));
	return reset(qemu) ?: begin_paused(qemu);
}

/*
 * A PC's BIOS finds its used copy still in RAM, restores it and asks for another reset, which must
 * not pass for a second reboot. One that has no need to gets as far as paging.
 */
static int let_firmware_recover(struct machine *machine)
{
	struct lifecycle *lifecycle = &qemu_of(machine)->lifecycle;
	struct vcpu_registers registers = { 0 };
	uint64_t deadline = now_ns() + PATIENCE;

	while (!lifecycle->shutdown_time && !registers.page_root && now_ns() < deadline) {
		if (run_slice(qemu_of(machine)) || machine_registers(machine, 0, &registers))
			return -1;
		monitor_drain(&qemu_of(machine)->monitor, 0);
	}
	lifecycle->resets--;
	return reset_to_start(qemu_of(machine));
}

static int launched_restart(struct machine *machine)
{
	if (reset_to_start(qemu_of(machine)))
		return -1;
	return target_of(machine->arch)->firmware_end ? let_firmware_recover(machine) : 0;
}

static void launched_destroy(struct machine *machine)
{
	struct launched *launched = launched_of(machine);
	struct qemu *qemu = &launched->qemu;

	qemu_doorbell_close(machine);
	/* An orderly end writes out what QEMU has cached of its disks. */
	if (qemu->monitor.greeted)
		monitor_post(&qemu->monitor, "quit");
	reap(launched, qemu->monitor.greeted ? EXIT_PATIENCE : 0);
	keeper_end(&qemu->keeper);
	qemu_console_finish(&launched->console);
	qemu_release(qemu);
	debugger_link_close(&launched->debugger);
	file_close(&launched->process.stub);
	file_close(&launched->process.console);
	file_close(&launched->process.messages);
	file_close(&launched->process.serial);
	free(launched);
}

static const struct machine_ops launched_ops = {
	QEMU_COMMON_OPS,
	.hold = launched_hold,
	.invite_debugger = launched_invite_debugger,
	.run_briefly = launched_run_briefly,
	.status = launched_status,
	.restart = launched_restart,
	.destroy = launched_destroy,
};

/* If QEMU has given up, its own words say why. */
static int explain_failure(struct launched *launched)
{
	AUTO_BUFFER said = { 0 };

	if (!launched->qemu.monitor.closed)
		return -1;
	reap(launched, EXIT_PATIENCE);
	wire_take(launched->process.messages, &said);
	while (said.size && said.data[said.size - 1] == '\n')
		said.size--;
	for (size_t i = 0; i < said.size; i++) {
		if (said.data[i] == '\n')
			said.data[i] = ' ';
	}
	return error_set("cannot start QEMU: %s", said.size ? buffer_text(&said) : launched->loss);
}

static int connect_to_qemu(struct launched *launched)
{
	struct qemu *qemu = &launched->qemu;

	if (!monitor_await_greeting(&qemu->monitor, now_ns() + PATIENCE))
		return error_set("QEMU has not started its monitor within a minute");
	if (monitor_command(&qemu->monitor, "qmp_capabilities", NULL) ||
	    vcpus_learn(&qemu->vcpus) || qemu_open_ram(qemu, true))
		return -1;
	spawn_make_serial_wait(&launched->process);

	struct keeper_setup setup = qemu_keeper_setup(qemu);

	setup.stub = launched->process.stub;
	setup.debugger = launched->debugger;
	return keeper_start(&qemu->keeper, &setup) ?: begin_paused(qemu) ?: choose_slice(launched);
}

static int launch(struct launched *launched, const struct machine_config *config,
		  const struct boot_files *files, enum accelerator accelerator)
{
	struct spawned *process = &launched->process;
	int result = spawn_qemu(process, config, files, accelerator);

	launched->qemu.pid = process->pid;
	launched->qemu.monitor.fd = process->monitor;
	if (result || (config->gdb && debugger_link_open(&launched->debugger)))
		return -1;
	return connect_to_qemu(launched) ? explain_failure(launched) : 0;
}

static struct machine *create(const struct machine_config *config, const struct boot_files *files,
			      enum accelerator accelerator)
{
	struct launched *launched = allocate(1, sizeof(*launched));

	if (!launched)
		return NULL;

	struct machine *machine = &launched->qemu.machine;

	qemu_init(&launched->qemu, &launched_ops);
	machine->arch = files->arch;
	machine->launched = true;
	if (!launch(launched, config, files, accelerator))
		return machine;
	launched_destroy(machine);
	return NULL;
}

/*
 * With a thread for each x86-64 vCPU, QEMU 10.0 can lose a write to an APIC while the kernel sizes
 * a device's memory, and the boot hangs. With one for all, it ends when a vCPU is unplugged.
 */
static enum accelerator emulation_for(const struct machine_config *config, const struct arch *arch)
{
	return arch->id == ARCH_X86_64 && !command_plugs_vcpus(config) ? ACCELERATOR_ONE_THREAD :
									 ACCELERATOR_EMULATION;
}

struct machine *qemu_launch(const struct machine_config *config, const struct boot_files *files)
{
	bool our_choice = !command_chooses_accelerator(config);
	bool kvm = our_choice && !kvm_probe(files->arch);
	struct machine *machine =
		create(config, files, kvm ? ACCELERATOR_KVM : emulation_for(config, files->arch));

	/* Linux patches itself as it boots. No instruction has run yet. */
	if (machine && machine->misses_code_writes && our_choice) {
		launched_destroy(machine);
		machine = create(config, files, ACCELERATOR_ONE_THREAD);
	}
	if (!machine)
		return NULL;

	struct launched *launched = launched_of(machine);

	if (config->root && !config->exec)
		qemu_console_expect_shell(&launched->console);
	if (!qemu_console_start(&launched->console, launched->process.console,
				launched->process.messages, config->console_in,
				config->console_out))
		return machine;
	launched_destroy(machine);
	return NULL;
}
