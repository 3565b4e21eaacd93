#include "vmm/machine/machine.h"

#include <inttypes.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"

void machine_close(struct machine *machine)
{
	if (machine)
		machine->ops->destroy(machine);
}

int machine_check_misses(const struct machine *machine)
{
	if (!machine || !machine->dump)
		return 0;

	const struct dump_misses *misses = &machine->dump->misses;
	bool filtered = machine->dump->filtered;

	if (misses->absent && filtered)
		log_line(
			"some of what was asked for was filtered out of the dump, as user memory with its command lines often is");
	if (!misses->lost && (!misses->absent || filtered))
		return 0;
	return error_set(
		"the answer is incomplete: it needs memory that the dump lacks, as at guest-physical 0x%" PRIx64,
		misses->last.value);
}

void *machine_map(struct machine *machine, gpa_t address, size_t size)
{
	return machine->ops->map(machine, address, size);
}

static int outside_ram(gpa_t address, size_t size)
{
	return error_set("%zu bytes at guest-physical 0x%" PRIx64 " are not in RAM", size,
			 address.value);
}

/* A machine whose RAM is all mapped leaves out `read` and `write`. */
int machine_read(struct machine *machine, gpa_t address, void *to, size_t size)
{
	const void *from = machine_map(machine, address, size);

	if (!from)
		return machine->ops->read ? machine->ops->read(machine, address, to, size) :
					    outside_ram(address, size);
	if (size == 8 && address.value % 8 == 0)
		memcpy(to, &(uint64_t){ __atomic_load_n((uint64_t *)from, __ATOMIC_ACQUIRE) }, 8);
	else if (size == 4 && address.value % 4 == 0)
		memcpy(to, &(uint32_t){ __atomic_load_n((uint32_t *)from, __ATOMIC_ACQUIRE) }, 4);
	else
		memcpy(to, from, size);
	return 0;
}

int machine_write(struct machine *machine, gpa_t address, const void *from, size_t size)
{
	void *to = machine_map(machine, address, size);
	uint64_t word = 0;

	if (!to)
		return machine->ops->write ? machine->ops->write(machine, address, from, size) :
					     outside_ram(address, size);
	if ((size != 4 && size != 8) || address.value % size) {
		memcpy(to, from, size);
		return 0;
	}
	memcpy(&word, from, size);
	if (size == 8)
		__atomic_store_n((uint64_t *)to, word, __ATOMIC_RELEASE);
	else
		__atomic_store_n((uint32_t *)to, (uint32_t)word, __ATOMIC_RELEASE);
	return 0;
}

int machine_write_text(struct machine *machine, const struct machine_text *writes, size_t count)
{
	if (!machine->pauses)
		return error_set("guest text was to be written while the guest runs");
	return count ? machine->ops->write_text(machine, writes, count) : 0;
}

int machine_pause(struct machine *machine)
{
	if (machine->refuses_pauses)
		return error_of(ERROR_BUSY, "no kernel can be seen without pausing the guest");
	if (!machine->pauses && machine->ops->pause(machine))
		return -1;
	machine->pauses++;
	return 0;
}

int machine_resume(struct machine *machine)
{
	if (machine->pauses == 1 && machine->before_resume)
		machine->before_resume(machine->context);
	return --machine->pauses ? 0 : machine->ops->resume(machine);
}

int machine_hold(struct machine *machine, bool held)
{
	return machine->ops->hold(machine, held);
}

int machine_run_briefly(struct machine *machine)
{
	return machine->ops->run_briefly(machine);
}

int machine_run_in_turns(struct machine *machine)
{
	return machine->ops->run_in_turns(machine);
}

int machine_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	*out = (struct vcpu_registers){ 0 };
	if (machine->ops->registers(machine, cpu, out))
		return -1;
	machine->has_nested |= out->nesting != NESTING_NONE;
	return 0;
}

int machine_glance(struct machine *machine, unsigned int count, struct vcpu_registers *out)
{
	if (!machine->ops->glance)
		return error_of(ERROR_UNSUPPORTED, "this machine shows registers only in a pause");
	return machine->ops->glance(machine, MIN(count, machine->cpus), out);
}

int machine_peek(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	if (!machine->ops->peek)
		return error_of(ERROR_UNSUPPORTED, "this machine shows registers only in a pause");
	return machine->ops->peek(machine, cpu, out);
}

bool machine_maps(struct machine *machine, unsigned int cpu, gva_t address, gpa_t to)
{
	return machine->ops->maps(machine, cpu, address, to);
}

int machine_doorbell_open(struct machine *machine, const struct machine_doorbell *doorbell)
{
	return machine->ops->doorbell_open(machine, doorbell);
}

void machine_doorbell_expect(struct machine *machine, bool expected)
{
	if (machine->ops->doorbell_expect)
		machine->ops->doorbell_expect(machine, expected);
}

void machine_doorbell_close(struct machine *machine)
{
	machine->ops->doorbell_close(machine);
}

void machine_status(struct machine *machine, struct machine_status *out)
{
	*out = (struct machine_status){ .reason = "" };
	machine->ops->status(machine, out);
}

int machine_restart(struct machine *machine)
{
	return machine->ops->restart(machine);
}

int machine_invite_debugger(struct machine *machine, int listener, bool waits)
{
	return machine->ops->invite_debugger(machine, listener, waits);
}
