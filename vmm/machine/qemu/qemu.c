#include "vmm/machine/qemu/qemu.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/icache.h"
#include "vmm/machine/qemu/batch.h"

#define EXIT_GRACE NS_PER_SECOND

void qemu_init(struct qemu *qemu, const struct machine_ops *ops)
{
	*qemu = (struct qemu){
		.machine = { .ops = ops, .backend = "qemu" },
		.monitor = { .fd = -1, .listener = lifecycle_listen, .context = &qemu->lifecycle },
		.ram.process = -1,
	};
}

static bool emulates_before(struct qemu *qemu, enum arch_id arch, int major, int minor)
{
	if (qemu->machine.arch->id != arch || qemu->native)
		return false;

	AUTO_REPLY *reply = monitor_query(&qemu->monitor, "query-version", NULL);
	json_object *version = reply_member(reply, "qemu");

	return reply_number(version, "major") * 100 + reply_number(version, "minor") <
	       major * 100 + minor;
}

static pid_t thread_of(json_object *cpus, size_t index)
{
	return (pid_t)reply_number(json_object_array_get_idx(cpus, index), "thread-id");
}

int qemu_list_cpus(struct qemu *qemu)
{
	AUTO_REPLY *cpus = monitor_query(&qemu->monitor, "query-cpus-fast", NULL);
	size_t count = reply_length(cpus);

	if (!cpus)
		return -1;
	if (!count || count > EXO_MAX_CPUS)
		return error_of(ERROR_UNSUPPORTED, "the guest has %zu vCPUs; 1 to %d are supported",
				count, EXO_MAX_CPUS);
	for (size_t i = 0; i < count; i++)
		qemu->cpu_indices[i] =
			reply_number(json_object_array_get_idx(cpus, i), "cpu-index");
	qemu->machine.cpus = count;
	qemu->boot_thread = thread_of(cpus, 0);
	qemu->machine.misses_code_writes =
		qemu->translates_racily && thread_of(cpus, count - 1) != qemu->boot_thread;
	return 0;
}

int qemu_learn_cpus(struct qemu *qemu)
{
	AUTO_REPLY *kvm = monitor_query(&qemu->monitor, "query-kvm", NULL);

	if (!kvm)
		return -1;
	qemu->native = reply_flag(kvm, "enabled");
	/* When it resumes a guest, QEMU sets kvmclock back, but not the TSC. */
	qemu->machine.counts_in_stops = qemu->native && qemu->machine.arch->id == ARCH_X86_64;
	/* QEMU 8.2 made the RISC-V board's power switch ask for a shutdown, as all others do. */
	qemu->exits_silently = emulates_before(qemu, ARCH_RISCV64, 8, 2);
	/*
	 * Before 8.1, a page can be written while another thread translates it, and the translation
	 * stays. Linux patches x86 code by way of an int3, and dies if that outlives the patch.
	 */
	qemu->translates_racily = emulates_before(qemu, ARCH_X86_64, 8, 1);
	return qemu_list_cpus(qemu);
}

int qemu_open_ram(struct qemu *qemu, bool writable)
{
	struct ram_layout layout = { 0 };
	int result = layout_query(&layout, &qemu->monitor);

	if (!result)
		result = ram_open(&qemu->ram, &layout, qemu->pid, writable);
	free(layout.items);
	if (result)
		return -1;
	hotplug_start(qemu);
	if (writable && qemu->native && !ram_is_all_mapped(&qemu->ram) && icache_needs_mapping())
		return error_of(
			ERROR_UNSUPPORTED,
			"on this host, patching a KVM guest needs its RAM shared, to keep instruction caches right: use memory-backend-memfd, or in libvirt a memfd source with shared access");
	return 0;
}

struct keeper_setup qemu_keeper_setup(struct qemu *qemu)
{
	return (struct keeper_setup){
		.arch = qemu->machine.arch,
		.ram = &qemu->ram,
		.qemu = qemu->pid,
		.boot_thread = qemu->boot_thread,
		.native = qemu->native,
		.stub = -1,
		.folder = -1,
		.folder_parent = -1,
		.locks = { -1, -1 },
		.note = -1,
		.relay = qemu->monitor.relay,
		.handover = qemu->monitor.seat ? qemu->monitor.seat->handover[1] : -1,
	};
}

