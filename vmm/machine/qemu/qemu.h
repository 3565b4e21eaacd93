/*
 * Puts the parts of a QEMU machine together, and serves the operations that launched and attached
 * ones share. For launch.c and attach.c, which embed it; no part includes this.
 */
#pragma once

#include "vmm/machine/qemu/hotplug.h"
#include "vmm/machine/qemu/keeper.h"
#include "vmm/machine/qemu/lifecycle.h"
#include "vmm/machine/qemu/mailbox.h"
#include "vmm/machine/qemu/pauser.h"

struct qemu {
	struct machine machine;
	pid_t pid;
	struct monitor monitor;
	struct lifecycle lifecycle;
	struct guest_ram ram;
	struct hotplug hotplug;
	struct keeper keeper;
	struct mailbox *mailbox;
	struct vcpus vcpus;
	struct pauser pauser;
};

static inline struct qemu *qemu_of(struct machine *machine)
{
	return container_of(machine, struct qemu, machine);
}

void qemu_init(struct qemu *qemu, const struct machine_ops *ops);

/* After vcpus_learn(). It needs `pid`. */
int qemu_open_ram(struct qemu *qemu, bool writable);

/* A keeper's setup with no descriptors in it. */
struct keeper_setup qemu_keeper_setup(struct qemu *qemu);

/* Frees what the functions above have made. The mailbox and the keeper must have ended. */
void qemu_release(struct qemu *qemu);

/* For `struct machine_ops`: */
void *qemu_map(struct machine *machine, gpa_t address, size_t size);
int qemu_read(struct machine *machine, gpa_t address, void *to, size_t size);
int qemu_write(struct machine *machine, gpa_t address, const void *from, size_t size);
int qemu_write_text(struct machine *machine, const struct machine_text *writes, size_t count);
int qemu_pause(struct machine *machine);
int qemu_resume(struct machine *machine);
int qemu_hold(struct machine *machine, bool held);
int qemu_run_in_turns(struct machine *machine);
int qemu_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out);
int qemu_peek(struct machine *machine, unsigned int cpu, struct vcpu_registers *out);
bool qemu_maps(struct machine *machine, unsigned int cpu, gva_t address, gpa_t to);
int qemu_doorbell_open(struct machine *machine, const struct machine_doorbell *doorbell);
void qemu_doorbell_expect(struct machine *machine, bool expected);
void qemu_doorbell_close(struct machine *machine);

#define QEMU_COMMON_OPS                                                                         \
	.map = qemu_map, .read = qemu_read, .write = qemu_write, .write_text = qemu_write_text, \
	.pause = qemu_pause, .resume = qemu_resume, .run_in_turns = qemu_run_in_turns,          \
	.registers = qemu_registers, .peek = qemu_peek, .maps = qemu_maps,                      \
	.doorbell_open = qemu_doorbell_open, .doorbell_expect = qemu_doorbell_expect,           \
	.doorbell_close = qemu_doorbell_close
