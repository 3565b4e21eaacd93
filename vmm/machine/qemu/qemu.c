#include "vmm/machine/qemu/qemu.h"

#include "vmm/base/error.h"
#include "vmm/machine/qemu/batch.h"
#include "vmm/machine/qemu/glance.h"
#include "vmm/machine/qemu/private_code.h"

void qemu_init(struct qemu *qemu, const struct machine_ops *ops)
{
	*qemu = (struct qemu){
		.machine = { .ops = ops, .backend = "qemu" },
		.monitor = { .fd = -1, .listener = lifecycle_listen, .context = &qemu->lifecycle },
		.ram.process = -1,
		.vcpus = { .machine = &qemu->machine, .monitor = &qemu->monitor },
		.pauser = { .machine = &qemu->machine,
			    .monitor = &qemu->monitor,
			    .lifecycle = &qemu->lifecycle,
			    .keeper = &qemu->keeper,
			    .vcpus = &qemu->vcpus },
		.hotplug = { .machine = &qemu->machine,
			     .monitor = &qemu->monitor,
			     .lifecycle = &qemu->lifecycle,
			     .keeper = &qemu->keeper,
			     .vcpus = &qemu->vcpus,
			     .ram = &qemu->ram },
	};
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
	hotplug_start(&qemu->hotplug);
	if (writable && qemu->vcpus.native && !ram_is_all_mapped(&qemu->ram))
		return private_code_check();
	return 0;
}

struct keeper_setup qemu_keeper_setup(struct qemu *qemu)
{
	return (struct keeper_setup){
		.arch = qemu->machine.arch,
		.ram = &qemu->ram,
		.qemu = qemu->pid,
		.boot_thread = qemu->vcpus.boot_thread,
		.native = qemu->vcpus.native,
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
	if (batch_pack(&batch, &qemu->ram, writes, count) || hotplug_follow(&qemu->hotplug))
		return -1;
	return keeper_ask(&qemu->keeper,
			  (struct keeper_request){ .action = KEEPER_WRITE, .batch = &batch });
}

int qemu_pause(struct machine *machine)
{
	return pauser_pause(&qemu_of(machine)->pauser);
}

int qemu_resume(struct machine *machine)
{
	return pauser_resume(&qemu_of(machine)->pauser);
}

int qemu_hold(struct machine *machine, bool held)
{
	return pauser_hold(&qemu_of(machine)->pauser, held);
}

int qemu_run_in_turns(struct machine *machine)
{
	return pauser_run_in_turns(&qemu_of(machine)->pauser);
}

int qemu_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	struct qemu *qemu = qemu_of(machine);

	if (cpu >= machine->cpus || !machine->pauses)
		return error_set("vCPU %u does not exist, or is not paused", cpu);
	if (qemu->vcpus.hide_registers)
		return glance_at(&qemu->vcpus, cpu, out);
	if (keeper_ask(&qemu->keeper, (struct keeper_request){ .action = KEEPER_REGISTERS,
							       .cpu = qemu->vcpus.indices[cpu],
							       .registers = out }))
		return -1;
	out->booting = machine->loses_inits && !cpu && glance_is_booting(&qemu->vcpus, out);
	return 0;
}

int qemu_peek(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	if (cpu >= machine->cpus)
		return error_set("vCPU %u does not exist", cpu);
	return glance_where(&qemu_of(machine)->vcpus, cpu, out);
}

bool qemu_maps(struct machine *machine, unsigned int cpu, gva_t address, gpa_t to)
{
	return glance_translate(&qemu_of(machine)->vcpus, cpu, address).value == to.value;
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