void qemu_release(struct qemu *qemu)
{
	monitor_close(&qemu->monitor);
	ram_close(&qemu->ram);
	hotplug_release(&qemu->hotplug);
}

void *qemu_map(struct machine *machine, gpa_t address, size_t size)
{
	return ram_map(&qemu_of(machine)->ram, address, size);
}

int qemu_read(struct machine *machine, gpa_t address, void *to, size_t size)
{
	return ram_read(&qemu_of(machine)->ram, address, to, size);
}

int qemu_write(struct machine *machine, gpa_t address, const void *from, size_t size)
{
	return ram_write(&qemu_of(machine)->ram, address, from, size);
}

int qemu_write_text(struct machine *machine, const struct machine_text *writes, size_t count)
{
	struct qemu *qemu = qemu_of(machine);
	AUTO_BUFFER batch = { 0 };

	if (!qemu->ram.writable)
		return error_of(ERROR_DENIED, "this guest was opened only for reading");
	if (batch_pack(&batch, &qemu->ram, writes, count) || hotplug_follow(qemu))
		return -1;
	return keeper_ask(&qemu->keeper,
			  (struct keeper_request){ .action = KEEPER_WRITE, .batch = &batch });
}

static int note_turns(struct qemu *qemu, const struct keeper_turns *turns)
{
	qemu->lifecycle.own_stops_due += turns->taken;
	if (!turns->cut_short)
		return 0;
	/* The answer comes after the events of our turns, which would undo the next line. */
	lifecycle_refresh(&qemu->lifecycle, &qemu->monitor);
	qemu->lifecycle.owner_stopped = true;
	return error_of(ERROR_BUSY, "someone else has stopped the guest");
}

/* A migration that has finished meanwhile has taken the disks: the guest must not run here. */
static void check_for_handover(struct qemu *qemu)
{
	struct lifecycle *lifecycle = &qemu->lifecycle;
	bool was_to_run = lifecycle->stopped_by_us && !lifecycle->owner_stopped;

	if (lifecycle_refresh(lifecycle, &qemu->monitor) && error_kind() == ERROR_BUSY &&
	    was_to_run)
		log_line("the migration has ended while vmm had the guest paused: "
			 "resume it at its destination, unless its manager does");
}

static int let_go(struct qemu *qemu)
{
	struct lifecycle *lifecycle = &qemu->lifecycle;
	struct keeper_turns turns = { 0 };

	monitor_drain(&qemu->monitor, 0);
	if (lifecycle->migrating && !qemu->machine.launched)
		check_for_handover(qemu);

	int result = keeper_ask(&qemu->keeper,
				(struct keeper_request){ .action = KEEPER_GO,
							 .resume = !lifecycle->owner_stopped,
							 .turns = &turns });

	note_turns(qemu, &turns);
	lifecycle->stopped_by_us = lifecycle->overridden = false;
	return (qemu->hooks ? qemu->hooks->finish(qemu) : 0) ?: result;
}

static int try_stop(struct qemu *qemu, bool unlimited)
{
	struct lifecycle *lifecycle = &qemu->lifecycle;

	if ((qemu->hotplug.cpus_can_change && qemu_list_cpus(qemu)) ||
	    (qemu->hooks && qemu->hooks->prepare(qemu)))
		return -1;
	monitor_drain(&qemu->monitor, 0);

	struct keeper_request request = { .action = KEEPER_STOP,
					  .resume = !lifecycle->owner_stopped,
					  .unlimited = unlimited };

	lifecycle->stopped_by_us = true;
	lifecycle->own_stops_due += request.resume;
	if ((qemu->hooks && qemu->hooks->begin(qemu)) || keeper_ask(&qemu->keeper, request)) {
		lifecycle->own_stops_due = 0;
		return error_context("cannot pause the guest");
	}
	return 0;
}

static int stop(struct qemu *qemu, bool unlimited)
{
	if (!try_stop(qemu, unlimited))
		return 0;

	AUTO_FREE char *reason = duplicate(error_text());
	enum error_kind kind = error_kind();

	let_go(qemu);
	return error_of(kind, "%s", reason ?: "out of memory");
}

