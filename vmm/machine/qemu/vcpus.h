/* A QEMU's vCPUs: which there are, what runs them, and the faults of that emulator. */
#pragma once

#include <sys/types.h>

#include "vmm/machine/machine.h"
#include "vmm/machine/qemu/monitor.h"
#include "vmm/machine/qemu/riscv_kvm.h"

struct vcpus {
	struct machine *machine; /* gets their number, and what follows from how they are run */
	struct monitor *monitor;

	unsigned int indices[EXO_MAX_CPUS]; /* QEMU's, which unplugged vCPUs leave gaps in */
	uint32_t
		apic_ids[EXO_MAX_CPUS]; /* 0 until it is asked for, as the first vCPU's is anyway */
	pid_t boot_thread; /* as QEMU's PID namespace calls it */
	bool can_change; /* by hotplug */
	bool native; /* under KVM */
	bool hide_registers; /* from the gdbstub, as riscv64's do under KVM */
	struct image_tables tables; /* of such vCPUs */
	bool translates_racily; /* QEMU's threads can miss each other's writes to code */
	bool exits_silently; /* QEMU does, at power-off: with status 0 and no event */
};

/* Once the monitor takes commands, and the machine has its `arch`. */
int vcpus_learn(struct vcpus *vcpus);

/* Asks again which there are, if that can change. Not during a pause. */
int vcpus_follow(struct vcpus *vcpus);
