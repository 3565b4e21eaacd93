/* Finds the verdict that our init has left in RAM, which needs no device and no console. */
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "vmm/base/util.h"
#include "vmm/machine/machine.h"

#define STRETCH (2 << 20)

/* Reading an untouched page of shared memory would allocate it. */
static bool search_stretch(struct machine *machine, gpa_t start, size_t size, bool only_resident,
			   struct exec_verdict *out)
{
	unsigned char resident[STRETCH / EXEC_VERDICT_ALIGNMENT];
	void *mapped = machine_map(machine, start, size);
	size_t host_page = (size_t)getpagesize();
	bool selective = only_resident && mapped && !mincore(mapped, size, resident);

	for (size_t at = 0; at < size; at += EXEC_VERDICT_ALIGNMENT) {
		uint64_t mark;

		if (selective && !(resident[at / host_page] & 1))
			continue;
		if (!machine_read(machine, gpa_add(start, at), &mark, sizeof(mark)) &&
		    mark == ~machine->exec_token &&
		    !machine_read(machine, gpa_add(start, at), out, sizeof(*out)) &&
		    out->token == machine->exec_token)
			return true;
	}
	return false;
}

static bool search(struct machine *machine, bool only_resident, struct exec_verdict *out)
{
	for (size_t i = 0; i < machine->ram_count; i++) {
		const struct machine_ram *ram = &machine->ram[i];

		for (uint64_t at = 0; at < ram->size; at += STRETCH)
			if (search_stretch(machine, gpa_add(ram->start, at),
					   MIN(ram->size - at, STRETCH), only_resident, out))
				return true;
	}
	return false;
}

static bool host_uses_swap(void)
{
	struct sysinfo host;

	return sysinfo(&host) || host.freeswap < host.totalswap;
}

bool machine_exec_verdict(struct machine *machine, struct exec_verdict *out)
{
	if (!machine->exec_token ||
	    (!search(machine, true, out) && !(host_uses_swap() && search(machine, false, out))))
		return false;
	out->status = MIN(out->status, EXEC_NOT_STARTED);
	out->remark[sizeof(out->remark) - 1] = '\0';
	return true;
}
