#include "vmm/linux/vcpu.h"

#include "vmm/linux/context.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"

#define CPUHP_OFFLINE 0

/* The kernel's number for the vCPU, which is mostly the same; -1 if it has none. */
static int cpu_of_vcpu(const struct kernel *kernel, unsigned int vcpu, uint64_t ids, int cpus)
{
	for (int i = 0; i < cpus; i++) {
		int cpu = (int)((vcpu + i) % cpus);

		/* Older kernels keep an id in two bytes, which hold any that QEMU gives. */
		if (kernel_number(kernel, per_cpu_base(kernel, cpu) + ids, 2) ==
		    kernel_machine(kernel)->apic_ids[vcpu])
			return cpu;
	}
	return -1;
}

static enum vcpu_answer state_of(const struct kernel *kernel, unsigned int vcpu)
{
	gva_t system_state = core_symbol(kernel, "system_state");

	if (kernel_number(kernel, core_symbol(kernel, "__num_online_cpus"), 4) ==
	    kernel_machine(kernel)->cpus)
		return VCPU_ASKED;
	/* In SYSTEM_BOOTING, which is 0, the per-CPU areas may not be there yet. */
	if (system_state && !kernel_number(kernel, system_state, 4))
		return VCPU_OFFLINE;

	struct field progress = field_find(kernel, "cpuhp_cpu_state", "state");
	int cpus = cpus_possible(kernel);
	uint64_t ids, hotplug;

	if (!progress.size || cpus < 0 || !per_cpu_find(kernel, "x86_cpu_to_apicid", "", &ids) ||
	    !per_cpu_find(kernel, "cpuhp_state", "", &hotplug))
		return VCPU_ASKED;

	int cpu = cpu_of_vcpu(kernel, vcpu, ids, cpus);

	if (cpu < 0 ||
	    field_read(kernel, per_cpu_base(kernel, cpu) + hotplug, progress) == CPUHP_OFFLINE)
		return VCPU_OFFLINE;
	/* A panic or a reboot stops the CPUs without taking them through hotplug. */
	return !cpu_is_offline(kernel, cpu) || kernel_has_ended(kernel) ? VCPU_ASKED :
									  VCPU_CHANGING;
}

enum vcpu_answer vcpu_ask(const struct kernel *kernel, unsigned int vcpu,
			  struct vcpu_registers *out)
{
	struct machine *machine = kernel_machine(kernel);
	enum vcpu_answer state = machine->loses_inits && vcpu ? state_of(kernel, vcpu) : VCPU_ASKED;

	*out = (struct vcpu_registers){ 0 };
	return state == VCPU_ASKED && machine_registers(machine, vcpu, out) ? VCPU_FAILED : state;
}