void qemu_yield_hold(struct qemu *qemu)
{
	struct lifecycle *lifecycle = &qemu->lifecycle;

	if (!qemu->held || qemu->machine.pauses || !lifecycle->overridden)
		return;
	qemu->held = lifecycle->stopped_by_us = false;
	lifecycle_refresh(lifecycle, &qemu->monitor);
	/* The farewell stops a guest that runs, before it resumes it. */
	lifecycle->own_stops_due += !lifecycle->owner_stopped;
	let_go(qemu);
}

/* A launched guest whose QEMU has ended stands still, and its RAM lives on in our mapping. */
static int unless_ended(struct qemu *qemu, int result)
{
	bool ended = result && error_kind() == ERROR_GUEST_GONE && qemu->machine.launched;

	for (uint64_t deadline = now_ns() + EXIT_GRACE;
	     ended && !qemu->monitor.closed && now_ns() < deadline;)
		monitor_drain(&qemu->monitor, deadline);
	return ended && qemu->monitor.closed ? 0 : result;
}

int qemu_pause(struct machine *machine)
{
	struct qemu *qemu = qemu_of(machine);

	return qemu->held ? 0 : unless_ended(qemu, stop(qemu, false));
}

int qemu_resume(struct machine *machine)
{
	struct qemu *qemu = qemu_of(machine);

	return qemu->held ? 0 : unless_ended(qemu, let_go(qemu));
}

int qemu_hold(struct machine *machine, bool held)
{
	struct qemu *qemu = qemu_of(machine);
	int result;

	monitor_drain(&qemu->monitor, 0);
	if (held == qemu->held && !held && qemu->lifecycle.owner_stopped)
		return error_of(ERROR_BUSY, "the guest was stopped through QEMU: resume it there");
	if (held == qemu->held)
		return 0;
	if (machine->pauses)
		result = keeper_ask(&qemu->keeper, (struct keeper_request){ .action = KEEPER_LIMIT,
									    .unlimited = held });
	else
		result = held ? stop(qemu, true) : let_go(qemu);
	qemu->held = held && !result;
	return result;
}

int qemu_run_in_turns(struct machine *machine)
{
	struct qemu *qemu = qemu_of(machine);
	struct lifecycle *lifecycle = &qemu->lifecycle;
	struct keeper_turns turns = { 0 };

	if (qemu->leased)
		return error_of(
			ERROR_UNSUPPORTED,
			"this QEMU can crash a guest that patches itself, unless vmm runs its vCPUs in turns, which would be without its disk leases: use KVM, one vCPU or QEMU 8.1");
	monitor_drain(&qemu->monitor, 0);
	if (qemu->held || lifecycle->owner_stopped || lifecycle->migrating ||
	    lifecycle->shutdown_time)
		return error_of(ERROR_BUSY, "the guest is paused, migrating or shutting down");

	int result = keeper_ask(&qemu->keeper,
				(struct keeper_request){ .action = KEEPER_TURNS, .turns = &turns });

	return note_turns(qemu, &turns) ?: result;
}

int qemu_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	struct qemu *qemu = qemu_of(machine);

	if (cpu >= machine->cpus || !machine->pauses)
		return error_set("vCPU %u does not exist, or is not paused", cpu);
	return keeper_ask(&qemu->keeper, (struct keeper_request){ .action = KEEPER_REGISTERS,
								  .cpu = qemu->cpu_indices[cpu],
								  .registers = out });
}

int qemu_doorbell_open(struct machine *machine, const struct machine_doorbell *doorbell)
{
	struct qemu *qemu = qemu_of(machine);

	qemu_doorbell_close(machine);
	qemu->mailbox = mailbox_open(&qemu->ram, machine->cpus, doorbell);
	return qemu->mailbox ? EXO_DOORBELL_MAILBOX : -1;
}

void qemu_doorbell_expect(struct machine *machine, bool expected)
{
	if (qemu_of(machine)->mailbox)
		mailbox_expect(qemu_of(machine)->mailbox, expected);
}

void qemu_doorbell_close(struct machine *machine)
{
	mailbox_close(qemu_of(machine)->mailbox);
	qemu_of(machine)->mailbox = NULL;
}
