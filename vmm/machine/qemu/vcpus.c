#include "vmm/machine/qemu/vcpus.h"

#include <stdio.h>

#include "vmm/base/error.h"

static bool emulates_before(struct vcpus *vcpus, enum arch_id arch, int major, int minor)
{
	if (vcpus->machine->arch->id != arch || vcpus->native)
		return false;

	AUTO_REPLY *reply = monitor_query(vcpus->monitor, "query-version", NULL);
	json_object *version = reply_member(reply, "qemu");

	return reply_number(version, "major") * 100 + reply_number(version, "minor") <
	       major * 100 + minor;
}

static pid_t thread_of(json_object *cpus, size_t index)
{
	return (pid_t)reply_number(json_object_array_get_idx(cpus, index), "thread-id");
}

static int note_vcpu(struct vcpus *vcpus, size_t number, json_object *cpu)
{
	unsigned int index = reply_number(cpu, "cpu-index");
	char arguments[256];

	if (index != vcpus->indices[number])
		vcpus->apic_ids[number] = 0;
	vcpus->indices[number] = index;
	if (!vcpus->machine->loses_inits || !number || vcpus->apic_ids[number])
		return 0;
	snprintf(arguments, sizeof(arguments), "{\"path\":\"%s\",\"property\":\"apic-id\"}",
		 reply_text(cpu, "qom-path"));

	AUTO_REPLY *id = monitor_query(vcpus->monitor, "qom-get", arguments);

	vcpus->apic_ids[number] = json_object_get_int(id);
	return id ? 0 : -1;
}

static int list(struct vcpus *vcpus)
{
	AUTO_REPLY *cpus = monitor_query(vcpus->monitor, "query-cpus-fast", NULL);
	size_t count = reply_length(cpus);

	if (!cpus)
		return -1;
	if (!count || count > EXO_MAX_CPUS)
		return error_of(ERROR_UNSUPPORTED, "the guest has %zu vCPUs; 1 to %d are supported",
				count, EXO_MAX_CPUS);
	vcpus->machine->loses_inits =
		vcpus->native && vcpus->machine->arch->id == ARCH_X86_64 && count > 1;
	vcpus->machine->apic_ids = vcpus->apic_ids;
	for (size_t i = 0; i < count; i++) {
		if (note_vcpu(vcpus, i, json_object_array_get_idx(cpus, i)))
			return -1;
	}
	vcpus->machine->cpus = count;
	vcpus->boot_thread = thread_of(cpus, 0);
	vcpus->machine->misses_code_writes =
		vcpus->translates_racily && thread_of(cpus, count - 1) != vcpus->boot_thread;
	return 0;
}

int vcpus_learn(struct vcpus *vcpus)
{
	AUTO_REPLY *kvm = monitor_query(vcpus->monitor, "query-kvm", NULL);

	if (!kvm)
		return -1;
	vcpus->native = reply_flag(kvm, "enabled");
	vcpus->hide_registers = vcpus->native && vcpus->machine->arch->id == ARCH_RISCV64;
	/* When it resumes a guest, QEMU sets kvmclock back, but not the TSC. */
	vcpus->machine->counts_in_stops = vcpus->native && vcpus->machine->arch->id == ARCH_X86_64;
	/* QEMU 8.2 made the RISC-V board's power switch ask for a shutdown, as all others do. */
	vcpus->exits_silently = emulates_before(vcpus, ARCH_RISCV64, 8, 2);
	/*
	 * Before 8.1, a page can be written while another thread translates it, and the translation
	 * stays. Linux patches x86 code by way of an int3, and dies if that outlives the patch.
	 */
	vcpus->translates_racily = emulates_before(vcpus, ARCH_X86_64, 8, 1);

	AUTO_REPLY *slots = monitor_query(vcpus->monitor, "query-hotpluggable-cpus", NULL);

	vcpus->can_change = reply_length(slots) > 1;
	return list(vcpus);
}

int vcpus_follow(struct vcpus *vcpus)
{
	return vcpus->can_change ? list(vcpus) : 0;
}
