/* The machine of a dump file. It stands still for good, and is read by one thread only. */
#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"
#include "vmm/base/numbers.h"
#include "vmm/machine/dump/layout.h"
#include "vmm/machine/dump/notes.h"
#include "vmm/machine/launch.h"

struct dump {
	struct machine machine;
	struct machine_dump shared;
	struct dump_source source;
	struct dump_layout layout;
	kdump_ctx_t *library;
};

static struct dump *dump_of(struct machine *machine)
{
	return container_of(machine, struct dump, machine);
}

static void *dump_map(struct machine *machine, gpa_t address, size_t size)
{
	return NULL;
}

static int miss(struct machine_dump *dump, uint64_t *count, gpa_t address, const char *reason)
{
	++*count;
	dump->misses.last = address;
	return error_set("guest-physical 0x%" PRIx64 " is not in the dump: %s", address.value,
			 reason);
}

static int dump_read(struct machine *machine, gpa_t address, void *to, size_t size)
{
	struct dump *dump = dump_of(machine);
	struct machine_dump *shared = &dump->shared;

	if (dump_layout_has(&dump->layout, address, size)) {
		if (kdump_read(dump->library, KDUMP_MACHPHYSADDR, address.value, to, &size))
			return miss(shared, &shared->misses.lost, address,
				    kdump_get_err(dump->library));
		return 0;
	}
	if (shared->truncated)
		return miss(shared, &shared->misses.lost, address, "the file is truncated");
	return miss(shared, &shared->misses.absent, address,
		    shared->filtered ? "it was filtered out" : "it was left out, or is not RAM");
}

static int dump_refuse(void)
{
	return error_of(ERROR_UNSUPPORTED, "a dump can only be read");
}

static int dump_write(struct machine *machine, gpa_t address, const void *from, size_t size)
{
	return dump_refuse();
}

static int dump_write_text(struct machine *machine, const struct machine_text *writes, size_t count)
{
	return dump_refuse();
}

static int dump_hold(struct machine *machine, bool held)
{
	return held ? 0 : dump_refuse();
}

static int dump_stand_still(struct machine *machine)
{
	return 0;
}

static int dump_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	*out = machine->dump->registers[cpu];
	return 0;
}

static void dump_status(struct machine *machine, struct machine_status *out)
{
	out->held = true;
}

static void dump_destroy(struct machine *machine)
{
	struct dump *dump = dump_of(machine);

	if (dump->library)
		kdump_free(dump->library);
	dump_layout_free(&dump->layout);
	file_close(&dump->source.fd);
	free(dump);
}

static int read_headers(struct dump *dump)
{
	struct dump_layout *layout = &dump->layout;

	if (dump->source.format == DUMP_ELF ? dump_layout_of_elf(layout, &dump->source) :
					      dump_layout_of_kdump(layout, &dump->source))
		return -1;
	dump->machine.arch = layout->arch;
	return dump_notes_read(&dump->machine, &layout->notes);
}

static int open_library(struct dump *dump)
{
	dump->library = kdump_new();
	if (!dump->library)
		return error_set("out of memory");
	/* It would take the page size from the guest's own note, or have none. */
	if (kdump_open_fd(dump->library, dump->source.fd) ||
	    kdump_set_number_attr(dump->library, KDUMP_ATTR_PAGE_SIZE, dump->layout.page_size))
		return error_set("libkdumpfile refuses it: %s", kdump_get_err(dump->library));
	if (dump->source.format == DUMP_ELF)
		return 0;
	return dump_layout_add_pages(&dump->layout, &dump->source, dump->library);
}

static int dump_load(struct dump *dump, const char *path)
{
	const struct dump_layout *layout = &dump->layout;

	if (dump_source_open(&dump->source, path) || read_headers(dump) || open_library(dump))
		return -1;
	dump->shared.truncated = layout->truncated || dump->source.ended_early;
	dump->shared.filtered = layout->filtered;
	dump->machine.ram = layout->ram.items;
	dump->machine.ram_count = layout->ram.count;
	if (layout->ram.count)
		return 0;
	if (dump->shared.truncated)
		return error_set("it is truncated before its first page");
	return error_set("it holds no memory");
}

struct machine *dump_open(const char *path)
{
	static const struct machine_ops ops = { .map = dump_map,
						.read = dump_read,
						.write = dump_write,
						.write_text = dump_write_text,
						.pause = dump_stand_still,
						.resume = dump_stand_still,
						.hold = dump_hold,
						.registers = dump_registers,
						.status = dump_status,
						.destroy = dump_destroy };
	struct dump *dump = allocate(1, sizeof(*dump));

	if (!dump)
		return NULL;
	dump->machine = (struct machine){ .ops = &ops, .backend = "dump", .dump = &dump->shared };
	if (dump_load(dump, path)) {
		error_context("cannot read the dump '%s'", path);
		dump_destroy(&dump->machine);
		return NULL;
	}
	if (dump->layout.lost_bytes)
		log_line("the dump '%s' is truncated: it lacks %llu MiB of the guest's memory",
			 path, (dump->layout.lost_bytes + MIB - 1) / MIB);
	else if (dump->shared.truncated)
		log_line("the dump '%s' is truncated", path);
	return &dump->machine;
}
